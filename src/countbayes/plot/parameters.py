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
_NORMAL_IQR = 1.34
"""The interquartile range of a normal distribution, in SDs."""


def coefficients(fit: RegressionFit, *, names: Names = None, level: float = 0.95) -> Figure:
    """Draw each parameter's estimate and interval.

    Parameters
    ----------
    fit : RegressionFit
        A fit from `cb.regress` or `cb.regress_matrix`.
    names : str or list of str, optional
        The parameters to draw. By default they are all but `theta`, which has a scale of its own.
    level : float, default 0.95
        The probability inside each interval.

    Returns
    -------
    Figure
        A line for each parameter.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(200, seed=1)
    >>> fit = cb.regress("claims ~ age + region", policies, method="laplace")
    >>> figure = cb.plot.coefficients(fit, names=["age"])
    """
    table = style.expect(fit, RegressionFit, A_FIT).summary(level=level)
    if names is None and "negative_binomial" in fit.family:
        table = table.drop("theta", errors="ignore")
    table = table.loc[_chosen(table.index, names)]
    check_limit("parameters", len(table), style.MOST_ROWS, "Choose some with names=.")
    axes = style.interval_rows(table, f"Estimate and {100 * level:g}% interval", "Parameter")
    axes.axvline(0, color=style.GREY, linewidth=1)
    return style.finish(axes)


def densities(fits: RegressionFit | Mapping[str, RegressionFit], *, names: Names = None) -> Figure:
    """Draw each parameter's density.

    Parameters
    ----------
    fits : RegressionFit or dict
        One fit, or a dict from label to fit, which is overlaid to compare methods or priors.
    names : str or list of str, optional
        The parameters to draw, by default all.

    Returns
    -------
    Figure
        A panel for each parameter.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(200, seed=1)
    >>> fit = cb.regress("claims ~ age + region", policies, method="laplace")
    >>> figure = cb.plot.densities({"Laplace": fit}, names="age")
    """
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
    """Draw the first chains, draw by draw.

    Parameters
    ----------
    fit : RegressionFit
        A fit by `"mcmc"` or `"metropolis"`.
    names : str or list of str, optional
        The parameters to draw, by default all.
    chains : int, default 4
        How many chains to draw.

    Returns
    -------
    Figure
        A panel for each parameter.

    Examples
    --------
    >>> import countbayes as cb
    >>> data = {"y": [2, 3, 6, 7, 12], "x": [0, 1, 2, 3, 4]}
    >>> fit = cb.regress("y ~ x", data, family="poisson", method="mcmc", seed=1)
    >>> figure = cb.plot.traces(fit, names="x")
    """
    chosen, draws = _chains(fit, names)
    grid = style.panels(chosen, "Draw", "Value of the parameter")
    for axes, parameter in zip(grid, draws[:, : check_whole("chains", chains)], strict=True):
        for number, chain in enumerate(parameter):
            colour = style.line_style(number)["color"]
            label = f"chain {number + 1} of {draws.shape[1]}"
            axes.plot(chain, color=colour, linewidth=0.6, alpha=0.8, label=label)
    return style.finish(grid[0])


def autocorrelation(fit: RegressionFit, *, names: Names = None, lags: int = 50) -> Figure:
    """Draw the correlation between draws by their distance, over all chains.

    Parameters
    ----------
    fit : RegressionFit
        A fit by `"mcmc"` or `"metropolis"`.
    names : str or list of str, optional
        The parameters to draw, by default all.
    lags : int, default 50
        The greatest distance.

    Returns
    -------
    Figure
        A panel for each parameter.

    Examples
    --------
    >>> import countbayes as cb
    >>> data = {"y": [2, 3, 6, 7, 12], "x": [0, 1, 2, 3, 4]}
    >>> fit = cb.regress("y ~ x", data, family="poisson", method="mcmc", seed=1)
    >>> figure = cb.plot.autocorrelation(fit, names="x")
    """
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
    spread = (third - first) / _NORMAL_IQR or draws.std()
    span = max(low, first - 6 * spread), min(high, third + 6 * spread)
    counts, edges = np.histogram(draws, 256, span)
    step = edges[1] - edges[0]
    density = gaussian_filter1d(counts / (len(draws) * step), spread * len(draws) ** -0.2 / step)
    return edges[:-1] + step / 2, density
