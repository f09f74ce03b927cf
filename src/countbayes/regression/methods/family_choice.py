"""Settle `family="auto"`, and start any other fit from the Poisson's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from countbayes.inference.newton import Maximum
from countbayes.numerics import Array
from countbayes.regression.families.overdispersion import overdispersion
from countbayes.regression.methods.laplace import find_mode
from countbayes.regression.model.marginal import Marginal
from countbayes.regression.model.prior import resolve
from countbayes.regression.model.problem import Problem


class Choice(NamedTuple):
    problem: Problem
    reason: str
    """Why this family, if it was chosen from the data."""
    start: Array
    mode: Maximum | None
    """Its mode under the default prior, if that has been found on the way."""


def choose_family(poisson: Problem, family: str) -> Choice:
    """`poisson` is the problem with that family."""
    reason = ""
    if family == "auto" and "dispersion" in poisson.reader.encoders:
        family, reason = "negative_binomial", "a dispersion formula was given"
    if family == "poisson" and not poisson.layout.terms:
        return Choice(poisson, reason, poisson.start(), None)
    plain = replace(poisson, terms=()) if poisson.layout.terms else poisson
    pilot = _pilot(plain, plain.start())
    if family == "auto" and poisson.layout.terms:
        pilot, plain = _pilot(poisson, _start(poisson, plain, pilot)), poisson
    if family == "auto":
        means, used = (
            _means(poisson, pilot.point) if poisson.layout.terms else (None, len(pilot.point))
        )
        test = overdispersion(
            poisson.parts.derive(_fitted_rows, pilot.polished, means), poisson.totals.weight, used
        )
        family, reason = "negative_binomial" if test.found else "poisson", str(test)
    problem = poisson.with_family(family)
    return Choice(
        problem,
        reason,
        _start(problem, plain, pilot),
        pilot if problem is plain and not problem.layout.terms else None,
    )


def _pilot(problem: Problem, start: Array) -> Maximum:
    return find_mode(problem, resolve(None, problem), start, precise=False)


def _start(problem: Problem, earlier: Problem, found: Maximum) -> Array:
    """With the parameters that it shares with the `earlier` problem at that one's mode."""
    start, mean = problem.start(), problem.layout.predictors["mean"]
    start[mean] = found.polished[mean]
    places = dict(zip(earlier.layout.terms, earlier.layout.hyperparameters, strict=True))
    for term, at in zip(problem.layout.terms, problem.layout.hyperparameters, strict=True):
        start[at] = found.point[places[term]] if term in places else start[at]
    return start


def _means(poisson: Problem, point: Array) -> tuple[Array, float]:
    """The fitted means given the effects, and the fit's effective number of parameters."""
    mode = Marginal(poisson.likelihood, poisson.layout, is_exact=False).mode(point)
    absorbed = mode.rows.curvature[0, 0] @ mode.row_covariances[0, 0]
    return np.exp(mode.predictors[0]), poisson.layout.width + float(absorbed)


def _fitted_rows(part: Problem, point: Array, means: Array | None) -> tuple[Array, ...]:
    rows = part.likelihood
    means = np.exp(rows.predictors(point)[0]) if means is None else means
    return rows.counts, means, rows.row_weights
