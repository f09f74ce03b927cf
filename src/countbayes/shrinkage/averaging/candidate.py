"""One fitted model of the prior, and its share among its rivals."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from countbayes.numerics import Array
from countbayes.shrinkage.model.gammas import Gammas

MEAN_DOUBT = 2.0
"""Gammas are widened by this multiple of the variance of their fitted mean: once for that
variance, and once because each row has already drawn the mean toward itself."""
EVIDENCE_TOLERANCE = 1e-17
"""Laplace's formula errs by the root of a climb's tolerance, and would pass that on to the shares.
At this one, rounding in the rows no longer shows in the result."""
_NEGLIGIBLE_SHARE = 0.01
"""A model below this share would slow every posterior and hardly change one."""
_SETTLED_SHARE = 0.95
"""An average has converged if models with this share of it have."""


class Candidate(NamedTuple):
    """`log_evidence` is the log of the model's prior odds times its marginal likelihood."""

    gammas: Gammas
    log_evidence: float
    converged: bool


class Average(NamedTuple):
    """The mixtures that matter, their posterior probabilities, and whether they converged."""

    mixtures: list[Gammas]
    shares: Array
    converged: bool

    @classmethod
    def of(cls, candidates: list[Candidate]) -> "Average":
        """Weigh the candidates by their evidence."""
        mixtures, evidence, converged = zip(*candidates, strict=True)
        shares = softmax(evidence)
        # Fading a share out, where a cut would drop it, keeps the result continuous in the data.
        shares = np.maximum(shares - min(_NEGLIGIBLE_SHARE, shares.max() / 2), 0)
        shares /= shares.sum()
        kept = np.flatnonzero(shares)
        is_settled = bool(shares @ converged >= _SETTLED_SHARE)
        return cls([mixtures[i] for i in kept], shares[kept], is_settled)

    def mixture(self) -> Gammas:
        """All of them as one."""
        return Gammas.mixed(self.mixtures, self.shares)
