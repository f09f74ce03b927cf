"""The result of a regression with group effects."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from countbayes.errors import InputError, check_choice, tail_probabilities
from countbayes.inference.chains import summarise
from countbayes.inference.diagnostics import diagnose
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical
from countbayes.regression import criteria
from countbayes.regression.densities import Density
from countbayes.regression.fit import RegressionFit
from countbayes.regression.groups.marginal import Conditional, Marginal
from countbayes.regression.prediction import Predictions
from countbayes.regression.rows import Rows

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

    def distribution(self, points: Array) -> Any:
        # Even at one estimate, a new level's effect has to be integrated out.
        repeats = 400 if len(points) == 1 and self._unseen.any() else 1
        return super().distribution(points if repeats == 1 else np.repeat(points, repeats, axis=0))

    def expected(self, level: float) -> pd.DataFrame:
        return self.expected_over(self.draws, level)


@dataclass(frozen=True, eq=False, repr=False)
class GroupedFit(RegressionFit):
    _marginal: Marginal
    _sd_priors: list[Density]
    _sampled_effects: Array | None

    @numerical
    def group_effects(self, name: str, *, level: float = 0.95) -> pd.DataFrame:
        """One row for each level of the group `name`, on the log scale."""
        groups = self._problem.observed.reader.encoders["mean"].groups
        factor = list(groups).index(check_choice("group", name, groups))
        chosen = self._marginal.structure.owner == factor
        if self._sampled_effects is not None:
            draws = self._sampled_effects[..., chosen]
            found = diagnose(draws)
            table = summarise(draws, level).assign(ess=found.ess, r_hat=found.r_hat)
        else:
            estimate = self._mode.effects[chosen]
            sd = self._points[:, len(self.names) :][:, chosen].std(0)
            lower, upper = (estimate + ndtri(q) * sd for q in tail_probabilities(level))
            table = pd.DataFrame({"estimate": estimate, "sd": sd, "lower": lower, "upper": upper})
        return table.set_axis(groups[name])

    @cached_property
    def _mode(self) -> Conditional:
        return self._marginal.conditional(self._internal(self._parameters.point))

    def _internal(self, points: Array) -> Array:
        width = self._marginal.width
        fixed = points[..., :width] @ self._problem.from_user.T
        return np.concatenate([fixed, points[..., width:]], axis=-1)

    @cached_property
    def _points(self) -> Array:
        parameters, width = self._parameters, self._marginal.width
        main = parameters.draws.reshape(-1, len(self.names))
        if self._sampled_effects is not None:
            return np.hstack([main, self._sampled_effects.reshape(len(main), -1)])
        if self.method == "mle":
            # Without a prior, a small SD's log can have a vast standard error.
            main = np.hstack([main[:, :width], np.tile(parameters.point[width:], (len(main), 1))])
        centre = self._internal(parameters.point)
        mode, _, cross = self._marginal.expansion(centre)
        change = self._internal(main) - centre
        pull = 2 * self._marginal.precisions(centre[width:]) * mode.effects
        force = (
            change[:, width:].clip(-0.5, 0.5)[:, self._marginal.structure.owner] * pull
            - change[:, :width] @ cross.T
        )
        half = np.random.default_rng(parameters.seed + 1).standard_normal(
            (-(-len(main) // 2), len(pull))
        )
        half /= np.sqrt((half**2).mean(0))
        noise = np.stack([half, -half], axis=1).reshape(-1, len(pull))[: len(main)]
        return np.hstack(
            [main, mode.effects + mode.factor.colour(mode.factor.whiten(force) + noise)]
        )

    @cached_property
    def _point(self) -> Array:
        effects = (
            self._mode.effects
            if self._sampled_effects is None
            else self._sampled_effects.mean((0, 1))
        )
        return np.asarray(np.r_[self._parameters.point, effects])

    def _predictions_of(self, rows: Rows, limits: list[Array] | None = None) -> Predictions:
        structure = self._marginal.structure
        return GroupedPredictions(
            self._problem.family,
            self._parameters,
            rows,
            starts=structure.starts,
            sizes=structure.sizes,
            draws=self._points,
        )

    def _prior_points(self, count: int, rng: np.random.Generator) -> Array:
        log_sds = np.column_stack([density.ppf(rng.random(count)) for density in self._sd_priors])
        sds = np.exp(log_sds)[:, self._marginal.structure.owner]
        return np.hstack(
            [super()._prior_points(count, rng), log_sds, sds * rng.standard_normal(sds.shape)]
        )

    def _robust_root(self) -> Array:
        raise InputError("Robust errors assume independent rows, so they exclude group effects.")

    @cached_property
    @numerical
    def log_likelihood(self) -> float:
        """With the effects integrated out by Laplace's method."""
        likelihood, mode = self._problem.likelihood, self._mode
        fitted = likelihood.family.components([values[:, None] for values in mode.predictors])
        kernel = (
            likelihood.row_weights
            @ likelihood.family.kernel(likelihood.counts, mode.predictors, 0).value
        )
        constant = (
            criteria.total(self._problem, fitted) - kernel - likelihood.theta_term(mode.predictors)
        )
        return float(mode.value + constant)

    @cached_property
    def deviance(self) -> float:
        """−2 × the log-likelihood, as glmmTMB reports it."""
        return -2 * self.log_likelihood

    @cached_property
    @numerical
    def log_evidence(self) -> float | None:
        """Only from the Laplace fit."""
        if (
            self.method != "laplace"
            or self._prior is None
            or self._laplace is None
            or self._prior.flat.any()
        ):
            return None
        fixed, log_sds = np.split(self._laplace.mean, [self._marginal.width])
        belief = self._prior.batch(fixed[None], 0)[0][0] + self._prior.log_jacobian()
        belief += sum(
            density.jet(x)[0] for density, x in zip(self._sd_priors, log_sds, strict=True)
        )
        return float(
            self.log_likelihood + belief - self._laplace.log_density(0 * self._laplace.mean)
        )
