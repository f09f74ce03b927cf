"""The distribution of the columns' shapes, by their total counts, and each shape's posterior.

Columns of like totals form a band. Within a band, log shapes follow Student's t with some centre
and width, which drift from band to band as a Markov chain. Centres and widths lie on a grid and
are summed out exactly, so nothing is optimised, and a few columns are not taken for many.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import interpolate, special

from countbayes.numerics import Array
from countbayes.shrinkage.matrix.shared.profiles import STEP, Profiles

_BAND = 0.5
"""In log total count. Dispersion changes little over a factor of 1.6 in the mean."""
_DEGREES = 3
"""Tails this heavy let a marker gene, or a sudden change in the trend, have its own way."""
_WIDTHS = np.array([0.35, 0.7, 1.4])
"""Scales of the t. The least has an SD of 0.6, near the floor of 0.5 that DESeq2 sets."""
_DRIFT = 0.25
"""The scale of the centre's step between bands. A dispersion of 1/mean takes steps of 0.5."""
_WIDTH_CHANGE = 0.05
"""The odds of each other width in the next band, against the same one."""
_REFINEMENT = 3
"""Posteriors are held on a grid this many times finer than the profiles'."""
_SPACING = STEP / _REFINEMENT
_FLOOR = -100.0
"""On log likelihood ratios, which keeps subnormal numbers out of the matrix products."""

Evidence = dict[int, Array]
"""For each band that has columns, their log likelihood under each (width, centre)."""


@dataclass(frozen=True)
class Hierarchy:
    """The model, for profiles at the log shapes `coarse`."""

    coarse: Array

    @cached_property
    def _fine(self) -> Array:
        size = _REFINEMENT * (len(self.coarse) - 1) + 1
        return np.linspace(float(self.coarse[0]), float(self.coarse[-1]), size)

    @cached_property
    def _spline(self) -> Array:
        """From values at the coarse shapes to those at the fine ones."""
        identity = np.eye(len(self.coarse))
        return np.asarray(interpolate.CubicSpline(self.coarse, identity)(self._fine).T)

    @cached_property
    def _centres(self) -> Array:
        return self._fine[::2]

    @cached_property
    def _densities(self) -> Array:
        """Shape ((width, centre), fine shape)."""
        gaps = self._fine - self._centres[:, None]
        return np.vstack([_normalised(_student(gaps / width)) for width in _WIDTHS])

    def _likelihoods(self, found: Profiles) -> tuple[Array, Array]:
        """Each column's log likelihood at the fine shapes, less its peak, and the exponential."""
        logs = found.log_evidence @ self._spline
        logs -= logs.max(1, keepdims=True)
        return logs, np.exp(np.maximum(logs, _FLOOR))

    def evidence(self, found: Profiles) -> Evidence:
        """What some columns say about their bands. `merged` adds that of others."""
        logs = np.log(self._likelihoods(found)[1] @ self._densities.T)
        bands, places = np.unique(_bands(found), return_inverse=True)
        is_member = places == np.arange(len(bands))[:, None]
        return dict(zip(bands.tolist(), is_member @ logs, strict=True))

    def beliefs(self, evidence: Evidence) -> Array:
        """Each band's posterior over (width, centre), by the forward-backward algorithm."""
        logs = np.zeros((max(evidence) + 1, len(self._densities)))
        logs[list(evidence)] = list(evidence.values())
        likelihoods = np.exp(np.maximum(logs - logs.max(1, keepdims=True), _FLOOR))
        drift = _student((self._centres - self._centres[:, None]) / _DRIFT)
        change = np.where(np.eye(len(_WIDTHS)), 1, _WIDTH_CHANGE)
        steps = _normalised(np.kron(change, drift))
        # At the top, the rates' coefficient of variation is half-Cauchy. A prior that was flat in
        # the log shape would take the lack of evidence for evidence of no dispersion.
        belief = np.tile(1 / np.cosh(self._centres / 2), len(_WIDTHS))
        beliefs = np.empty(logs.shape)
        for band in reversed(range(len(logs))):
            beliefs[band] = _normalised(belief * likelihoods[band])
            belief = beliefs[band] @ steps
        from_below = np.ones(len(steps))
        for band in range(len(logs)):
            beliefs[band] *= from_below
            from_below = _normalised(steps @ (from_below * likelihoods[band]))
        return _normalised(beliefs)

    def quantiles(self, found: Profiles, beliefs: Array, normal_scores: Array) -> Array:
        """Of each column's log shape, at the probabilities that have these normal scores."""
        logs, likelihoods = self._likelihoods(found)
        # A band's belief has counted the column once already.
        others = beliefs[_bands(found)] / (likelihoods @ self._densities.T)
        priors = others @ self._densities
        masses = _normalised(priors * likelihoods)
        places = _places(masses, special.ndtr(normal_scores))
        # A peak narrower than the grid is the normal curve through its three highest points.
        peaks = masses.argmax(1)[:, None]
        around = np.clip(peaks, 1, len(self._fine) - 2) + np.arange(-1, 2)
        heights = np.take_along_axis(logs, around, 1) + np.log(
            np.take_along_axis(priors, around, 1)
        )
        before, top, after = heights.T[..., None]
        precision = 2 * top - before - after
        normal = peaks + (after - before) / (2 * precision) + normal_scores / np.sqrt(precision)
        is_narrow = (precision > 1) & (peaks == around[:, 1:2])
        places = np.where(is_narrow, normal, places)
        return np.asarray(np.clip(self._fine[0] + _SPACING * places, *self._fine[[0, -1]]))


def merged(parts: list[Evidence]) -> Evidence:
    """The evidence of all the parts' columns."""
    total: Evidence = {}
    for part in parts:
        total |= {band: total.get(band, 0) + logs for band, logs in part.items()}
    return total


def _bands(found: Profiles) -> Array:
    """Columns that could not be profiled say nothing, and lie in the lowest band."""
    totals = np.where(found.converged, np.maximum(found.totals, 1), 1)
    return np.asarray(np.log(totals) // _BAND, dtype=np.intp)


def _student(distances: Array) -> Array:
    return np.asarray((1 + distances**2 / _DEGREES) ** (-(_DEGREES + 1) / 2))


def _normalised(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def _places(masses: Array, probabilities: Array) -> Array:
    """Where each row's cumulative mass reaches each probability, if a point's fills its cell."""
    reached = masses.cumsum(1)
    cells = np.column_stack([np.argmax(reached >= level, axis=1) for level in probabilities])
    excess = np.take_along_axis(reached, cells, 1) - probabilities
    return np.asarray(cells + 0.5 - excess / np.take_along_axis(masses, cells, 1))
