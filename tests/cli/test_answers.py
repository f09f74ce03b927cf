"""The tables that `countbayes regress` can give in place of the parameters, and `score`."""

import io

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import countbayes as cb
from countbayes.cli import app

FORMULA = "claims ~ cut(age, [30.5]) + urban + region + (1 | fleet)"


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = cb.simulate.claims(300, theta=1, seed=0)
    table = table.assign(age=table["age"] + 0.25, fleet=np.arange(300) % 9, t=np.arange(300) // 30)
    table.to_csv("rows.csv", index=False, sep=";", decimal=",")
    return table


def run(*words):
    return CliRunner().invoke(app, [*words, "--format", "csv"])


def regress(*options):
    return run(
        "regress", "rows.csv", FORMULA, "--exposure", "years", "--method", "laplace", *options
    )


@pytest.mark.parametrize(
    ("options", "column", "ask"),
    [
        ("--means age --over levels", "sd", lambda fit, _: fit.means("age", over="levels")),
        (
            "--contrasts urban --against 1 --difference --total --by region --at age=20,50",
            "upper",
            lambda fit, _: fit.contrasts(
                "urban", 1, "difference", by="region", at={"age": [20, 50]}, total=True
            ),
        ),
        ("--test region", "p_value", lambda fit, _: fit.test("region")),
        ("--group-effects fleet", "estimate", lambda fit, _: fit.group_effects("fleet")),
        (
            "--rating-table --base region=west",
            "relativity",
            lambda fit, _: fit.rating_table(base={"region": "west"}),
        ),
        ("--residuals pearson", "residual", lambda fit, _: {"residual": fit.residuals("pearson")}),
        ("--score rows.csv", "log_score", lambda fit, rows: fit.score(rows)),
        (
            "--cross-validate 2 --time t",
            "deviance",
            lambda fit, rows: cb.cross_validate(fit, rows, 2, time="t"),
        ),
    ],
)
def test_each_table_is_pythons(options, column, ask, rows):
    result = regress(*options.split())
    assert result.exit_code == 0, result.stderr
    fit = cb.regress(FORMULA, rows, exposure="years", method="laplace")
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(result.stdout))[column], ask(fit, rows)[column], 1e-6
    )


def test_a_saved_model_is_scored(rows):
    first = regress("--score", "rows.csv", "--save", "model.cb")
    assert run("score", "model.cb", "rows.csv").stdout == first.stdout != ""


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--rating-table --means age", "Choose --means or --rating-table"),
        ("--against north", "without --contrasts"),
        ("--means age --at urban", "COLUMN=VALUE"),
        ("--score new.csv --out new.csv", "names the input"),
    ],
)
def test_mistakes_are_explained(options, complaint, rows):
    rows.to_csv("new.csv")
    result = regress(*options.split())
    assert result.exit_code == 2 and complaint in result.stderr
