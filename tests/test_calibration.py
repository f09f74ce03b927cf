"""A quick part of `python -m calibration`, and tests of its own statistics and simulators."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from calibration import auto, cells, coverage, p_values, planted, ranks
from calibration.__main__ import main
from calibration.families import FAMILIES, FURTHER_FAMILIES, Counts, has_zeros
from calibration.findings import Finding, markdown, threshold
from calibration.scenarios import Scenario

CAUGHT = 1e-4


def assert_well(finding):
    assert finding.is_well(threshold([finding]) / 10), markdown([finding])


@pytest.mark.parametrize(
    ("scenarios", "options", "sets"),
    [
        ([Scenario("poisson", "sparse")], cells.MCMC, 100),
        ([Scenario(family, "small") for family in FAMILIES[1:]], cells.MCMC, 8),
        ([Scenario("negative_binomial", "small", stated=True)], cells.METROPOLIS, 40),
        ([Scenario("negative_binomial", "sparse", ("site",))], cells.GROUP_MCMC, 20),
        ([Scenario(family, "easy") for family in FURTHER_FAMILIES], cells.MCMC, 4),
        ([Scenario("hurdle_negative_binomial", "easy", formulas=True)], cells.MCMC, 8),
        ([Scenario("poisson", "easy", ("site",), slopes=True)], cells.GROUP_MCMC, 8),
    ],
    ids=["sparse", "families", "stated prior", "groups", "further", "formulas", "slopes"],
)
def test_ranks_and_predictions_are_calibrated(scenarios, options, sets):
    chosen = [ranks.Cell(s, options, predicts=s.family == "poisson") for s in scenarios]
    assert_well(ranks.check("ranks", chosen, sets))


@pytest.mark.parametrize(
    ("cell", "index"),
    [
        (ranks.Cell(Scenario("generalised_poisson", "small"), cells.MCMC), 2),
        (cells.PARTS["slopes"][1][2], 335),
    ],
    ids=["a peak at a corner", "a saddle on the way"],
)
def test_chains_start_from_an_awkward_mode(cell, index):
    assert isinstance(ranks.trial(cell, 0, index), ranks.Outcome)


def test_the_defaults_intervals_cover_and_the_models_own_do_not():
    assert_well(coverage.check("coverage", ["a heavy tail", "clusters"], 40))
    assert planted.unwidened(120).smallest < CAUGHT


def test_auto_is_accurate_where_it_only_just_keeps_laplace():
    families = ("poisson", "hurdle_poisson")
    problems = [auto.Problem(f, design, 0) for f in families for design in ("plain", "rare level")]
    assert_well(auto.check("auto", problems))


@pytest.mark.parametrize(
    ("name", "sets"),
    [("a dropped Jacobian", 50), ("Laplace as exact", 300), ("plug-in predictions", 150)],
)
def test_planted_errors_are_caught(name, sets):
    assert ranks.check(name, planted.CELLS[name][-1:], sets).smallest < CAUGHT


def test_only_the_log_likelihood_catches_draws_from_the_prior():
    found = ranks.check("prior", planted.CELLS["draws from the prior"], 100)
    assert [name.split("; ")[1] for name, p in found.p_values.items() if p < CAUGHT] == [
        "log-likelihood"
    ]


def test_an_auto_that_always_keeps_laplace_is_caught():
    assert planted.lenient_auto().smallest < CAUGHT


@pytest.mark.parametrize("family", [*FAMILIES, *FURTHER_FAMILIES])
def test_simulated_counts_follow_their_pmf(family):
    zero = 0.3 * has_zeros(family)
    drawn = Counts(family, np.full(20_000, 2.0), 1.5, zero).sample(np.random.default_rng(0))
    pmf = np.exp(Counts(family, 2.0, 1.5, zero).log_pmf(np.arange(200)))
    assert pmf.sum() == pytest.approx(1)
    expected = len(drawn) * np.r_[pmf[:7], pmf[7:].sum()]
    found = np.bincount(drawn.clip(max=7))
    assert stats.chisquare(found[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_tied_ranks_are_uniform_and_narrow_draws_are_not():
    rng = np.random.default_rng(0)

    def p_value(truths, draws):
        pairs = zip(truths, draws, strict=True)
        return p_values.uniformity(np.array([p_values.rank_position(*p, rng) for p in pairs]))

    assert p_value(rng.poisson(0.5, 2000), rng.poisson(0.5, (2000, 7))) > 0.01
    assert p_value(rng.normal(size=500), rng.normal(0, 0.8, (500, 64))) < 1e-6
    assert p_value([0.0], [np.array([np.nan, 1])]) == 0


def test_a_crash_fails_a_check_and_catches_no_planted_error():
    crashed = ranks.check("crash", [ranks.Cell(Scenario("poisson", "small"), {"draws": 0})], 2)
    assert len(crashed.errors) == 2
    assert "FAIL" in markdown([crashed])
    assert "MISSED" in markdown([replace(crashed, planted=True)])


def test_the_command_exits_by_its_verdict(monkeypatch, capsys):
    monkeypatch.setenv("COUNTBAYES_THREADS", "1")  # so that the command's setting is undone
    for p, status in ((0.5, 0), (1e-9, 1)):
        found = Finding("Group effects", p_values={"a cell": p})
        monkeypatch.setattr(ranks, "check", lambda *_, found=found: found)
        assert main(["groups", "--processes", "1"]) == status
    assert "a cell: p = 1e-09" in capsys.readouterr().out
