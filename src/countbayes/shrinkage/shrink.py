"""`shrink`: estimate many Poisson rates at once."""

from typing import Any, cast, overload

import numpy as np

from countbayes.errors import InputError, check_between, warn
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import numerical
from countbayes.shrinkage.data.names import ColumnNames
from countbayes.shrinkage.data.rows import Collapsed, RateRows, Truncation
from countbayes.shrinkage.data.sample import Sample
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.priors import Auto, RatePrior, resolve
from countbayes.shrinkage.priors.base import PriorProblem
from countbayes.shrinkage.priors.fixed import Fixed
from countbayes.shrinkage.results.fit import ShrinkageFit
from countbayes.shrinkage.results.partitioned import PartitionedFit
from countbayes.shrinkage.truncation import checked_truncation, refuse_lost_zeros
from countbayes.tables.columns import (
    check_zero_exposure,
    counts_column,
    exposure_column,
    refuse_rows,
    row_labels,
    weights_column,
)
from countbayes.tables.dask_input import DaskCollection, split_series
from countbayes.tables.files.cells import looks_numeric
from countbayes.tables.partitions import Partitions


@overload
def shrink(
    counts: DaskCollection,
    exposure: Any = ...,
    *,
    prior: str | RatePrior | GammaMixture = ...,
    weights: Any = ...,
    truncated: Truncation | None = ...,
    reference: float | None = ...,
    start: ShrinkageFit | GammaMixture | None = ...,
) -> PartitionedFit: ...
@overload
def shrink(
    counts: Any,
    exposure: Any = ...,
    *,
    prior: str | RatePrior | GammaMixture = ...,
    weights: Any = ...,
    truncated: Truncation | None = ...,
    reference: float | None = ...,
    start: ShrinkageFit | GammaMixture | None = ...,
) -> ShrinkageFit: ...
@numerical
def shrink(
    counts: Any,
    exposure: Any = 1,
    *,
    prior: str | RatePrior | GammaMixture = "auto",
    weights: Any = None,
    truncated: Truncation | None = None,
    reference: float | None = None,
    start: ShrinkageFit | GammaMixture | None = None,
) -> ShrinkageFit | PartitionedFit:
    """Estimate many Poisson rates at once, by empirical Bayes.

    The model is count_i ~ Poisson(exposure_i · rate_i) with rate_i ~ g. The prior g is learned from
    all the rows, and each row's rate gets its posterior under g.

    Parameters
    ----------
    counts : array or Dask series, shape (rows,)
        The events of each row. The labels of a pandas series label the results.
    exposure : float, array or Dask series, shape (rows,)
        The time or population at risk, or the expected count. One number serves for all the rows. A
        pandas series is matched by its row labels.
    prior : str, RatePrior or GammaMixture
        The family of g: "auto", "gamma", "point_gamma", "two_gamma", "exponential_mixture",
        "unimodal", "npmle", or an object from `cb.rate_priors`. A `cb.GammaMixture` is used as it
        is, and nothing is fitted.
    weights : array, shape (rows,), optional
        How many times each row is repeated.
    truncated : bool or "components", optional
        Whether rows with a zero count were never recorded. If it is not given, counts that plainly
        lack their zeros are refused. "components" truncates each gamma on its own, as DuMouchel and
        openEBGM do.
    reference : float, optional
        The rate that reports and plots compare with. By default it is the population's.
    start : ShrinkageFit or GammaMixture, optional
        An earlier fit or prior to start the search from.

    Returns
    -------
    ShrinkageFit or PartitionedFit
        Dask series give a `PartitionedFit`, whose rows stay on their workers and whose results for
        each row are lazy.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 1, 2, 4, 7, 12], exposure=2, prior="gamma")
    >>> fit.summary()["estimate"].round(1).tolist()
    [0.5, 0.9, 1.2, 2.0, 3.2, 5.2]
    """
    family = resolve(prior)
    truncated = checked_truncation(truncated, family)
    reference = checked_reference(reference)
    _refuse_other_calls(counts, exposure)
    units = unit_shards(counts, exposure, weights, bool(truncated))
    if isinstance(start, ShrinkageFit | PartitionedFit):
        start = start.prior
    if start is not None and not isinstance(start, GammaMixture):
        raise InputError("start must be an earlier fit or a GammaMixture, such as fit.prior.")
    sample = Sample.of(units.derive(Collapsed.informative))
    found = family.estimate(
        PriorProblem(sample, truncated or False, None if start is None else start._as_gammas())
    )
    if truncated is None and not isinstance(family, Fixed):
        refuse_lost_zeros(sample, _name(counts), found if isinstance(family, Auto) else None)
    names = ColumnNames.of(counts, exposure)
    parts = units.derive(ShrinkageFit._of, family.name, found, truncated or False, reference, names)
    fit: ShrinkageFit | PartitionedFit = whole(parts)
    if not fit.converged:
        other = "'gamma'" if isinstance(family, Auto) else "the default"
        warn(f"The {family.name} prior did not converge. Try another prior, such as {other}.")
    elif truncated and fit.prior.mean() * sample.extremes.highest_exposure < 1e-6:
        warn(
            "These counts fit best with endlessly many unseen zeros, so the prior's mean is all "
            "but 0. Each row's posterior holds; do not use that mean as a typical rate."
        )
    return fit


