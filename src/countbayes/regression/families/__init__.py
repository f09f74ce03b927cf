"""The distributions of a count, each written in its linear predictors.

A family in any file of this package is found by its `name`, and gets its zero-inflated, hurdle and
truncated forms.
"""

from countbayes.discovery import named_classes
from countbayes.regression.families.base import Family
from countbayes.regression.families.negative_binomial import NegativeBinomial
from countbayes.regression.families.poisson import Poisson
from countbayes.regression.families.truncated import Truncated
from countbayes.regression.families.two_part import ExposedHurdle, Hurdle, ZeroInflated

__all__ = ["FAMILIES", "Family", "family_named"]

_FOUND = [cls() for cls in named_classes(__name__, Family, (Poisson, NegativeBinomial)).values()]
_PLAIN = [family for family in _FOUND if family.is_plain]
_WRAPPED = [wrap(family) for wrap in (ZeroInflated, Hurdle, Truncated) for family in _PLAIN]
FAMILIES: dict[str, Family] = {family.name: family for family in (*_FOUND, *_WRAPPED)}


def family_named(name: str, exposed_hurdle: bool) -> Family:
    """`exposed_hurdle` asks for the form of a hurdle that the exposure enters."""
    family = FAMILIES[name]
    return ExposedHurdle(family.base) if exposed_hurdle and isinstance(family, Hurdle) else family
