"""What curves, series and a map say of each unit, from the other units alone.

A regression with those terms and a normal effect for each unit is fitted by Laplace's method. Each
unit's own pull on the terms is then taken out, as in leave-one-out prediction (Rasmussen and
Williams 2006, section 5.4.2). So a unit is judged against its neighbours, and never against itself.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import wrightomega, xlogy

from countbayes.adjusted.prediction import CoefficientErrors
from countbayes.adjusted.units import Units
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import map_rows
from countbayes.regression.data.design import Design, membership
from countbayes.regression.data.rows import Rows
from countbayes.regression.data.term_columns import Slopes
from countbayes.regression.families import FAMILIES
from countbayes.regression.methods.estimate import in_user_units
from countbayes.regression.methods.laplace import (
    LaplaceEstimate,
    default_draws,
    find_mode,
    gaussian_at,
)
from countbayes.regression.methods.limited_rows import LimitedRows
from countbayes.regression.model.layout import Layout
from countbayes.regression.model.marginal import Marginal, Mode
from countbayes.regression.model.prior import resolve
from countbayes.regression.model.problem import Problem
from countbayes.regression.results.effects import Effects
from countbayes.regression.results.latent import Draws
from countbayes.regression.results.prediction import Predictions
from countbayes.regression.terms.grouped import Grouped
from countbayes.regression.terms.spatial import Spatial

# A unit this many SDs from what the others predict is fitted as if it were as predicted, so that it
# raises neither its neighbours' expected counts nor the spread.
_OUTLIER = 3.0
# The stand-in counts have settled once their logs move by less than this.
_SETTLED = 0.05
# Each round is a whole regression, so their number is bounded.
_MOST_ROUNDS = 8
# Enough for the variance of a forecast to within a tenth.
_MOST_DRAWS = 800
_UNIT = "(unit)"


class Surroundings(NamedTuple):
    """The regression with the terms. Its `effects` are draws, with any unit's own at 0."""

    estimate: LaplaceEstimate
    effects: Array
    corrections: Array
    """From each unit's terms as fitted, to the log of their mean given the other units."""
    averages: Array
    """Each unit's deviation in log expected count, for each draw: (unit, draw)."""
    typical_variance: float
    """Of a unit's terms given the other units. The prior on relative rates includes it."""
    degrees_of_freedom: list[float]

    def for_rows(self, rows: Rows, places: Array) -> tuple[Array, CoefficientErrors]:
        """The terms' part of new rows' log expected counts, and what is unsure in those.

        `places` are the rows' units, with new ones numbered on from the fitted ones.
        """
        parameters = self.estimate.own_draws[0]
        predictions = Predictions(FAMILIES["poisson"], self.estimate, rows)
        raw = predictions.raw(Draws(parameters, self.effects))._replace(is_joint=True)
        used = np.flatnonzero(rows.complete)
        logs = map_rows(
            lambda part: predictions.linear(raw, used[part], offsets=False)[0], len(used), raw.width
        )
        fixed = rows.designs["mean"].times(parameters[:, : self.estimate.layout.width].mean(0))
        shifts = np.zeros(len(places))
        shifts[used] = logs.mean(1) - fixed
        errors = logs - logs.mean(1, keepdims=True)
        # A unit's own history answers for the error that its fitted rows had.
        is_known = places[used] < len(self.corrections)
        known = places[used][is_known]
        errors[is_known] -= self.averages[known]
        shifts[used[is_known]] += self.corrections[known]
        variances = errors.var(1)
        shifts[used] += variances / 2
        left = np.nan_to_num(1 - self.typical_variance / variances).clip(0)
        errors[~is_known] *= np.sqrt(left[~is_known, None])
        root = np.eye(raw.width) / np.sqrt(raw.width)
        design = Design(np.ascontiguousarray(errors.T), None, np.eye(raw.width))
        return shifts, CoefficientErrors(
            design, rows.complete, np.ones(len(places)), root, 0 * root
        )


class Learned(NamedTuple):
    """With the fitted rows' `shifts` in log expected count, and their units' `variances`."""

    surroundings: Surroundings
    shifts: Array
    variances: Array


class _Own(NamedTuple):
    """Where the units' own normal effects lie: the first layer of one term."""

    term: int
    levels: Array
    """Each unit's."""


class _LeftOut(NamedTuple):
    """For each unit, given the others."""

    expected: Array
    """At the mean of its log."""
    mean_shift: Array
    variance: Array
    """Of its terms."""
    own_variance: float


