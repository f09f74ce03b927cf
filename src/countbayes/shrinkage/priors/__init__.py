"""Families for the prior on rates, public as `countbayes.rate_priors`. One family a file.

A family in any file of this package is found by its `name`.
"""

from typing import Any

from countbayes.discovery import named_classes
from countbayes.errors import check_choice
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.priors.auto import Auto
from countbayes.shrinkage.priors.base import RatePrior
from countbayes.shrinkage.priors.exponential_mixture import ExponentialMixture
from countbayes.shrinkage.priors.fixed import Fixed
from countbayes.shrinkage.priors.gamma import Gamma
from countbayes.shrinkage.priors.gamma_grid import GammaGrid
from countbayes.shrinkage.priors.npmle import NPMLE
from countbayes.shrinkage.priors.point_gamma import PointGamma
from countbayes.shrinkage.priors.two_gamma import TwoGamma
from countbayes.shrinkage.priors.unimodal import Unimodal

__all__ = [
    "NPMLE", "Auto", "ExponentialMixture", "Gamma", "GammaGrid", "PointGamma",
    "RatePrior", "TwoGamma", "Unimodal",
]  # fmt: skip

_CLASSES = named_classes(
    __name__, RatePrior, (Auto, Gamma, PointGamma, TwoGamma, ExponentialMixture, Unimodal, NPMLE)
)
globals().update({family.__name__: family for family in _CLASSES.values()})
NAMED: dict[str, RatePrior] = {name: family() for name, family in _CLASSES.items()}


def resolve(prior: Any) -> RatePrior:
    """The family for anything that `prior=` accepts."""
    if isinstance(prior, RatePrior):
        return prior
    if isinstance(prior, GammaMixture):
        return Fixed(prior)
    return NAMED[check_choice("prior", prior, NAMED)]
