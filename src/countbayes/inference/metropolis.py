"""Random-walk Metropolis, all chains in lockstep."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from countbayes.errors import check_between, check_limit
from countbayes.inference.chains import MAX_STORED_VALUES, Chains, Plan, Segment, run
from countbayes.numerics import Array
from countbayes.progress import report

# Progress is reported only this often, since one step can cost less than a report.
_REPORTED_STEPS = 16
# Over the number of parameters, these are the best multiple of a Gaussian's covariance, and the
# effective draws that each step then gives (Roberts, Gelman and Gilks 1997).
_OPTIMAL_SCALE = 2.38**2
_OPTIMAL_EFFICIENCY = 0.3
# The effective draws that an open-ended run is expected to need: of each chain, and in all.
_ESS_A_CHAIN = 100
_LEAST_ESS = 1600
# The warm-up goes in rounds, each of a few steps and a few effective draws more.
_MOST_ROUNDS = 200
_ROUND_STEPS = 20
_ROUND_ESS = 4
# The log density of a settled chain varies by about √dimension. A rise of this many times
# 1 + √dimension in one round is a climb.
_CLIMBING_RISE = 5


@dataclass(frozen=True, kw_only=True)
class Metropolis:
    """Random-walk Metropolis with a chosen size of proposal. Pass it to `regress` as `method`.

    Parameters
    ----------
    covariance_scale : float, optional
        The proposals' covariance is this multiple of the Laplace fit's. The default is 2.38² over
        the number of parameters (Roberts, Gelman and Gilks 1997).

    Examples
    --------
    >>> import countbayes as cb
    >>> walk = cb.Metropolis(covariance_scale=4)
    >>> fit = cb.regress("y ~ 1", {"y": [3, 5, 4, 6]}, family="poisson", method=walk, seed=1)
    >>> round(fit.acceptance_rate, 1)
    0.5
    """

    covariance_scale: float | None = None

    def __post_init__(self) -> None:
        if self.covariance_scale is not None:
            check_between("covariance_scale", self.covariance_scale)


class _Walk:
    def __init__(
        self,
        log_density: Callable[[Array], Array],
        starts: Array,
        root: Array,
        rng: np.random.Generator,
    ) -> None:
        self.log_density = log_density
        self.root = root
        self.rng = rng
        self.points = starts.copy()
        self.values = log_density(starts).copy()

    def advance(self, iterations: int) -> Segment:
        points = self.points
        values = self.values
        # Each move is overwritten by the draw that it leads to.
        draws = self.rng.standard_normal((iterations, *points.shape)) @ self.root.T
        slack = self.rng.standard_exponential((iterations, len(points)))
        accepted = np.empty(slack.shape, dtype=bool)
        for step, (proposal, allowance, accept) in enumerate(
            zip(draws, slack, accepted, strict=True)
        ):
            if step % _REPORTED_STEPS == 0:
                report("Sampling", step, iterations)
            proposal += points
            proposed = self.log_density(proposal)
            np.greater(proposed + allowance, values, out=accept)
            np.copyto(points, proposal, where=accept[:, None])
            np.copyto(values, proposed, where=accept)
            proposal[...] = points
        return Segment(draws.transpose(1, 0, 2), float(accepted.sum() / max(accepted.size, 1)))

    def take_more_care(self) -> bool:
        return False

    retune = take_more_care

    def affordable(self) -> float:
        return np.inf  # the limit on stored values bounds a walk


def random_walk(
    log_density: Callable[[Array], Array],
    starts: Callable[[int], Array],
    root: Array,
    method: Metropolis,
    plan: Plan,
    rng: np.random.Generator,
    transform: Callable[[Array], Array] = lambda draws: draws,
) -> Chains:
    """`starts(n)` gives n start points; `root` is a square root of the Laplace covariance."""
    dimension = len(root)
    efficiency = _OPTIMAL_EFFICIENCY / dimension
    chains = plan.chain_count(efficiency)
    likely_draws = max(_ESS_A_CHAIN * chains, _LEAST_ESS) / efficiency
    held = max(plan.draws or likely_draws, chains * (plan.warmup or 0))
    way_out = "Ask for fewer draws, chains or warm-up iterations."
    check_limit("values (draws × parameters)", held * dimension, MAX_STORED_VALUES, way_out)
    scale = method.covariance_scale or _OPTIMAL_SCALE / dimension
    walk = _Walk(log_density, starts(chains), np.sqrt(scale) * root, rng)
    if plan.warmup is not None:
        walk.advance(plan.warmup)
    else:
        # Chains from a distant start are still climbing; go on until the climb ends.
        for _ in range(_MOST_ROUNDS):
            before = walk.values.copy()
            walk.advance(int(_ROUND_STEPS + _ROUND_ESS / efficiency))
            if np.max(walk.values - before) < _CLIMBING_RISE * (1 + np.sqrt(dimension)):
                break
    return run(walk, plan, chains, efficiency, transform)
