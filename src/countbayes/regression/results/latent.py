"""What the terms' effects add to some rows' predictors: `groups=` in prediction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from countbayes.numerics import Array
from countbayes.regression.model.layout import Layout
from countbayes.regression.terms.base import Layer

GROUPS = ("own", "typical", "average")
_STREAMS = 512


class Draws(NamedTuple):
    """Shaped (draw, parameter) and (draw, effect). Only a row's own groups need the effects."""

    parameters: Array
    effects: Array | None = None


class Latent(NamedTuple):
    """Draws in the form that `Shifts` reads. The last axis of each array runs over them."""

    effects: Array | None
    roots: list[Array]
    """Each term's root of a level's covariance."""
    noise: Array
    """Streams of standard normal values, for new levels."""
    draws: Array
    """Which of the noise's columns these draws are."""

    def take(self, draws: Any) -> "Latent":
        effects = None if self.effects is None else self.effects[:, draws]
        roots = [root[..., draws] for root in self.roots]
        return Latent(effects, roots, self.noise, self.draws[draws])


@dataclass(frozen=True)
class Shifts:
    """A level that the fit never saw draws its effects from their prior."""

    layout: Layout
    layers: tuple[Layer, ...]
    groups: str

    @cached_property
    def has_new_levels(self) -> bool:
        if self.groups != "own":
            return self.groups == "average"
        return any(layer.codes.max(initial=0) >= layer.size for layer in self.layers)

    @property
    def predictors(self) -> set[int]:
        return {layer.predictor for layer in self.layers}

    def latent(self, draws: Draws) -> Latent:
        layout, count = self.layout, len(draws.parameters)
        pairs = zip(layout.terms, layout.hyperparameters, strict=True)
        roots = [np.moveaxis(term.root(draws.parameters[:, at]), 0, -1) for term, at in pairs]
        noise = np.zeros((1, count))
        if self.has_new_levels:
            # Shuffled quantiles give each new level an all but exact normal.
            quantiles = ndtri((np.arange(count) + 0.5) / count)
            noise = np.random.default_rng(0).permuted(np.tile(quantiles, (_STREAMS, 1)), axis=1)
        effects = None if draws.effects is None else np.ascontiguousarray(draws.effects.T)
        return Latent(effects, roots, noise, np.arange(count))

    def add(self, linear: list[Array], latent: Latent, places: Array, *, jointly: bool) -> None:
        """Add the effects of the rows at `places` to their predictors, shaped (row, draw).

        Only `jointly` do new levels differ from each other. One by one they get the same noise, so
        that like rows get like answers.
        """
        for root, numbers in zip(latent.roots, self.layout.term_layers, strict=True):
            layers = [self.layers[number].take(places) for number in numbers]
            codes, size = layers[0].codes, layers[0].size
            is_new = codes >= size if self.groups == "own" else np.ones(len(codes), dtype=bool)
            labels = codes[is_new] if jointly else np.full(is_new.any() * 1, size)
            noise = np.array([self._noise(latent, labels, number) for number in numbers])
            for weights, layer, number in zip(root, layers, numbers, strict=True):
                effects = np.zeros(linear[layer.predictor].shape)
                if latent.effects is not None:
                    effects = latent.effects[self.layout.layers[number]][codes * ~is_new]
                if is_new.any():
                    effects[is_new] = (weights[:, None] * noise).sum(0)
                linear[layer.predictor] += layer.scaled(effects.T).T

    def _noise(self, latent: Latent, labels: Array, number: int) -> Array:
        """Levels that share a stream take it at different lags, and so stay independent."""
        lags, streams = np.divmod(labels[:, None] * len(self.layers) + number, _STREAMS)
        return np.asarray(latent.noise[streams, (latent.draws + lags) % latent.noise.shape[1]])

    def variances(self, latent: Latent, places: Array) -> dict[int, Array]:
        """Of each predictor's shift in a new level, shaped (row, draw)."""
        found: dict[int, Any] = {}
        for root, numbers in zip(latent.roots, self.layout.term_layers, strict=True):
            layers = [self.layers[number].take(places) for number in numbers]
            columns = np.array([layer.scaled(np.ones(len(places))) for layer in layers])
            variance = np.square(np.tensordot(columns.T, root, 1)).sum(1)
            found[layers[0].predictor] = found.get(layers[0].predictor, 0) + variance
        return found
