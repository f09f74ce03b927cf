"""The result of `shrink_adjusted`."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from countbayes.adjusted.prediction import Doubt, UnitCounts
from countbayes.adjusted.reading import knowing
from countbayes.errors import InputError, tail_probabilities
from countbayes.numerics import Array
from countbayes.numerics.threads import map_rows, numerical
from countbayes.predictive import CountDistribution
from countbayes.regression.data import rows as regression_rows
from countbayes.regression.families import FAMILIES
from countbayes.regression.methods.laplace import LaplaceEstimate, exponentiated
from countbayes.regression.results.prediction import Predictions
from countbayes.shrinkage.fit import ShrinkageFit
from countbayes.shrinkage.rows import Collapsed, Rows
from countbayes.tables.cells import Kind
from countbayes.tables.grouping import learn_levels

_NOTICEABLE = 0.02
"""A smaller share of a posterior's variance would widen its interval by under 1%."""


class Adjustment(NamedTuple):
    """What all the units share."""

    by: str | list[str] | None
    recipe: dict[str, Any]
    parameters: LaplaceEstimate
    reader: regression_rows.Reader
    within_root: Array | None
    """The part of the coefficients' errors that differs between the rows of a unit, if any."""
    has_prior: bool
    """Whether the coefficients needed their default prior."""


@dataclass(frozen=True, eq=False, repr=False)
class AdjustedFit(ShrinkageFit):
    """`prior`, `posterior`, `flag` and `ranks` concern relative rates, where 1 is as expected."""

    _adjustment: Adjustment
    _unit_exposure: Array
    _unusual_variances: Array
    """How far the variance of each unit's log expected count passes the typical unit's."""
    _within_units: float
    """The log probability of how each unit's total falls among its rows."""

    _SCALE: ClassVar[str] = "relative rate"

    @classmethod
    def adjusting(cls, relative: ShrinkageFit, *own: Any) -> "AdjustedFit":
        """From the shrinkage of counts against expected counts, and this class's own fields."""
        return cls(*_shrinkage_fields(relative), *own)

    def _joined(self, parts: list[Any]) -> "AdjustedFit":
        relative, adjustment = super()._joined(parts), self._adjustment
        own = np.hstack([[part._unit_exposure, part._unusual_variances] for part in parts])
        if self.by is not None and relative.labels is not None:
            # Sorted, as the units of a fit in memory are.
            codes, labels = learn_levels(relative.labels.to_frame(index=False))
            order = np.argsort(codes)
            rows = Rows(relative.counts, relative.exposure, relative.weights).take(order)
            relative = self._of_units(Collapsed.of(rows, labels))
            adjustment = adjustment._replace(reader=knowing(adjustment.reader, labels))
            own = own[:, order]
        within = sum(part._within_units for part in parts)
        return self.adjusting(relative, adjustment, *own, within)

    @property
    def by(self) -> str | list[str] | None:
        """The column or columns that name the units; None if each row is one."""
        return self._adjustment.by

    @property
    def recipe(self) -> dict[str, Any]:
        """The options that made the fit."""
        return self._adjustment.recipe

    @property
    def columns(self) -> dict[str, Kind]:
        """The columns that new rows need, each with how a file's cells should be read."""
        return self._adjustment.reader.columns

    @property
    def covariates(self) -> list[str]:
        """The columns that new rows need, besides any exposure."""
        return self._adjustment.reader.covariates

    @numerical
    def coefficients(self, *, level: float = 0.95) -> pd.DataFrame:
        """β, with standard errors, intervals and Wald tests."""
        parameters = self._adjustment.parameters
        return parameters.with_tests(parameters.table(level))

    @numerical
    def rate_ratios(self, *, level: float = 0.95) -> pd.DataFrame:
        """The summary of exp(β)."""
        return exponentiated(self.coefficients(level=level))

    def _own_log_likelihood(self) -> float:
        return super()._own_log_likelihood() + self._within_units

    def _heading(self, rows: int, log_likelihood: float, reference: float) -> list[str]:
        first, *rest = super()._heading(rows, log_likelihood, reference)
        note = "The counts do not determine every coefficient, so these have a weak default prior."
        notes = [note] if self._adjustment.has_prior else []
        return [f"{first}, adjusted for covariates", *rest, *notes]

    @numerical
    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row a unit. `estimate`, `sd`, `lower` and `upper` are rates per unit of exposure."""
        relative = super().summary(level)
        exposure = self._unit_exposure
        rates = relative[["estimate", "sd", "lower", "upper"]].to_numpy(copy=True)
        self._widen(rates, level)
        estimate, sd, lower, upper = rates.T * (self.exposure / exposure)
        return self._frame(
            count=self.counts,
            exposure=exposure,
            expected=self.exposure,
            raw_rate=self.counts / exposure,
            estimate=estimate,
            sd=sd,
            lower=lower,
            upper=upper,
            relative_rate=relative["estimate"].to_numpy(),
            relative_lower=relative["lower"].to_numpy(),
            relative_upper=relative["upper"].to_numpy(),
        )

    def _widen(self, rates: Array, level: float) -> None:
        """In place, where the expected count is poorly known, as in a level with no events."""
        variances = self._unusual_variances * self._damping(self.exposure) ** 2
        chosen = np.flatnonzero(variances > _NOTICEABLE * (rates[:, 1] / rates[:, 0]) ** 2)

        def block(part: slice) -> Array:
            wider = self.posterior._of_rows(chosen[part]).blurred(variances[chosen[part]])
            return np.column_stack([wider.std(), *map(wider.quantile, tail_probabilities(level))])

        if len(chosen):
            rates[chosen, 1:] = map_rows(block, len(chosen), len(self.prior.as_gammas().weights))

    def _damping(self, history: Array) -> Array:
        """The share of an error in its expected count that a unit's own `history` leaves."""
        return np.asarray(1 / (1 + history * np.divide(self.prior.std() ** 2, self.prior.mean())))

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
        a fit without `by`, `units` gives each new row the label of a fitted row. Rows of one unit
        share its rate in `total()` and `rvs()`.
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
        parameters = self._adjustment.parameters
        rows = self._adjustment.reader.read(new, exposure)
        expected = Predictions(FAMILIES["poisson"], parameters, rows).expected(0.95)
        means = expected["estimate"].to_numpy()
        places = self._places_of(rows, units)
        damping = self._damping(np.r_[self.exposure, 0][np.minimum(places, len(self.counts))])
        within = self._adjustment.within_root
        within = np.zeros(parameters.root.shape) if within is None else within
        doubt = Doubt(rows.designs["mean"], rows.complete, damping, parameters.root, within)
        return UnitCounts.of(self.posterior, places, means, doubt)

    def _places_of(self, rows: regression_rows.Rows, units: Any) -> Array:
        """Each new row's unit. New units are numbered on from the fitted ones."""
        size = len(rows.labels)
        if units is not None:
            keys = pd.DataFrame(units)
            if len(keys) != size:
                raise InputError(f"units has {len(keys):,} labels for {size:,} rows.")
            return self.places(keys)
        if self.by is None:
            return len(self.counts) + np.arange(size)
        (codes,) = rows.groups.values()
        places = np.full(size, len(self.counts))
        places[rows.complete] = codes
        return places


def _shrinkage_fields(fit: ShrinkageFit) -> list[Any]:
    return [getattr(fit, field.name) for field in fields(ShrinkageFit)]
