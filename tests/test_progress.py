"""Long fits show a bar to whoever is watching, and end by themselves."""

import io

import nbclient
import nbformat
import numpy as np
import pytest

import countbayes as cb
from countbayes import progress
from countbayes.regression.methods import mcmc

FIT = """
import countbayes as cb
from countbayes import progress
progress._DELAY = progress._PAUSE = 0
fit = cb.regress("y ~ 1", {"y": [1, 4, 2]}, method="mcmc", seed=0)
"""


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "delay", "is_shown"),
    [(Terminal, 0, True), (Terminal, 1e6, False), (io.StringIO, 0, False)],
    ids=["terminal", "short fit", "file"],
)
def test_only_a_long_fit_on_a_terminal_shows_a_bar(stream, delay, is_shown, monkeypatch):
    monkeypatch.setattr("sys.stderr", errors := stream())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_DELAY", delay)
    monkeypatch.setattr(progress, "_PAUSE", 0)
    cb.regress("y ~ 1", {"y": [1, 4, 2]}, method="mcmc", seed=0)
    assert ("Sampling" in errors.getvalue()) == is_shown
    assert bool(errors.getvalue()) == is_shown


def test_a_notebook_shows_a_bar_and_keeps_none():
    pages = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, *others):
            pages.append(message["content"].get("data", {}).get("text/html", ""))
            return super().process_message(message, *others)

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(FIT)])
    (cell,) = Client(notebook).execute().cells
    assert any(page.startswith("Sampling <progress value=") for page in pages)
    assert [output["data"] for output in cell.outputs] == [{"text/plain": ""}]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | g)"])
def test_chains_end_with_their_budget_and_say_what_to_change(formula, monkeypatch):
    monkeypatch.setattr(mcmc, "_MOST_PASSES", 40)
    table = {"y": [0, 0, 0, 1, 0, 30, 0, 0], "x": np.arange(8) // 4, "g": np.arange(8) % 4}
    with pytest.warns(cb.FitWarning, match="did not converge.*simplify the model"):
        fit = cb.regress(formula, table, family="negative_binomial", method="mcmc", seed=0)
    assert not fit.converged
    assert fit.draws.shape[1] < 50
