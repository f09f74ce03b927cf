"""`shrink`: estimate many Poisson rates at once."""

from typing import Any

import numpy as np

from countbayes.errors import InputError, check_between, warn
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import numerical
from countbayes.shrinkage.data.names import ColumnNames
from countbayes.shrinkage.data.rows import Collapsed, Rows, Truncation
from countbayes.shrinkage.data.sample import Sample
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.priors import Auto, RatePrior, resolve
from countbayes.shrinkage.priors.base import Problem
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
from countbayes.tables.dask_input import split_series
from countbayes.tables.files.cells import looks_numeric
from countbayes.tables.frames import is_dask
from countbayes.tables.partitions import Partitions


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
) -> ShrinkageFit:
    """Fit count_i ~ Poisson(exposure_i · rate_i), rate_i ~ g, with g learned from all the rows.

    `prior` names the family of g, or fixes it. `weights` count repeated rows. `truncated` says
    whether rows with a zero count were never recorded; if it is not given, counts that lack their
    zeros are refused. With "components" each gamma is truncated on its own, as DuMouchel does.
    `reference` is the rate that reports and plots compare with, by default the population's.
    `start` is an earlier fit or prior to start the search from. Given Dask series, the rows stay
    on their workers and results for each row are lazy.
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
        Problem(sample, truncated or False, None if start is None else start.as_gammas())
    )
    if truncated is None and not isinstance(family, Fixed):
        refuse_lost_zeros(sample, _name(counts), found if isinstance(family, Auto) else None)
    names = ColumnNames.of(counts, exposure)
    parts = units.derive(ShrinkageFit.of, family.name, found, truncated or False, reference, names)
    fit: ShrinkageFit = whole(parts)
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
    return PartitionedFit(parts) if isinstance(parts, Partitions) else parts.only()


def unit_shards(counts: Any, exposure: Any, weights: Any, truncated: bool) -> Shards[Collapsed]:
    columns = {"counts": counts, "exposure": exposure, "weights": weights}
    if is_dask(*columns.values()):
        return split_series(**columns).derive(_checked, truncated)
    units = _checked(columns, truncated)
    if not units.rows.size:
        raise InputError(f"Column {_name(counts)!r} is empty. Give at least one row.")
    return Shards(units)


def _name(counts: Any) -> str:
    return ColumnNames.of(counts, None).counts or "counts"


def _checked(given: dict[str, Any], truncated: bool) -> Collapsed:
    counts, exposure, weights = given["counts"], given["exposure"], given["weights"]
    name, labels = _name(counts), row_labels(counts, exposure, weights)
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
    return Collapsed.of(Rows(counts, exposure, weights), labels)
