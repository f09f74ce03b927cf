"""From raw records to a sorted, flagged table and a workbook that explains itself."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import io as matrices
from scipy import sparse
from typer.testing import CliRunner

import countbayes as cb
from countbayes.cli.app import app

TOWNS = "shrink towns.csv --count cases --exposure births --by town --prior gamma"


@pytest.fixture(autouse=True)
def towns(tmp_path, monkeypatch):
    """At 2 cases a thousand, except that town 3 has 6 and town 10 has 0.1."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"town": np.repeat(np.arange(30), 2), "age": ["young", "old"] * 30})
    table["births"] = rng.integers(9000, 15000, 60)
    rates = table["town"].map({3: 6e-3, 10: 1e-4}).fillna(2e-3)
    table["cases"] = rng.poisson(table["births"] * rates)
    table.to_csv("towns.csv", index=False)
    return table


def run(command, status=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def table(command):
    return pd.DataFrame(json.loads(run(f"{command} --format json").stdout))


def test_both_sides_per_thousand_are_counted_kept_and_sorted():
    options = f"{TOWNS} --per 1000 --above 3 --below 1.5 --only-flagged --title Births"
    printed = run(options).stdout
    assert printed.startswith("Births\n") and "2 of 30 rows, 1 above and 1 below" in printed
    found = table(f"{options} --sort estimate --reverse")
    assert found[["town", "side"]].to_numpy().tolist() == [["10", "below"], ["3", "above"]]
    plain = table(f"{TOWNS} --above 0.003 --below 0.0015").query("flagged")
    assert found["estimate"].tolist() == approx((1000 * plain["estimate"]).tolist())
    assert "no rows to show" in run(f"{TOWNS} --above 1 --only-flagged").stdout


def test_sorting_puts_the_first_first():
    assert table(f"{TOWNS} --sort town")["town"].tolist() == list(map(str, range(30)))
    ranked = table(f"{TOWNS} --excess --sort excess_rank")
    assert ranked["excess"].is_monotonic_decreasing and ranked.at[0, "town"] == "3"
    assert "3 over 10: ratio" in run(f"{TOWNS} --compare 3 10").stdout


def test_strata_in_one_command_or_two():
    run("expected towns.csv --count cases --exposure births --by town --strata age --out e.csv")
    two = table("shrink e.csv --count count --exposure expected --id town --prior gamma")
    one = table(f"{TOWNS} --strata age")
    pd.testing.assert_frame_equal(one, two)
    assert one["exposure"].sum() == approx(one["count"].sum())


def test_caers_in_two_commands(data):
    run(f"pairs {data}/caers_reports.csv.gz --report id --first var1 --second var2 --out p.csv")
    result = run(
        "shrink p.csv --count count --exposure expected --id var1 --id var2 --prior two_gamma "
        "--truncated-components --ebgm --only-flagged --sort EBGM --out signals.csv"
    )
    assert "log-likelihood -4162.456" in result.stdout and "131 of 17,189" in result.stdout
    signals = pd.read_csv("signals.csv")
    assert len(signals) == 131
    assert signals.loc[0, ["EBGM", "EB05", "EB95"]].tolist() == approx([23.26, 15.68, 33.48], 1e-3)


@pytest.mark.parametrize("adjust", ["", "--adjust age --dispersion log(births)"])
def test_before_and_after(adjust, towns):
    run(f"{TOWNS} {adjust} --save before.cb")
    later = towns.query("town < 5").eval("cases = cases // 2")
    later.to_csv("after.csv", index=False)
    (found,) = table("before-after before.cb after.csv").itertuples()
    assert found.observed == later["cases"].sum()
    assert found.lower < 0.5 < found.upper < 0.7


def test_a_workbook_has_formats_and_explains_every_column():
    run(f"{TOWNS} --above 0.003 --below 0.0015 --ranks --excess --ebgm --out league.xlsx")
    found = cb.read_table("league.xlsx")
    with pytest.warns(cb.FitWarning, match="holds only the text"):  # the fit's heading
        notes = cb.read_table("league.xlsx", sheet="About the columns", text=["Column", "Meaning"])
    meanings = notes.dropna().set_index("Column")["Meaning"]
    assert list(meanings.index) == list(found)
    assert [name for name, text in meanings.items() if text.startswith("A label")] == ["town"]
    assert "cases per unit of births" in meanings["estimate"]
    with zipfile.ZipFile(io.BytesIO(Path("league.xlsx").read_bytes())) as book:
        assert 'formatCode="#,##0.00000"' in book.read("xl/styles.xml").decode()
    assert found["estimate"].tolist() == approx(table(TOWNS)["estimate"].tolist(), rel=1e-12)


def test_genes_of_a_10x_folder():
    counts = cb.simulate.cells(40, 8, seed=1)[0]
    Path("sample").mkdir()
    matrices.mmwrite("sample/matrix.mtx", sparse.coo_array(counts.T))
    Path("sample/barcodes.tsv").write_text("\n".join(counts.index))
    Path("sample/genes.tsv").write_text("\n".join(counts))
    found = table("shrink-columns sample --save genes.cb").set_index("gene")
    wanted = cb.shrink_columns(counts, counts.sum(axis=1)).summary()
    assert found["sd"].to_dict() == approx(wanted["sd"].to_dict())
    assert len(cb.load("genes.cb")) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--only-flagged", "needs a threshold"),
        ("--sort estimat", "Did you mean 'estimate'"),
        ("--per 0", "--per must be"),
        ("--dispersion age", "needs --adjust"),
        ("--strata age --adjust age", "--strata or --adjust"),
        ("--compare 3 99", "no unit '99'"),
    ],
)
def test_bad_options_write_nothing(options, message):
    assert message in run(f"{TOWNS} {options} --save m.cb --out t.csv", status=2).stderr
    assert [path.name for path in Path().iterdir()] == ["towns.csv"]
