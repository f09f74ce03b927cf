"""The result of `shrink`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_between, suggest
from countbayes.inference.mix_sqp import iteration_frame
from countbayes.numerics import Array, Seed
from countbayes.numerics.shards import Shards
from countbayes.numerics.special import poisson_log_pmf
from countbayes.numerics.threads import numerical
from countbayes.predictive import CountDistribution
from countbayes.results import Result
from countbayes.shrinkage.data.names import UNNAMED, ColumnNames
from countbayes.shrinkage.data.rows import COMPONENTS, Collapsed, RateRows, Truncation
from countbayes.shrinkage.data.sample import Sample
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import (
    factors_of,
    positive_probability,
    total_log_likelihood,
)
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.priors.base import PriorEstimate
from countbayes.shrinkage.priors.fixed import Fixed
from countbayes.shrinkage.results import before_after, checks
from countbayes.shrinkage.results.before_after import Later
from countbayes.shrinkage.results.flags import NullModel, Threshold, either_side, q_values
from countbayes.shrinkage.results.posterior import RatePosterior
from countbayes.shrinkage.results.ranks import rank_summary
from countbayes.shrinkage.results.ratio import ratio_summary
from countbayes.shrinkage.results.spread import spread
from countbayes.tables.columns import (
    check_zero_exposure,
    counts_column,
    exposure_column,
    refuse_rows,
)
from countbayes.tables.frames import column
from countbayes.tables.grouping import match_levels

_EBGM_QUANTILES = [0.05, 0.95]
"""Those that EB05 and EB95 are named after."""
SIGNAL_EB05 = 2.0
"""By custom in drug safety, a pair with an EB05 of at least this is a signal."""


@dataclass(frozen=True, eq=False, repr=False)
class ShrinkageFit(Result):
    """The result of `cb.shrink`: the fitted prior, and each row's posterior under it.

    It cannot be changed. Tables come back as pandas frames with the input's row labels.

    Attributes
    ----------
    counts, exposure, weights : ndarray, shape (rows,)
        The inputs.
    labels : pandas.Index or None
        The rows' labels, if the input had any.
    family : str
        The name of the prior's family, or "fixed".
    truncated : bool or "components"
        Whether zero counts went unrecorded.
    posterior : RatePosterior
        The distribution of each row's rate.
    """

    counts: Array
    exposure: Array
    weights: Array
    labels: pd.Index | None
    family: str
    truncated: Truncation
    posterior: RatePosterior
    _informative: RateRows
    """The distinct rows that say something about the prior."""
    _estimate: PriorEstimate
    _given_reference: float | None
    _names: ColumnNames

    _SCALE: ClassVar[str] = "rate per unit of exposure"

    @classmethod
    def _of(
        cls,
        units: Collapsed,
        family: str,
        found: PriorEstimate,
        truncated: Truncation = False,
        reference: float | None = None,
        names: ColumnNames = UNNAMED,
    ) -> "ShrinkageFit":
        """The rows' fit under a prior that has been found."""
        rows, labels, distinct, places, shape_factors = units
        prior = found.prior._as_gammas()
        if not prior.means.any():
            cure = "The prior puts every rate at 0, so this cannot occur: choose another prior."
            refuse_rows(rows.counts > 0, rows.counts, "counts", labels, cure)
        posterior = RatePosterior(prior, found.prior.trend, distinct, places, shape_factors)
        fitted = posterior, distinct.informative(), found
        return ShrinkageFit(*rows, labels, family, truncated, *fitted, reference, names)

    def _joined(self, parts: list[Any]) -> "ShrinkageFit":
        """One fit from the fits of a table's partitions, which share this one's prior."""
        rows = RateRows.joined(
            [RateRows(part.counts, part.exposure, part.weights) for part in parts]
        )
        first, *rest = (part.labels for part in parts if len(part.counts))
        factors = None
        if self._shape_factors is not None:
            factors = np.concatenate([part._shape_factors for part in parts])
        return self._of_units(Collapsed.of(rows, first.append(rest), factors))

    def _of_units(self, units: Collapsed) -> "ShrinkageFit":
        """Other rows under this fit's prior and options."""
        options = self.truncated, self._given_reference, self._names
        return ShrinkageFit._of(units, self.family, self._estimate, *options)

    @property
    def _shape_factors(self) -> Array | None:
        """Each row's factor on the prior's shapes, if the spread depends on covariates."""
        return self.posterior._shape_factors

    @property
    def prior(self) -> GammaMixture:
        """The distribution of the rates, which `cb.shrink` takes as `prior=` to score new rows.

        A prior on a grid keeps its components of weight 0.
        """
        return self._estimate.prior

    @property
    def converged(self) -> bool:
        """Whether the search for the prior reached its peak. If not, a `FitWarning` was emitted."""
        return self._estimate.converged

    @property
    def optimality_gap(self) -> float | None:
        """A proven bound on the log-likelihood lost against the best weights on a grid.

        It is None for a prior that has no grid.
        """
        return self._estimate.log[-1].optimality_gap if self._estimate.log else None

    @property
    def iterations(self) -> pd.DataFrame:
        """The grid solver's log, which is empty for other priors.

        Each step has its `log_likelihood`, its `optimality_gap` and the `components` in use.
        """
        return iteration_frame(self._estimate.log)

    @cached_property
    @numerical
    def log_likelihood(self) -> float:
        """The marginal log-likelihood. It includes constants, so priors can be compared by it."""
        log = self._estimate.log
        return log[-1].log_likelihood if log else self._own_log_likelihood()

    def _own_log_likelihood(self) -> float:
        """Of these rows alone, where the prior may have been learned from other partitions too."""
        return total_log_likelihood(*self._model())

    def _model(self) -> tuple[Gammas, RateRows, Truncation, Array | None]:
        """The prior, the informative rows, whether they are truncated, and their shape factors."""
        factors = factors_of(self._shape_factors, self.posterior._distinct.is_informative())
        return self.prior._as_gammas(), self._levelled(), self.truncated, factors

    def _levelled(self) -> RateRows:
        """The informative rows, with the prior's trend moved into their exposure."""
        return self.prior.trend.applied(self._informative)

    @cached_property
    @numerical
    def reference(self) -> float:
        """The rate that reports and plots compare with.

        It is as given, or else the total count over the total exposure. If the counts are
        truncated, that total includes an estimate of the unseen exposure.
        """
        return self._reference_of(Shards(self))

    def _reference_of(self, parts: "Shards[ShrinkageFit]") -> float:
        if self._given_reference is not None:
            return self._given_reference
        events, exposure = parts.sum(ShrinkageFit._population)
        return float(events / exposure)

    def _population(self) -> list[Array]:
        """The total count and exposure, with that of the rows that truncation hid."""
        counts, exposure, weights = self._informative
        if self.truncated:
            seen = positive_probability(self.prior._as_gammas(), self._levelled().exposure)
            exposure = exposure / seen
        return [weights @ counts, weights @ exposure]

    @numerical
    def spread(self, level: float = 0.95) -> pd.Series:
        """The SD of the true rates between units.

        It sets chance aside, and includes what a trend in exposure explains.

        Parameters
        ----------
        level : float
            The probability inside each equal-tailed interval.

        Returns
        -------
        Series
            The SD's `estimate`, `lower` and `upper`.
        """
        return self._spread_of(Shards(self), level)

    def _spread_of(self, parts: "Shards[ShrinkageFit]", level: float) -> pd.Series:
        sample = Sample.of(parts.derive(attrgetter("_informative")))
        return spread(sample, self.prior._as_gammas(), bool(self.truncated), level)

    @numerical
    def conditional_log_likelihood(self, rates: Any = None) -> float:
        """The Poisson log-likelihood of the counts at one rate for each row.

        Parameters
        ----------
        rates : array of shape (rows,), optional
            By default, the posterior means.

        Returns
        -------
        float
            The sum over the rows, with constants included.
        """
        if rates is None:
            rates = self.posterior.mean()
        means = self.exposure * counts_column(rates, "rates", self.labels, len(self.counts))
        values = poisson_log_pmf(self.counts, means)
        if self.truncated:
            values = np.where(means > 0, values - np.log(-np.expm1(-means)), values)
        return float(self.weights @ np.where(self.weights > 0, values, 0))

    def _frame(self, **columns: Array) -> pd.DataFrame:
        """Of the rows. Only the fit's own arrays are copied, so that edits cannot reach them."""
        own = {id(value) for value in vars(self).values()}
        columns = {
            name: values.copy() if id(values) in own else values for name, values in columns.items()
        }
        return pd.DataFrame(columns, index=self.labels, copy=False)

    @numerical
    def summary(self, level: float = 0.95, *, per: float = 1) -> pd.DataFrame:
        """Each row's raw rate, and its posterior's mean, SD and interval.

        Parameters
        ----------
        level : float
            The probability inside each equal-tailed interval.
        per : float
            The rates are given per this much exposure, such as 100,000 people.

        Returns
        -------
        DataFrame
            For each row: `count`, `exposure`, `raw_rate`, and the posterior's mean as `estimate`,
            with its `sd`, `lower` and `upper`.

        Examples
        --------
        >>> import countbayes as cb
        >>> fit = cb.shrink([0, 3, 9], exposure=2, prior=cb.GammaMixture([1], [2], [2]))
        >>> fit.summary()[["raw_rate", "estimate", "lower", "upper"]].round(2)
           raw_rate  estimate  lower  upper
        0       0.0      0.50   0.06   1.39
        1       1.5      1.25   0.41   2.56
        2       4.5      2.75   1.37   4.60
        """
        per = check_between("per", per)
        lower, upper = self.posterior.interval(level)
        mean, sd = self.posterior._mean_and_std()
        return self._frame(
            count=self.counts,
            exposure=self.exposure,
            raw_rate=per * self.counts / self.exposure,
            estimate=per * mean,
            sd=per * sd,
            lower=per * lower,
            upper=per * upper,
        )

    @numerical
    def ebgm(self) -> pd.DataFrame:
        """The scores of drug safety's gamma-Poisson shrinker.

        Returns
        -------
        DataFrame
            For each row: the posterior's geometric mean `EBGM`, and its 5% and 95% quantiles `EB05`
            and `EB95`.
        """
        lower, upper = self.posterior.ppf(_EBGM_QUANTILES).T
        return self._frame(EBGM=np.exp(self.posterior.mean_log()), EB05=lower, EB95=upper)

    @numerical
    def excess(self, level: float = 0.95) -> pd.DataFrame:
        """The events that each row has beyond the reference rate, with chance set aside.

        Parameters
        ----------
        level : float
            The probability inside each interval.

        Returns
        -------
        DataFrame
            For each row: its `count`; the count `expected` at the reference; the excess as
            `estimate`, `sd`, `lower` and `upper`; and its `rank`, where 1 is the largest excess.
        """
        lower, upper = self.posterior.interval(level)
        expected = self.exposure * self.reference
        estimate = self.exposure * self.posterior.mean() - expected
        return self._frame(
            count=self.counts,
            expected=expected,
            estimate=estimate,
            sd=self.exposure * self.posterior.std(),
            lower=self.exposure * lower - expected,
            upper=self.exposure * upper - expected,
            rank=1 + np.searchsorted(np.sort(-estimate), -estimate),
        )

    @numerical
    def compare(self, a: Any, b: Any, level: float = 0.95) -> pd.Series:
        """The rate of one unit over that of another.

        Parameters
        ----------
        a, b : label
            The two units, as in the index of `summary()`.
        level : float
            The probability inside the interval.

        Returns
        -------
        Series
            The ratio's median as `estimate`, its `lower` and `upper`, and the `probability` that
            `a` has the higher rate.

        Examples
        --------
        >>> import countbayes as cb
        >>> fit = cb.shrink([0, 3, 9], exposure=2, prior=cb.GammaMixture([1], [2], [2]))
        >>> round(float(fit.compare(2, 1)["probability"]), 2)
        0.94
        """
        places = np.array([self._place(a), self._place(b)])
        if places[0] == places[1]:
            raise InputError(f"Both labels name the unit {a!r}. Give two different units.")
        both = self.posterior._of_rows(places)
        return ratio_summary(both.take(np.s_[:, 0]), both.take(np.s_[:, 1]), level)

    @numerical
    def before_after(
        self, after: Any, *, exposure: Any = None, units: Any = None, level: float = 0.95
    ) -> pd.Series:
        """Later counts over what the same units would have had, if nothing had changed.

        Fit all the comparable units in the earlier period, and not only the treated ones. Then the
        ratio allows for regression to the mean.

        Parameters
        ----------
        after : Series, dict, array or table
            The later counts of the treated units, labelled by unit; or a table of later rows, with
            the columns that the fit used.
        exposure : float, array or column name, optional
            The later exposure. By default it is the table's, or else each unit's earlier one.
        units : array or column name, optional
            Each later row's unit, if its own label does not say.
        level : float
            The probability inside the interval.

        Returns
        -------
        Series
            The `observed` and the `expected` total; their ratio as `estimate`, `lower` and
            `upper`; and the `probability` that the rate fell.
        """
        later = self._later(after, exposure, units)
        return self._effect(later, 0.0, level)

    def _later(self, after: Any, exposure: Any, units: Any) -> Later:
        if before_after.is_table(after, self._names.counts):
            frame, after = before_after.later_counts(after, self._names.counts)
            exposure = self._names.exposure if exposure is None else exposure
            exposure = column(frame, exposure) if isinstance(exposure, str) else exposure
            units = self._unit_columns(frame, units)
        labels = getattr(after, "index", None) if isinstance(after, pd.Series) else None
        if isinstance(after, Mapping):
            labels = pd.Index(list(after))
            after = list(after.values())
        counts = counts_column(after, "after", labels)
        is_in_order = labels is None and units is None and len(counts) == len(self.counts)
        labels = pd.RangeIndex(len(counts)) if labels is None else labels
        places = np.arange(len(counts)) if is_in_order else self._treated(labels, units)
        if exposure is None:
            exposure = self.exposure[places]
        exposure = exposure_column(exposure, len(counts), labels)
        check_zero_exposure(counts, exposure, labels, "after")
        return Later(counts, exposure, places)

    def _unit_columns(self, frame: pd.DataFrame, units: Any) -> Any:
        """The units of a table's rows: as given, or its columns named like the fit's labels."""
        if isinstance(units, str):
            return column(frame, units)
        names = [] if self.labels is None else list(self.labels.names)
        return frame[names] if units is None and names and set(names) <= set(frame) else units

    def _treated(self, labels: pd.Index, units: Any) -> Array:
        """The fitted unit of each later row, which must have one."""
        if not len(labels):
            raise InputError("There are no later counts. Give those of at least one unit.")
        keys = before_after.own_labels(labels, len(self.counts)) if units is None else units
        keys = pd.DataFrame(keys)
        if len(keys) != len(labels):
            raise InputError(f"units has {len(keys):,} labels for {len(labels):,} rows.")
        places = self._positions(keys)
        if (is_new := places >= len(self.counts)).any():
            unknown = ", ".join(map(str, keys.iloc[int(np.argmax(is_new))]))
            raise InputError(
                f"The unit {unknown!r} has a later count, but is not in the fit. Fit its earlier "
                "count too, or leave it out."
            )
        return places

    def _effect(self, later: Later, level_variance: float, level: float) -> pd.Series:
        """`level_variance` is that of the log of the later total, from any coefficients."""
        exposure = np.bincount(later.places, later.exposure, len(self.counts))
        cure = "Such a row stands for several units: give each treated unit a row of its own."
        refuse_rows((exposure > 0) & (self.weights > 1), self.weights, "weights", self.labels, cure)
        expected = float(exposure @ self.posterior.mean())
        variance = float(np.sum((exposure * self.posterior.std()) ** 2))
        of_level = level_variance * expected**2
        if self.family != Fixed.name:
            scale = self.prior.trend.scale(self.exposure)
            rows = RateRows(self.counts, self.exposure * scale, self.weights)
            prior = self.prior.mean(), self._prior_variances()
            of_mean, of_spread = before_after.prior_error_variances(rows, exposure * scale, *prior)
            of_level = max(of_level, of_mean)  # the intercept's error is the prior mean's
            variance += of_spread
        return before_after.effect(later.counts.sum(), expected, variance + of_level, level)

    def _prior_variances(self) -> Array:
        """For each row, leaving out any trend."""
        factors = np.ones(len(self.counts)) if self._shape_factors is None else self._shape_factors
        return np.asarray(self.prior.std() ** 2 / factors)

    def _place(self, label: Any) -> int:
        key = label if isinstance(label, tuple) else (label,)
        known = pd.RangeIndex(len(self.counts)) if self.labels is None else self.labels
        if len(key) != known.nlevels or not all(map(pd.api.types.is_scalar, key)):
            raise InputError(f"A unit's label is like {known[0]!r}, not {label!r}.")
        (place,) = self._positions(pd.DataFrame([key]))
        if place >= len(known):
            raise InputError(f"There is no unit {label!r}. {suggest(label, known)}")
        return int(place)

    def heading(self) -> list[str]:
        """The lines that are printed above the summary."""
        return self._heading(len(self.counts), self.log_likelihood, self.reference)

    def _heading(self, rows: int, log_likelihood: float, reference: float) -> list[str]:
        origin = "the population's" if self._given_reference is None else "as given"
        kind = "zero-truncated " if self.truncated else ""
        manner = ", each gamma truncated" if self.truncated == COMPONENTS else ""
        gap = "" if self.optimality_gap is None else f" (within {self.optimality_gap:.1g} of best)"
        return [
            f"Shrinkage of {rows:,} {kind}Poisson rate{'s' * (rows != 1)}, {self.family} prior"
            + manner,
            f"Prior mean {self.prior.mean():.4g}, SD {self.prior.std():.4g}; "
            f"log-likelihood {log_likelihood:.3f}{gap}",
            *self.prior.trend.heading(),
            f"Reference {self._SCALE}: {reference:.4g}, {origin}",
            *["NOT CONVERGED: do not trust these estimates."] * (not self.converged),
        ]

    @numerical
    def flag(
        self, *, above: float | None = None, below: float | None = None, fdr: float = 0.05
    ) -> pd.DataFrame:
        """Flag the rows whose rates lie beyond a threshold, at a false discovery rate.

        The list is the longest one whose expected share of errors is within `fdr`. A fitted prior
        allows that rows may lie exactly on the threshold.

        Parameters
        ----------
        above, below : float, optional
            The thresholds. Give at least one; given both, each has its own list.
        fdr : float
            The false discovery rate.

        Returns
        -------
        DataFrame
            For every row: the `probability` of lying strictly beyond the threshold, the smallest
            `fdr` that flags it as `q_value`, and whether it is `flagged`. Two thresholds add
            `side`, which says where a flagged row lies.

        Examples
        --------
        >>> import countbayes as cb
        >>> fit = cb.shrink([0, 3, 9], exposure=2, prior=cb.GammaMixture([1], [2], [2]))
        >>> fit.flag(above=1)["flagged"].tolist()
        [False, False, True]
        """
        fdr = check_between("fdr", fdr, 0, 1)
        sides = [self._flags(threshold, fdr) for threshold in Threshold.each(above, below)]
        return self._flag_frame(*sides)

    def _flag_frame(self, *sides: dict[str, Array]) -> pd.DataFrame:
        return self._frame(**(sides[0] if len(sides) == 1 else either_side(*sides)))

    def _flags(self, threshold: Threshold, fdr: float) -> dict[str, Array]:
        probability = self._beyond(threshold, self._null_model(Shards(self), threshold.rate))
        q_value = q_values(probability, self.weights)
        flagged = q_value <= fdr
        threshold.query(flagged.sum(), len(flagged), self.reference, self._SCALE)
        return {"probability": probability, "q_value": q_value, "flagged": flagged}

    @cached_property
    def _null_models(self) -> dict[float, NullModel]:
        """By threshold, since a report asks for both sides and then draws them."""
        return {}

    def _null_model(self, parts: "Shards[ShrinkageFit]", rate: float) -> NullModel | None:
        """Of the rows of all `parts`; None under a fixed prior, which is taken at its word."""
        if self.family == Fixed.name:
            return None
        known = self._null_models if parts.is_local else {}
        if rate not in known:
            sample = Sample.of(parts.derive(attrgetter("_informative")))
            known[rate] = NullModel.fit(sample, rate, bool(self.truncated), self.prior.trend)
        return known[rate]

    def _beyond(self, threshold: Threshold, null: NullModel | None) -> Array:
        """The lower of two probabilities, so that no flag goes against the row's own posterior."""
        posterior = self.posterior
        own = posterior._map(threshold.passed)
        if null is None:
            return own
        allowing = null.probability(posterior._distinct, threshold)[posterior._places]
        return np.asarray(np.fmin(own, allowing))

    @numerical
    def ranks(self, level: float = 0.95, *, seed: Seed = 0) -> pd.DataFrame:
        """Each row's rank among the rows, where 1 is the highest rate.

        Parameters
        ----------
        level : float
            The probability inside each equal-tailed interval.
        seed : int or numpy.random.Generator
            For the simulated rankings.

        Returns
        -------
        DataFrame
            For each row: the expected rank as `estimate`, with its `lower` and `upper`.
        """
        estimate, lower, upper = rank_summary(self.posterior, level, seed)
        return self._frame(estimate=estimate, lower=lower, upper=upper)

    def _positions(self, labels: pd.DataFrame) -> Array:
        """The position of the fitted row with each label; past the last for an unknown label."""
        known = pd.RangeIndex(len(self.counts)) if self.labels is None else self.labels
        if not known.is_unique or known.nlevels != labels.shape[1]:
            raise InputError("The fitted rows need one distinct id each. Pool repeated ids first.")
        for name, values in labels.items():
            refuse_rows(values.isna().to_numpy(), values, str(name), labels.index, "Give its id.")
        return match_levels(labels, known)

    def predict(self, exposure: Any = None) -> CountDistribution:
        """The distribution of each row's count in a next period.

        Parameters
        ----------
        exposure : float or array of shape (rows,), optional
            That period's exposure. By default each row has its own again.

        Returns
        -------
        CountDistribution
            One distribution for each row.

        Examples
        --------
        >>> import countbayes as cb
        >>> fit = cb.shrink([0, 3, 9], exposure=2, prior=cb.GammaMixture([1], [2], [2]))
        >>> fit.predict(exposure=4).mean().round(1).tolist()
        [2.0, 5.0, 11.0]
        """
        if exposure is None:
            exposure = self.exposure
        else:
            exposure = exposure_column(exposure, len(self.counts), self.labels)
        repeats = None if (self.weights == 1).all() else self.weights
        return replace(self.posterior._counts_at(exposure), _repeats=repeats)

    @numerical
    def check(self) -> pd.DataFrame:
        """Test whether the counts look like draws from the fitted model.

        The p-values are conservative, since the prior was fitted to the same rows.

        Returns
        -------
        DataFrame
            The `observed` and `expected` value and the `p_value` of the zeros (the ones, if the
            counts are truncated), of each 2.5% tail, and of the distance of the probability
            integral transform from uniform. `passed` means p ≥ 0.01.
        """
        return checks.goodness_of_fit(*self._model())
