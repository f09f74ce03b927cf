"""The result of `shrink_adjusted`."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from countbayes.adjusted.dispersion import PriorDispersion
from countbayes.adjusted.prediction import CoefficientErrors, UnitCounts
from countbayes.adjusted.reading import knowing, unit_columns
from countbayes.adjusted.surroundings import Surroundings
from countbayes.errors import InputError, check_between, tail_probabilities
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics import Array
from countbayes.numerics.threads import map_rows, numerical
from countbayes.predictive import CountDistribution
from countbayes.regression.data import rows as regression_rows
from countbayes.regression.families import FAMILIES
from countbayes.regression.methods.laplace import LaplaceEstimate, exponentiated
from countbayes.regression.results.heading import term_lines
from countbayes.regression.results.prediction import Predictions
from countbayes.shrinkage.data.rows import Collapsed, RateRows
from countbayes.shrinkage.model.likelihood import factors_of
from countbayes.shrinkage.results import before_after
from countbayes.shrinkage.results.before_after import Later
from countbayes.shrinkage.results.fit import ShrinkageFit
from countbayes.tables.columns import check_zero_exposure, counts_column, refuse_rows
from countbayes.tables.files.cells import Kind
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
    dispersion: PriorDispersion | None
    surroundings: Surroundings | None
    """If the formula has curves, series or a map."""


@dataclass(frozen=True, eq=False, repr=False)
class AdjustedFit(ShrinkageFit):
    """The result of `cb.shrink_adjusted`: a `ShrinkageFit` of the units' relative rates.

    `prior`, `posterior`, `flag()`, `ranks()`, `compare()` and `ebgm()` concern the relative rates,
    where 1 is as expected. The attribute `exposure` holds the units' expected counts.
    """

    _adjustment: Adjustment
    _unit_exposure: Array
    _unusual_variances: Array
    """How far the variance of each unit's log expected count passes the typical unit's."""
    _within_units: float
    """The log probability of how each unit's total falls among its rows."""

    _SCALE: ClassVar[str] = "relative rate"

    @classmethod
    def _adjusting(cls, relative: ShrinkageFit, *own: Any) -> "AdjustedFit":
        """From the shrinkage of counts against expected counts, and this class's own fields."""
        return cls(*_shrinkage_fields(relative), *own)

    def _joined(self, parts: list[Any]) -> "AdjustedFit":
        relative = super()._joined(parts)
        adjustment = self._adjustment
        own = np.hstack([[part._unit_exposure, part._unusual_variances] for part in parts])
        if self.by is not None and relative.labels is not None:
            # Sorted, as the units of a fit in memory are.
            codes, labels = learn_levels(relative.labels.to_frame(index=False))
            order = np.argsort(codes)
            rows = RateRows(relative.counts, relative.exposure, relative.weights).take(order)
            factors = factors_of(relative._shape_factors, order)
            relative = self._of_units(Collapsed.of(rows, labels, factors))
            adjustment = adjustment._replace(reader=knowing(adjustment.reader, labels))
            own = own[:, order]
        within = sum(part._within_units for part in parts)
        return self._adjusting(relative, adjustment, *own, within)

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
        """The coefficients β, and then those of any terms and of the dispersion.

        Parameters
        ----------
        level : float
            The probability inside each equal-tailed interval.

        Returns
        -------
        DataFrame
            A row for each coefficient: `estimate`, the standard error `sd`, `lower`, `upper`, and
            Wald's `z` and `p_value`.
        """
        parameters = self._adjustment.parameters
        dispersion = self._adjustment.dispersion
        if surroundings := self._adjustment.surroundings:
            # Only the regression with the terms knows how far they can stand in for a covariate.
            terms = surroundings.estimate
            point = np.concatenate([parameters.point, terms.point[len(parameters.point) :]])
            parameters = replace(terms, gaussian=Gaussian(point, terms.gaussian.root))
        blocks = [parameters, *([dispersion.parameters] if dispersion else [])]
        return pd.concat([block.with_tests(block.table(level)) for block in blocks])

    @numerical
    def rate_ratios(self, *, level: float = 0.95) -> pd.DataFrame:
        """The factors exp(β) by which the covariates multiply the rate.

        Parameters
        ----------
        level : float
            The probability inside each equal-tailed interval.

        Returns
        -------
        DataFrame
            With the columns of `coefficients()`.

        Examples
        --------
        >>> import countbayes as cb
        >>> data = {"cases": [2, 5, 3, 9, 14, 7], "urban": [0, 0, 0, 1, 1, 1]}
        >>> fit = cb.shrink_adjusted("cases ~ urban", data, prior="gamma")
        >>> round(float(fit.rate_ratios().loc["urban", "estimate"]), 2)
        3.0
        """
        return exponentiated(
            self.coefficients(level=level)[: self._adjustment.parameters.layout.size]
        )

    def _own_log_likelihood(self) -> float:
        return super()._own_log_likelihood() + self._within_units

    def _heading(self, rows: int, log_likelihood: float, reference: float) -> list[str]:
        first, *rest = super()._heading(rows, log_likelihood, reference)
        note = "The counts do not determine every coefficient, so these have a weak default prior."
        notes = [note] if self._adjustment.has_prior else []
        if surroundings := self._adjustment.surroundings:
            notes += term_lines(surroundings.estimate.layout, surroundings.degrees_of_freedom)
        if self._adjustment.dispersion:
            formula = self.recipe["dispersion"]
            notes.append(f"The spread follows {formula}; the prior is given for a typical unit")
        return [f"{first}, adjusted for covariates", *rest, *notes]

    @numerical
    def summary(self, level: float = 0.95, *, per: float = 1) -> pd.DataFrame:
        """Each unit's rate and relative rate, with their intervals.

        Parameters
        ----------
        level : float
            The probability inside each equal-tailed interval.
        per : float
            The rates are given per this much exposure, such as 100,000 people.

        Returns
        -------
        DataFrame
            A row for each unit: its `count`, `exposure` and `raw_rate`; the count `expected` from
            its covariates; its rate as `estimate`, `sd`, `lower` and `upper`; and its
            `relative_rate`, `relative_lower` and `relative_upper`.
        """
        per = check_between("per", per)
        relative = super().summary(level)
        exposure = self._unit_exposure
        rates = relative[["estimate", "sd", "lower", "upper"]].to_numpy(copy=True)
        self._widen(rates, level)
        estimate, sd, lower, upper = rates.T * (per * self.exposure / exposure)
        return self._frame(
            count=self.counts,
            exposure=exposure,
            expected=self.exposure,
            raw_rate=per * self.counts / exposure,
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
        variances = self._unusual_variances * self._damping() ** 2
        chosen = np.flatnonzero(variances > _NOTICEABLE * (rates[:, 1] / rates[:, 0]) ** 2)

        def block(part: slice) -> Array:
            wider = self.posterior._of_rows(chosen[part]).blurred(variances[chosen[part]])
            return np.column_stack([wider.std(), *map(wider.quantile, tail_probabilities(level))])

        if len(chosen):
            rates[chosen, 1:] = map_rows(block, len(chosen), len(self.prior._as_gammas().weights))

    def _damping(self) -> Array:
        """The share of an error in its expected count that each unit's own history leaves."""
        return np.asarray(1 / (1 + self.exposure * self._prior_variances() / self.prior.mean()))

    @property
    def relative(self) -> ShrinkageFit:
        """The plain shrinkage of each unit's count against its expected count."""
        plain = ShrinkageFit(*_shrinkage_fields(self))
        return replace(plain, _names=self._names._replace(exposure="expected"))

    @numerical
    def predict(  # type: ignore[override]
        self, new: Any = None, *, exposure: Any = None, units: Any = None
    ) -> CountDistribution:
        """The distribution of the next count of each new row, or of each fitted unit.

        A row takes its unit's posterior if its `by` label is known, and the prior otherwise. The
        rows of one unit share its rate in `total()` and `rvs()`.

        Parameters
        ----------
        new : table, optional
            Without it, each fitted unit is predicted over the same exposure again, and `exposure`
            and `units` are refused.
        exposure : str, float or array of shape (new rows,), optional
            By default it is read as in the fit.
        units : array of shape (new rows,), optional
            For a fit without `by`, the label of the fitted row that each new row continues.

        Returns
        -------
        CountDistribution
            One distribution for each row.
        """
        if new is None:
            if exposure is not None:
                raise InputError("An exposure needs its rows: pass the data as well.")
            if units is not None:
                raise InputError(
                    "units labels new rows: pass those as well. Without them, predict() covers "
                    "every fitted unit, in the order of summary()."
                )
            return self.posterior._counts_at(self.exposure)
        rows = self._adjustment.reader.read(new, exposure)
        places = self._places_of(rows, units)
        posterior = self.posterior
        if dispersion := self._adjustment.dispersion:
            factors = dispersion.shape_factors(rows, places, places.max(initial=0) + 1)
            posterior = posterior._with_new_units(factors[len(self.counts) :])
        return UnitCounts.of(posterior, places, *self._expected(rows, places))

    def _expected(
        self, rows: regression_rows.Rows, places: Array
    ) -> tuple[Array, CoefficientErrors]:
        """New rows' counts at a relative rate of 1, and what is unsure in those.

        `places` are their units.
        """
        predictions = Predictions(FAMILIES["poisson"], self._adjustment.parameters, rows)
        means = predictions.expected(0.95)["estimate"].to_numpy()
        if surroundings := self._adjustment.surroundings:
            shifts, coefficient_errors = surroundings.for_rows(rows, places)
            return means * np.exp(shifts), coefficient_errors
        root = self._adjustment.parameters.root
        damping = np.append(self._damping(), 1)[np.minimum(places, len(self.counts))]
        within = self._adjustment.within_root
        within = np.zeros(root.shape) if within is None else within
        return means, CoefficientErrors(rows.designs["mean"], rows.complete, damping, root, within)

    @numerical
    def before_after(
        self, after: Any, *, exposure: Any = None, units: Any = None, level: float = 0.95
    ) -> pd.Series:
        """Later counts over what the same units would have had, if nothing had changed.

        The arguments and the result are those of `ShrinkageFit.before_after`. A table of later rows
        brings its own covariates and exposure. Counts alone are compared with what their units'
        earlier covariates predict.
        """
        if not before_after.is_table(after, self._names.counts):
            later = self._later(after, exposure, units)
            if exposure is not None:
                rates = (self.exposure / self._unit_exposure)[later.places]
                later = later._replace(exposure=later.exposure * rates)
            return self._effect(later, 0.0, level)
        frame, given = before_after.later_counts(after, self._names.counts)
        counts = counts_column(given, "after", frame.index)
        places = self._treated(frame.index, self._unit_columns(frame, units))
        rows = self._adjustment.reader.read(frame, exposure)
        expected, coefficient_errors = self._expected(rows, places)
        cure = "Its row lacks a value, or has a level that the fit lacks: mend it or remove it."
        refuse_rows(~np.isfinite(expected), counts, str(given.name), frame.index, cure)
        check_zero_exposure(counts, expected, frame.index, str(given.name))
        variance = coefficient_errors.of_sum(expected * self.posterior.mean()[places])
        return self._effect(Later(counts, expected, places), variance, level)

    def _places_of(self, rows: regression_rows.Rows, units: Any) -> Array:
        """Each new row's unit. New units are numbered on from the fitted ones."""
        size = len(rows.labels)
        if units is not None:
            keys = pd.DataFrame(units)
            if len(keys) != size:
                raise InputError(f"units has {len(keys):,} labels for {size:,} rows.")
            return self._positions(keys)
        if self.by is None:
            return len(self.counts) + np.arange(size)
        codes = rows.groups[":".join(unit_columns(self.by))]
        places = np.full(size, len(self.counts))
        places[rows.complete] = codes
        return places


def _shrinkage_fields(fit: ShrinkageFit) -> list[Any]:
    return [getattr(fit, field.name) for field in fields(ShrinkageFit)]
