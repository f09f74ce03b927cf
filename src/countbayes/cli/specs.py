"""What the words of a command line stand for: priors and methods."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import countbayes as cb
from countbayes.errors import InputError, check_choice
from countbayes.tables.files.paths import expanded

# Each key spells one accepted form, so the same table parses a value and explains a mistake.
Forms = dict[str, Callable[..., Any] | None]

_PRIORS: Forms = {
    "flat": lambda: cb.priors.Flat(),
    "zellner:G": lambda g: cb.priors.Zellner(g=g),
    "normal:SD": lambda sd: cb.priors.Normal(mean=0.0, sd=sd),
    "normal:MEAN,SD": lambda mean, sd: cb.priors.Normal(mean=mean, sd=sd),
    "student_t:DF,SCALE": lambda df, scale: cb.priors.StudentT(df=df, scale=scale),
    "horseshoe": lambda: cb.priors.Horseshoe(),
    "horseshoe:NONZERO": lambda nonzero: cb.priors.Horseshoe(nonzero),
    "earlier:FILE": None,
}
_METHODS: Forms = {
    **dict.fromkeys(["auto", "mle", "laplace", "mcmc", "metropolis"]),
    "metropolis:COVARIANCE_SCALE": lambda scale: cb.Metropolis(covariance_scale=scale),
}
_RATE_PRIORS: Forms = {
    **dict.fromkeys(
        ["auto", "gamma", "point_gamma", "two_gamma", "unimodal", "npmle", "exponential_mixture"]
    ),
    "gamma:SHAPE,RATE": lambda a, b: cb.GammaMixture(weights=[1.0], shapes=[a], rates=[b]),
    "point_gamma:AT": lambda at: cb.rate_priors.PointGamma(at=at),
    "exponential_mixture:RATIO": lambda ratio: cb.rate_priors.ExponentialMixture(ratio=ratio),
}


def choice(name: str) -> str:
    """Names may be typed with hyphens or capitals."""
    return name.strip().lower().replace("-", "_")


def method(spec: str) -> Any:
    """The method that a value such as "metropolis:0.6" names."""
    return _build("method", spec, _METHODS)


def rate_prior(spec: str) -> Any:
    """The rate prior that a value such as "gamma:2,1" names."""
    return _build("prior", spec, _RATE_PRIORS | dict.fromkeys(cb.rate_priors.NAMED))


def earlier_model(specs: list[str] | None) -> Path | None:
    """The file in `earlier:FILE`, which may hold any character."""
    for spec in specs or ():
        name, _, path = spec.partition(":")
        if choice(name) == "earlier":
            if not path or len(specs or ()) > 1:
                raise InputError(
                    "Give --prior earlier:FILE with a saved model, and no other prior."
                )
            return expanded(path)
    return None


def prior(specs: list[str] | None) -> Any:
    """One prior for all coefficients, or a dict from `NAME=PRIOR` specs."""
    if not specs:
        return None
    if (path := earlier_model(specs)) is not None:
        if not isinstance(fit := cb.load(path), cb.RegressionFit):
            raise InputError("--prior earlier:FILE needs a model saved by `countbayes regress`.")
        return fit
    named = {
        name.strip(): _build("prior", spec, _PRIORS)
        for name, _, spec in (spec.rpartition("=") for spec in specs)
    }
    if len(named) < len(specs) or ("" in named and len(named) > 1):
        raise InputError("Give --prior once for all coefficients, or once each as NAME=PRIOR.")
    return named.get("", named)


def _build(option: str, spec: str, forms: Forms) -> Any:
    name, _, given = spec.partition(":")
    name = check_choice(option, choice(name), dict.fromkeys(form.split(":")[0] for form in forms))
    values = given.split(",") if given else []
    fitting = [form for form in forms if form.split(":")[0] == name]
    for form in fitting:
        if len(re.findall("[:,]", form)) == len(values):
            try:
                numbers = [float(value) for value in values]
            except ValueError:
                break
            make = forms[form]
            return name if make is None else make(*numbers)
    raise InputError(f"Cannot read the {option} {spec!r}. Write it as {' or '.join(fitting)}.")
