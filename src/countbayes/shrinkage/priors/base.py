"""What a family of priors is given, and what it returns."""

from typing import ClassVar, NamedTuple

from countbayes.inference.mix_sqp import Iteration
from countbayes.results import Immutable
from countbayes.shrinkage.data.rows import Truncation
from countbayes.shrinkage.data.sample import Sample
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.grid import GridFit
from countbayes.shrinkage.model.mixture import GammaMixture

MOST_COMPONENTS = 5_000
"""The solver's time grows as their cube, and every posterior's with their number."""


class PriorProblem(NamedTuple):
    """The rows to learn from, whether their zeros went unrecorded, and an earlier prior."""

    sample: Sample
    truncated: Truncation = False
    start: Gammas | None = None


class PriorEstimate(NamedTuple):
    """Only weights on a grid have a `log`; its last entry is exact."""

    prior: GammaMixture
    converged: bool = True
    log: tuple[Iteration, ...] = ()

    @classmethod
    def of(
        cls, gammas: Gammas, converged: bool, log: list[Iteration] | None = None
    ) -> "PriorEstimate":
        """From a solver's output."""
        return cls(GammaMixture._from_gammas(gammas), bool(converged), tuple(log or ()))

    @classmethod
    def on_grid(cls, found: GridFit) -> "PriorEstimate":
        """From the best weights on a grid."""
        return cls.of(*found)


class RatePrior(Immutable):
    """The base of every family of priors on rates.

    Attributes
    ----------
    name : str
        What `prior=` and the command line call the family, and what a fit has as its `family`.
    allows_truncation, allows_truncated_components : bool
        Whether `cb.shrink` can fit it with `truncated=True`, and with `truncated="components"`.
    """

    name: ClassVar[str]
    allows_truncation: ClassVar[bool] = False
    allows_truncated_components: ClassVar[bool] = False

    def estimate(self, problem: PriorProblem) -> PriorEstimate:
        """Choose one prior of the family from the rows. A new family defines this method."""
        raise NotImplementedError