def learn_surroundings(problem: Problem, units: Units) -> Learned:
    """For a Poisson `problem` with terms, whose rows lie in `units`."""
    whole, own = _with_own_effects(problem, units)
    prior = resolve(None, whole)
    point = whole.start()
    counts = whole.observed.counts
    totals = units.counts
    for _ in range(_MOST_ROUNDS):
        fitted = replace(whole, shards=Shards(replace(whole.observed, counts=counts)))
        gaussian, at_mode = gaussian_at(find_mode(fitted, prior, point))
        point = gaussian.mean
        mode = Marginal(fitted.likelihood, fitted.layout).mode(point)
        left_out = _leave_out(mode, units, own)
        is_outlier = _surprise(units.counts, left_out) > _OUTLIER
        before = totals
        totals = np.where(is_outlier, left_out.expected, units.counts)
        if np.abs(np.log1p(totals) - np.log1p(before)).max() < _SETTLED:
            break
        means = np.exp(mode.predictors[0])
        stand_ins = means * (totals / units.total(means))[units.codes]
        counts = np.where(is_outlier[units.codes], stand_ins, whole.observed.counts)
    estimate = LaplaceEstimate(
        layout=whole.layout,
        gaussian=in_user_units(whole, gaussian),
        at_mode=at_mode,
        draw_count=min(_MOST_DRAWS, default_draws(whole.layout)),
    )
    effects = Effects(estimate, fitted.parts.derive(LimitedRows.unlimited))
    vars(effects)["mode"] = mode
    return _learned(problem.layout, effects, units, own, left_out)


def _with_own_effects(problem: Problem, units: Units) -> tuple[Problem, _Own]:
    """A map of the units has an independent part already. Otherwise one is added."""
    layout = problem.layout
    rows = problem.observed.rows
    for number, (term, layers) in enumerate(zip(layout.terms, layout.term_layers, strict=True)):
        codes = problem.likelihood.layers[layers[0]].codes
        levels = np.zeros(units.size, np.intp)
        levels[units.codes] = codes
        is_within = np.array_equal(levels[units.codes], codes)
        is_alone = len(np.unique(codes)) == np.count_nonzero(units.sizes)
        if isinstance(term, Spatial) and is_within and is_alone:
            return problem, _Own(number, levels)
    term = Grouped("mean", _UNIT, units.size, ["Intercept"], True, np.zeros(1), np.ones(1))
    slopes = Slopes("mean", _UNIT, True, ["Intercept"], units.codes, [None])
    observed = replace(problem.observed, rows=replace(rows, slopes=[*rows.slopes, slopes]))
    whole = replace(problem, terms=(*problem.terms, term), shards=Shards(observed))
    return whole, _Own(len(problem.terms), np.arange(units.size))


def _leave_out(mode: Mode, units: Units, own: _Own) -> _LeftOut:
    """From the posterior of the units' own effects, which shows how much their totals tell."""
    layout = mode.marginal.layout
    spread: Any = mode.spread
    precision = layout.terms[own.term].weights(mode.point[layout.hyperparameters[own.term]])[0]
    effects = mode.effects[layout.effects[own.term]][own.levels]
    posterior = spread.of_contrasts()[own.term][own.levels]
    fitted = units.total(np.exp(mode.predictors[0]))
    # The variance of a unit's observed log rate given the others, less its two own parts.
    variance = 1 / (precision - precision**2 * posterior) - 1 / precision - 1 / fitted
    variance = np.where(fitted > 0, np.nan_to_num(variance).clip(0), 0)
    mean_shift = variance * precision * effects
    return _LeftOut(
        fitted * np.exp(-effects - mean_shift), mean_shift, variance, float(1 / precision)
    )


def _surprise(counts: Array, left_out: _LeftOut) -> Array:
    """In SDs: the root of the least deviance that a log rate and its Poisson count can share."""
    variance = left_out.variance + left_out.own_variance
    means = wrightomega(np.log(variance * left_out.expected) + variance * counts) / variance
    deviance = 2 * (xlogy(counts, counts / means) - counts + means)
    deviance += variance * (counts - means) ** 2
    return np.asarray(np.sqrt(np.nan_to_num(deviance).clip(0)))


def _learned(
    layout: Layout, effects: Effects, units: Units, own: _Own, left_out: _LeftOut
) -> Learned:
    """In the terms of `layout`, which lacks any that was added for the units."""
    whole = effects.estimate
    mode = effects.mode
    system = effects.mode.marginal.system
    parameters, draws = effects.draws
    assert draws is not None
    is_shared = np.ones(len(mode.effects))
    is_shared[whole.layout.layers[whole.layout.term_layers[own.term][0]]] = 0
    draws = draws * is_shared
    means = np.exp(mode.predictors[0])
    shares = membership(units.codes, means / units.total(means)[units.codes], units.size)
    dense, cells, places = system.columns(0)
    averages = shares @ dense.T @ draws[:, places[: len(dense)]].T
    averages += shares @ cells @ draws[:, places[len(dense) :]].T
    coefficients = effects.standardised(parameters)[:, : layout.width]
    averages += units.likelihood.designs[0].left_product(shares) @ coefficients.T
    averages -= averages.mean(1, keepdims=True)
    corrections = left_out.variance / 2 - left_out.mean_shift
    estimate = LaplaceEstimate(
        layout=layout,
        gaussian=Gaussian(whole.point[: layout.size], whole.gaussian.root[: layout.size]),
        at_mode=whole.converged,
        saved_draws=parameters[None, :, : layout.size],
    )
    # Units that expect next to no events say little of the prior.
    typical = np.average(left_out.variance, weights=np.minimum(left_out.expected, 1) ** 2)
    degrees = effects.degrees_of_freedom[: len(layout.terms)]
    surroundings = Surroundings(
        estimate, draws[:, : layout.effect_count], corrections, averages, float(typical), degrees
    )
    shifts = system.times(mode.effects * is_shared)[0] + corrections[units.codes]
    return Learned(surroundings, shifts, left_out.variance)
