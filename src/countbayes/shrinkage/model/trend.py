"""How the scale of the rates follows a unit's exposure."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from countbayes.numerics import Array
from countbayes.shrinkage.data.rows import RateRows


@dataclass(frozen=True)
class ExposureTrend:
    """A unit's rate is (exposure / `typical`) ** `power` times a draw from the prior.

    Exposures below `lowest` or above `highest` count as those, so the trend is never extended
    beyond the rows that showed it.
    """

    power: float = 0.0
    typical: float = 1.0
    lowest: float = 1.0
    highest: float = 1.0

    def log_size(self, exposure: Any) -> Array:
        """log(exposure / typical), within the bounds. A row of no exposure counts as typical."""
        bounded = np.where(exposure > 0, np.clip(exposure, self.lowest, self.highest), self.typical)
        return np.asarray(np.log(bounded / self.typical))

    def scale(self, exposure: Any) -> Array:
        """The factor on the rates of units of each exposure."""
        return np.asarray(np.exp(self.power * self.log_size(np.asarray(exposure, dtype=float))))

    def applied(self, rows: RateRows) -> RateRows:
        """The rows with their scale moved into their exposure, so that they share one prior."""
        if not self.power:
            return rows
        return rows._replace(exposure=rows.exposure * self.scale(rows.exposure))

    def heading(self) -> list[str]:
        """A line for a printed result, or none if the rates do not follow exposure."""
        line = (
            f"Rates scale as exposure^{self.power:.2g} from {self.lowest:.4g} to "
            f"{self.highest:.4g}; the prior is given at {self.typical:.4g}"
        )
        return [line] if self.power else []

    def in_units(self, factor: float) -> "ExposureTrend":
        """The same trend, for exposures that are `factor` times as large."""
        if not self.power:
            return FLAT
        exposures = self.typical, self.lowest, self.highest
        return ExposureTrend(self.power, *(float(factor * value) for value in exposures))


FLAT = ExposureTrend()
"""Rates that do not depend on exposure."""
