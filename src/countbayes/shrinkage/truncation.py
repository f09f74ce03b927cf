"""Counts whose zeros were never recorded: the option that says so, and a test for it."""

from typing import Any

import numpy as np

from countbayes.errors import InputError
from countbayes.shrinkage.data.rows import COMPONENTS, Truncation
from countbayes.shrinkage.data.sample import Sample
from countbayes.shrinkage.model.likelihood import log_marginal
from countbayes.shrinkage.priors import Auto, RatePrior
from countbayes.shrinkage.priors.base import PriorEstimate, PriorProblem
from countbayes.shrinkage.priors.fixed import Fixed

_MOST_MISSING_ZEROS = 9.0
"""Where this many zeros are expected, chance leaves none about one time in ten thousand."""
_LOW_COUNT = 5
"""If no count is this low, then no zeros are expected either."""


def checked_truncation(truncated: Any, family: RatePrior) -> Truncation | None:
    """The option `truncated`, where None leaves it to the rows to show that no zeros are lost."""
    if truncated is None:
        return None
    if isinstance(truncated, str) and truncated == COMPONENTS:
        has_zero = isinstance(family, Fixed) and not family.prior._as_gammas().means.all()
        if has_zero or not family.allows_truncated_components:
            raise InputError(
                "truncated='components' is DuMouchel's model: it needs prior='two_gamma' "
                "(--prior two_gamma), 'gamma', or a fixed prior without a rate of 0. For the other "
                "priors use truncated=True (--truncated)."
            )
        return COMPONENTS
    if not isinstance(truncated, bool | np.bool_):
        raise InputError(f"truncated must be True or False, or 'components', not {truncated!r}.")
    if truncated and not family.allows_truncation:
        raise InputError(
            f"The {family.name} prior cannot be learned without the zeros. With truncated=True "
            "choose prior='auto', 'gamma' or 'two_gamma', or a fixed prior."
        )
    return bool(truncated)


def refuse_lost_zeros(sample: Sample, name: str, default: PriorEstimate | None = None) -> None:
    """Refuse counts with no zeros where many are expected. `default` is the default prior's fit.

    A rigid family may expect zeros only because it fits badly, so the default is the judge.
    """
    smallest = min(sample.shards.map(lambda rows: rows.counts.min(initial=np.inf)))
    if not 1 <= smallest <= _LOW_COUNT:
        return
    prior = (default or Auto().estimate(PriorProblem(sample))).prior
    _, exposure, weights = prior.trend.applied(sample.sketch)
    zeros = weights @ np.exp(log_marginal(prior._as_gammas(), 0 * exposure, exposure))
    if zeros > _MOST_MISSING_ZEROS:
        allowed = "say so with truncated=True (--truncated)"
        cure = allowed if smallest == 1 else f"add the rows with counts under {smallest:g}"
        raise InputError(
            f"Column {name!r} has no zeros, where about {zeros:,.0f} are expected. If small counts "
            f"were left out, {cure}. If the rows are complete, pass truncated=False "
            "(--no-truncated)."
        )
