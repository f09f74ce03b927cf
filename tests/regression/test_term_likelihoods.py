"""Curves, series and maps against dense covariance matrices that are written out here."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats
from scipy.sparse.csgraph import connected_components

import countbayes as cb

SIDE = 14
# A grid, a separate triangle, an island, and a pair without data.
PAIRS = [(i, i + 1) for i in range(SIDE**2) if (i + 1) % SIDE]
PAIRS += [(i, i + SIDE) for i in range(SIDE**2 - SIDE)]
PAIRS += [(196, 197), (197, 198), (196, 198), (199, None), (200, 201)]


def table(rows=400):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(
        {
            "x": rng.uniform(size=rows),
            "t": rng.integers(150, size=rows),
            "g": rng.integers(5, size=rows),
            "area": np.r_[196:200, rng.integers(190, size=rows - 4)],
        }
    )
    signal = np.sin(5 * frame.x) + np.sin(frame.t / 9) + np.cos(frame.area / 30) + frame.g / 3
    noise = rng.normal(0, 0.3, 202)[frame.area] + rng.normal(0, 0.2, 150)[frame.t]
    return frame.assign(y=rng.poisson(np.exp(1 + signal / 2 + noise)))


def centred(covariance):
    centring = np.eye(len(covariance)) - 1 / len(covariance)
    return centring @ covariance @ centring


def ar1(frame, fit, by=False):
    t, same = frame.t.to_numpy(), np.equal.outer(*[frame.g.to_numpy() * by] * 2)
    return fit["sd(ar1(t))"] ** 2 * fit["cor(ar1(t))"] ** abs(t[:, None] - t) * same


def walk(frame, fit):
    times, codes = np.unique(frame.t, return_inverse=True)
    return fit["sd(rw(t))"] ** 2 * centred(np.minimum.outer(times, times))[np.ix_(codes, codes)]


def walks(frame, fit):
    steps = (frame.t - frame.groupby("g").t.transform("min") + 1).to_numpy()
    same = np.equal.outer(*[frame.g.to_numpy()] * 2)
    return same * (fit["sd(rw(t))"] ** 2 * np.minimum.outer(steps, steps) + fit["sd(g)"] ** 2)


def second_order(frame, fit):
    times, codes = np.unique(frame.t, return_inverse=True)
    gaps, length, variance = np.diff(times), np.ptp(times) + 1, fit["sd(rw(t))"] ** 2
    kicks = np.r_[variance * length / 3 + (5 / length) ** 2, variance * (gaps[1:] + gaps[:-1]) / 2]
    effect = np.maximum(times[:, None] - times[:-1], 0)
    return centred(effect * kicks @ effect.T)[np.ix_(codes, codes)]


def bym2(frame, fit):
    touching = np.zeros((202, 202))
    for a, b in PAIRS:
        if b is not None:
            touching[a, b] = touching[b, a] = 1
    laplacian, field = np.diag(touching.sum(1)) - touching, np.eye(202)
    count, pieces = connected_components(touching)
    for piece in range(count):
        at = np.ix_(pieces == piece, pieces == piece)
        if len(at[0]) > 1:
            inverse = np.linalg.pinv(laplacian[at], hermitian=True, rcond=1e-10)
            field[at] = inverse / stats.gmean(np.diag(inverse))
    share = fit["share(spatial(area))"]
    areas = fit["sd(spatial(area))"] ** 2 * (share * field + (1 - share) * np.eye(202))
    return areas[np.ix_(frame.area, frame.area)]


def slopes(frame, fit):
    sds, correlation = fit[["sd(g)", "sd(x|g)"]].to_numpy(), fit["cor(Intercept,x|g)"]
    columns = np.column_stack([np.ones(len(frame)), frame.x]) * sds
    same = np.equal.outer(*[frame.g.to_numpy()] * 2)
    return same * (columns @ [[1, correlation], [correlation, 1]] @ columns.T)


def laplace(counts, fixed, covariance):
    """The Poisson log-likelihood with normal log means integrated out, and their mode."""
    shift = np.zeros(len(counts))
    for _ in range(60):
        means = np.exp(fixed + shift)
        roots = np.sqrt(means)
        middle = np.eye(len(counts)) + roots[:, None] * covariance * roots
        target = means * shift + counts - means
        weights = target - roots * linalg.solve(middle, roots * (covariance @ target))
        step = covariance @ weights - shift
        shift += step / max(1, abs(step).max())
        if abs(step).max() < 1e-9:
            break
    value = counts @ (fixed + shift) - means.sum() - special.gammaln(counts + 1).sum()
    return value - weights @ shift / 2 - np.linalg.slogdet(middle)[1] / 2, shift


CASES = {
    "ar1(t)": [ar1],
    "ar1(t, by=g)": [lambda frame, fit: ar1(frame, fit, by=True)],
    "rw(t)": [walk],
    "rw(t, by=g)": [walks],
    "rw(t, order=2)": [second_order],
    "spatial(area)": [bym2],
    "spatial(area) + rw(t) + (x | g)": [bym2, walk, slopes],
}


def fitted(terms, **options):
    neighbours = PAIRS if "spatial" in terms else None
    options = {"family": "poisson", "method": "laplace", "neighbours": neighbours} | options
    return cb.regress(f"y ~ x + {terms}", table(), **options)


@pytest.mark.parametrize("terms", CASES)
def test_the_marginal_likelihood_is_that_of_the_dense_model(terms):
    frame, fit = table(), fitted(terms)
    estimate = fit.summary()["estimate"]
    fixed = estimate["Intercept"] + estimate["x"] * frame.x.to_numpy()
    covariance = sum(part(frame, estimate) for part in CASES[terms])
    value, shift = laplace(frame.y.to_numpy(), fixed, covariance)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(value, abs=1e-3)
    np.testing.assert_allclose(np.log(fit.predict(plug_in=True).mean()), fixed + shift, atol=1e-4)


@pytest.mark.parametrize("terms", list(CASES)[:-1])
def test_draws_from_a_prior_have_the_dense_covariance(terms):
    frame, fit, count = table(), fitted(terms), 4000
    layout, estimate = fit._estimate.layout, fit.summary()["estimate"].copy()
    estimate["sd(g)"] = 0
    own = np.tile(fit._estimate.point[layout.hyperparameters[-1]], (count, 1))
    effects = layout.terms[-1].sample(own, np.random.default_rng(0)).sum(1)
    drawn = np.cov(effects[:, fit._problem.likelihood.layers[-1].codes[:60]].T)
    wanted = CASES[terms][0](frame, estimate)[:60, :60]
    errors = np.sqrt((wanted**2 + np.outer(np.diag(wanted), np.diag(wanted))) / count)
    assert np.abs((drawn - wanted) / errors).max() < 5.5


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("s(t) + s(area, period=50, k=8)", {}),
        ("s(t, by=g, k=6) + ar1(t) + s(area, k=5)", {"family": "negative_binomial"}),
        (
            "spatial(area) + s(t, k=6) + (x | g)",
            {"family": "zero_inflated_poisson", "zeros": "~ s(x, k=5) + rw(t)"},
        ),
        ("rw(t, order=2, by=g)", {"family": "negative_binomial_1", "dispersion": "~ ar1(t)"}),
    ],
)
def test_the_gradient_is_that_of_the_value(terms, options):
    fit = fitted(terms, **options)
    mode = fit._effects.mode
    marginal = mode.marginal
    point = mode.point + np.random.default_rng(0).normal(0, 0.1, len(mode.point))
    steps = 1e-4 * np.eye(len(point))
    slopes = [(marginal.value(point + h) - marginal.value(point - h)) / 2e-4 for h in steps]
    assert fit.converged
    np.testing.assert_allclose(marginal.value_and_gradient(point)[1], slopes, rtol=1e-4, atol=1e-3)


def test_a_term_beside_groups_changes_nothing_where_its_sd_is_0():
    frame = table().assign(flat=np.arange(400) % 2)
    frame = pd.concat([frame, frame.assign(flat=1 - frame.flat)], ignore_index=True)
    options = {"family": "poisson", "method": "mle", "integration": "laplace"}
    plain = cb.regress("y ~ x + (x | area) + (1 | g)", frame, **options)
    wider = cb.regress("y ~ x + (x | area) + (1 | g) + ar1(flat)", frame, **options)
    assert wider.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)
    columns = ["estimate", "sd"]
    pd.testing.assert_frame_equal(
        wider.summary()[columns][:-2], plain.summary()[columns], rtol=5e-3
    )
    assert wider.summary().loc["sd(ar1(flat))", "estimate"] == 0
