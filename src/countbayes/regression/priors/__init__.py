"""Priors for regression coefficients.

One prior covers the mean's coefficients as the summary shows them. A dict gives priors by
parameter name and leaves the rest at the default. On "theta" a prior is truncated to theta > 0.
"""

from dataclasses import dataclass
from typing import Any

from countbayes.errors import InputError, check_between

__all__ = ["Flat", "Horseshoe", "Normal", "Prior", "StudentT", "Zellner"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Normal:
    """`mean` and `sd` are numbers or have one entry a coefficient; `cov` replaces `sd`."""

    mean: Any = 0.0
    sd: Any = None
    cov: Any = None

    def __post_init__(self) -> None:
        if (self.sd is None) == (self.cov is None):
            raise InputError("Give a Normal prior either sd= or cov=.")


@dataclass(frozen=True, kw_only=True, eq=False)
class StudentT:
    """Independent Student-t distributions."""

    df: float = 3.0
    scale: Any = 2.5
    mean: Any = 0.0

    def __post_init__(self) -> None:
        check_between("df", self.df)


@dataclass(frozen=True, kw_only=True)
class Zellner:
    """N(0, g (X'X)⁻¹). With a fixed g it never washes out, however many the rows."""

    g: float

    def __post_init__(self) -> None:
        check_between("g", self.g)


@dataclass(frozen=True)
class Flat:
    """Constant density. It is refused where the posterior would be improper."""


@dataclass(frozen=True)
class Horseshoe:
    """The regularised horseshoe (Piironen and Vehtari 2017), for many columns of which few matter.

    It pulls the mean's small slopes almost to 0 and leaves large ones nearly alone, whatever the
    columns' units. The intercept and all other parameters keep their default priors.

    Parameters
    ----------
    nonzero
        A rough guess at how many slopes matter, which the data revise. By default, a tenth of them.
    """

    nonzero: float | None = None

    def __post_init__(self) -> None:
        if self.nonzero is not None:
            check_between("nonzero", self.nonzero)


Prior = Normal | StudentT | Zellner | Flat | Horseshoe
