"""The result of `shrink`."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_between
from countbayes.inference.mix_sqp import iteration_frame
from countbayes.numerics import Array, Seed
from countbayes.numerics.shards import Shards
from countbayes.numerics.special import poisson_log_pmf
from countbayes.numerics.threads import numerical
from countbayes.predictive import CountDistribution
from countbayes.results import Result
from countbayes.shrinkage import checks
from countbayes.shrinkage.flags import NullModel, Threshold, q_values
from countbayes.shrinkage.likelihood import positive_probability, total_log_likelihood
from countbayes.shrinkage.mixture import GammaMixture
from countbayes.shrinkage.posterior import RatePosterior
from countbayes.shrinkage.priors.base import Estimate
from countbayes.shrinkage.priors.fixed import Fixed
from countbayes.shrinkage.ranks import rank_summary
from countbayes.shrinkage.rows import Collapsed, Rows
from countbayes.shrinkage.sample import Sample
from countbayes.shrinkage.spread import spread
from countbayes.tables.columns import counts_column, exposure_column, refuse_rows
from countbayes.tables.grouping import match_levels


@dataclass(frozen=True, eq=False, repr=False)
class ShrinkageFit(Result):
    """The fitted prior, and each row's posterior under it. `family` names the kind of prior."""

    counts: Array
    exposure: Array
    weights: Array
    labels: pd.Index | None
    family: str
    truncated: bool
    posterior: RatePosterior
    _informative: Rows
    """The distinct rows that say something about the prior."""
    _estimate: Estimate
    _given_reference: float | None

    _SCALE: ClassVar[str] = "rate per unit of exposure"

    @classmethod
    def of(
        cls,
        units: Collapsed,
        family: str,
        found: Estimate,
        truncated: bool = False,
        reference: float | None = None,
    ) -> "ShrinkageFit":
        """The rows' fit under a prior that has been found."""
        rows, labels, distinct, places = units
        prior = found.prior.as_gammas()
        if not prior.means.any():
            cure = "The prior puts every rate at 0, so this cannot occur: choose another prior."
            refuse_rows(rows.counts > 0, rows.counts, "counts", labels, cure)
        posterior = RatePosterior(prior, found.prior.trend, distinct, places)
        return ShrinkageFit(
            *rows, labels, family, truncated, posterior, distinct.informative(), found, reference
        )

    def _joined(self, parts: list[Any]) -> "ShrinkageFit":
        """One fit from the fits of a table's partitions, which share this one's prior."""
        rows = Rows.joined([Rows(part.counts, part.exposure, part.weights) for part in parts])
        first, *rest = (part.labels for part in parts if len(part.counts))
        return self._of_units(Collapsed.of(rows, first.append(rest)))

    def _of_units(self, units: Collapsed) -> "ShrinkageFit":
        """Other rows under this fit's prior and options."""
        options = self.truncated, self._given_reference
        return ShrinkageFit.of(units, self.family, self._estimate, *options)

    @property
    def prior(self) -> GammaMixture:
        """The distribution of the rates, which `shrink` takes as `prior=` to score new rows."""
        return self._estimate.prior

    @property
    def converged(self) -> bool:
        """Whether the search for the prior reached its peak."""
        return self._estimate.converged

    @property
    def optimality_gap(self) -> float | None:
        """On a grid, a proven bound on the log-likelihood lost against the best weights."""
        return self._estimate.log[-1].optimality_gap if self._estimate.log else None

    @property
    def iterations(self) -> pd.DataFrame:
        """The grid solver's log; empty for other priors."""
        return iteration_frame(self._estimate.log)

    @cached_property
    @numerical
    def log_likelihood(self) -> float:
        """Marginal, constants included, so comparable between priors."""
        log = self._estimate.log
        return log[-1].log_likelihood if log else self._own_log_likelihood()

    def _own_log_likelihood(self) -> float:
        """Of these rows alone, where the prior may have been learned from other partitions too."""
        return total_log_likelihood(self.prior.as_gammas(), self._levelled(), self.truncated)

    def _levelled(self) -> Rows:
        """The informative rows, with the prior's trend moved into their exposure."""
        return self.prior.trend.applied(self._informative)

    @cached_property
    @numerical
    def reference(self) -> float:
        """The rate that reports and plots compare with: as given, or else the population's."""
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
            seen = positive_probability(self.prior.as_gammas(), self._levelled().exposure)
            exposure = exposure / seen
        return [weights @ counts, weights @ exposure]

    @numerical
    def spread(self, level: float = 0.95) -> pd.Series:
        """The SD of the true rates between units: its `estimate`, `lower` and `upper`.

        It sets chance aside, and includes what a trend in exposure explains.
        """
        return self._spread_of(Shards(self), level)

    def _spread_of(self, parts: "Shards[ShrinkageFit]", level: float) -> pd.Series:
        sample = Sample.of(parts.derive(attrgetter("_informative")))
        return spread(sample, self.prior.as_gammas(), self.truncated, level)

    @numerical
    def conditional_log_likelihood(self, rates: Any = None) -> float:
        """The Poisson log-likelihood at the posterior means, or at the given rates."""
        if rates is None:
            rates = self.posterior.mean()
        means = self.exposure * counts_column(rates, "rates", self.labels, len(self.counts))
        values = poisson_log_pmf(self.counts, means)
        if self.truncated:
            values = np.where(means > 0, values - np.log(-np.expm1(-means)), values)
        return float(self.weights @ np.where(self.weights > 0, values, 0))

    def _frame(self, **columns: Array) -> pd.DataFrame:
        return pd.DataFrame(columns, index=self.labels)

    @numerical
    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each row's raw rate, and its posterior's mean, SD and central interval."""
        lower, upper = self.posterior.interval(level)
        return self._frame(
            count=self.counts,
            exposure=self.exposure,
            raw_rate=self.counts / self.exposure,
            estimate=self.posterior.mean(),
            sd=self.posterior.std(),
            lower=lower,
            upper=upper,
        )

    def heading(self) -> list[str]:
        """The lines that are printed above the summary."""
        return self._heading(len(self.counts), self.log_likelihood, self.reference)

    def _heading(self, rows: int, log_likelihood: float, reference: float) -> list[str]:
        origin = "the population's" if self._given_reference is None else "as given"
        kind = "zero-truncated " * self.truncated
        gap = "" if self.optimality_gap is None else f" (within {self.optimality_gap:.1g} of best)"
        return [
            f"Shrinkage of {rows:,} {kind}Poisson rate{'s' * (rows != 1)}, {self.family} prior",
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
        """Flag the most rows beyond a threshold whose expected share of errors is within `fdr`.

        `probability` is that of lying strictly beyond it, allowing that rows may lie exactly on
        it; `q_value` is the smallest `fdr` that flags the row. Every row is returned.
        """
        fdr = check_between("fdr", fdr, 0, 1)
        threshold = Threshold.of(above, below)
        probability = self._beyond(threshold, self._null_model(Shards(self), threshold.rate))
        q_value = q_values(probability, self.weights)
        flagged = q_value <= fdr
        threshold.query(flagged.sum(), len(flagged), self.reference, self._SCALE)
        return self._frame(probability=probability, q_value=q_value, flagged=flagged)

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
            known[rate] = NullModel.fit(sample, rate, self.truncated, self.prior.trend)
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
        """Each row's expected rank among the rows, with an interval; 1 is the highest rate."""
        estimate, lower, upper = rank_summary(self.posterior, level, seed)
        return self._frame(estimate=estimate, lower=lower, upper=upper)

    def places(self, labels: pd.DataFrame) -> Array:
        """The position of the fitted row with each label; past the last for an unknown label."""
        known = pd.RangeIndex(len(self.counts)) if self.labels is None else self.labels
        if not known.is_unique or known.nlevels != labels.shape[1]:
            raise InputError("The fitted rows need one distinct id each. Pool repeated ids first.")
        for name, values in labels.items():
            refuse_rows(values.isna().to_numpy(), values, str(name), labels.index, "Give its id.")
        return match_levels(labels, known)

    def predict(self, exposure: Any = None) -> CountDistribution:
        """Each row's count in a next period of the given exposure; by default, its own again."""
        if exposure is None:
            exposure = self.exposure
        else:
            exposure = exposure_column(exposure, len(self.counts), self.labels)
        repeats = None if (self.weights == 1).all() else self.weights
        return replace(self.posterior.counts_at(exposure), _repeats=repeats)

    @numerical
    def check(self) -> pd.DataFrame:
        """Observed against expected zeros, tails and PIT distance, with p-values."""
        return checks.goodness_of_fit(self.prior.as_gammas(), self._levelled(), self.truncated)
