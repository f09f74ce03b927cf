import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner
from zero_free import suited

import countbayes as cb
from countbayes.cli import app
from countbayes.cli.formulas import formula_columns
from countbayes.regression.families import FAMILIES

LABELS = ["007", "=1+1", "<b>x</b>", "東京", "{=A1}", "[red]$a$"]
UNITS = pd.DataFrame({"Unit": LABELS, "n": [0, 3, 9, 2, 30, 5], "t": [1, 2, 4, 3, 5, 2.5]})
SHRINK = ["shrink", "units.csv", "--count", "n", "--exposure", "t"]
FIXED = [*SHRINK, "--id", "Unit", "--prior", "gamma:2,1"]
MEANS = (UNITS["n"] + 2) / (UNITS["t"] + 1)
FORMULA = "claims ~ age + region"
REGRESS = ["regress", "policies.csv", FORMULA, "--exposure", "years"]


@pytest.fixture(autouse=True)
def policies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    UNITS.to_csv("units.csv", index=False)
    policies = cb.simulate.claims(200, theta=1, seed=1)
    policies.assign(unused=["?", *range(199)]).to_csv("policies.csv", index=False)
    return policies


def run(*arguments, status=0, **options):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def table(*arguments, **options):
    return pd.DataFrame(json.loads(run(*arguments, "--format", "json", **options).stdout))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_equals_the_library(policies, family):
    rows = suited(policies, family, "claims")
    rows.to_csv("suited.csv", index=False)
    words = ["regress", "suited.csv", *REGRESS[2:], "--family", family, "--method", "laplace"]
    fit = cb.regress(FORMULA, rows, exposure="years", family=family, method="laplace")
    found = table(*words).set_index("parameter")
    pd.testing.assert_frame_equal(found, fit.summary(), check_names=False)


def test_the_help_names_every_family_or_its_parts():
    words = run("regress", "--help").stdout
    for family in FAMILIES.values():
        assert getattr(family, "prefix", family.name) in words


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("--method mle", {"method": "mle"}),
        ("--method mcmc --prior flat", {"method": "mcmc", "prior": cb.priors.Flat()}),
        ("--method metropolis:0.6", {"method": cb.Metropolis(covariance_scale=0.6)}),
        ("--prior zellner:100", {"prior": cb.priors.Zellner(g=100)}),
        ("--prior student-t:3,2", {"prior": cb.priors.StudentT(df=3, scale=2)}),
        ("--prior age=normal:0.1,0.01", {"prior": {"age": cb.priors.Normal(mean=0.1, sd=0.01)}}),
    ],
)
def test_priors_and_methods_equal_the_library(policies, words, options):
    found = table(*REGRESS, "--family", "poisson", "--seed", "1", "--rate-ratios", *words.split())
    fit = cb.regress(FORMULA, policies, exposure="years", family="poisson", seed=1, **options)
    np.testing.assert_allclose(found["estimate"], fit.rate_ratios()["estimate"])


@pytest.mark.parametrize(
    "prior",
    ["auto", "gamma", "point_gamma", "two_gamma", "unimodal", "npmle", "exponential_mixture"],
)
def test_every_rate_prior_equals_the_library(prior):
    found = table(*SHRINK, "--prior", prior)
    fit = cb.shrink(UNITS["n"], exposure=UNITS["t"], prior=prior)
    np.testing.assert_allclose(found["estimate"], fit.posterior.mean())
    assert list(found["row"]) == [2, 3, 4, 5, 6, 7]


def test_flags_and_ranks_from_standard_input():
    arguments = [FIXED[0], "-", *FIXED[2:], "--above", "3", "--ranks"]
    found = table(*arguments, input=UNITS.to_csv(index=False, sep=";", decimal=",").encode())
    np.testing.assert_allclose(found["estimate"], MEANS)
    assert list(found["Unit"][found["flagged"]]) == ["{=A1}"]
    assert list(found["Unit"]) == LABELS
    assert {"rank", "rank_lower", "rank_upper"} <= set(found)


def test_labels_stay_text_in_every_output():
    assert all(label in run(*FIXED, "--out", "out.xlsx").stdout for label in LABELS)
    assert list(pd.read_excel("out.xlsx", engine="calamine", dtype=str)["Unit"]) == LABELS
    printed = run(*FIXED, "--format", "csv", "--out", "out.csv").stdout
    for source in ("out.csv", io.StringIO(printed)):
        written = pd.read_csv(source)
        assert list(written["Unit"]) == ["007", "'=1+1", *LABELS[2:]]
        np.testing.assert_allclose(written["estimate"], MEANS)


@pytest.mark.parametrize("extension", ["csv.gz", "tsv", "parquet"])
def test_written_files_read_back(extension):
    run(*FIXED, "--out", f"out.{extension}")
    np.testing.assert_allclose(cb.read_table(f"out.{extension}")["estimate"], MEANS)


