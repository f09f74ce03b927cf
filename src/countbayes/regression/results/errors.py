"""`errors=`: intervals that hold when the family's variance is wrong, or rows are dependent."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from countbayes.errors import InputError
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.regression.data.dependence import Clustered, Errors, Serial
from countbayes.regression.methods import scores, stretch
from countbayes.regression.methods.estimate import Estimate
from countbayes.regression.methods.limited_rows import LimitedRows
from countbayes.regression.methods.mcmc import ChainEstimate
from countbayes.regression.methods.stretch import Stretch, White
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.joint import JointPrior

# The heading calls intervals widened from this ratio of SDs, and too narrow from this one.
_NOTICEABLE = 1.02
_MISLEADING = 1.2
# A named family is faulted only for an excess of this many more chance SDs.
_BENEFIT_OF_DOUBT = 2.0
# From these degrees of freedom a t interval is within about 1% of the normal one.
_NEARLY_NORMAL = 100


@dataclass(frozen=True)
class Sandwich:
    """Compares a fit's own covariance with what its rows' scores show."""

    problem: Problem
    estimate: Estimate
    prior: JointPrior | None
    """On the user's coefficients."""
    rows: Shards[LimitedRows]

    def stretch(self, errors: Errors) -> Stretch | None:
        """None if the fit has no covariance to stretch."""
        if not self._has_spread:
            return None
        if isinstance(errors, Clustered | Serial):
            covariance, df, description = self._dependent(errors)
        else:
            covariance = self._robust(0)
            df = np.inf
            description = ""
        covariance = covariance + self._earlier_excess()
        root = self.problem.to_user @ self._white.root
        widen = root @ (stretch.symmetric_root(covariance) - np.eye(len(covariance)))
        found = Stretch(self._white.inverse() @ self.problem.from_user, widen, df, "")
        return replace(found, note=_note(description, self._ratios(found), df))

    def complaint(self) -> str | None:
        """What to say if the family's own intervals are clearly too narrow."""
        if not self._has_spread:
            return None
        root = self.problem.to_user @ self._white.root
        own = self.estimate.gaussian.root
        excess = self._robust(_BENEFIT_OF_DOUBT) - np.eye(root.shape[1])
        ratio = np.sqrt(1 + np.nanmax(np.vecdot(root @ excess, root) / np.vecdot(own, own)))
        if not ratio >= _MISLEADING:
            return None
        return (
            f"The counts vary more than this model allows, so its intervals are too narrow, by a "
            f"factor of up to {ratio:.2g}. Use errors='robust'."
        )

    def plain_root(self) -> Array:
        """A root of White's HC0 covariance, which has no floor and no correction for leverage."""
        if self.problem.layout.terms:
            raise InputError("robust=True assumes independent rows. Fit with errors='robust'.")
        every = list(range(len(self.problem.predictors)))
        meat = self._row_sums(np.zeros((len(self._point), 1)), every).meat
        root = self._root
        return np.asarray(
            self.problem.to_user @ root @ stretch.symmetric_root(root.T @ meat @ root)
        )

    def _robust(self, doubt: float) -> Array:
        sums = self._row_sums(self._white.root, self._used)
        return stretch.robust_covariance(self._white, sums, doubt)

    def _dependent(self, errors: Clustered | Serial) -> tuple[Array, float, str]:
        cells = self.rows.reduce(_cell_sums, scores.merged_cells, self._point, self._used)
        meat, df, description = scores.dependent_meat(errors, cells)
        return stretch.sandwich_covariance(self._white, meat), df, description

    def _earlier_excess(self) -> Array | float:
        """If the prior is an earlier fit, what the errors found in that one's rows."""
        if self.prior is None or self.prior.excess is None:
            return 0.0
        entries = self.prior.matrix @ (self.problem.to_user @ self._white.root)
        return np.asarray(entries.T @ self.prior.excess @ entries)

    def _row_sums(self, root: Array, used: list[int]) -> scores.RowSums:
        is_sampled = self.problem.totals.fractional_weights > 0
        likelihoods = self.rows.derive(LimitedRows.pinned)
        return scores.RowSums(
            *likelihoods.sum(scores.row_sums, self._point, root, used, is_sampled)
        )

    def _ratios(self, found: Stretch) -> Array:
        """Of the stretched coefficients' SDs to their own."""
        own = self.estimate.gaussian.root
        ratios = np.linalg.norm(found.apply(own.T), axis=0) / np.linalg.norm(own, axis=1)
        return np.asarray(ratios[self._is_stretched & np.isfinite(ratios)])

    @property
    def _has_spread(self) -> bool:
        return bool(np.isfinite(self._root).all() and self._root[self._is_stretched].any())

    @property
    def _is_stretched(self) -> Array:
        """Theta and the groups' SDs describe the very variance that is in doubt."""
        return ~self.estimate.layout.is_variance

    @property
    def _used(self) -> list[int]:
        """The predictors that have stretched coefficients."""
        parts = enumerate(self.problem.layout.predictors.values())
        return [i for i, part in parts if self._is_stretched[part].any()]

    @cached_property
    def _point(self) -> Array:
        """The mode; but for chains, with the variances that they found.

        With few rows for each coefficient the mode understates those, and the chains' own spread
        has made up for that already.
        """
        point = self.estimate.gaussian.mean.copy()
        if isinstance(self.estimate, ChainEstimate):
            is_variance = self.estimate.layout.is_variance.copy()
            is_variance[self.problem.layout.predictors.get("dispersion", slice(0))] = True
            draws = self.estimate.own_draws.reshape(-1, len(point))
            point[is_variance] = np.median(draws[:, is_variance], axis=0)
        return np.asarray(self.problem.from_user @ point)

    @cached_property
    def _root(self) -> Array:
        return np.asarray(self.problem.from_user @ self.estimate.gaussian.root)

    def _data_curvature(self) -> Array:
        """Of the log-likelihood at the point, in the coefficients and theta."""
        return self.problem.summed.derivatives(self._point)[2]

    @cached_property
    def _white(self) -> White:
        root = self._root
        stretched = self._is_stretched
        if self.prior is None:
            return White.of(root, stretched, None)
        layout = self.problem.layout
        width = self.problem.layout.width
        smooth = self.prior
        if smooth.horseshoe is not None:
            smooth = smooth.normal_like(self.estimate.own_draws)
        prior = smooth.recoded(self.problem.to_user).derivatives(self._point)[2][:width, :width]
        if (
            isinstance(self.estimate, ChainEstimate)
            and layout.size > layout.predictors["mean"].stop
        ):
            own = np.ix_(stretched[:width], stretched[:width])
            with suppress(np.linalg.LinAlgError):  # away from the mode it need not be a peak
                given = Gaussian.from_curvature(self._point, (self._data_curvature() + prior)[own])
                root = np.eye(len(stretched))[:, stretched] @ given.root
        return White.of(root, stretched, prior)


def _cell_sums(rows: LimitedRows, point: Array, used: list[int]) -> pd.DataFrame:
    codes, labels = scores.cell_codes(list(rows.problem.observed.keys.values()))
    return pd.DataFrame(scores.cell_sums(rows.pinned(), point, used, codes), labels)


def _note(description: str, ratios: Array, df: float) -> str:
    """The heading's line. `description` is empty for robust errors."""
    low, high = (f"{ratio:.2f}" for ratio in (ratios.min(), ratios.max()))
    times = f"{low} times" if low == high else f"{low} to {high} times"
    if description:
        t_intervals = f", and intervals use t with {df:.3g} degrees of freedom"
        t_intervals = t_intervals if df < _NEARLY_NORMAL else ""
        return f"{description}: SDs are {times} the model's own{t_intervals}."
    if ratios.max() < _NOTICEABLE:
        return "Robust errors: the counts vary no more than the model allows."
    cause = "the counts vary more than the model allows"
    return f"Robust errors: {cause}, so the intervals are {times} as wide as its own."
