"""Maximum likelihood, and what to tell users where the maximum lies on a boundary."""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd

from countbayes.errors import listed
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.regression.data.collinearity import NEGLIGIBLE
from countbayes.regression.methods.estimate import in_user_units
from countbayes.regression.methods.laplace import LaplaceEstimate
from countbayes.regression.methods.limited_rows import LimitedRows
from countbayes.regression.methods.maximum import Supremum, find_supremum
from countbayes.regression.model.layout import Layout
from countbayes.regression.model.problem import Problem

_CURE = "A prior gives finite answers: use method='auto'."
# A hyperparameter on its boundary is moved this far out, and what follows it half as far is too.
_FAR = 30.0


@dataclass(frozen=True, eq=False, kw_only=True)
class LikelihoodEstimate(LaplaceEstimate):
    """`gaussian` holds the finite part, with zeros for what is not determined."""

    method = "mle"
    title = "maximum likelihood"

    extremes: dict[int, float] = field(default_factory=dict)
    """Estimates that are infinite on their link's scale, or NaN since nothing determines them."""
    notes: tuple[str, ...] = ()
    dropped: int = 0

    @property
    def rank(self) -> int:
        """The number of parameters, without those dropped as collinear."""
        return self.layout.size - self.dropped

    def remarks(self) -> list[str]:
        return list(self.notes)

    def linked(self, values: Array) -> Array:
        values = super().linked(values)
        values[..., list(self.extremes)] = list(self.extremes.values())
        return values

    def table(self, level: float) -> pd.DataFrame:
        return self.with_tests(super().table(level))


def maximum_likelihood(
    problem: Problem, start: Array, draws: int | None = None, seed: int = 0
) -> tuple[LikelihoodEstimate, Shards[LimitedRows]]:
    """The estimate, and the rows with where their predictors are infinite."""

    def to_user(vectors: Array) -> Array:
        moved = problem.to_user @ vectors
        sizes = abs(problem.to_user) @ np.abs(vectors)
        return np.where(np.abs(moved) > NEGLIGIBLE * sizes, moved, 0)

    found = find_supremum(problem, start)
    layout = problem.layout
    directions = [to_user(direction) for direction in found.directions]
    lost = np.flatnonzero(to_user(found.undetermined).any(1))
    extremes = dict.fromkeys(map(int, lost), np.nan)
    for direction in reversed(directions):
        extremes |= {int(j): np.inf * np.sign(direction[j]) for j in lost if direction[j]}
    extremes |= _hyperparameter_extremes(layout, found.gaussian.mean, found.is_on_boundary)
    if found.separated == problem.totals.rows:  # no row is left to show how the effects vary
        extremes |= dict.fromkeys(range(layout.width, layout.size), np.nan)
    notes = _notes(problem, found, extremes)
    extremes |= dict.fromkeys(map(int, np.flatnonzero(found.collinear)), np.nan)
    estimate = LikelihoodEstimate(
        layout=layout,
        gaussian=in_user_units(problem, found.gaussian),
        at_mode=found.converged,
        draw_count=draws,
        seed=seed,
        directions=directions,
        undetermined=to_user(np.hstack([found.undetermined, found.aliased])),
        extremes=extremes,
        notes=tuple(notes),
        dropped=int(found.collinear.sum()),
    )
    return estimate, found.rows


def _hyperparameter_extremes(layout: Layout, point: Array, is_lost: Array) -> dict[int, float]:
    """SDs of 0, correlations of ±1, and the correlations that an SD of 0 leaves undefined."""
    far = np.where(layout.is_logged, point - _FAR, np.sign(point) * _FAR / 2)
    ends = layout.linked(np.where(is_lost, far, point))
    starts = layout.linked(point)
    extremes: dict[int, float] = {}
    for term, at in zip(layout.terms, layout.hyperparameters, strict=True):
        sds = range(at.start, at.start + term.sd_count)
        vanished = [j for j in sds if ends[j] < starts[j] - _FAR / 2]
        extremes |= dict.fromkeys(vanished, -np.inf)
        pairs = combinations(sds, 2) if len(sds) > 1 else [sds]
        for j, pair in zip(range(sds.stop, at.stop), pairs, strict=False):
            if set(pair) & set(vanished):
                extremes[j] = np.nan
            elif abs(ends[j]) > _FAR / 3:
                extremes[j] = np.inf * np.sign(ends[j])
    return extremes


def _notes(problem: Problem, found: Supremum, extremes: dict[int, float]) -> list[str]:
    layout = problem.layout
    names = problem.layout.names
    notes = []
    # An infinite theta or an SD of 0 is a simpler model: an ordinary answer that needs no warning.
    unbounded = [j for j in extremes if j < layout.width]
    if odd := [names[j] for j in unbounded if not (layout.is_dispersion[j] and extremes[j] > 0)]:
        cause = f": {found.separated:,} separated rows have a fitted mean of 0"
        cause = cause if found.separated else ""
        notes.append(
            f"No finite maximum likelihood estimate exists for {listed(odd)}{cause}. {_CURE}"
        )
    if found.collinear.any():
        is_hurdle = problem.family.floor > problem.family.least
        where = " among the positive counts (try it in zeros=)" * is_hurdle
        shown = listed(names[j] for j in np.flatnonzero(found.collinear))
        notes.append(f"Dropped as collinear with earlier columns{where}: {shown}.")
    if found.log_series:
        notes.append(
            "The positive counts have so long a tail that their mean before truncation falls "
            f"without end. {_CURE}"
        )
    # A map whose effects are all of one part is a simpler model too.
    places = zip(layout.terms, layout.hyperparameters, strict=True)
    correlations = (range(at.start + t.sd_count, at.stop) for t, at in places if not t.has_share)
    bounded = [j for part in correlations for j in part if found.is_on_boundary[j]]
    if singular := [names[j] for j in bounded if not np.isnan(extremes.get(j, 0))]:
        notes.append(
            f"The maximum lies on the boundary, at a correlation of 1 or -1: {listed(singular)} "
            f"makes one effect a function of the others. {_CURE}"
        )
    return notes
