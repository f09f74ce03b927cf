"""A regression's parameters: their intervals, densities and chains."""

from collections.abc import Iterable, Mapping

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

from countbayes.errors import InputError, check_choice, check_limit, check_whole
from countbayes.inference import diagnostics
from countbayes.numerics import Array
from countbayes.plot import style
from countbayes.regression.results.fit import RegressionFit

Names = str | Iterable[str] | None
A_FIT = "a fit from cb.regress"
_ANALYTIC = ("mle", "laplace")


def coefficients(fit: RegressionFit, *, names: Names = None, level: float = 0.95) -> Figure:
    """Estimates and intervals. theta, on a scale of its own, is drawn only if named."""
    table = style.expect(fit, RegressionFit, A_FIT).summary(level=level)
    if names is None and "negative_binomial" in fit.family:
        table = table.drop("theta", errors="ignore")
    table = table.loc[_chosen(table.index, names)]
    check_limit("parameters", len(table), 500, "Choose some with names=.")
    axes = style.interval_rows(table, f"Estimate and {100 * level:g}% interval", "Parameter")
    axes.axvline(0, color=style.GREY, linewidth=1)
    return style.finish(axes)


def densities(fits: RegressionFit | Mapping[str, RegressionFit], *, names: Names = None) -> Figure:
    """Each parameter's density; a dict of fits is overlaid, to compare methods or priors."""
    fits = style.labelled(fits, RegressionFit, A_FIT)
    chosen = _chosen(dict.fromkeys(name for fit in fits.values() for name in fit.names), names)
    grid = style.panels(chosen, "Value of the parameter", "Density")
    for position, (label, fit) in enumerate(fits.items()):
        table = fit.summary()[["estimate", "sd", "lower", "upper"]]
        for axes, name in zip(grid, chosen, strict=True):
            if name not in table.index:
                continue
            estimate, sd, lower, upper = table.loc[[name]].to_numpy(float)[0]
            if not (np.isfinite([estimate, lower, upper]).all() and sd > 0):
                continue
            # An uneven interval marks a parameter, such as theta, that is normal only in its log.
            if fit.method in _ANALYTIC and abs(upper + lower - 2 * estimate) < 1e-6 * sd:
                z = np.linspace(-4, 4, 201)
                curve = estimate + sd * z, np.exp(-(z**2) / 2) / (sd * np.sqrt(2 * np.pi))
            else:
                curve = _smoothed(fit.draws[:, :, list(fit.names).index(name)].ravel())
            axes.plot(*curve, label=label, linewidth=1.4, **style.line_style(position))
    for axes in grid:
        axes.set_ylim(bottom=0)
    return style.finish(grid[0])


def traces(fit: RegressionFit, *, names: Names = None, chains: int = 4) -> Figure:
    """The first few chains, draw by draw."""
    chosen, draws = _chains(fit, names)
    grid = style.panels(chosen, "Draw", "Value of the parameter")
    for axes, parameter in zip(grid, draws[:, : check_whole("chains", chains)], strict=True):
        for number, chain in enumerate(parameter):
            colour = style.line_style(number)["color"]
            label = f"chain {number + 1} of {draws.shape[1]}"
            axes.plot(chain, color=colour, linewidth=0.6, alpha=0.8, label=label)
    return style.finish(grid[0])


def autocorrelation(fit: RegressionFit, *, names: Names = None, lags: int = 50) -> Figure:
    """The correlation between draws by their distance, over all chains."""
    chosen, draws = _chains(fit, names)
    if draws.shape[2] < 2:
        raise InputError("Chains of one draw have no autocorrelation. Ask for more draws.")
    with np.errstate(all="ignore"):
        correlations = diagnostics.autocorrelation(draws)[:, : check_whole("lags", lags) + 1]
    grid = style.panels(chosen, "Lag", "Autocorrelation")
    for axes, correlation in zip(grid, correlations, strict=True):
        axes.vlines(np.arange(len(correlation)), 0, correlation, color=style.BLUE)
        axes.axhline(0, color=style.GREY, linewidth=1)
        axes.set_ylim(np.nanmin(correlations, initial=0) - 0.05, 1.05)
    return style.finish(grid[0])


def _chosen(known: Iterable[str], names: Names) -> list[str]:
    known = list(known)
    asked = known if names is None else [names] if isinstance(names, str) else list(names)
    if not asked:
        raise InputError("names is empty. Name a parameter, or leave names out to plot all.")
    return [check_choice("parameter", name, known) for name in asked]


def _chains(fit: RegressionFit, names: Names) -> tuple[list[str], Array]:
    """The chosen names, and their draws shaped (parameter, chain, draw)."""
    if "r_hat" not in style.expect(fit, RegressionFit, A_FIT).summary():
        raise InputError(f"A fit by {fit.method} has no chains. Fit with method='mcmc'.")
    chosen = _chosen(fit.names, names)
    return chosen, fit.draws.transpose(2, 0, 1)[[list(fit.names).index(name) for name in chosen]]


def _smoothed(draws: Array) -> tuple[Array, Array]:
    """A binned kernel density estimate, with Silverman's bandwidth and without far outliers."""
    low, first, third, high = np.quantile(draws, [0.0005, 0.25, 0.75, 0.9995])
    spread = (third - first) / 1.34 or draws.std()
    span = max(low, first - 6 * spread), min(high, third + 6 * spread)
    counts, edges = np.histogram(draws, 256, span)
    step = edges[1] - edges[0]
    density = gaussian_filter1d(counts / (len(draws) * step), spread * len(draws) ** -0.2 / step)
    return edges[:-1] + step / 2, density
