"""The distribution of rates that a shrinkage fit learned, beside others or the true one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from countbayes.errors import check_between
from countbayes.numerics.threads import numerical
from countbayes.plot import style
from countbayes.plot.words import Words, plain_number
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.priors.fixed import Fixed
from countbayes.shrinkage.results.band import density_band
from countbayes.shrinkage.results.fit import ShrinkageFit
from countbayes.shrinkage.results.partitioned import PartitionedFit

Prior = ShrinkageFit | GammaMixture
Priors = Prior | Mapping[str, Prior]
_BAND_LEVEL = 0.95
_MARGIN = 0.2
"""Of the range of most rates, to either side."""
_HIGHEST_BAND = 2.0
"""A band is cut off at this multiple of the density's peak, so that it cannot flatten the curve."""
_GRID_POINTS = 600
_NEAR_ZERO = _GRID_POINTS // 100
"""A shape below 1 is infinite at zero, so the first points must not set the height."""
_NEGLIGIBLE_WEIGHT = 1e-6
"""A stem lower than this could not be seen."""


@numerical
def prior_density(
    fits: Priors,
    *,
    truth: GammaMixture | None = None,
    per: float | None = 1,
    event: str | None = None,
) -> Figure:
    """Draw the density of rates under each fitted prior.

    A single fit that learned its prior gets a 95% band.

    Parameters
    ----------
    fits : ShrinkageFit, GammaMixture or dict
        One fit or prior, or a dict from label to either.
    truth : GammaMixture, optional
        The true distribution of a simulation, to draw beside them.
    per : float or None, default 1
        Rates are drawn per this much exposure. None picks a multiplier that suits them.
    event : str, optional
        What is counted, such as "deaths". By default it comes from the name of the counts.

    Returns
    -------
    Figure
        The densities. Point masses are stems, on an axis of their own.

    Examples
    --------
    >>> import countbayes as cb
    >>> districts = cb.simulate.districts(30, seed=1)
    >>> fit = cb.shrink(districts["cases"], districts["expected"], prior="gamma")
    >>> figure = cb.plot.prior_density(fit)
    """
    priors = _styled(fits, truth)
    first = next(iter(fits.values())) if isinstance(fits, Mapping) else fits
    if isinstance(first, ShrinkageFit):
        words = Words.of(first, per, event)
        per = words.per
        name = style.escaped(words.axis)
    else:
        per = 1 if per is None else check_between("per", per)
        name = "Rate" if per == 1 else f"Rate per {plain_number(per, 15)}"
    start, end = _span([prior for prior, _ in priors])
    has_atoms = any(len(prior.atoms) for prior, _ in priors)
    smooth = [(prior, look) for prior, look in priors if np.sum(prior.weights) > 0]
    axes = style.single(name, "Density" if smooth else "Probability of a point mass")
    grid = np.linspace(start, end, _GRID_POINTS + 1)[1:]
    peak = 0.0
    for prior, look in smooth:
        density = prior.pdf(grid) / per
        peak = max(peak, density[_NEAR_ZERO:].max())
        axes.plot(per * grid, density, **look)
    if isinstance(fits, ShrinkageFit) and fits.family != Fixed.name and fits.prior.weights.any():
        lower, upper = density_band(fits, grid, _BAND_LEVEL) / per
        if np.isfinite(upper).all():
            shade: dict[str, Any] = {"color": style.BLUE, "alpha": 0.2, "linewidth": 0}
            axes.fill_between(per * grid, lower, upper, label=f"{_BAND_LEVEL:.0%} band", **shade)
            peak = np.clip(upper[_NEAR_ZERO:].max(), peak, _HIGHEST_BAND * peak)
    if peak:
        axes.set_ylim(0, 1.15 * peak)
    if has_atoms:
        masses = axes.twinx() if smooth else axes
        masses.set_ylabel("Probability of a point mass")
        for prior, look in priors:
            _stems(masses, per * prior.atoms, prior.atom_weights, look)
        masses.set_ylim(bottom=0)
    axes.set_xlim(per * (start - 0.02 * (end - start)), per * end)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: plain_number(value, 8)))
    return style.finish(axes)


def prior_weights(fits: Priors, *, truth: GammaMixture | None = None) -> Figure:
    """Draw the weight of each of a prior's components at its mean.

    Parameters
    ----------
    fits : ShrinkageFit, GammaMixture or dict
        One fit or prior, or a dict from label to either.
    truth : GammaMixture, optional
        The true distribution of a simulation, to draw beside them.

    Returns
    -------
    Figure
        A stem for each component. Ticks along the base show the whole grid.

    Examples
    --------
    >>> import countbayes as cb
    >>> districts = cb.simulate.districts(30, seed=1)
    >>> fit = cb.shrink(districts["cases"], districts["expected"], prior="gamma")
    >>> figure = cb.plot.prior_weights(fit)
    """
    axes = style.single("Mean of the component", "Weight")
    places: list[float] = []
    for position, (prior, look) in enumerate(_styled(fits, truth)):
        means = np.concatenate([np.divide(prior.shapes, prior.rates), prior.atoms])
        _stems(axes, means, np.concatenate([prior.weights, prior.atom_weights]), look)
        base = np.full(len(means), -0.025 * (position + 1))
        axes.plot(means, base, "|", color=look["color"], markersize=5)
        places.extend(means)
    if min(places) > 0 and max(places) > 20 * min(places):
        axes.set_xscale("log")
    return style.finish(axes)


def _span(priors: list[GammaMixture]) -> tuple[float, float]:
    """The rates to draw: all but 1% at each end, with a margin."""
    ends = np.array([prior.ppf([0.01, 0.99]) for prior in priors])
    low, high = ends.min(), ends.max()
    margin = _MARGIN * ((high - low) or high or 1)
    return max(float(low - margin), 0.0), float(high + margin)


def _stems(axes: Any, places: Any, weights: Any, look: dict[str, Any]) -> None:
    used = np.asarray(weights) > _NEGLIGIBLE_WEIGHT
    if used.any():
        places = np.asarray(places)[used]
        weights = np.asarray(weights)[used]
        axes.vlines(places, 0, weights, color=look["color"], linestyle=look["linestyle"], lw=1.2)
        axes.plot(places, weights, "o", color=look["color"], markersize=5, label=look["label"])


def _styled(fits: Priors, truth: GammaMixture | None) -> list[tuple[GammaMixture, dict[str, Any]]]:
    given = fits if isinstance(fits, Mapping) else {"fitted": fits}
    what = "a fit from cb.shrink or a cb.GammaMixture"
    found = style.labelled(
        {
            label: fit.prior if isinstance(fit, ShrinkageFit | PartitionedFit) else fit
            for label, fit in given.items()
        },
        GammaMixture,
        what,
    )
    priors = [
        (prior, {"label": label, **style.line_style(position)})
        for position, (label, prior) in enumerate(found.items())
    ]
    if truth is not None:
        look = {"label": "true", "color": style.INK, "linestyle": ":"}
        priors.append((style.expect(truth, GammaMixture, "a cb.GammaMixture as truth"), look))
    return priors
