"""Priors for regression coefficients.

One prior covers the mean's coefficients as the summary shows them. A dict gives priors by
parameter name and leaves the rest at the default. On theta, phi and SDs a prior is truncated to
positive values.
"""

from dataclasses import dataclass
from typing import Any

from countbayes.errors import InputError, check_between

__all__ = ["Flat", "Horseshoe", "Normal", "Prior", "StudentT", "Zellner"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Normal:
    """A normal prior. Give either `sd` or `cov`.

    Parameters
    ----------
    mean : float or array of shape (coefficients,), default 0
        The mean. A pandas series or a dict is matched to the coefficients by name.
    sd : float or array of shape (coefficients,), optional
        The SDs of independent coefficients, given in the same way.
    cov : array of shape (coefficients, coefficients), optional
        The covariance. A labelled frame is matched by name.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> prior = {"age": cb.priors.Normal(sd=0.01)}
    >>> fit = cb.regress("claims ~ age", policies, prior=prior, method="laplace")
    >>> fit.summary(priors=True).at["age", "prior"]
    'normal(0, 0.01)'
    """

    mean: Any = 0.0
    sd: Any = None
    cov: Any = None

    def __post_init__(self) -> None:
        if (self.sd is None) == (self.cov is None):
            raise InputError("Give a Normal prior either sd= or cov=.")


@dataclass(frozen=True, kw_only=True, eq=False)
class StudentT:
    """Independent Student-t priors, whose long tails give way to a large effect.

    Parameters
    ----------
    df : float, default 3
        The degrees of freedom.
    scale : float or array of shape (coefficients,), default 2.5
        The scale. A pandas series or a dict is matched to the coefficients by name.
    mean : float or array of shape (coefficients,), default 0
        The centre, given in the same way.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> prior = cb.priors.StudentT(df=4)
    >>> fit = cb.regress("claims ~ age", policies, prior=prior, method="laplace")
    >>> fit.summary(priors=True).at["age", "prior"]
    'student_t(4, 0, 2.5)'
    """

    df: float = 3.0
    scale: Any = 2.5
    mean: Any = 0.0

    def __post_init__(self) -> None:
        check_between("df", self.df)


@dataclass(frozen=True, kw_only=True)
class Zellner:
    """Zellner's prior N(0, g (X'X)⁻¹), for all the mean's coefficients at once.

    Parameters
    ----------
    g : float
        The multiple of (X'X)⁻¹. With a fixed g the prior never washes out, however many the rows.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> prior = cb.priors.Zellner(g=1000)
    >>> fit = cb.regress("claims ~ age", policies, prior=prior, method="laplace")
    >>> fit.summary(priors=True).at["age", "prior"]
    'Zellner(g=1000)'
    """

    g: float

    def __post_init__(self) -> None:
        check_between("g", self.g)


@dataclass(frozen=True)
class Flat:
    """A constant density. It is refused where the posterior would be improper.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> prior = cb.priors.Flat()
    >>> fit = cb.regress("claims ~ age", policies, prior=prior, method="laplace")
    >>> fit.summary(priors=True).at["age", "prior"]
    'flat'
    """


@dataclass(frozen=True)
class Horseshoe:
    """The regularised horseshoe (Piironen and Vehtari 2017), for many columns of which few matter.

    It pulls the mean's small slopes almost to 0 and leaves large ones nearly alone, whatever the
    columns' units. The intercept and all other parameters keep their default priors.

    Parameters
    ----------
    nonzero : float, optional
        A rough guess at how many slopes matter, which the data revise. By default, a tenth of them.

    Examples
    --------
    >>> import countbayes as cb
    >>> cb.priors.Horseshoe(nonzero=5)  # pass it to `regress` as prior=
    Horseshoe(nonzero=5)
    """

    nonzero: float | None = None

    def __post_init__(self) -> None:
        if self.nonzero is not None:
            check_between("nonzero", self.nonzero)


Prior = Normal | StudentT | Zellner | Flat | Horseshoe
"""Any of the five priors, for type hints."""
