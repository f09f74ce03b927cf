"""Settle `family="auto"`, and start any other family from the Poisson fit."""

import numpy as np

from countbayes.inference.gaussian import Gaussian
from countbayes.numerics import Array
from countbayes.regression.families.overdispersion import overdispersion
from countbayes.regression.groups.estimate import conditional_means
from countbayes.regression.model.posterior import laplace_fit
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.joint import resolve


def choose_family(
    poisson: Problem, family: str
) -> tuple[Problem, str, Array, tuple[Gaussian, bool] | None]:
    """The problem, the reason for its family, a start, and its default Laplace fit if known."""
    reason, pilot, fit = "", np.empty(0), None
    if family == "auto" and "dispersion" in poisson.reader.encoders:
        family, reason = "negative_binomial", "a dispersion formula was given"
    if family != "poisson":
        fit = laplace_fit(poisson, resolve(None, poisson), poisson.start())
        pilot = fit[0].mean
    if family == "auto":
        grouped = poisson.reader.has_groups
        means, used = conditional_means(poisson, pilot) if grouped else (None, len(pilot))
        fitted = poisson.parts.derive(_fitted_rows, pilot, means)
        test = overdispersion(fitted, poisson.totals.weight, used)
        family, reason = "negative_binomial" if test.found else "poisson", str(test)
    problem = poisson.with_family(family)
    start = problem.start()
    start[: len(pilot)] = pilot
    return problem, reason, start, fit if problem is poisson else None


def _fitted_rows(part: Problem, point: Array, means: Array | None) -> tuple[Array, ...]:
    rows = part.likelihood
    means = np.exp(rows.predictors(point)[0]) if means is None else means
    return rows.counts, means, rows.row_weights
