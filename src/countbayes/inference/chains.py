"""How long to run a sampler, and whether its draws can be trusted."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from countbayes.errors import check_limit, check_whole, tail_probabilities
from countbayes.inference.diagnostics import Diagnostics, clearly_mixed, diagnose
from countbayes.numerics import Array
from countbayes.numerics.threads import map_rows, numerical
from countbayes.results import Immutable

MAX_STORED_VALUES = 250_000_000
_MAX_EXTENSIONS = 7
_SHORTEST = 20


class Segment(NamedTuple):
    """Some iterations of all chains."""

    draws: Array
    """Shaped (chain, draw, parameter)."""
    acceptance_rate: float
    divergences: int = 0


class Sampler(Protocol):
    """What `run` needs of one."""

    def advance(self, iterations: int) -> Segment:
        """Move every chain so many times."""

    def take_more_care(self) -> bool:
        """Respond to divergences; False if nothing more can be done."""

    def retune(self) -> bool:
        """Respond to slow mixing; False if nothing more can be done."""

    def affordable(self) -> float:
        """How many more iterations its budget allows."""


@dataclass(frozen=True)
class Plan:
    """The user's choices of length; None leaves one to the sampler."""

    draws: int | None = None
    chains: int | None = None
    warmup: int | None = None
    budget: float = math.inf
    """The evaluations of the density after which tuning and extending stop."""
    has_wall: bool = False
    """Whether the density is known to be 0 in places, so that ending there is no divergence."""

    def __post_init__(self) -> None:
        for name, least in (("draws", 1), ("chains", 1), ("warmup", 0)):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), least)
        check_limit("warm-up iterations", self.warmup or 0, 1_000_000, "Leave warmup out.")

    def check_size(self, parameters: int, way_out: str) -> None:
        """Refuse more draws of so many `parameters` than can be stored."""
        asked = max(self.draws or 0, 100 * (self.chains or 0)) * parameters
        check_limit("values (draws × parameters)", asked, MAX_STORED_VALUES, way_out)

    def chain_count(self, efficiency: float) -> int:
        """Leaves each chain about 100 effective draws, at `efficiency` effective draws a draw."""
        if self.chains is not None or self.draws is None:
            return self.chains or 16
        wanted = int(np.clip(self.draws * efficiency / 100, 4, 256))
        # A nearby divisor gives exactly the number of draws that was asked for.
        nearby = range(wanted, max(3, wanted * 2 // 3), -1)
        return next((count for count in nearby if self.draws % count == 0), wanted)


@dataclass(frozen=True, eq=False)
class Chains(Immutable):
    """A finished run. `draws` is shaped (chain, draw, parameter)."""

    draws: Array
    acceptance_rate: float
    divergences: int
    fixed_length: bool
    latent: Array | None = None
    """Draws of further unknowns, which do not decide convergence."""

    @cached_property
    @numerical
    def diagnostics(self) -> Diagnostics:
        """R-hat and the effective draws of each parameter."""
        return diagnose(self.draws)

    @property
    def _limits(self) -> tuple[float, int]:
        return (1.05, 400) if self.fixed_length else (1.01, 1000)

    @cached_property
    @numerical
    def converged(self) -> bool:
        """Whether those are within their limits, without divergences."""
        screened = self.fixed_length and clearly_mixed(self.draws, *self._limits)
        return self.divergences == 0 and (screened or self.diagnostics.meet(*self._limits))

    def complaint(self, names: list[str] | None = None) -> str:
        """Why the chains have not converged, and what to change. `names` are the parameters'."""
        (r_hat, ess) = self._limits
        found = self.diagnostics
        slowest = "" if names is None else f" for {names[int(np.argmin(found.ess))]!r}"
        return (
            f"The chains did not converge: R-hat {np.max(found.r_hat):.3f} (needs at most "
            f"{r_hat}), effective draws {np.min(found.ess):.0f}{slowest} (needs {ess}), "
            f"{self.divergences} divergences. Ask for more draws or warm-up, tighten the prior, or "
            "simplify the model."
        )


def run(
    sampler: Sampler,
    plan: Plan,
    chains: int,
    efficiency: float,
    transform: Callable[[Array], Array] = lambda draws: draws,
    monitored: int | None = None,
) -> Chains:
    """Draw the planned number, or extend until R-hat ≤ 1.01 and ESS ≥ 1,000.

    Unknowns past the first `monitored` are kept apart, untransformed, as `latent`.
    """
    length = -(-plan.draws // chains) if plan.draws else int(max(100, 1600 / chains) / efficiency)
    segments: list[Segment] = []
    while True:
        length = length if plan.draws else int(min(max(sampler.affordable(), _SHORTEST), length))
        segment = sampler.advance(length)
        if segment.divergences and sampler.take_more_care():
            segments.clear()  # draws made with the coarser steps may have missed a region
            continue
        segments.append(segment)
        draws = np.hstack([part.draws for part in segments]) if segments[1:] else segment.draws
        accepted = sum(part.acceptance_rate * part.draws.shape[1] for part in segments)
        divergences = sum(part.divergences for part in segments)
        main = transform(draws[..., :monitored])
        latent = draws[..., monitored:] if monitored else None
        result = Chains(main, accepted / draws.shape[1], divergences, bool(plan.draws), latent)
        # A short warm-up can miss a long tail, which then shows as slow mixing.
        slow = not result.converged and np.min(result.diagnostics.ess) < 0.08 * main[..., 0].size
        if slow and sampler.retune():
            segments.clear()
            continue
        exhausted = len(segments) > _MAX_EXTENSIONS or 2 * draws.size > MAX_STORED_VALUES
        exhausted = exhausted or sampler.affordable() < _SHORTEST
        if plan.draws or divergences or exhausted or result.converged:
            return result
        length = draws.shape[1] if len(segments) > 1 else draws.shape[1] // 2


def summarise(draws: Array, level: float) -> pd.DataFrame:
    """Mean, SD and interval of each column of `draws`."""
    columns = draws.reshape(-1, draws.shape[-1]).T
    table = map_rows(
        lambda part: summary_rows(columns[part], level), len(columns), columns.shape[1] // 4
    )
    return pd.DataFrame(table, columns=["estimate", "sd", "lower", "upper"])


def summary_rows(draws: Array, level: float) -> Array:
    """The same for each row. NumPy's sort is faster than the selection in its `quantile`."""
    ordered = np.array(draws, order="C")
    ordered.sort(1)
    places = np.multiply(tail_probabilities(level), ordered.shape[1] - 1)
    low = ordered[:, np.floor(places).astype(int)]
    high = ordered[:, np.ceil(places).astype(int)]
    bounds = np.where(low == high, low, low + (high - low) * (places % 1))
    bounds[np.isnan(ordered[:, -1])] = np.nan
    sd = ordered.std(1, ddof=1) if ordered.shape[1] > 1 else np.full(len(ordered), np.nan)
    return np.column_stack([ordered.mean(1), sd, bounds])
