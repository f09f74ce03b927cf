"""Mixtures of one, two, three and more gammas, grown for as long as the evidence allows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist
from scipy.special import gammaln

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.numerics.special import LOG_TWO_PI
from countbayes.shrinkage.averaging.candidate import (
    EVIDENCE_TOLERANCE,
    MEAN_VARIANCE_FACTOR,
    Candidate,
)
from countbayes.shrinkage.averaging.hyperprior import FLATTEST, Hyperprior
from countbayes.shrinkage.averaging.starts import with_one_more
from countbayes.shrinkage.data.compression import Compressed
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.parametric import MixtureModel, moment_start

_MOST_GAMMAS = 8
"""Rates that need more are served by the smooth densities, or are too precise to need a prior."""
_GIVE_UP = 2.0
"""Growth ends this far below the best log evidence: three peaks can win where two did not."""
_SAME_PEAK = 1e-4
"""Climbs that end closer than this in log density have found the same peak."""

_SAME_GAMMA = 0.01
"""Gammas this close in log mean and log shape are twins."""


class MixtureMode(NamedTuple):
    """A peak of a model's posterior, with its evidence by Laplace's formula."""

    model: MixtureModel
    point: Array
    curvature: Array
    log_evidence: float
    converged: bool

    @property
    def gammas(self) -> Gammas:
        """The mixture at the peak."""
        return self.model.gammas(self.point)

    def candidate(self) -> Candidate:
        """The mixture, with each gamma widened by the doubt in its mean."""
        size = self.model.size
        gammas = self.gammas
        information = np.maximum(self.model.log_means(self.curvature.diagonal()), FLATTEST)
        # Without its weight here, a gamma that holds no rows would become absurdly wide.
        variances = np.zeros(self.model.parts)
        variances[:size] = gammas.weights[:size] / information
        return Candidate(
            gammas.blurred(MEAN_VARIANCE_FACTOR * variances), self.log_evidence, self.converged
        )


def modes(model: MixtureModel, data: Compressed, starts: list[Gammas]) -> list[MixtureMode]:
    """The distinct peaks that the starts lead to, the highest first."""
    points = np.array([model.point(start) for start in starts])
    found = model.climb(data.rows, points, Hyperprior(model, data.sharpest), EVIDENCE_TOLERANCE)
    order = np.argsort(-found.value, kind="stable")
    order = order[np.isfinite(found.value[order] + found.curvature[order].sum((1, 2)))]
    order = order[-np.diff(found.value[order], prepend=np.inf) > _SAME_PEAK]
    order = order[[_are_apart(model, found.point[i]) for i in order]]
    sizes = np.maximum(np.linalg.eigvalsh(found.curvature[order]), FLATTEST)
    evidence = found.value[order] + (LOG_TWO_PI - np.log(sizes)).sum(1) / 2
    evidence += gammaln(model.size + 1)  # every ordering of the gammas has such a peak
    converged = found.converged
    return [
        MixtureMode(
            model, found.point[i], found.curvature[i], float(log_evidence), bool(converged[i])
        )
        for i, log_evidence in zip(order, evidence, strict=True)
    ]


def _are_apart(model: MixtureModel, point: Array) -> bool:
    """Twin gammas are the smaller model again, and their evidence would count it twice."""
    places = np.column_stack([model.log_means(point), model.log_shapes(point)])
    return bool(pdist(places).min(initial=np.inf) > _SAME_GAMMA)


def grown(
    model: MixtureModel, data: Compressed, starts: list[Gammas] | None = None
) -> list[MixtureMode]:
    """The modes of a `model` of one gamma, and then of each model with one more."""
    if starts is None:
        starts = [model.gammas(moment_start(model.trend.applied(data.rows)))]
    found: list[MixtureMode] = []
    while latest := modes(model, data, starts):
        found += latest
        is_behind = best(latest).log_evidence < best(found).log_evidence - _GIVE_UP
        if is_behind or model.size >= min(_MOST_GAMMAS, data.rows.size):
            break
        starts = with_one_more(latest[0].gammas, model, data.rows)
        model = replace(model, size=model.size + 1)
    if not found:
        raise InputError(
            "The counts or exposures span too many orders of magnitude to be fitted. Look for a "
            "value that is a code, or in another unit."
        )
    return found


def best(found: list[MixtureMode]) -> MixtureMode:
    """The mode with the most evidence."""
    return max(found, key=lambda mode: mode.log_evidence)
