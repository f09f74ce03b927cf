"""`shrink` and its relatives, and the methods of their results."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ashrink
import numpy as np
import statsmodels.api as sm
from scipy import sparse, special, stats

import countbayes as cb
from benchmarks.peers import r as r_peers
from benchmarks.sweep import inputs, r
from benchmarks.sweep.case import Case, Jobs, Race, SelfTimed, close, on_copy
from benchmarks.sweep.fitting import optimisers, passes, same_coefficients
from benchmarks.sweep.predictions import simulated_totals

TAILS = np.c_[[0.025, 0.975]]
# The components that ashrink fits by default, less its point mass.
STRENGTHS = 2.0 ** np.arange(-4, 9)


def _shrink(shape: str, rows: int, prior: Any, **options: Any) -> Callable[[], Any]:
    counts, exposure = inputs.rates(shape, rows)

    def fit() -> tuple[cb.ShrinkageFit, np.ndarray]:
        found = cb.shrink(counts, exposure, prior=prior, **options)
        return found, found.posterior.mean()

    return fit


def _same_means(sds: float, ours: tuple, theirs: np.ndarray) -> bool:
    fit, means = ours
    return np.median(np.abs(means - theirs) / fit.posterior.std()) < sds


def default_prior(shape: str, rows: int) -> Race:
    """The two families of priors differ, so the means agree only roughly."""
    counts, exposure = inputs.rates(shape, rows)
    unit = counts.sum() / exposure.sum()  # ashrink's grid is made for rates near 1
    at_zero = {"null_value": 1e-3, "point_mass": False, "strengths": 2.0 ** np.arange(-14, 9, 2)}
    options = at_zero if shape in ("rare events", "long tails") else {}  # it must be told the mode

    def peer() -> np.ndarray:
        return unit * ashrink.fit_poisson(counts, unit * exposure, **options).posterior_mean

    return Race(_shrink(shape, rows, "auto"), {"ashrink": peer}, agree=partial(_same_means, 0.6))


def gamma_grid(rows: int) -> Race:
    counts, exposure = inputs.rates("plain", rows)
    return Race(
        _shrink("plain", rows, cb.rate_priors.GammaGrid(1 + STRENGTHS, STRENGTHS)),
        {"ashrink": lambda: ashrink.fit_poisson(counts, exposure, point_mass=False).posterior_mean},
        agree=partial(_same_means, 0.01),
    )


def _negative_binomial(counts: Any, design: Any, exposure: Any, method: str) -> np.ndarray:
    model = sm.NegativeBinomial(counts, design, exposure=exposure)
    return model.fit(method=method, maxiter=500, disp=0, skip_hessian=True).params


def gamma(shape: str, rows: int) -> Race:
    counts, exposure = inputs.rates(shape, rows)

    def peer(method: str) -> np.ndarray:
        log_mean, alpha = _negative_binomial(counts, np.ones(rows), exposure, method)
        return (counts + 1 / alpha) / (exposure + np.exp(-log_mean) / alpha)

    # On long tails both of the faster optimisers can end in NaN.
    peers = optimisers(peer) | {"statsmodels, Nelder-Mead": partial(peer, "nm")}
    return Race(_shrink(shape, rows, "gamma"), peers, agree=partial(_same_means, 0.01))


def exponential_mixture(shape: str, rows: int) -> Race:
    def peer() -> SelfTimed:
        found = r_peers.mixsqp(*inputs.rates(shape, rows), 2.0)
        return SelfTimed(found["seconds"].item(), found["means"])

    ours = _shrink(shape, rows, "exponential_mixture")
    return Race(ours, {"R mixsqp": peer}, agree=partial(_same_means, 0.05))


def _likelihood_table(counts: np.ndarray, exposure: np.ndarray, components: int) -> Jobs:
    rates = np.geomspace(0.01, 100, components)

    def table() -> None:
        for start in range(0, len(counts), 1024):
            part = slice(start, start + 1024), None
            np.exp(-counts[part] * np.log1p(rates / exposure[part]))

    return {f"one log and exp for each row and each of {components} components": table}


def other_prior(prior: Any, shape: str, rows: int) -> Race:
    floors = _likelihood_table(*inputs.rates(shape, rows), 100)
    return Race(_shrink(shape, rows, prior), floors=floors)


def truncated(rows: int) -> Race:
    counts, exposure = inputs.rates("plain", rows)
    seen = counts[counts > 0], exposure[counts > 0]
    ours = partial(cb.shrink, *seen, prior="gamma", truncated=True)
    return Race(ours, floors=_likelihood_table(*seen, 100))


def gamma_posterior(ours: Callable[..., Any], theirs: Callable[..., Any], rows: int) -> Race:
    """Under one gamma the posterior is one of SciPy's distributions."""
    fit, (counts, exposure) = inputs.shrunk("plain", rows, "gamma"), inputs.rates("plain", rows)
    shapes, rates = fit.prior.shapes + counts, fit.prior.rates + exposure
    return Race(on_copy(fit, ours), {"SciPy": lambda: theirs(shapes, rates)})


