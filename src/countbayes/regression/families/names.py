"""What to use for a family that goes by another name in other libraries."""

import re
from collections.abc import Collection
from typing import Any

from countbayes.errors import InputError, check_choice

_ELSEWHERE = {
    "quasi(poisson)?": (
        "For overdispersed counts use family='negative_binomial', or family='poisson' with "
        "errors='robust'; for an MLE, fit.summary(robust=True) gives HC0 errors."
    ),
    "nb2?|negbin(om(ial)?)?|nbinom2?": "Did you mean 'negative_binomial'?",
    "nb1|nbinom1|negbin1": "Did you mean 'negative_binomial_1'?",
    "genpois|generalizedpoisson": "Did you mean 'generalised_poisson'?",
    "zip": "Did you mean 'zero_inflated_poisson'?",
    "zinb": "Did you mean 'zero_inflated_negative_binomial'?",
}


def check_family(name: Any, known: Collection[str]) -> None:
    """Refuse a name that is neither "auto" nor a known family."""
    if isinstance(name, str) and name not in known:
        for spellings, advice in _ELSEWHERE.items():
            if re.fullmatch(spellings, re.sub(r"[-_. ]", "", name.lower())):
                raise InputError(f"Unknown family {name!r}. {advice}")
    check_choice("family", name, ["auto", *known])