def test_control_characters_do_not_reach_the_terminal():
    UNITS.assign(Unit="a\x1b[2Jb").to_csv("units.csv", index=False)
    assert r"a\x1b[2Jb" in run(*FIXED).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*SHRINK, "--id", "Unti"], "Did you mean 'Unit'"),
        ([*SHRINK, "--prior", "gama"], "Did you mean 'gamma'"),
        ([*SHRINK, "--out", "./units.csv"], "names the input file"),
        ([*SHRINK, "--out", "out.doc"], "Cannot tell the format"),
        ([*SHRINK, "--out", "absent/out.csv"], "folder does not exist"),
        (["shrink", "absent.csv", "--count", "n"], "Cannot read 'absent.csv'"),
        ([*REGRESS, "--prior", "zellner"], "Write it as zellner:G"),
        (["regress", "policies.csv", "claims ~ ."], "'unused' has '?' in row 2"),
        (["regress", "policies.csv", "claims ~ . - unsued"], "Did you mean 'unused'"),
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, message):
    result = run(*arguments, status=2)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


@pytest.mark.parametrize("command", [SHRINK, ["regress", "units.csv", "n ~ t"]])
def test_errors_name_the_row_of_the_file(command):
    Path("units.csv").write_text("A title\n\nn,t\n1,2\n\n-4,3\n2,2\n")
    assert "'n' has -4 in row 6" in run(*command, status=2).stderr


def test_a_word_among_numbered_levels_is_announced():
    UNITS.assign(zone=[1, 1, 2, 2, 2, "?"]).to_csv("units.csv", index=False)
    result = run("regress", "units.csv", "n ~ C(zone)", "--family", "poisson", "--method", "mle")
    assert "'?' in row 7" in result.stderr
    assert "C(zone)[T.?]" in result.stdout


def test_an_unconverged_fit_is_printed_with_status_3():
    result = run(*REGRESS, "--method", "metropolis", "--draws", "40", "--seed", "1", status=3)
    assert "NOT CONVERGED" in result.stdout
    assert result.stderr.startswith("Warning: ")


def test_ctrl_c_while_writing_leaves_the_earlier_file(monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("out.csv").write_text("earlier")
    monkeypatch.setattr(Path, "replace", interrupt)
    assert run(*FIXED, "--out", "out.csv", status=130).stderr == "Interrupted.\n"
    assert Path("out.csv").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 3


def test_a_formula_tells_how_to_read_its_columns():
    kinds, others = formula_columns("y ~ . + C(zip) + log(`a-b`) - note", response=True)
    assert kinds == {"y": "number", "zip": "category", "a-b": "any", "note": "text"}
    assert others


def test_the_demo_shows_that_shrinkage_helps():
    words = run("demo").stdout.partition("Root mean squared error: ")[2].split()
    assert float(words[4]) < 0.8 * float(words[0])


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "countbayes", "--help"]
    result = subprocess.run(
        command, cwd=Path(cb.__file__).parents[1], capture_output=True, text=True, check=True
    )
    assert "regress" in result.stdout
    assert not any(name in result.stderr for name in ("numpy", "pandas", "formulaic"))


def test_a_saved_regression_predicts_as_the_library_does(policies):
    run(*REGRESS, "--method", "mle", "--save", "model.cb")
    wanted = cb.regress(FORMULA, policies, exposure="years", method="mle").predict(policies)
    policies.drop(columns="claims").rename(columns=str.upper).to_csv(
        "new.csv", index=False, sep=";"
    )
    found = table("predict", "model.cb", "new.csv")
    np.testing.assert_allclose(found["mean"], wanted.mean())
    np.testing.assert_array_equal(found["upper"], wanted.ppf(0.975))
    assert "input file" in run(*REGRESS, "--save", "policies.csv", status=2).stderr
    assert "damaged" in run("predict", "new.csv", "new.csv", status=2).stderr


def test_a_saved_shrinkage_predicts_known_and_new_units():
    run(*FIXED, "--save", "model.cb")
    Path("next.csv").write_text("Unit,t\nother,3\n007,2\n")
    found = table("predict", "model.cb", "next.csv", "--id", "Unit", "--exposure", "t")
    np.testing.assert_allclose(found["mean"], [3 * 2, 2 * MEANS[0]])
    assert "--id" in run("predict", "model.cb", "next.csv", status=2).stderr


@pytest.mark.parametrize("by", [None, "region"])
def test_adjusted_shrinkage_equals_the_library(policies, by):
    command = [
        "shrink",
        "policies.csv",
        "--count",
        "claims",
        "--exposure",
        "years",
        "--adjust",
        "age",
    ]
    found = table(*command, *["--by", by] * bool(by), "--save", "model.cb", "--report", "page.html")
    fit = cb.shrink_adjusted("claims ~ age", policies, exposure="years", by=by)
    np.testing.assert_allclose(found["relative_rate"], fit.summary()["relative_rate"], rtol=1e-6)
    np.testing.assert_allclose(
        table("predict", "model.cb", "policies.csv")["mean"],
        fit.predict(policies).mean(),
        rtol=1e-6,
    )
    assert "claims" in Path("page.html").read_text(encoding="utf-8")


def test_an_adjusted_model_remembers_its_units():
    run(*SHRINK, "--id", "Unit", "--adjust", "log(t)", "--prior", "gamma", "--save", "model.cb")
    fit = cb.shrink_adjusted("n ~ log(t)", UNITS, exposure="t", prior="gamma")
    np.testing.assert_allclose(
        table("predict", "model.cb", "units.csv")["mean"], fit.predict().mean()
    )
