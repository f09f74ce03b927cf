"""Thresholds that keep their scale, the reference, repeated ids and lost zeros."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import countbayes as cb
from countbayes.cli.app import app


@pytest.fixture(autouse=True)
def towns(tmp_path, monkeypatch):
    """Two rows a town, at 2 cases a thousand; the first town has 8."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"town": np.repeat([f"t{i:02}" for i in range(30)], 2)})
    table["year"], table["x"] = np.tile(["a", "b"], 30), rng.normal(size=60)
    table["births"] = rng.integers(4000, 9000, 60)
    table["cases"] = rng.poisson(table["births"] * np.where(table["town"] == "t00", 8e-3, 2e-3))
    table.to_csv("towns.csv", index=False)
    return table


def run(options, file="towns.csv", status=0, columns="--count cases --exposure births"):
    result = CliRunner().invoke(
        app, ["shrink", str(file), *columns.split(), *options.split()], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


def table(options, **others):
    return pd.DataFrame(json.loads(run(f"{options} --format json", **others).stdout))


def test_pooling_keeps_the_scale_of_a_threshold(towns):
    towns.groupby("town")[["cases", "births"]].sum().to_csv("pooled.csv")
    found = table("--by town --above 0.003")
    pd.testing.assert_frame_equal(found, table("--id town --above 0.003", file="pooled.csv"))
    assert found.query("flagged")["town"].tolist() == ["t00"]


def test_north_carolina_is_flagged_alike_by_id_and_pooled(data):
    others = {"file": data / "nc_sids.csv", "columns": "--count SID74 --exposure BIR74"}
    pooled, named = (table(f"{how} county --above 0.003", **others) for how in ("--by", "--id"))
    pd.testing.assert_frame_equal(pooled, named.sort_values("county", ignore_index=True))
    assert pooled["flagged"].sum() <= 1


def test_the_output_names_the_scale():
    assert "above 0.003, as a rate of cases per unit of births" in run("--above 0.003").stdout
    assert "above 1.5, as a relative rate" in run("--adjust x --above 1.5").stdout
    assert "above 1.5, as a relative rate" in run("--adjust x --above 1.5 --format csv").stderr


@pytest.mark.parametrize(
    ("options", "query"),
    [
        ("--adjust x --above 0.003", "All 60 rows are flagged"),
        ("--adjust x --below 0.002", "leave --adjust out"),
        ("--by town --below 1", "All 30 rows are flagged"),
    ],
)
def test_a_threshold_on_the_other_scale_is_queried(options, query):
    assert query in run(f"{options} --prior gamma").stderr


@pytest.mark.parametrize("options", ["", "--by town", "--adjust x"])
def test_the_reference_is_the_populations_rate_or_the_users(options, towns):
    run(f"{options} --prior gamma --save own.cb")
    population = 1 if "adjust" in options else towns["cases"].sum() / towns["births"].sum()
    assert cb.load("own.cb").reference == pytest.approx(population)
    rate = 1.1 if "adjust" in options else 0.0025
    given = f"{options} --prior gamma --reference {rate}"
    assert table(f"{given} --above reference").equals(table(f"{given} --above {rate}"))


def test_the_report_takes_the_reference():
    run("--by town --reference 0.0025 --report page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert re.search(r"above the reference rate of 2\.50* cases per 1,000 births", page)


def test_a_repeated_id_is_named():
    assert "--id town repeats 't00', 't01'" in run("--id town --prior gamma").stderr
    assert "first in rows 2 and 3" in run("--id town --adjust x --prior gamma").stderr
    assert not run("--id town --id year --prior gamma").stderr


@pytest.mark.parametrize("adjust", ["", "--adjust x"])
def test_units_of_two_columns_are_found_again(adjust, towns):
    found = table(f"--by town --by year {adjust} --prior gamma --save model.cb")
    assert found[["town", "year"]].equals(towns[["town", "year"]])
    command = "predict model.cb towns.csv --exposure births --format json"
    predicted = pd.DataFrame(json.loads(CliRunner().invoke(app, command.split()).stdout))
    np.testing.assert_allclose(predicted["mean"], found["estimate"] * found["exposure"])


@pytest.mark.parametrize("options", ["", "--adjust 1", "--by town"])
def test_lost_zeros_need_a_word(options):
    counts = np.random.default_rng(1).poisson(1, 600)
    seen = pd.DataFrame({"cases": counts, "births": 1}).query("cases > 0")
    seen.rename_axis("town").to_csv("towns.csv")
    assert "--no-truncated" in run(options, status=2).stderr
    assert "zero-truncated" not in run(f"{options} --no-truncated --prior gamma").stdout
    truncated = run(f"{options} --truncated --prior gamma", status=2 * bool(options))
    assert ("zero-truncated" in truncated.stdout) == (not options)


@pytest.mark.parametrize("options", ["--above high", "--reference -1", "--above nan"])
def test_bad_rates_are_refused(options):
    assert options.split()[0][2:] in run(f"{options} --prior gamma", status=2).stderr
