"""`shrink`: estimate many Poisson rates at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError, warn
from countbayes.numerics.threads import numerical
from countbayes.shrinkage.fit import ShrinkageFit
from countbayes.shrinkage.mixture import GammaMixture
from countbayes.shrinkage.posterior import RatePosterior
from countbayes.shrinkage.priors import RatePrior, resolve
from countbayes.shrinkage.priors.base import Estimate, Problem
from countbayes.shrinkage.rows import Rows, collapse
from countbayes.tables import columns


@numerical
def shrink(
    counts: Any,
    exposure: Any = 1,
    *,
    prior: str | RatePrior | GammaMixture = "auto",
    weights: Any = None,
    truncated: bool = False,
    start: ShrinkageFit | GammaMixture | None = None,
) -> ShrinkageFit:
    """Fit count_i ~ Poisson(exposure_i · rate_i), rate_i ~ g, with g learned from all the rows.

    `prior` names the family of g, or fixes it. `weights` count repeated rows. `truncated` says
    that rows with a zero count were never recorded. `start` is an earlier fit or prior to start
    the search from.
    """
    family = resolve(prior)
    labels = columns.row_labels(counts, exposure, weights)
    rows = _checked_rows(counts, exposure, weights, labels, truncated)
    if truncated and not family.allows_truncation:
        raise InputError(
            f"The {family.name} prior cannot be learned without the zeros. With truncated=True "
            "choose prior='gamma', 'point_gamma' or 'two_gamma', or a fixed prior."
        )
    if isinstance(start, ShrinkageFit):
        start = start.prior
    if start is not None and not isinstance(start, GammaMixture):
        raise InputError("start must be an earlier fit or a GammaMixture, such as fit.prior.")
    begin = None if start is None else start.as_gammas()

    def estimate(informative: Rows) -> Estimate:
        return family.estimate(Problem(informative, bool(truncated), begin))

    fit = assemble(rows, labels, family, estimate, bool(truncated))
    if not fit.converged:
        warn(f"The {family.name} prior did not converge. Try another prior, such as the default.")
    elif truncated and fit.prior.mean() * fit.exposure.max() < 1e-6:
        warn(
            "These counts fit best with endlessly many unseen zeros, so the prior's mean is all "
            "but 0. Each row's posterior holds; do not use that mean as a typical rate."
        )
    return fit


def assemble(
    rows: Rows,
    labels: pd.Index | None,
    family: RatePrior,
    estimate: Callable[[Rows], Estimate],
    truncated: bool = False,
) -> ShrinkageFit:
    """Collapse checked rows, estimate the prior from those that inform it, and build the fit."""
    distinct, places = collapse(rows)
    informative = distinct.informative()
    if not informative.size:
        raise InputError("No row has both a positive exposure and a positive weight. Give one.")
    found = estimate(informative)
    prior = found.prior.as_gammas()
    if not prior.means.any():
        cure = "The prior puts every rate at 0, so this cannot occur: choose another prior."
        columns.refuse_rows(rows.counts > 0, rows.counts, "counts", labels, cure)
    posterior = RatePosterior(prior, distinct, places)
    return ShrinkageFit(*rows, labels, family.name, truncated, posterior, informative, found)


def _checked_rows(
    counts: Any, exposure: Any, weights: Any, labels: pd.Index | None, truncated: bool
) -> Rows:
    if not isinstance(truncated, bool | np.bool_):
        raise InputError(f"truncated must be True or False, not {truncated!r}.")
    name = getattr(counts, "name", None)
    name = name if isinstance(name, str) and name else "counts"
    counts = columns.counts_column(counts, name, columns.row_labels(counts))
    if not len(counts):
        raise InputError(f"Column {name!r} is empty. Give at least one row.")
    if labels is not None and len(labels) != len(counts):
        labels = None  # a length check below names the column at fault
    exposure = columns.exposure_column(1 if exposure is None else exposure, len(counts), labels)
    columns.check_zero_exposure(counts, exposure, labels, name)
    if truncated:
        cure = "With truncated=True zeros are never seen: remove the row, or drop the option."
        columns.refuse_rows(counts == 0, counts, name, labels, cure)
    if weights is None:
        return Rows(counts, exposure, np.ones(len(counts)))
    return Rows(counts, exposure, columns.weights_column(weights, len(counts), labels))
