import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr("sys.argv", [script, *map(str, arguments), "--output", str(tmp_path)])
        # Drawing is tested with the plots, and would double the time here.
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path: path.touch())
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def no_bids(printed):
    return float(re.search(r"P\(no bids\) = (.*)", printed)[1])


def rmse(printed, estimate):
    return float(re.search(rf"^{estimate} .* (\S+)$", printed, re.MULTILINE)[1])


def test_auctions_on_simulated_data(run, tmp_path):
    assert no_bids(run("auctions.py")) == pytest.approx(0.355, abs=0.1)
    assert len(list(tmp_path.glob("auctions_*.png"))) == 4


def test_auctions_on_the_ebay_data(run, data):
    assert no_bids(run("auctions.py", data / "ebay.dat")) == pytest.approx(0.358, abs=0.004)


def test_rates_on_simulated_data(run, tmp_path):
    printed = run("rates.py")
    assert rmse(printed, "chosen grid") == pytest.approx(rmse(printed, "true prior"), rel=0.03)
    assert rmse(printed, "chosen grid") < rmse(printed, "raw rates")
    assert len(list(tmp_path.glob("rates_*.png"))) == 5


def test_rates_on_the_published_data(run, data):
    prior = data / "simulated_rates_prior.csv"
    printed = run("rates.py", data / "simulated_rates.csv", "--true-prior", prior)
    assert "-6154.499159" in printed
    assert rmse(printed, "raw rates") == 0.112189
    assert rmse(printed, "chosen grid") == pytest.approx(0.087132, abs=1e-5)