def checked_reference(reference: Any) -> float | None:
    """The option `reference`, where None stands for the population's rate."""
    return None if reference is None else check_between("reference", reference)


def _refuse_other_calls(counts: Any, exposure: Any) -> None:
    """Arguments that would suit `regress` or `shrink_columns`."""
    for option, value in (("counts", counts), ("exposure", exposure)):
        if isinstance(value, str) and not looks_numeric(value):
            raise InputError(
                f"shrink takes the {option} as values, not as the name {value!r}. Pass the columns "
                "themselves, as in cb.shrink(data['cases'], exposure=data['years'])."
            )
    shape: Any = getattr(counts, "shape", ())
    if len(shape) == 2 and shape[1] > 1:
        raise InputError(
            f"'counts' must be one column of numbers, not of shape {shape}. "
            "To shrink every column of a matrix, use cb.shrink_columns."
        )


def whole(parts: Shards[Any]) -> Any:
    """The one fit, or the fit of all the partitions."""
    return parts.only() if parts.is_local else PartitionedFit(cast("Partitions[Any]", parts))


def unit_shards(counts: Any, exposure: Any, weights: Any, truncated: bool) -> Shards[Collapsed]:
    """The checked rows, in memory or in partitions."""
    columns = split_series(counts=counts, exposure=exposure, weights=weights)
    units = columns.derive(_checked, truncated)
    if units.is_local and not units.only().rows.size:
        raise InputError(f"Column {_name(counts)!r} is empty. Give at least one row.")
    return units


def _name(counts: Any) -> str:
    return ColumnNames.of(counts, None).counts or "counts"


def _checked(given: dict[str, Any], truncated: bool) -> Collapsed:
    counts = given["counts"]
    exposure = given["exposure"]
    weights = given["weights"]
    name = _name(counts)
    labels = row_labels(counts, exposure, weights)
    counts = counts_column(counts, name, row_labels(counts))
    # With the wrong number of labels, a length check below names the column at fault.
    named = labels if labels is None or len(labels) == len(counts) else None
    exposure = exposure_column(1 if exposure is None else exposure, len(counts), named)
    check_zero_exposure(counts, exposure, named, name)
    if truncated:
        cure = "With truncated=True zeros are never seen: remove the row, or drop the option."
        refuse_rows(counts == 0, counts, name, named, cure)
    weights = (
        np.ones(len(counts)) if weights is None else weights_column(weights, len(counts), named)
    )
    return Collapsed.of(RateRows(counts, exposure, weights), labels)
