"""The result of a regression with group effects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.special import ndtri

from countbayes.errors import InputError, check_choice, tail_probabilities
from countbayes.inference.chains import summarise
from countbayes.inference.diagnostics import diagnose
from countbayes.numerics import Array
from countbayes.numerics.threads import as_slice, map_rows, numerical, slices, threaded_map
from countbayes.predictive import CountDistribution
from countbayes.regression.data.rows import Rows
from countbayes.regression.groups.errors import GroupedSandwich
from countbayes.regression.groups.marginal import Conditional, Marginal
from countbayes.regression.priors.densities import Density
from countbayes.regression.results.fit import RegressionFit
from countbayes.regression.results.prediction import Predictions

_STREAMS = 512


@dataclass(frozen=True, kw_only=True)
class GroupedPredictions(Predictions):
    """Points are (coefficients, log SDs, effects). An unseen level draws from N(0, SD²)."""

    starts: list[int]
    sizes: list[int]
    draws: Array

    def raw(self, points: Array) -> list[Array]:
        count, groups = len(self.parameters.names), len(self.sizes)
        rng, noise = np.random.default_rng(0), np.zeros((1, len(points)))
        if self._unseen.any():
            # Shuffled quantiles give each new level an all but exact normal.
            quantiles = ndtri((np.arange(len(points)) + 0.5) / len(points))
            noise = rng.permuted(np.tile(quantiles, (_STREAMS, 1)), axis=1)
        sds, effects = np.exp(points[:, count - groups : count].T), points[:, count:].T
        return [*super().raw(points), sds, np.ascontiguousarray(effects), noise]

    @cached_property
    def _unseen(self) -> Array:
        pairs = zip(self.rows.groups.values(), self.sizes, strict=True)
        return np.asarray(np.any([codes >= size for codes, size in pairs], axis=0))

    def _linear(self, raw: list[Array], positions: Array, *, offsets: bool = True) -> list[Array]:
        *fixed, sds, effects, noise = raw
        linear = super()._linear(fixed, positions, offsets=offsets)
        for factor, all_codes in enumerate(self.rows.groups.values() if len(self._unseen) else ()):
            codes = all_codes[self._places[positions]]
            new = codes >= self.sizes[factor]
            values = effects[self.starts[factor] + codes * ~new]
            if new.any():
                # Levels that share a stream take it at different lags, and so stay independent.
                lags, streams = np.divmod(codes[new, None] * len(self.sizes) + factor, _STREAMS)
                values[new] = (
                    sds[factor]
                    * noise[streams, (np.arange(noise.shape[1]) + lags) % noise.shape[1]]
                )
            linear[0] += values
        return linear

    def distribution(self, points: Array, *, by_quadrature: bool = False) -> CountDistribution:
        # Even at one estimate, a new level's effect has to be integrated out.
        if len(points) == 1 and self._unseen.any():
            points = np.repeat(points, 400, axis=0)
        # The shortcuts know nothing of the effects.
        return replace(super().distribution(points), _shortcuts=None)

    def expected(self, level: float) -> pd.DataFrame:
        return self.expected_over(self.draws, level)


@dataclass(frozen=True, eq=False, repr=False)
class GroupedFit(RegressionFit):
    _owner: Array
    """Each effect's group."""
    _sd_priors: list[Density]

    @numerical
    def group_effects(self, name: str, *, level: float = 0.95) -> pd.DataFrame:
        """One row for each level of the group `name`, on the log scale."""
        groups = self._model.reader.encoders["mean"].groups
        position = list(groups).index(check_choice("group", name, groups))
        chosen = as_slice(np.flatnonzero(self._owner == position))
        draws = self._effect_draws[:, chosen]
        if chains := self._parameters.chains:
            found = diagnose(draws.reshape(*chains.draws.shape[:2], -1))
            table = summarise(draws, level).assign(ess=found.ess, r_hat=found.r_hat)
        else:
            estimate = self._effects[chosen]
            sd = map_rows(lambda levels: draws[:, levels].std(0), len(estimate), len(draws) // 4)
            lower, upper = (estimate + ndtri(q) * sd for q in tail_probabilities(level))
            table = pd.DataFrame({"estimate": estimate, "sd": sd, "lower": lower, "upper": upper})
        return table.set_axis(groups[name])

    @numerical
    def _level_draws(self) -> dict[str, tuple[pd.Index, Array]]:
        draws = self._effect_draws.reshape(*self.draws.shape[:2], -1)
        groups = enumerate(self._model.reader.encoders["mean"].groups.items())
        return {name: (levels, draws[..., self._owner == i]) for i, (name, levels) in groups}

    @cached_property
    def _marginal(self) -> Marginal:
        return Marginal.of(self._problem)

    @cached_property
    def _mode(self) -> Conditional:
        return self._marginal.conditional(self._internal(self._parameters.point))

    def _internal(self, points: Array) -> Array:
        width = self._marginal.width
        fixed = points[..., :width] @ self._problem.from_user.T
        return np.concatenate([fixed, points[..., width:]], axis=-1)

    @cached_property
    def _main_draws(self) -> Array:
        draws = self._parameters.draws.reshape(-1, len(self.names)).copy()
        if self.method == "mle":
            # Without a prior, a small SD's log can have a vast standard error.
            groups = self._owner.max() + 1
            draws[:, -groups:] = self._parameters.point[-groups:]
        return draws

    @cached_property
    def _effects(self) -> Array:
        return np.asarray(
            self._effect_draws.mean(0) if self._parameters.chains else self._mode.effects
        )

    @cached_property
    def _effect_draws(self) -> Array:
        """From the chains, or Gaussian about a mode that follows each draw of the parameters."""
        if (chains := self._parameters.chains) and chains.latent is not None:
            return chains.latent.reshape(len(self._main_draws), -1) - self._taken_up()
        marginal, centre = self._marginal, self._internal(self._parameters.point)
        mode, _, cross = marginal.expansion(centre)
        fixed, scales = np.split(
            self._internal(self._main_draws) - centre, [marginal.width], axis=1
        )
        pull = 2 * marginal.precisions(centre[marginal.width :]) * mode.effects
        rng, size = np.random.default_rng(self._parameters.seed + 1), len(mode.effects)
        # The result starts as antithetic noise and changes in place, as it can be very large.
        draws = np.empty((len(fixed), size))
        for row in draws[::2]:
            rng.standard_normal(out=row)
        draws[::2] /= np.sqrt(np.einsum("ij,ij->j", draws[::2], draws[::2]) / len(draws[::2]))
        np.negative(draws[: len(draws) - 1 : 2], out=draws[1::2])

        def follow(part: slice) -> None:
            moved = scales[part].clip(-0.5, 0.5)[:, self._owner] * pull - fixed[part] @ cross.T
            draws[part] = mode.effects + mode.factor.colour(mode.factor.whiten(moved) + draws[part])

        threaded_map(follow, slices(len(draws), 262_144 // size))
        return draws

    def _taken_up(self) -> Array | float:
        """How far the effects fall as the errors stretch the coefficients: (draw, effect)."""
        parameters, marginal = self._parameters, self._marginal
        if parameters.stretch is None:
            return 0.0
        moves = self._internal(parameters.draws - parameters.own_draws)
        mode, _, cross = marginal.expansion(self._internal(parameters.point))
        absorbed = mode.factor.solve(np.ascontiguousarray(cross.T))
        return np.asarray(moves.reshape(-1, len(self.names))[:, : marginal.width] @ absorbed)

    @cached_property
    def _own_points(self) -> Array:
        if self._parameters.stretch is None:
            return self._points
        stretched = self._parameters.draws - self._parameters.own_draws
        own = self._main_draws - stretched.reshape(self._main_draws.shape)
        return np.hstack([own, self._effect_draws + self._taken_up()])

    def _sandwich(self) -> GroupedSandwich:
        plain = super()._sandwich()
        return GroupedSandwich(**vars(plain), marginal=self._marginal)

    @cached_property
    def _points(self) -> Array:
        return np.hstack([self._main_draws, self._effect_draws])

    @cached_property
    def _point(self) -> Array:
        return np.concatenate([self._parameters.point, self._effects])

    @property
    def _predictions_of(self) -> Callable[[Rows], Predictions]:
        _, starts, sizes = np.unique(self._owner, return_index=True, return_counts=True)
        return partial(
            GroupedPredictions,
            self._model.family,
            self._parameters,
            starts=list(starts),
            sizes=list(sizes),
            draws=self._points,
        )

    def _prior_points(self, count: int, rng: np.random.Generator) -> Array:
        fixed = super()._prior_points(count, rng)
        log_sds = np.column_stack([density.ppf(rng.random(count)) for density in self._sd_priors])
        sds = np.exp(log_sds)[:, self._owner]
        return np.hstack([fixed, log_sds, sds * rng.standard_normal(sds.shape)])

    def _robust_root(self) -> Array:
        raise InputError("robust=True assumes independent rows. Fit with errors='robust' instead.")

    @cached_property
    @numerical
    def log_likelihood(self) -> float:
        """With the effects integrated out by Laplace's method."""
        likelihood, mode = self._problem.likelihood, self._mode
        counts, weights, family = likelihood.counts, likelihood.row_weights, likelihood.family
        whole = family.components(mode.predictors).log_pmf(counts)
        kernel = family.kernel(counts, mode.predictors, 0).value
        constant = weights @ whole - weights @ kernel
        return float(mode.value + constant)

    @cached_property
    def deviance(self) -> float:
        """−2 × the log-likelihood, as glmmTMB reports it."""
        return -2 * self.log_likelihood

    @cached_property
    @numerical
    def log_evidence(self) -> float | None:
        """Only from the Laplace fit."""
        prior, laplace = self._model.prior, self._parameters.gaussian
        if self.method != "laplace" or prior is None or prior.flat.any():
            return None
        fixed, log_sds = np.split(laplace.mean, [len(prior.centre)])
        belief = prior.batch(fixed[None], 0)[0][0] + prior.log_jacobian()
        belief += sum(
            density.jet(x)[0] for density, x in zip(self._sd_priors, log_sds, strict=True)
        )
        return float(self.log_likelihood + belief - laplace.log_density(0 * laplace.mean))
