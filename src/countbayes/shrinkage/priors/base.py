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


class Problem(NamedTuple):
    sample: Sample
    truncated: Truncation = False
    start: Gammas | None = None


class Estimate(NamedTuple):
    """Only weights on a grid have a `log`; its last entry is exact."""

    prior: GammaMixture
    converged: bool = True
    log: tuple[Iteration, ...] = ()

    @classmethod
    def of(cls, gammas: Gammas, converged: bool, log: list[Iteration] | None = None) -> "Estimate":
        return cls(GammaMixture.from_gammas(gammas), bool(converged), tuple(log or ()))

    @classmethod
    def on_grid(cls, found: GridFit) -> "Estimate":
        return cls.of(*found)


class RatePrior(Immutable):
    """A family of priors, and the way to choose one of them from the data."""

    name: ClassVar[str]
    allows_truncation: ClassVar[bool] = False
    allows_truncated_components: ClassVar[bool] = False

    def estimate(self, problem: Problem) -> Estimate:
        raise NotImplementedError
