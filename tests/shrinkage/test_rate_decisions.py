import numpy as np
import pytest
from pytest import approx
from scipy import stats

import countbayes as cb

PRIOR = cb.GammaMixture(weights=1, shapes=2, rates=2)


def sample(rows):
    rng = np.random.default_rng(0)
    rates, exposure = rng.gamma(2, 0.5, rows), rng.lognormal(1.5, 0.8, rows)
    return rates, rng.poisson(rates * exposure), exposure


@pytest.mark.parametrize("side", ["above", "below"])
def test_flags_keep_their_false_discovery_rate(side):
    rates, counts, exposure = sample(30_000)
    flagged = cb.shrink(counts, exposure).flag(**{side: 1}, fdr=0.1)["flagged"]
    wrong = rates <= 1 if side == "above" else rates >= 1
    assert wrong[flagged].mean() == approx(0.1, abs=0.025)


def test_ties_are_flagged_together_and_an_atom_is_not_beyond_itself():
    table = cb.shrink([9, 3, 3, 3, 0], prior=PRIOR).flag(above=1)
    errors = stats.gamma.cdf(1, [11, 5, 5, 5], scale=1 / 3)
    assert table.q_value[1:4].tolist() == approx([errors.mean()] * 3)
    fit = cb.shrink([1], prior=cb.GammaMixture(atoms=1, atom_weights=1))
    assert fit.flag(above=1).probability[0] == fit.flag(below=1).probability[0] == 0
    with pytest.raises(cb.InputError, match="one threshold"):
        fit.flag()


def test_the_expected_rank_of_a_pair():
    ranks = cb.shrink([5, 2], prior=PRIOR).ranks()
    assert ranks.estimate[0] == approx(1 + stats.beta.cdf(0.5, 7, 4), abs=0.05)


@pytest.mark.parametrize("rows", [600, 5_000])
def test_rank_intervals_cover(rows):
    rates, counts, exposure = sample(rows)
    ranks, truth = cb.shrink(counts, exposure, prior=PRIOR).ranks(), stats.rankdata(-rates)
    assert ((ranks.lower <= truth) & (truth <= ranks.upper)).mean() == approx(0.95, abs=0.04)
    assert ranks.estimate.mean() == approx((rows + 1) / 2, rel=0.01)


def test_the_check_tells_a_good_prior_from_a_bad_one():
    _, counts, exposure = sample(3_000)
    assert cb.shrink(counts, exposure).check()["passed"].all()
    assert not cb.shrink(counts, exposure, prior="exponential_mixture").check()["passed"].all()
    seen = counts > 0
    truncated = cb.shrink(counts[seen], exposure[seen], prior="gamma", truncated=True)
    assert truncated.check()["passed"].all()
