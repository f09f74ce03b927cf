"""Plots of fits. Each returns a matplotlib figure: show it in a notebook, or call `savefig`."""

from countbayes.plot.checks import effect, pit, predictive, rootogram
from countbayes.plot.parameters import autocorrelation, coefficients, densities, traces
from countbayes.plot.priors import prior_density, prior_weights
from countbayes.plot.rates import compare_means, funnel, ranked_intervals, shrinkage

__all__ = [
    "autocorrelation", "coefficients", "compare_means", "densities", "effect", "funnel", "pit",
    "predictive", "prior_density", "prior_weights", "ranked_intervals", "rootogram", "shrinkage",
    "traces",
]  # fmt: skip
