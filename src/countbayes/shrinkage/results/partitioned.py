"""The result of shrinking rows that lie in Dask partitions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_between
from countbayes.numerics import Array, Seed
from countbayes.numerics.order_statistics import crossings
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import numerical
from countbayes.predictive.lazy import LazyCounts, LazyDistribution
from countbayes.results import Result
from countbayes.shrinkage.results.fit import ShrinkageFit
from countbayes.shrinkage.results.flags import LEAST_PROBABILITY, Threshold
from countbayes.tables.partitions import Partitions

_SHARED = (
    *("prior", "family", "truncated", "converged", "optimality_gap", "iterations"),
    *("coefficients", "rate_ratios", "by", "recipe", "columns", "covariates"),
)


class LazyRates(LazyDistribution):
    """The posterior distribution of each rate in a Dask frame."""

    def mean_log(self) -> Any:
        """The mean of each row's log rate."""
        return self._call("mean_log")

    def __repr__(self) -> str:
        return "Posterior distribution of the rates in a Dask frame"


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedFit(Result):
    """What `cb.shrink` and `cb.shrink_adjusted` return on Dask.

    Results for each row are lazy Dask frames. The members that do not concern single rows are those
    of the ordinary fit: `prior`, `family`, `truncated`, `converged`, `optimality_gap` and
    `iterations`, and for an adjusted fit `coefficients()`, `rate_ratios()`, `by`, `recipe`,
    `columns` and `covariates`.

    Attributes
    ----------
    log_likelihood : float
        The marginal log-likelihood, summed over the partitions.
    reference : float
        The rate that reports and plots compare with.
    """

    _parts: Partitions[ShrinkageFit]
    """Each partition as a fit of its own, under the prior that all of them share."""
    _rows: int = field(init=False)
    log_likelihood: float = field(init=False)
    reference: float = field(init=False)

    def __post_init__(self) -> None:
        rows, summed = self._parts.sum(lambda fit: [len(fit.counts), fit._own_log_likelihood()])
        reference = self._parts.empty._reference_of(self._parts)
        vars(self).update(_rows=rows, log_likelihood=summed, reference=reference)
        vars(self).update(_parts=self._parts.released())

    def __getattr__(self, name: str) -> Any:
        if name in _SHARED:
            return getattr(self._parts.empty, name)
        raise AttributeError(f"A fit on Dask has no {name!r}; fit.compute() gives an ordinary fit.")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for name in _SHARED if hasattr(self, name))]

    def heading(self) -> list[str]:
        """The lines that are printed above the prior."""
        return self._parts.empty._heading(self._rows, self.log_likelihood, self.reference)

    def summary(self, level: float = 0.95, *, per: float = 1) -> Any:
        """The table of `ShrinkageFit.summary` or `AdjustedFit.summary`, as a lazy frame."""
        return self._parts.table(lambda fit: fit.summary(level, per=per))

    def ebgm(self) -> Any:
        """The table of `ShrinkageFit.ebgm`, as a lazy frame."""
        return self._parts.table(lambda fit: fit.ebgm())

    def _preview(self) -> pd.DataFrame:
        return self._parts.empty.prior._preview()  # printing must not start a pass over the rows

    @property
    def posterior(self) -> LazyRates:
        """The rates' distributions, as a `RatePosterior` whose methods give lazy results."""
        return LazyRates(self._parts.derive(lambda fit: (fit.labels, fit.posterior)))

    def predict(self, exposure: float | None = None) -> LazyCounts:
        """Each row's next count, as a `CountDistribution` whose methods give lazy results.

        Parameters
        ----------
        exposure : float, optional
            One number for all the rows. By default each row has its own again, as the units of an
            adjusted fit must.
        """
        if exposure is not None and (hasattr(self, "by") or not np.isscalar(exposure)):
            _refuse("predict() with new rows or their exposures")
        counts = self._parts.derive(lambda fit: (fit.labels, fit.predict(exposure)))
        counts.empty  # noqa: B018  (refuses a bad exposure now)
        return LazyCounts(counts)

    @numerical
    def conditional_log_likelihood(self) -> float:
        """The Poisson log-likelihood at the posterior means, summed over the partitions."""
        return float(self._parts.sum(lambda fit: [fit.conditional_log_likelihood()])[0])

    @numerical
    def flag(
        self, *, above: float | None = None, below: float | None = None, fdr: float = 0.05
    ) -> Any:
        """The table of `ShrinkageFit.flag`, as a lazy frame.

        It has `probability` and `flagged`, and `side` for two thresholds. It has no `q_value`,
        which would need all the rows sorted.
        """
        fdr = check_between("fdr", fdr, 0, 1)
        rules = [self._rule(threshold, fdr) for threshold in Threshold.each(above, below)]
        return self._parts.table(lambda fit: fit._flag_frame(*(rule(fit) for rule in rules)))

    def _rule(self, threshold: Threshold, fdr: float) -> Callable[[ShrinkageFit], dict[str, Array]]:
        """How each partition flags its rows, once all of them have settled where the list ends."""
        shared = self._parts.empty
        null = shared._null_model(self._parts, threshold.rate)
        beyond = self._parts.derive(lambda fit: (fit, fit._beyond(threshold, null)))
        errors = beyond.derive(lambda pair: (1 - pair[1], pair[0].weights * (1 - pair[1] - fdr)))
        errors = errors.kept(16 * self._rows)
        cutoff = min(_error_cutoff(errors, fdr), 1 - LEAST_PROBABILITY)
        (flagged,) = errors.sum(lambda pair: [np.count_nonzero(pair[0] < cutoff)])
        threshold.query(flagged, self._rows, self.reference, shared._SCALE)

        def flags(fit: ShrinkageFit) -> dict[str, Array]:
            probability = fit._beyond(threshold, null)
            return {"probability": probability, "flagged": 1 - probability < cutoff}

        return flags

    @numerical
    def spread(self, level: float = 0.95) -> pd.Series:
        """The SD of the true rates between units, with its interval."""
        return self._parts.empty._spread_of(self._parts, level)

    def ranks(self, level: float = 0.95, *, seed: Seed = 0) -> NoReturn:
        """Refused with an `InputError`: call it on the result of `compute()`."""
        _refuse("ranks()")

    def check(self) -> NoReturn:
        """Refused with an `InputError`: call it on the result of `compute()`."""
        _refuse("check()")

    @numerical
    def compute(self) -> ShrinkageFit:
        """The ordinary fit, with every unit's count and exposure brought into this process."""
        return self._parts.empty._joined(self._parts.map(lambda fit: fit))


def _error_cutoff(errors: Shards[Any], fdr: float) -> float:
    """The error probability at which flagged rows' expected errors first pass the allowance."""
    excess, within = errors.sum(lambda pair: [pair[1].sum(), (pair[1] < 0).sum()])
    if not within:  # nothing earns an allowance, so a row of no weight stands on its own
        return float(np.nextafter(fdr, 1))
    if excess <= 0:
        return np.inf
    return float(crossings(errors, np.zeros(1))[0])


def _refuse(what: str) -> NoReturn:
    raise InputError(f"{what} cannot run on Dask partitions. Call it on fit.compute().")
