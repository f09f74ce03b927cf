"""Plots of fits. Each returns a matplotlib figure: show it in a notebook, or call `savefig`."""

from countbayes.plot.answers import contrasts, lift, means
from countbayes.plot.checks import effect, pit, predictive, rootogram
from countbayes.plot.parameters import autocorrelation, coefficients, densities, traces
from countbayes.plot.priors import prior_density, prior_weights
from countbayes.plot.rates import compare_means, funnel, ranked_intervals, shrinkage
from countbayes.plot.residual_plots import residuals

__all__ = [
    "autocorrelation", "coefficients", "compare_means", "contrasts", "densities", "effect",
    "funnel", "lift", "means", "pit", "predictive", "prior_density", "prior_weights",
    "ranked_intervals", "residuals", "rootogram", "shrinkage", "traces",
]  # fmt: skip
