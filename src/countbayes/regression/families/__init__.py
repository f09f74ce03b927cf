"""The distributions of a count, each written in its linear predictors."""

from countbayes.regression.families.base import Family
from countbayes.regression.families.plain import NegativeBinomial, Poisson
from countbayes.regression.families.two_part import Hurdle, ZeroInflated

__all__ = ["FAMILIES", "Family"]

_PLAIN = (Poisson(), NegativeBinomial())
FAMILIES: dict[str, Family] = {
    family.name: family for family in (*_PLAIN, *map(ZeroInflated, _PLAIN), *map(Hurdle, _PLAIN))
}
