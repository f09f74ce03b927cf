"""Split R-hat and effective sample sizes (Vehtari, Gelman, Simpson, Carpenter and Bürkner 2021).

They are computed here, for all parameters at once, because importing ArviZ takes longer than a
whole fit. The tests hold them to ArviZ's values.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from countbayes.numerics import Array
from countbayes.numerics.threads import map_rows


class Diagnostics(NamedTuple):
    """One entry for each parameter."""

    r_hat: Array
    bulk_ess: Array
    tail_ess: Array

    @property
    def ess(self) -> Array:
        """The smaller of the two."""
        return np.asarray(np.minimum(self.bulk_ess, self.tail_ess))

    def meet(self, r_hat: float, ess: float) -> bool:
        """A NaN, as from constant chains, fails."""
        return bool(np.all(self.r_hat <= r_hat) and np.all(self.ess >= ess))


def diagnose(draws: Array) -> Diagnostics:
    """Rank-normalised diagnostics of draws shaped (chain, draw, parameter)."""
    if draws.shape[1] < 4:
        return Diagnostics(*np.full((3, draws.shape[2]), np.nan))
    size = draws.shape[0] * (draws.shape[1] // 2) * 2
    # Indexed by twice the zero-based rank, so that tied draws can share a half rank.
    scores = special.ndtri((np.arange(2 * size) / 2 + 5 / 8) / (size + 1 / 4))

    def block(parameters: slice) -> Array:
        chains = _split(draws[:, :, parameters])
        low, middle, high = np.quantile(chains, [0.05, 0.5, 0.95], axis=(1, 2), keepdims=True)
        if draws.shape[1] % 2:  # the middle draws, which the split drops, count toward the tails
            low, high = np.quantile(draws[:, :, parameters], [0.05, 0.95], (0, 1))[..., None, None]
        bulk = _normal_scores(chains, scores)
        r_hat = np.maximum(_r_hat(bulk), _r_hat(_normal_scores(np.abs(chains - middle), scores)))
        tail = np.minimum(_ess((chains <= low) * 1.0), _ess((chains <= high) * 1.0))
        # Ranks would hide a draw that overflowed.
        r_hat[~np.isfinite(chains).all((1, 2))] = np.nan
        return np.column_stack([r_hat, _ess(bulk), tail])

    return Diagnostics(*map_rows(block, draws.shape[2], size).T)


def clearly_mixed(draws: Array, r_hat: float, ess: float) -> bool:
    """A cheap screen, without ranks, that passes only draws far inside the given limits."""
    if draws.shape[1] < 40 or draws.shape[0] * draws.shape[1] < 4 * ess:
        return False
    chains = _split(draws)
    chains -= chains.mean((1, 2), keepdims=True)
    length = chains.shape[2]
    size = chains[0].size
    # The means of a few chains can agree by chance, so those need a wider margin.
    freedom = chains.shape[1] - 1
    margin = max(4, freedom / special.chdtri(freedom, 1 - 1e-6))
    for series in (chains, np.abs(chains)):
        # The spread of the chains' means measures the error of their average directly.
        batch_ess = size * series.var((1, 2)) / (length * series.mean(2).var(1, ddof=1))
        if not np.all(batch_ess >= max(margin * ess, chains.shape[1] / (r_hat - 1))):
            return False
    return bool(np.all(np.ptp(chains, axis=2) > 0))


def autocorrelation(chains: Array) -> Array:
    """By lag, for chains shaped (parameter, chain, draw), allowing for unequal chain means."""
    length = chains.shape[2]
    means = chains.mean(2, keepdims=True)
    spectrum = np.fft.rfft(chains - means, 1 << (2 * length - 1).bit_length())
    power = (spectrum.real**2 + spectrum.imag**2).mean(1)
    covariance = np.fft.irfft(power)[:, :length] / length
    between = means.var(1, ddof=1) if chains.shape[1] > 1 else 0
    within = covariance[:, :1] * length / (length - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + between)
    correlation[:, 0] = 1
    return np.asarray(correlation)


def _split(draws: Array) -> Array:
    half = draws.shape[1] // 2
    by_parameter = draws.transpose(2, 0, 1)
    halves = np.empty((draws.shape[2], 2 * len(draws), half))
    halves[:, : len(draws)] = by_parameter[:, :, :half]
    halves[:, len(draws) :] = by_parameter[:, :, -half:]
    return halves


def _normal_scores(chains: Array, scores: Array) -> Array:
    result = np.empty((len(chains), chains[0].size))
    for row, values in zip(result, chains.reshape(result.shape), strict=True):
        order = np.argsort(values)
        edges = np.flatnonzero(np.diff(values[order], prepend=np.nan, append=np.nan))
        row[order] = np.repeat(scores[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return result.reshape(chains.shape)


def _r_hat(chains: Array) -> Array:
    length = chains.shape[2]
    within = chains.var(2, ddof=1)
    ratio = np.sqrt(chains.mean(2).var(1, ddof=1) / within.mean(1) + (length - 1) / length)
    # Among hundreds of chains one that never moves would barely raise the ratio.
    return np.where((np.ptp(chains, axis=2) == 0).any(1), np.nan, ratio)


def _ess(chains: Array) -> Array:
    """Geyer's initial monotone sequence estimator."""
    correlation = autocorrelation(chains)
    size = chains[0].size
    count = max((chains.shape[2] - 1) // 2, 1)
    pairs = correlation[:, 0 : 2 * count : 2] + correlation[:, 1 : 2 * count : 2]
    positive = np.logical_and.accumulate(pairs > 0, axis=1)
    positive[:, -1] = False
    rows = np.arange(len(pairs))
    stop = positive.sum(1)
    following = correlation[rows, 2 * stop]
    following[(following < 0) & (pairs[rows, stop] < 0)] = 0
    time = 2 * (np.minimum.accumulate(pairs, axis=1) * positive).sum(1) - 1
    return np.asarray(size / np.maximum(time + following, 1 / np.log10(size)))
