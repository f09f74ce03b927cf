"""What the terms' effects add to some rows' predictors: `groups=` in prediction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from countbayes.numerics import Array
from countbayes.regression.data.rows import Rows
from countbayes.regression.model.layout import Layout
from countbayes.regression.model.problem import layers_of, slopes_of
from countbayes.regression.terms.base import Layer, Term

GROUPS = ("own", "typical", "average")
# New levels take their effects from this many shuffles of the normal quantiles.
_STREAMS = 512


class Draws(NamedTuple):
    """Shaped (draw, parameter) and (draw, effect). Only trends and own groups need the effects."""

    parameters: Array
    effects: Array | None = None


class Latent(NamedTuple):
    """Draws in the form that `Shifts` reads. The last axis of each array runs over them."""

    effects: list[Array | None]
    """Each term's, shaped (layer, level, draw). A series has its new levels after its own."""
    roots: list[Array]
    """Each term's root of a level's covariance."""
    noise: Array | None
    """Streams of standard normal values, for new levels; None if their effects are to be 0."""
    draws: Array
    """Which of the noise's columns these draws are."""

    def take(self, draws: Any) -> "Latent":
        """For some of the draws."""
        effects = [None if part is None else part[..., draws] for part in self.effects]
        roots = [root[..., draws] for root in self.roots]
        return Latent(effects, roots, self.noise, self.draws[draws])


@dataclass(frozen=True)
class Shifts:
    """A level that the fit never saw draws its effects from their prior, given the fitted ones.

    Curves and walks are trends, which keep their own values whatever `groups` says.
    """

    layout: Layout
    rows: Rows
    groups: str

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        return layers_of(self.layout, self.rows)

    def _is_own(self, term: Term) -> bool:
        return term.is_trend or self.groups == "own"

    @property
    def _scattered(self) -> list[tuple[int, list[int]]]:
        """The terms whose effects these rows do not take from the fit, each with its layers."""
        pairs = enumerate(zip(self.layout.terms, self.layout.term_layers, strict=True))
        return [(k, list(numbers)) for k, (term, numbers) in pairs if not self._is_own(term)]

    @cached_property
    def has_new_levels(self) -> bool:
        return (self.groups == "average" and bool(self._scattered)) or self.has_new_own_levels

    @cached_property
    def has_new_own_levels(self) -> bool:
        """Whether a row lacks a fitted effect in a term from which it would take one."""
        pairs = zip(self.layout.terms, self.layout.term_layers, strict=True)
        own = (self.layers[numbers[0]] for term, numbers in pairs if self._is_own(term))
        return any(layer.codes.max(initial=0) >= layer.size for layer in own)

    @property
    def predictors(self) -> set[int]:
        kinds = list(self.layout.predictors)
        return {kinds.index(term.predictor) for term in self.layout.terms}

    def latent(self, draws: Draws) -> Latent:
        layout = self.layout
        count = len(draws.parameters)
        owns = [draws.parameters[:, at] for at in layout.hyperparameters]
        # A curve has no new levels, and a root for each draw would be large.
        roots = [
            np.empty((0, count)) if term.is_trend else np.moveaxis(term.root(own), 0, -1)
            for term, own in zip(layout.terms, owns, strict=True)
        ]
        noise = None
        if self.has_new_levels and self.groups != "typical":
            # Shuffled quantiles give each new level an all but exact normal.
            quantiles = ndtri((np.arange(count) + 0.5) / count)
            noise = np.random.default_rng(0).permuted(np.tile(quantiles, (_STREAMS, 1)), axis=1)
        effects = [self._effects(k, own, draws.effects) for k, own in enumerate(owns)]
        return Latent(effects, roots, noise, np.arange(count))

    def _effects(self, number: int, hyperparameters: Array, effects: Array | None) -> Array | None:
        layout = self.layout
        term = layout.terms[number]
        layer = self.layers[layout.term_layers[number][0]]
        if effects is None or not self._is_own(term):
            return None
        own = effects[:, layout.effects[number]]
        if layer.codes.max(initial=0) >= layer.size:
            slopes = slopes_of(layout, self.rows)[number]
            rng = np.random.default_rng(number)
            new = term.new_effects(slopes, hyperparameters, own, rng)
            own = own if new is None else np.hstack([own, new])
        return np.ascontiguousarray(own.T).reshape(term.width, -1, len(own))

    def add(self, linear: list[Array], latent: Latent, places: Array, *, jointly: bool) -> None:
        """Add the effects of the rows at `places` to their predictors, shaped (row, draw).

        Only `jointly` do new levels differ from each other. One by one they get the same noise, so
        that like rows get like answers.
        """
        for effects, root, numbers in zip(
            latent.effects, latent.roots, self.layout.term_layers, strict=True
        ):
            layers = [self.layers[number].take(places) for number in numbers]
            codes = layers[0].codes
            shifts = linear[layers[0].predictor]
            columns = np.array([layer.scaled(np.ones(len(codes))) for layer in layers]).T
            is_new = codes >= (0 if effects is None else effects.shape[1])
            if effects is not None:
                shifts += _of_known_levels(columns * ~is_new[:, None], codes * ~is_new, effects)
            if is_new.any() and latent.noise is not None:
                labels = codes[is_new] if jointly else np.full(1, layers[0].size)
                noise = np.array([self._noise(latent, labels, number) for number in numbers])
                for weights, column in zip(root, columns[is_new].T, strict=True):
                    shifts[is_new] += column[:, None] * (weights[:, None] * noise).sum(0)

    def _noise(self, latent: Latent, labels: Array, number: int) -> Array:
        """Levels that share a stream take it at different lags, and so stay independent."""
        assert latent.noise is not None
        lags, streams = np.divmod(labels[:, None] * len(self.layers) + number, _STREAMS)
        return np.asarray(latent.noise[streams, (latent.draws + lags) % latent.noise.shape[1]])

    def variances(self, latent: Latent, places: Array) -> dict[int, Array]:
        """Of each predictor's shift in a new level, shaped (row, draw)."""
        found: dict[int, Any] = {}
        for k, numbers in self._scattered:
            layers = [self.layers[number].take(places) for number in numbers]
            columns = np.array([layer.scaled(np.ones(len(places))) for layer in layers])
            variance = np.square(np.tensordot(columns.T, latent.roots[k], 1)).sum(1)
            found[layers[0].predictor] = found.get(layers[0].predictor, 0) + variance
        return found


def _of_known_levels(columns: Array, codes: Array, effects: Array) -> Array:
    """Each row's `columns` times the `effects` of its level, shaped (row, draw)."""
    width, size, _ = effects.shape
    if size == 1:
        return np.asarray(columns @ effects[:, 0])
    places = codes[:, None] + size * np.arange(width)
    layout = columns.ravel(), places.ravel(), width * np.arange(len(codes) + 1)
    design = sparse.csr_array(layout, shape=(len(codes), width * size))
    return np.asarray(design @ effects.reshape(width * size, -1))
