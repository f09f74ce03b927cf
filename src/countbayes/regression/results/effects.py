"""The terms' effects: their estimates and draws, from any method."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from countbayes.errors import tail_probabilities
from countbayes.inference.chains import summarise
from countbayes.inference.diagnostics import diagnose
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import map_rows, slices, threaded_map
from countbayes.regression.methods.estimate import Estimate
from countbayes.regression.methods.laplace import LaplaceEstimate
from countbayes.regression.methods.limited_rows import LimitedRows
from countbayes.regression.methods.mcmc import ChainEstimate
from countbayes.regression.methods.mle import LikelihoodEstimate
from countbayes.regression.model.marginal import Marginal, Mode
from countbayes.regression.results.latent import Draws
from countbayes.regression.terms.smooth import Smooth

# The mode follows a hyperparameter's draw linearly, which holds only this far.
_LINEAR_RANGE = 0.5
_BLOCK_VALUES = 262_144


@dataclass(frozen=True, eq=False)
class Effects:
    """Those of the `estimate`. They are computed from the `rows` on first use, unless `saved`."""

    estimate: Estimate
    rows: Shards[LimitedRows] | None
    saved: tuple[Array, Array] | None = None
    """Their point and their draws."""

    @cached_property
    def mode(self) -> Mode:
        """At the estimate, in the standardised coefficients."""
        return self._mode_at(self.estimate.point)

    def _mode_at(self, point: Array) -> Mode:
        assert self.rows is not None
        rows = self.rows.only()
        return rows.problem.marginal(rows.pinned()).mode(self.standardised(point))

    @cached_property
    def near_mode(self) -> Mode:
        """The same, without the dense block that many crossed levels would need."""
        if "mode" in vars(self) or not self.estimate.layout.has_only_groups:
            return self.mode
        assert self.rows is not None
        marginal = Marginal(self.rows.only().pinned(), self.estimate.layout, is_exact=False)
        return marginal.mode(self.standardised(self.estimate.point))

    def standardised(self, points: Array) -> Array:
        """Parameters in the coefficients of the standardised designs."""
        assert self.rows is not None
        return np.asarray(points @ self.rows.only().problem.from_user.T)

    @cached_property
    def point(self) -> Draws:
        """As one draw."""
        if self.saved is not None:
            effects = self.saved[0]
        elif isinstance(self.estimate, ChainEstimate):
            effects = self._draws.mean(0)
        else:
            effects = self.mode.effects
        return Draws(self.estimate.point[None], effects[None])

    def parameters(self, draws: Array) -> Array:
        """Draws of the estimate, as rows."""
        estimate = self.estimate
        layout = self.estimate.layout
        draws = draws.reshape(-1, layout.size)
        if isinstance(estimate, LikelihoodEstimate) and layout.terms:
            # Without a prior, a small SD's log can have a vast standard error.
            draws = np.where(np.arange(layout.size) < layout.width, draws, estimate.point)
        return draws

    @property
    def draws(self) -> Draws:
        """Those that follow the errors."""
        return Draws(self.parameters(self.estimate.draws), self._draws)

    @cached_property
    def degrees_of_freedom(self) -> list[float]:
        """Each curve's effective number of effects, at the mode; NaN for other terms."""
        layout = self.estimate.layout
        if all(term.kind != Smooth.kind for term in layout.terms):
            return [np.nan] * len(layout.terms)
        is_at_mode = self.estimate.point is self.estimate.gaussian.mean
        mode = self.mode if is_at_mode else self._mode_at(self.estimate.gaussian.mean)
        spread: Any = mode.spread
        owns = mode.marginal.hyperparameters(mode.point)
        return [
            float(term.width * term.size - term.weights(own) @ variances)
            if term.kind == Smooth.kind
            else np.nan
            for term, own, variances in zip(layout.terms, owns, spread.of_contrasts(), strict=True)
        ]

    @cached_property
    def own_draws(self) -> Draws:
        """The model's own."""
        return Draws(self.parameters(self.estimate.own_draws), self._draws + self._taken_up())

    @cached_property
    def _draws(self) -> Array:
        estimate = self.estimate
        if self.saved is not None:
            return self.saved[1]
        if isinstance(estimate, ChainEstimate):
            assert estimate.chains.latent is not None
            draws = estimate.chains.latent.reshape(-1, estimate.layout.effect_count)
            return draws if estimate.stretch is None else draws - self._taken_up()
        assert isinstance(estimate, LaplaceEstimate)
        return self._gaussian_draws(estimate.seed + 1)

    def _taken_up(self) -> Array | float:
        """How far the effects fall as the errors stretch the coefficients: (draw, effect)."""
        estimate = self.estimate
        layout = self.estimate.layout
        if estimate.stretch is None:
            return 0.0
        moves = self.standardised((estimate.draws - estimate.own_draws).reshape(-1, layout.size))
        return np.asarray(moves[:, : layout.width] @ self.near_mode.absorbed)

    def _gaussian_draws(self, seed: int) -> Array:
        """About a mode that follows each draw of the parameters."""
        mode = self.mode
        width = self.estimate.layout.width
        moves = self.standardised(self.parameters(self.estimate.draws)) - mode.point
        moves[:, width:] = moves[:, width:].clip(-_LINEAR_RANGE, _LINEAR_RANGE)
        falls = np.vstack([mode.absorbed, mode.solve(mode.prior_changes)])
        # The result starts as antithetic noise and changes in place, as it can be very large.
        rng = np.random.default_rng(seed)
        draws = np.empty((len(moves), len(mode.effects)))
        for row in draws[::2]:
            rng.standard_normal(out=row)
        draws[::2] /= np.sqrt(np.einsum("ij,ij->j", draws[::2], draws[::2]) / len(draws[::2]))
        np.negative(draws[: len(draws) - 1 : 2], out=draws[1::2])

        def follow(part: slice) -> None:
            draws[part] = mode.effects + mode.parts[0].colour(draws[part]) - moves[part] @ falls

        threaded_map(follow, slices(len(draws), _BLOCK_VALUES // len(mode.effects)))
        return draws

    def of_layer(self, name: str, draws: Draws) -> Array:
        """One layer's effects as users see them, shaped (draw, level)."""
        layout = self.estimate.layout
        assert draws.effects is not None
        for term, at in zip(layout.terms, layout.effects, strict=True):
            if name in term.effect_names:
                layers = draws.effects[:, at].reshape(len(draws.effects), term.width, term.size)
                return term.user_effects(layers)[:, term.effect_names.index(name)]
        raise KeyError(name)

    def table(self, name: str, level: float) -> pd.DataFrame:
        """A row for each level of one layer."""
        draws = self.of_layer(name, self.draws)
        if isinstance(self.estimate, ChainEstimate):
            found = diagnose(draws.reshape(*self.estimate.own_draws.shape[:2], -1))
            return summarise(draws, level).assign(ess=found.ess, r_hat=found.r_hat)
        (estimate,) = self.of_layer(name, self.point)
        sd = map_rows(lambda levels: draws[:, levels].std(0), len(estimate), len(draws) // 4)
        lower, upper = (estimate + ndtri(q) * sd for q in tail_probabilities(level))
        return pd.DataFrame({"estimate": estimate, "sd": sd, "lower": lower, "upper": upper})


def prior_draws(parameters: Array, estimate: Estimate, rng: np.random.Generator) -> Draws:
    """With effects from their prior, given each row of `parameters`."""
    layout = estimate.layout
    effects = []
    for term, at in zip(layout.terms, layout.hyperparameters, strict=True):
        effects.append(term.sample(parameters[:, at], rng).reshape(len(parameters), -1))
    return Draws(parameters, np.hstack(effects) if effects else None)
