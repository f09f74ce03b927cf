"""What the words of a command line stand for: priors, methods and a formula's columns."""

import re
from collections.abc import Callable
from typing import Any

import countbayes as cb
from countbayes.errors import InputError, check_choice
from countbayes.tables.cells import Kind

# Each key spells one accepted form, so the same table parses a value and explains a mistake.
Forms = dict[str, Callable[..., Any] | None]

_PRIORS: Forms = {
    "flat": lambda: cb.priors.Flat(),
    "zellner:G": lambda g: cb.priors.Zellner(g=g),
    "normal:SD": lambda sd: cb.priors.Normal(mean=0.0, sd=sd),
    "normal:MEAN,SD": lambda mean, sd: cb.priors.Normal(mean=mean, sd=sd),
    "student_t:DF,SCALE": lambda df, scale: cb.priors.StudentT(df=df, scale=scale),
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

_TOKEN = re.compile(
    r"""(?P<wrapper>\bC\(\s*|\|\s*)?(?:
        \bQ\(\s*["'](?P<called>.*?)["']\s*\) | `(?P<quoted>[^`]*)` | "[^"]*" | '[^']*'
        | (?P<name>[^\W\d][\w.]*+)(?P<not_a_column>\s*(?:\(|=(?!=)))?
        | \.?\d[\w.]* | (?P<rest>\.))""",
    re.VERBOSE,
)
_WORDS = {"True", "False", "None", "Treatment", "Sum", "Helmert", "Diff", "Poly", "and", "or", "not"}


def choice(name: str) -> str:
    """Names may be typed with hyphens or capitals."""
    return name.strip().lower().replace("-", "_")


def method(spec: str) -> Any:
    return _build("method", spec, _METHODS)


def rate_prior(spec: str) -> Any:
    return _build("prior", spec, _RATE_PRIORS)


def prior(specs: list[str] | None) -> Any:
    """One prior for all coefficients, or a dict from `NAME=PRIOR` specs."""
    if not specs:
        return None
    named = {
        name.strip(): _build("prior", spec, _PRIORS)
        for name, _, spec in (spec.rpartition("=") for spec in specs)
    }
    if len(named) < len(specs) or ("" in named and len(named) > 1):
        raise InputError("Give --prior once for all coefficients, or once each as NAME=PRIOR.")
    return named.get("", named)


def formula_columns(formula: str) -> tuple[dict[str, Kind], bool]:
    """The columns that a formula names, and whether its "." asks for all the others.

    They help to find the file's header, so they are needed before there are data to parse against.
    """
    kinds: dict[str, Kind] = {}
    rest = False
    for token in _TOKEN.finditer(formula):
        name = token["called"] or token["quoted"] or token["name"]
        rest = rest or bool(token["rest"])
        if name and not (token["not_a_column"] or name in _WORDS or name.startswith("contr.")):
            response = "~" in formula[token.end() :]
            kind: Kind = "number" if response else "category" if token["wrapper"] else "any"
            kinds.setdefault(name, kind)
    return kinds, rest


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
