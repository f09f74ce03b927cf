"""One fitted model of the prior, and its probability among its rivals."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from countbayes.numerics import Array
from countbayes.shrinkage.model.gammas import Gammas

MEAN_VARIANCE_FACTOR = 2.0
"""Gammas are widened by this multiple of the variance of their fitted mean: once for that
variance, and once because each row has already drawn the mean toward itself."""
EVIDENCE_TOLERANCE = 1e-17
"""Laplace's formula errs by the root of a climb's tolerance, and would pass that on to the average.
At this one, rounding in the rows no longer shows in the result."""
_NEGLIGIBLE_PROBABILITY = 0.01
"""A model below this probability would slow every posterior and hardly change one."""
_CONVERGED_PROBABILITY = 0.95
"""An average has converged if models with this much probability have."""


class Candidate(NamedTuple):
    """`log_evidence` is the log of the model's prior odds times its marginal likelihood."""

    gammas: Gammas
    log_evidence: float
    converged: bool


class Average(NamedTuple):
    """The mixtures that matter, their posterior probabilities, and whether they converged."""

    mixtures: list[Gammas]
    probabilities: Array
    converged: bool

    @classmethod
    def of(cls, candidates: list[Candidate]) -> "Average":
        """Weigh the candidates by their evidence."""
        mixtures, evidence, converged = zip(*candidates, strict=True)
        probabilities = softmax(evidence)
        # Fading a model out, where a cut would drop it, keeps the result continuous in the data.
        probabilities = np.maximum(
            probabilities - min(_NEGLIGIBLE_PROBABILITY, probabilities.max() / 2), 0
        )
        probabilities /= probabilities.sum()
        kept = np.flatnonzero(probabilities)
        is_settled = bool(probabilities @ converged >= _CONVERGED_PROBABILITY)
        return cls([mixtures[i] for i in kept], probabilities[kept], is_settled)

    def mixture(self) -> Gammas:
        """All of them as one."""
        return Gammas.mixed(self.mixtures, self.probabilities)
