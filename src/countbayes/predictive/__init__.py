"""Distributions of future counts: for each row, a mixture over parameter values."""

from countbayes.predictive.components import Components
from countbayes.predictive.distribution import CountDistribution, Shortcuts

__all__ = ["Components", "CountDistribution", "Shortcuts"]
