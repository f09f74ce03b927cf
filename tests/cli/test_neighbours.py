"""`--neighbours` on both commands."""

import io
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import countbayes as cb
from countbayes.cli import app

CODES = [f"{area:03}" for area in range(30)]
PAIRS = [*pairwise(CODES[:29]), (CODES[29], None)]


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts = np.random.default_rng(0).poisson(20 * np.exp(np.sin(np.arange(30) / 4)))
    table = pd.DataFrame({"area": CODES, "y": counts})
    table.to_csv("rows.csv", index=False)
    pd.DataFrame(PAIRS, columns=["from", "to"]).to_csv("pairs.csv", index=False, sep=";")
    return table


def run(*arguments):
    return CliRunner().invoke(app, [*arguments, "--neighbours", "pairs.csv", "--format", "csv"])


def test_both_commands_give_pythons_answers(rows):
    fit = cb.regress("y ~ spatial(area)", rows, neighbours=PAIRS, method="laplace")
    league = cb.shrink_adjusted("y ~ spatial(area)", rows, neighbours=PAIRS, by="area")
    commands = [
        ["regress", "rows.csv", "y ~ spatial(area)", "--method", "laplace"],
        ["shrink", "rows.csv", "--count", "y", "--adjust", "spatial(area)", "--by", "area"],
    ]
    for command, wanted in zip(commands, (fit, league), strict=True):
        done = run(*command)
        assert done.exit_code == 0 and "Warning" not in done.stderr, done.output
        found = pd.read_csv(io.StringIO(done.stdout))["estimate"]
        np.testing.assert_allclose(found, wanted.summary()["estimate"], rtol=1e-5)


@pytest.mark.usefixtures("rows")
def test_the_file_is_neither_ignored_nor_overwritten():
    assert "--adjust" in run("shrink", "rows.csv", "--count", "y").stderr
    assert (
        "input file" in run("regress", "rows.csv", "y ~ spatial(area)", "--out", "pairs.csv").stderr
    )
