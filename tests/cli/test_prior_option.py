"""`countbayes regress --prior horseshoe` and `--prior earlier:FILE`."""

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
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400).round(2), "zone": rng.integers(8, 12, 400)})
    table["y"] = rng.poisson(np.exp(1 + 0.3 * table.x))
    table.to_csv("rows.csv", index=False)
    return table


def run(*options):
    arguments = ["regress", "rows.csv", "y ~ x + C(zone)", "--format", "csv", "--seed", "1"]
    return CliRunner().invoke(app, [*arguments, *options])


def assert_prints(result, fit):
    assert result.exit_code == 0, result.output
    printed = pd.read_csv(io.StringIO(result.stdout), index_col=0)
    np.testing.assert_allclose(printed["estimate"], fit.summary()["estimate"], atol=0.01)


def test_the_horseshoe(rows):
    fit = cb.regress("y ~ x + C(zone)", rows, prior=cb.priors.Horseshoe(1), seed=1)
    assert_prints(run("--prior", "horseshoe:1"), fit)


def test_an_earlier_fit_from_python_meets_the_files_levels(rows):
    earlier = cb.regress("y ~ C(zone) + x", rows.assign(y=2 * rows.y), family="poisson", seed=1)
    cb.save(earlier, "year=1.cb")
    fit = cb.regress("y ~ x + C(zone)", rows, prior=earlier, seed=1)
    assert_prints(run("--prior", "earlier:year=1.cb"), fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--prior", "earlier:"], "with a saved model"),
        (["--prior", "earlier:rates.cb", "--prior", "flat"], "no other prior"),
        (["--prior", "earlier:none.cb"], "Cannot read"),
        (["--prior", "earlier:rates.cb"], "saved by"),
        (["--prior", "earlier:rates.cb", "--save", "rates.cb"], "names the input"),
        (["--prior", "x=earlier"], "Write it as earlier:FILE"),
        (["--prior", "horseshoe:many"], "horseshoe:NONZERO"),
    ],
)
def test_mistakes_are_explained(rows, options, message):
    cb.save(cb.GammaMixture(weights=[1.0], shapes=[1.0], rates=[1.0]), "rates.cb")
    result = run(*options)
    assert result.exit_code != 0 and message in " ".join(result.output.split())
