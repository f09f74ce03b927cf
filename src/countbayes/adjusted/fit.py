"""The result of `shrink_adjusted`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical
from countbayes.predictive import Components, CountDistribution
from countbayes.regression.data.rows import Reader
from countbayes.regression.families import FAMILIES
from countbayes.regression.methods.laplace import LaplaceEstimate, exponentiated
from countbayes.regression.results.prediction import Predictions
from countbayes.shrinkage.fit import ShrinkageFit
from countbayes.shrinkage.rows import Collapsed, Rows
from countbayes.tables.cells import Kind
from countbayes.tables.grouping import learn_levels


@dataclass(frozen=True, eq=False, repr=False)
class AdjustedFit(ShrinkageFit):
    """`prior`, `posterior`, `flag` and `ranks` concern relative rates, where 1 is as expected."""

    by: str | None
    recipe: dict[str, Any]
    _parameters: LaplaceEstimate
    _reader: Reader
    _unit_exposure: Array
    _within_units: float
    """The log probability of how each unit's total falls among its rows."""

    @classmethod
    def adjusting(cls, relative: ShrinkageFit, *fields: Any) -> "AdjustedFit":
        return cls(*_shrinkage_fields(relative), *fields)

    def _joined(self, parts: list[Any]) -> "AdjustedFit":
        relative, reader = super()._joined(parts), self._reader
        exposure = np.concatenate([part._unit_exposure for part in parts])
        if self.by is not None:  # sorted, as the units of a fit in memory are
            codes, labels = learn_levels(pd.DataFrame({self.by: relative.labels}))
            order = np.argsort(codes)
            rows = Rows(relative.counts, relative.exposure, relative.weights).take(order)
            relative = ShrinkageFit.of(Collapsed.of(rows, labels), self.family, self._estimate)
            encoder = replace(reader.encoders["mean"], groups={self.by: labels})
            exposure, reader = exposure[order], replace(reader, encoders={"mean": encoder})
        within = sum(part._within_units for part in parts)
        return self.adjusting(
            relative, self.by, self.recipe, self._parameters, reader, exposure, within
        )

    @property
    def columns(self) -> dict[str, Kind]:
        """The columns that new rows need, each with how a file's cells should be read."""
        return self._reader.columns

    @property
    def covariates(self) -> list[str]:
        """The columns that new rows need, besides any exposure."""
        return self._reader.covariates

    @numerical
    def coefficients(self, *, level: float = 0.95) -> pd.DataFrame:
        return self._parameters.with_tests(self._parameters.table(level))

    @numerical
    def rate_ratios(self, *, level: float = 0.95) -> pd.DataFrame:
        """The summary of exp(β)."""
        return exponentiated(self.coefficients(level=level))

    def _own_log_likelihood(self) -> float:
        return super()._own_log_likelihood() + self._within_units

    def _heading(self, rows: int, log_likelihood: float) -> list[str]:
        first, *rest = super()._heading(rows, log_likelihood)
        return [f"{first}, adjusted for covariates", *rest]

    @numerical
    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row a unit. `estimate`, `sd`, `lower` and `upper` are rates per unit of exposure."""
        relative = super().summary(level)
        exposure = self._unit_exposure
        scale = self.exposure / exposure
        return self._frame(
            count=self.counts,
            exposure=exposure,
            expected=self.exposure,
            raw_rate=self.counts / exposure,
            **{
                name: relative[name].to_numpy() * scale
                for name in ("estimate", "sd", "lower", "upper")
            },
            relative_rate=relative["estimate"].to_numpy(),
            relative_lower=relative["lower"].to_numpy(),
            relative_upper=relative["upper"].to_numpy(),
        )

    @property
    def relative(self) -> ShrinkageFit:
        """The plain shrinkage of each unit's count against its expected count."""
        return ShrinkageFit(*_shrinkage_fields(self))

    @numerical
    def predict(  # type: ignore[override]
        self, new: Any = None, *, exposure: Any = None, units: Any = None
    ) -> CountDistribution:
        """The next count of each row of `new`; without it, of each unit over the same exposure.

        A row takes its unit's posterior if its `by` label is known, and the prior otherwise. For
        a fit without `by`, `units` gives each new row the label of a fitted row.
        """
        if new is None:
            if exposure is not None:
                raise InputError("An exposure needs its rows: pass the data as well.")
            if units is not None:
                raise InputError(
                    "units labels new rows: pass those as well. Without them, predict() covers "
                    "every fitted unit, in the order of summary()."
                )
            return self.posterior.counts_at(self.exposure)
        rows = self._reader.read(new, exposure)
        expected = Predictions(FAMILIES["poisson"], self._parameters, rows).expected(0.95)
        means, variances = (
            expected["estimate"].to_numpy(),
            np.nan_to_num((expected["sd"] / expected["estimate"]).to_numpy() ** 2),
        )
        places = np.full(len(means), len(self.counts))
        if units is not None:
            keys = pd.DataFrame(units)
            if len(keys) != len(means):
                raise InputError(f"units has {len(keys):,} labels for {len(means):,} rows.")
            places = self.places(keys)
        elif self.by is not None:
            places[rows.complete] = rows.groups[self.by]
        history = np.r_[self.exposure, 0][np.minimum(places, len(self.counts))]
        # The coefficients' uncertainty counts as far as the unit's own history leaves it.
        variances /= (1 + history * self.prior.std() ** 2) ** 2
        plain = self.posterior.counts_at(means, places)

        def components(positions: Array) -> Components:
            found = plain.components(positions)
            spread = 1 / found.theta + variances[positions, None] * (1 + 1 / found.theta)
            return found._replace(theta=1 / spread)

        return replace(plain, components=components)


def _shrinkage_fields(fit: ShrinkageFit) -> list[Any]:
    return [getattr(fit, name) for name in ShrinkageFit.__dataclass_fields__]
