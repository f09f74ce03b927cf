"""`countbayes regress --errors`."""

import io

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import countbayes as cb
from countbayes.cli import app


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = cb.simulate.claims(300, theta=1, seed=0)
    table["fleet"] = np.arange(300) // 10
    table["day"] = pd.date_range("2020", periods=300)
    table.assign(day=table["day"].dt.strftime("%d/%m/%Y")).to_csv("rows.csv", index=False)
    return table


def run(*options, formula="claims ~ age"):
    arguments = ["regress", "rows.csv", formula, "--method", "mle", "--format", "csv", *options]
    return CliRunner().invoke(app, arguments)


@pytest.mark.parametrize(
    ("spec", "errors"),
    [
        ("model", "model"),
        ("Clustered:Fleet", cb.Clustered("fleet")),
        ("clustered:fleet, region", cb.Clustered("fleet", "region")),
        ("serial:day", cb.Serial("day")),
        ("serial:day,3", cb.Serial("day", lags=3)),
    ],
)
def test_the_option_gives_pythons_errors(spec, errors, rows):
    wanted = cb.regress("claims ~ age", rows, method="mle", errors=errors).summary()
    printed = pd.read_csv(io.StringIO(run("--errors", spec).stdout))
    np.testing.assert_allclose(printed["sd"], wanted["sd"])


@pytest.mark.parametrize("spec", ["clustered", "serial:day,many", "robust:fleet"])
def test_a_mistake_shows_the_forms(spec, rows):
    result = run("--errors", spec)
    assert result.exit_code == 2 and "clustered:COLUMN" in result.stderr


def test_pi_needs_no_column(rows):
    assert run(formula="claims ~ sin(2 * pi * age / 60)").exit_code == 0


def test_a_report_finds_dependence_in_a_column_that_the_formula_leaves_out(tmp_path):
    rng = np.random.default_rng(0)
    state = np.repeat(np.arange(30), 8)
    rows = pd.DataFrame({"state": state, "y": rng.poisson(rng.lognormal(3, 0.5, 30)[state])})
    rows.to_csv(tmp_path / "panel.csv", index=False)
    words = ["regress", str(tmp_path / "panel.csv"), "y ~ 1", "--report", str(tmp_path / "r.html")]
    assert CliRunner().invoke(app, words).exit_code == 0
    assert "same state" in (tmp_path / "r.html").read_text(encoding="utf-8")