def mixture_posterior(ours: Callable[..., Any], theirs: Callable[..., Any], rows: int) -> Race:
    counts, exposure = inputs.rates("plain", rows)
    peer = ashrink.fit_poisson(counts, exposure, point_mass=False)
    prior = cb.GammaMixture(peer.mixture_weights[-len(STRENGTHS) :], 1 + STRENGTHS, STRENGTHS)
    fit = cb.shrink(counts, exposure, prior=prior)
    return Race(on_copy(fit, ours), {"ashrink": lambda: theirs(peer)}, agree=close(1e-5))


def default_result(ours: Callable[[Any], Any], shape: str, rows: int) -> Race:
    fit = inputs.shrunk(shape, rows)
    components = np.count_nonzero(fit.prior.weights)
    return Race(
        on_copy(fit, ours), floors=_likelihood_table(*inputs.rates(shape, rows), components)
    )


def ranks(shape: str, rows: int) -> Race:
    size = max(2_000_000 // rows, 1) if rows > 2000 else 2000, rows
    draw = partial(np.random.default_rng(1).standard_gamma, 3, size)
    floors = {f"drawing and sorting {size[0]:,} gammas for each row": lambda: np.sort(draw())}
    return Race(on_copy(inputs.shrunk(shape, rows), lambda fit: fit.ranks()), floors=floors)


def total(rows: int) -> Race:
    ours = on_copy(inputs.shrunk("plain", rows), lambda fit: fit.predict(3).total().interval())
    return Race(ours, floors=simulated_totals(rows))


def prior_methods(points: int) -> Race:
    prior, at = inputs.shrunk("plain", 1000).prior, np.linspace(0.01, 5, points)

    def scipy() -> list[np.ndarray]:
        components = stats.gamma(prior.shapes, scale=1 / prior.rates)
        return [method(at[:, None]) @ prior.weights for method in (components.pdf, components.cdf)]

    return Race(lambda: [prior.pdf(at), prior.cdf(at)], {"scipy.stats": scipy})


def prior_quantiles(points: int) -> Race:
    prior, levels = inputs.shrunk("plain", 1000).prior, np.linspace(0.001, 0.999, points)
    floor = partial(special.gammaincinv, prior.shapes, levels[:, None])
    return Race(lambda: prior.ppf(levels), floors={"each component's own quantiles": floor})


def columns(prior: str, width: int, dense: bool, rows: int) -> Race:
    rng = np.random.default_rng(7)
    exposure, typical = rng.lognormal(0, 0.5, rows), np.geomspace(0.02, 50 if dense else 1, width)
    counts = rng.poisson(exposure[:, None] * rng.gamma(0.7, typical, (rows, width)))
    matrix = counts if dense else sparse.csc_array(counts)

    def ours() -> Any:
        return cb.shrink_columns(matrix, exposure, prior=prior).summary()["log_likelihood"]

    def mixsqp() -> SelfTimed:
        found = r_peers.mixsqp(counts, exposure, 2.0)
        return SelfTimed(found["seconds"].item(), found["log_likelihood"])

    def same_optima(ours: Any, theirs: np.ndarray) -> bool:
        gap = (ours - theirs) / rows  # mixsqp sometimes stops short, but must never win
        return gap.min() > -2e-8 and np.median(gap) < 1e-6

    if prior == "exponential_mixture":
        return Race(ours, {"R mixsqp": mixsqp}, agree=same_optima)
    if prior == "auto":
        each = {"cb.shrink on each column": lambda: [cb.shrink(c, exposure) for c in counts.T]}
        return Race(ours, floors=each)
    floor = {"one log-gamma for each cell": lambda: special.gammaln(counts + 0.7)}
    return Race(ours, floors=floor)


def adjusted_gamma(rows: int) -> Race:
    problem = inputs.regression("long tails", rows)
    fit = partial(_negative_binomial, problem.counts, problem.design, None)

    def ours() -> Any:
        found = cb.shrink_adjusted(problem.formula, problem.table, prior="gamma")
        table = found.coefficients()
        # A regression's intercept takes in the mean of the relative rates.
        table.iloc[0, 0] += np.log(found.prior.mean())
        return table

    return Race(
        ours,
        optimisers(lambda method: fit(method)[:-1]),
        agree=same_coefficients,
    )


def adjusted_default(by: str | None, rows: int) -> Race:
    table = inputs.units(rows)

    def ours() -> Any:
        fit = cb.shrink_adjusted("y ~ x", table, by=by)
        return fit.summary(), fit.predict(table).mean()

    return Race(ours, floors=passes(table[["x", "x"]].to_numpy(), 100))


def mix_sqp(components: int, rows: int) -> Race:
    values = np.random.default_rng(7).standard_t(3, rows)
    likelihoods = stats.norm.pdf(values[:, None], 0, np.geomspace(0.5, 50, components))

    def as_good(ours: Any, proportions: np.ndarray) -> bool:
        return -2e-8 < (ours.log_likelihood - np.log(likelihoods @ proportions).sum()) / rows < 1e-4

    peers = {
        f"R mixsqp, {rank} rank": partial(r.call, f"{rank}_rank_mixsqp", likelihoods)
        for rank in ("low", "full")
    }
    return Race(lambda: cb.mix_sqp(likelihoods), peers, agree=as_good)


def simulate_rates(rows: int) -> Race:
    prior, rng = cb.GammaMixture([0.5, 0.5], [1, 20], [1, 2]), np.random.default_rng(1)
    floors = {"NumPy's gamma and Poisson": lambda: rng.poisson(rng.gamma(3, 2, rows))}
    return Race(lambda: cb.simulate.rates(prior, rows, seed=1), floors=floors)


def simulate_table(simulate: Callable[[int], Any], rows: int) -> Race:
    rng = np.random.default_rng(1)
    floors = {"four uniforms and a Poisson": lambda: rng.poisson(rng.random((4, rows))[0])}
    return Race(partial(simulate, rows), floors=floors)


_FIXED = cb.GammaMixture([0.5, 0.5], [1, 20], [1, 20])
_OTHER_PRIORS = {name: name for name in ("point_gamma", "two_gamma", "unimodal", "npmle")}
_IN_SCIPY = {
    "mean_log": (lambda fit: fit.posterior.mean_log(), lambda a, b: special.psi(a) - np.log(b)),
    "cdf": (lambda fit: fit.posterior.cdf(1), lambda a, b: stats.gamma.cdf(1, a, scale=1 / b)),
    "interval": (
        lambda fit: fit.posterior.interval(),
        lambda a, b: stats.gamma.ppf(TAILS, a, scale=1 / b),
    ),
    "predict interval": (
        lambda fit: fit.predict(3).interval(),
        lambda a, b: stats.nbinom.ppf(TAILS, a, b / (b + 3)),
    ),
}
_IN_ASHRINK = {
    "cdf": (lambda fit: fit.posterior.cdf(1), lambda peer: peer.cdf(1)),
    "ppf": (lambda fit: fit.posterior.ppf(0.9), lambda peer: peer.quantile(0.9)),
}
_RESULTS = {
    "std": (lambda fit: fit.posterior.std(), ["plain"]),
    "sf": (lambda fit: fit.posterior.sf(1), ["plain"]),
    "rvs": (lambda fit: fit.posterior.rvs(10, seed=1), ["plain"]),
    "summary": (lambda fit: fit.summary(), inputs.RATES),
    "flag": (lambda fit: fit.flag(above=1), ["plain"]),
    "check": (lambda fit: fit.check(), ["plain", "huge counts"]),
    "predict interval": (lambda fit: fit.predict(3).interval(), ["plain", "long tails"]),
    "conditional_log_likelihood": (lambda fit: fit.conditional_log_likelihood(), ["plain"]),
}
_TABLES = {
    "claims": lambda rows: cb.simulate.claims(rows, seed=1),
    "districts": lambda rows: cb.simulate.districts(rows, seed=1),
    "cells": lambda rows: cb.simulate.cells(rows // 10, 10, seed=1),
    "adverse_events": lambda rows: cb.simulate.adverse_events(rows // 10, 10, seed=1),
}

CASES = [
    *(Case(f"shrink auto, {s}", 100, 10_000, partial(default_prior, s)) for s in inputs.RATES),
    *(Case(f"shrink gamma, {s}", 100, 50_000, partial(gamma, s)) for s in inputs.RATES),
    *(
        Case(f"shrink exponential_mixture, {s}", 100, 20_000, partial(exponential_mixture, s))
        for s in ("long tails",)
    ),
    Case("shrink GammaGrid", 100, 10_000, gamma_grid),
    *(
        Case(f"shrink {name}, {shape}", 100, 20_000, partial(other_prior, prior, shape))
        for name, prior in (_OTHER_PRIORS | {"fixed": _FIXED}).items()
        for shape in ("plain", "long tails")
    ),
    Case("shrink truncated", 100, 20_000, truncated),
    *(
        Case(f"rates {name}, one gamma", 100, 100_000, partial(gamma_posterior, *how))
        for name, how in _IN_SCIPY.items()
    ),
    *(
        Case(f"rates {name}, mixture", 100, 3000, partial(mixture_posterior, *how))
        for name, how in _IN_ASHRINK.items()
    ),
    *(
        Case(f"rates {name}, {shape}", 100, 10_000, partial(default_result, ours, shape))
        for name, (ours, shapes) in _RESULTS.items()
        for shape in shapes
    ),
    *(Case(f"rates ranks, {s}", 100, 10_000, partial(ranks, s)) for s in ("plain", "long tails")),
    Case("rates predict total", 100, 10_000, total),
    Case("GammaMixture pdf and cdf", 100, 10_000, prior_methods),
    Case("GammaMixture ppf", 10, 500, prior_quantiles),
    Case("shrink_columns gamma, sparse", 100, 5000, partial(columns, "gamma", 200, False)),
    Case("shrink_columns gamma, dense", 100, 5000, partial(columns, "gamma", 200, True)),
    Case(
        "shrink_columns exponential", 100, 2000, partial(columns, "exponential_mixture", 100, True)
    ),
    Case("shrink_columns auto", 100, 2000, partial(columns, "auto", 10, False)),
    Case("shrink_adjusted gamma", 200, 50_000, adjusted_gamma),
    Case("shrink_adjusted default", 200, 20_000, partial(adjusted_default, None)),
    Case("shrink_adjusted default, pooled", 200, 50_000, partial(adjusted_default, "unit")),
    Case("mix_sqp, 20 components", 500, 100_000, partial(mix_sqp, 20)),
    Case("mix_sqp, 300 components", 500, 2000, partial(mix_sqp, 300)),
    Case("simulate rates", 100, 1_000_000, simulate_rates),
    *(
        Case(f"simulate {n}", 100, 1_000_000, partial(simulate_table, s))
        for n, s in _TABLES.items()
    ),
]
