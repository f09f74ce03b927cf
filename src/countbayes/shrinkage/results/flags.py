"""Which rows lie beyond a threshold, when some may lie exactly on it.

A smooth prior cannot say "exactly as expected", so it spreads such rows over both sides and
flags the lucky ones. Flags therefore come from priors that are fitted again with a point mass at
the threshold.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from countbayes.errors import InputError, check_between, warn
from countbayes.numerics import Array
from countbayes.numerics.threads import map_rows
from countbayes.shrinkage.averaging import few_gammas, starts
from countbayes.shrinkage.averaging.candidate import Average, Candidate
from countbayes.shrinkage.data.compression import Compressed, compress
from countbayes.shrinkage.data.rows import RateRows
from countbayes.shrinkage.data.sample import Sample
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import log_marginal, total_log_likelihood, update
from countbayes.shrinkage.model.mixture import checked_rate
from countbayes.shrinkage.model.parametric import MixtureModel
from countbayes.shrinkage.model.trend import ExposureTrend

LEAST_PROBABILITY = 0.5
"""A row must be likelier beyond the threshold than not, whatever room the list has left."""
_LOG_ODDS_OF_NONE = -1.5
"""That no row lies on the threshold, against that some do, or all. Small counts cannot tell
these apart, and even odds would then let false discoveries pass their nominal rate."""
_NEAR = 6.0
"""In Poisson SDs. Farther rows cannot lie on the threshold, so they may be compressed coarsely."""
_NEAR_ROWS = 8_000
"""Enough to resolve that band for counts of any size."""
_FEWEST_QUERIED = 5
"""That fewer rows than this are all flagged is no surprise."""


class Threshold(NamedTuple):
    """A rate, and whether rows are flagged above it or below."""

    rate: float
    is_upper: bool

    @classmethod
    def each(cls, above: Any, below: Any) -> list["Threshold"]:
        """From the options of `flag`: one, or the upper and then the lower."""
        if above is None and below is None:
            raise InputError(
                "Give at least one threshold on the rate, above= or below=, such as "
                "above=fit.reference."
            )
        upper = [] if above is None else [cls(checked_rate("above", above), is_upper=True)]
        lower = [] if below is None else [cls(check_between("below", below), is_upper=False)]
        return upper + lower

    @property
    def side(self) -> str:
        """As the option is named."""
        return "above" if self.is_upper else "below"

    def passed(self, posteriors: Gammas) -> Array:
        """Each row's probability of lying strictly beyond."""
        return posteriors.tail(self.rate, upper=self.is_upper, inclusive=self.is_upper)

    def query(self, flagged: float, rows: float, reference: float, scale: str) -> None:
        """Warn if every row was flagged, as happens when the threshold is on another scale."""
        if flagged == rows >= _FEWEST_QUERIED and self.rate > 0:
            warn(
                f"All {rows:,.0f} rows are flagged {self.side} "
                f"{self.rate:g}. The threshold is a {scale}, and the reference is "
                f"{reference:.4g}: check that it is on that scale."
            )


class NullModel(NamedTuple):
    """Priors with none, some or all of the rows at one rate, weighed by their evidence.

    Their gammas follow `trend`, and their point mass does not.
    """

    average: Average
    trend: ExposureTrend

    @classmethod
    def fit(cls, sample: Sample, rate: float, truncated: bool, trend: ExposureTrend) -> "NullModel":
        """With the point mass at `rate`."""
        unit = sample.unit
        data = _sharp_near(rate, sample).scaled(unit)
        at = rate / unit
        smooth = MixtureModel(1, truncated, trend=trend.in_units(unit))
        none_null = few_gammas.grown(smooth, data)
        candidates = [
            mode._replace(log_evidence=mode.log_evidence + _LOG_ODDS_OF_NONE).candidate()
            for mode in none_null
        ]
        if at > 0 or not truncated:  # or else no row on the threshold could have been seen
            first = starts.with_atom(none_null[0].gammas, at)
            some_null = few_gammas.grown(replace(smooth, atom=at), data, first)
            all_null = total_log_likelihood(Gammas.atom(at), data.rows, truncated)
            candidates += [mode.candidate() for mode in some_null]
            candidates.append(Candidate(Gammas.atom(at), all_null, converged=True))
        average = Average.of(candidates)
        if not average.converged:
            warn(f"The model for flags at {rate:g} did not converge: do not trust the flags.")
        mixtures = [mixture.scaled(unit) for mixture in average.mixtures]
        return cls(average._replace(mixtures=mixtures), trend)

    def probability(self, rows: RateRows, threshold: Threshold) -> Array:
        """Each row's probability of lying beyond the threshold."""
        mixtures, model_probabilities, _ = self.average

        def block(part: slice) -> Array:
            # Averaging the priors first would let a row vote twice for the model that flags it.
            return model_probabilities @ [
                self._under(prior, rows.take(part), threshold) for prior in mixtures
            ]

        width = max(len(prior.weights) for prior in mixtures)
        return np.asarray(map_rows(block, rows.size, width))

    def _under(self, prior: Gammas, rows: RateRows, threshold: Threshold) -> Array:
        is_atom = np.isinf(prior.shapes)
        if is_atom.all():
            return np.zeros(rows.size)
        smooth = prior.take(~is_atom)
        beyond = threshold.passed(update(smooth, rows.counts, rows.exposure, self.trend))
        if not is_atom.any():
            return beyond
        log_odds = log_marginal(smooth, rows.counts, self.trend.applied(rows).exposure)
        log_odds -= log_marginal(prior.take(is_atom), rows.counts, rows.exposure)
        return np.asarray(beyond * expit(log_odds))


def q_values(probability: Array, weights: Array) -> Array:
    """The expected share of false flags among rows at least as probable as each row.

    This is the direct posterior probability rule of Newton and others (2004). Ties stay together.
    A row that is not likelier beyond the threshold gets 1, as no rate flags it.
    """
    errors, places = np.unique(1 - probability, return_inverse=True)
    totals = np.bincount(places, weights)
    flagged = totals.cumsum()
    error_rates = np.where(flagged > 0, (errors * totals).cumsum() / flagged, errors)
    return np.where(probability > LEAST_PROBABILITY, error_rates[places], 1.0)


def either_side(above: dict[str, Array], below: dict[str, Array]) -> dict[str, Array]:
    """Two sides' columns as one: each row's flagged side or, failing that, its likelier one."""
    is_upper = above["flagged"] + above["probability"] >= below["flagged"] + below["probability"]
    columns = {name: np.where(is_upper, above[name], below[name]) for name in above}
    return columns | {
        "side": np.where(columns["flagged"], np.where(is_upper, "above", "below"), "")
    }


def _sharp_near(rate: float, sample: Sample) -> Compressed:
    """The compressed rows, with those near `rate` fine enough to show a point mass there."""
    whole = sample.resolved()
    if whole.sharpest == np.inf:
        return whole
    near = sample.shards.derive(_band, rate, True)
    near_size = near.sum(lambda rows: [rows.size])[0]
    if not near_size:
        return whole
    parts = [compress(near, np.inf, _NEAR_ROWS).rows]
    if near_size < sample.size:
        far = sample.shards.derive(_band, rate, False)
        parts.append(compress(far, whole.sharpest, whole.rows.size).rows)
    return whole._replace(rows=RateRows.joined(parts))


def _band(rows: RateRows, rate: float, inside: bool) -> RateRows:
    """The rows that are near `rate`, or the others. A count's root has an SD of a half."""
    distances = 2 * np.abs(np.sqrt(rows.counts) - np.sqrt(rate * rows.exposure))
    return rows.take((distances < _NEAR) == inside)
