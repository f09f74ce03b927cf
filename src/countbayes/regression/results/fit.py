"""The result of a regression."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_choice, check_limit
from countbayes.inference.chains import Chains
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import numerical
from countbayes.regression.data.dependence import Errors
from countbayes.regression.methods.estimate import Estimate
from countbayes.regression.methods.limited_rows import LimitedRows
from countbayes.regression.methods.mcmc import ChainEstimate
from countbayes.regression.methods.mle import LikelihoodEstimate
from countbayes.regression.model.problem import Problem
from countbayes.regression.results import (
    checks,
    criteria,
    heading,
    predicting,
    rating,
    scores,
    term_tests,
)
from countbayes.regression.results.cavity import Cavity, leave_out
from countbayes.regression.results.criteria import Training
from countbayes.regression.results.description import Model, profiles
from countbayes.regression.results.effects import Effects
from countbayes.regression.results.errors import Sandwich
from countbayes.regression.results.grouped_errors import GroupedSandwich
from countbayes.regression.results.latent import Draws
from countbayes.regression.results.leave_one_out import LeaveOneOut, leave_one_out
from countbayes.regression.results.means import contrasts, means
from countbayes.regression.results.prediction import Predictions
from countbayes.regression.results.residuals import residuals
from countbayes.results import Result
from countbayes.tables.files.cells import Kind

# 400 megabytes, before the work arrays.
MAX_POINTWISE_VALUES = 50_000_000


@dataclass(frozen=True, eq=False, repr=False)
class RegressionFit(Result):
    """A fitted regression, as `regress` and `regress_matrix` return it.

    It cannot be changed, and prints as the lines of `heading()` above `summary()`. Tables come back
    as pandas frames with the input's row labels; for Dask input, those with a value for each row
    are lazy. Methods that take `new` rows use the fitted rows if none are given.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> fit.family, fit.method, fit.converged
    ('poisson', 'laplace', True)
    """

    _model: Model
    _estimate: Estimate
    _fitted_to: Problem | None
    _limited: Shards[LimitedRows] | None
    """For the MLE, the rows, with where their predictors are infinite."""

    @property
    def method(self) -> str:
        """The method that ran: "mle", "laplace", "mcmc" or "metropolis"."""
        return self._estimate.method

    @property
    def converged(self) -> bool:
        """Whether the fit can be trusted. If not, a `FitWarning` has said why."""
        return self._estimate.converged

    @property
    def _problem(self) -> Problem:
        if self._fitted_to is None:
            raise InputError(
                "This needs the training rows, and the model was saved without them. Pass new "
                "rows, or save it with rows=True."
            )
        return self._fitted_to

    def _with_errors(self, errors: Errors) -> "RegressionFit":
        """The finished fit, which holds no memory of a cluster's workers."""
        stretch = None if errors == "model" else self._sandwich().stretch(errors)
        fit = replace(
            self,
            _estimate=replace(self._estimate, stretch=stretch),
            _fitted_to=self._problem.released(),
            _limited=self._limited and self._limited.released(),
        )
        if stretch is None and not self._problem.shards.is_local:
            vars(fit)["_error_note"] = self._error_note  # so that printing makes no pass
        return fit

    def _sandwich(self) -> Sandwich:
        kind = GroupedSandwich if self._has_terms else Sandwich
        return kind(self._problem, self._estimate, self._model.prior, self._limited_rows)

    @cached_property
    @numerical
    def _error_note(self) -> str | None:
        """How the errors differ from the model's own, or that they should."""
        if (stretch := self._estimate.stretch) is not None:
            return stretch.note
        return self._sandwich().complaint() if self.has_rows else None

    @property
    def has_rows(self) -> bool:
        """Whether the fit holds its training rows, which `cb.save` leaves out by default."""
        return self._fitted_to is not None

    @property
    def recipe(self) -> dict[str, Any]:
        """The formula and options of the call that made the fit."""
        return dict(self._model.recipe)

    @property
    def columns(self) -> dict[str, Kind]:
        """The columns that new rows need, exposure included, with how to read each from a file."""
        return self._model.reader.columns

    @property
    def covariates(self) -> list[str]:
        """The names of the columns that new rows need, besides any exposure."""
        return self._model.reader.matrix_columns or self._model.reader.covariates

    @property
    def family(self) -> str:
        """The name of the family that was fitted, such as "negative_binomial"."""
        return self._model.family.name

    @property
    def names(self) -> list[str]:
        """The names of the parameters, which are the summary's rows.

        The mean's coefficients come first, then `zeros:name`, then `theta`, `phi` or
        `dispersion:name`, and then the terms' SDs and correlations in the formulas' order.
        """
        return list(self._estimate.layout.index)

    @property
    def _chains(self) -> Chains | None:
        return self._estimate.chains if isinstance(self._estimate, ChainEstimate) else None

    @property
    def acceptance_rate(self) -> float | None:
        """The fraction of the chains' proposals that were accepted, or None without chains."""
        return None if self._chains is None else self._chains.acceptance_rate

    @property
    def divergences(self) -> int | None:
        """The number of the chains' trajectories that diverged, or None without chains."""
        return None if self._chains is None else self._chains.divergences

    @cached_property
    @numerical
    def draws(self) -> Array:
        """The draws of the parameters, shaped (chain, draw, parameter), in the order of `names`.

        For the MLE and the Laplace fit they come from a Gaussian.
        """
        draws = self._estimate.shown(self._estimate.draws)
        draws.flags.writeable = False
        return draws

    @property
    @numerical
    def covariance(self) -> pd.DataFrame:
        """The covariance of the parameters, as a frame labelled by `names`.

        It is the inverse Hessian, or the covariance of the chains, and it follows `errors`.
        """
        index = self._estimate.layout.index
        return pd.DataFrame(self._estimate.covariance(), index=index, columns=index)

    def heading(self) -> list[str]:
        """The lines printed above the summary: what ran and why, and any cautions."""
        return list(heading.lines(self))

    @numerical
    def summary(
        self, *, level: float = 0.95, robust: bool = False, priors: bool = False
    ) -> pd.DataFrame:
        """The estimate and interval of each parameter.

        Parameters
        ----------
        level : float, default 0.95
            The probability inside the equal-tailed intervals.
        robust : bool, default False
            Give the MLE White's sandwich (HC0) errors. Other methods are fitted with `errors=`.
        priors : bool, default False
            Add a column `prior` that describes each parameter's prior.

        Returns
        -------
        DataFrame
            A row for each of `names`: `estimate`, `sd`, `lower` and `upper`, then `z` and
            `p_value` for the MLE, or `ess` and `r_hat` for chains. The estimate is the maximum
            for the MLE, the mode for Laplace, and the mean for chains.

        Examples
        --------
        >>> import countbayes as cb
        >>> policies = cb.simulate.claims(1000, seed=1)
        >>> formula = "claims ~ age + region"
        >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
        >>> fit.summary().round(2)
                         estimate    sd  lower  upper
        parameter
        Intercept           -0.33  0.09  -0.50  -0.16
        age                 -0.02  0.00  -0.02  -0.01
        region[T.south]      0.26  0.06   0.14   0.38
        region[T.west]      -0.25  0.07  -0.40  -0.10
        """
        table = self._estimate_with(robust).table(level)
        prior = self._model.prior
        if priors:
            order = self._estimate.layout.order
            table["prior"] = [prior.descriptions[j] if prior else "none" for j in order]
        return table

    @numerical
    def rate_ratios(self, *, level: float = 0.95, robust: bool = False) -> pd.DataFrame:
        """The summary of exp(β), the factor by which each coefficient multiplies the mean count.

        Parameters
        ----------
        level : float, default 0.95
            The probability inside the equal-tailed intervals.
        robust : bool, default False
            Give the MLE White's sandwich (HC0) errors. Other methods are fitted with `errors=`.

        Returns
        -------
        DataFrame
            A row for each of the mean's coefficients, with the columns of `summary`.

        Examples
        --------
        >>> import countbayes as cb
        >>> policies = cb.simulate.claims(1000, seed=1)
        >>> formula = "claims ~ age + region"
        >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
        >>> fit.rate_ratios()["estimate"].round(2)
        parameter
        Intercept          0.72
        age                0.98
        region[T.south]    1.30
        region[T.west]     0.78
        Name: estimate, dtype: float64
        """
        return self._estimate_with(robust).rate_ratios(level)

    def _estimate_with(self, robust: bool) -> Estimate:
        if not isinstance(robust, bool | np.bool_):
            raise InputError(
                f"robust is True or False, not {robust!r}. For clusters or times, fit with "
                "errors=cb.Clustered(column) or errors=cb.Serial(column)."
            )
        if not robust:
            return self._estimate
        if not isinstance(self._estimate, LikelihoodEstimate):
            raise InputError("robust=True belongs to the MLE. Fit with errors='robust' instead.")
        gaussian = replace(self._estimate.gaussian, root=self._sandwich().plain_root())
        return replace(self._estimate, gaussian=gaussian, stretch=None)

    # These are free functions whose first argument is the fit.
    expected = predicting.expected
    expected_draws = predicting.expected_draws
    predict = predicting.predict
    prior_predict = predicting.prior_predict
    effect = predicting.effect
    means = means
    contrasts = contrasts
    test = term_tests.test
    residuals = residuals
    score = scores.score
    rating_table = rating.rating_table

    @numerical
    def group_effects(self, name: str, *, level: float = 0.95) -> pd.DataFrame:
        """The effect of each level of a group, curve, series or map, on the predictor's scale.

        Parameters
        ----------
        name : str
            `"g"` for the intercepts of `(1 | g)`, `"x|g"` for its slopes, `"zeros:g"` for a group
            in the zeros' formula, or a term such as `"s(x)"` or `"rw(t)"`.
        level : float, default 0.95
            The probability inside the equal-tailed intervals.

        Returns
        -------
        DataFrame
            `estimate`, `sd`, `lower` and `upper`, indexed by level.

        Examples
        --------
        >>> import countbayes as cb
        >>> policies = cb.simulate.claims(1000, seed=1)
        >>> fit = cb.regress("claims ~ (1 | region)", policies, method="laplace")
        >>> fit.group_effects("region").index.tolist()
        ['north', 'south', 'west']
        """
        if not self._has_terms:
            raise InputError(f"The model has no group effects. Add (1 | {name}) to its formula.")
        levels = self._levels[check_choice("group", name, self._levels)]
        return self._effects.table(name, level).set_axis(levels)

    @property
    def _levels(self) -> dict[str, pd.Index]:
        """By the name of each layer of effects."""
        terms = self._estimate.layout.terms
        levels = self._model.reader.levels
        return {
            name: term.levels(levels.get(term.group))
            for term in terms
            for name in term.effect_names
        }

    @cached_property
    @numerical
    def log_likelihood(self) -> float:
        """The log-likelihood at the estimate, with its constants, as in R.

        Any group effects, curves, series and maps are integrated out.
        """
        if self._has_terms:
            return criteria.marginal_log_likelihood(self._effects.mode)
        return self._log_likelihood_at(self._estimate.point)

    def _log_likelihood_at(self, point: Array, saturated: bool = False) -> float:
        return float(self._training.sum(Training.log_likelihood, point, saturated)[0])

    @cached_property
    @numerical
    def deviance(self) -> float:
        """Twice the log-likelihood lost against a mean for each row, at the fitted theta.

        Only the Poisson and the negative binomial have one, and the others' is NaN. With group
        effects it is −2 × the log-likelihood for every family, as glmmTMB reports it.
        """
        if self._has_terms:
            return -2 * self.log_likelihood
        if not self._model.family.has_deviance:
            return np.nan
        return 2 * (self._log_likelihood_at(self._estimate.point, True) - self.log_likelihood)

    @property
    def aic(self) -> float:
        """Akaike's information criterion at the estimate, as in R. Lower is better."""
        return 2 * (self._estimate.rank - self.log_likelihood)

    @cached_property
    @numerical
    def log_evidence(self) -> float | None:
        """The log marginal likelihood, by Laplace's formula or, from chains, bridge sampling.

        It is None without a proper prior, and under a horseshoe, whose spike neither can follow.
        """
        prior = self._model.prior
        if prior is None or prior.flat.any() or prior.horseshoe is not None:
            return None
        return criteria.log_evidence(self._problem, prior, self._estimate, self._log_likelihood_at)

    @property
    def separated(self) -> Any:
        """For the MLE, whether each input row's fitted mean goes to 0; otherwise None."""
        if not isinstance(self._estimate, LikelihoodEstimate):
            return None
        rows = self._limited_rows
        if rows.is_local:
            return rows.only().separated()
        return rows.table(
            lambda part: pd.Series(part.separated(), part.problem.observed.rows.labels)
        )

    @numerical
    def check(self, *, by: Any = None, time: Any = None, seed: Seed = 0) -> checks.Checks:
        """Compare the data's dispersion, zeros and PIT values with what the fit predicts.

        It also tests whether the residuals are alike within groups or along a time. Without `by`
        or `time`, it tests the columns of the fitted table that look like those.

        Parameters
        ----------
        by : str or array of shape (rows,), optional
            The labels of groups, as a column's name or its values.
        time : str or array of shape (rows,), optional
            Numbers or dates, given in the same way.
        seed : int or numpy.random.Generator, default 0
            Randomises `pit`. The tests do not depend on it.

        Returns
        -------
        Checks
            The tests, each row's PIT value, and the frequencies of the counts.

        Examples
        --------
        >>> import countbayes as cb
        >>> policies = cb.simulate.claims(1000, seed=1)
        >>> formula = "claims ~ age + region"
        >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
        >>> fit.check().summary()["passed"]
        check
        dispersion    True
        zeros         True
        pit           True
        Name: passed, dtype: bool
        """
        if by is None and time is None and type(seed) is int and seed == 0:
            return self._default_checks
        return self._checks(by, time, seed)

    def _checks(self, by: Any = None, time: Any = None, seed: Seed = 0) -> checks.Checks:
        training = self._training.only("check()")
        source = self._model.source
        labels = training.predictions.rows.labels
        given = [(key, is_time) for key, is_time in ((time, True), (by, False)) if key is not None]
        keys = [source.key(key, labels, is_time=is_time) for key, is_time in given]
        draws = self._own_draws
        rng = generator(seed)
        return checks.check(training, draws, self._cavity, keys or source.usual(), rng)

    @cached_property
    def _default_checks(self) -> checks.Checks:
        """Kept, since a report and each of its check plots ask for them."""
        return self._checks()

    @numerical
    def loo(self) -> LeaveOneOut:
        """Leave-one-out predictive accuracy, by Pareto-smoothed importance sampling.

        Returns
        -------
        LeaveOneOut
            Its `elpd` is higher for a model that predicts better. `cb.compare` ranks fits by it.

        Examples
        --------
        >>> import countbayes as cb
        >>> policies = cb.simulate.claims(1000, seed=1)
        >>> formula = "claims ~ age + region"
        >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
        >>> round(fit.loo().effective_parameters)
        4
        """
        return leave_one_out(self._training, self._own_draws, self._cavity)

    @numerical
    def pointwise_log_likelihood(self) -> Array:
        """The log-likelihood of each fitted row at each draw, given any effects.

        Returns
        -------
        ndarray of shape (chain, draw, fitted row)
            The rows' weights are not applied. More than 50 million values are refused.
        """
        training = self._training.only("pointwise_log_likelihood()")
        counts = training.problem.observed.counts
        predictions = training.predictions
        shape = *self._estimate.own_draws.shape[:2], len(counts)
        way_out = "Use fit.loo(), which works in blocks."
        check_limit("values", math.prod(shape), MAX_POINTWISE_VALUES, way_out)
        fitted = predictions.components(predictions.raw(self._own_draws), training.used)
        return fitted.log_pmf(counts[:, None]).T.reshape(shape)

    @cached_property
    def _profiles(self) -> dict[str, tuple[Any, list[Any]]]:
        return profiles(self._problem.shards, self._model.reader)

    @property
    def _limited_rows(self) -> Shards[LimitedRows]:
        return self._limited or self._problem.parts.derive(LimitedRows.unlimited)

    @property
    def _has_terms(self) -> bool:
        return bool(self._estimate.layout.terms)

    @property
    def _is_gaussian(self) -> bool:
        """Whether all that is unknown has one Gaussian, so that the delta method serves."""
        return self._chains is None and not self._has_terms

    @cached_property
    def _effects(self) -> Effects:
        return Effects(self._estimate, self._limited_rows)

    @cached_property
    def _cavity(self) -> Cavity | None:
        has_effects = any(term.predictor == "mean" for term in self._estimate.layout.terms)
        return leave_out(self._effects.near_mode) if has_effects else None

    def _needs_effects(self, groups: str) -> bool:
        """Whether predictions for these `groups` read the fitted effects."""
        return any(term.is_trend or groups == "own" for term in self._estimate.layout.terms)

    def _draws(self, groups: str, parameters: Array) -> Draws:
        """With the effects, if `groups` needs them."""
        if self._needs_effects(groups):
            return self._effects.draws
        if self._has_terms:
            return Draws(self._effects.parameters(parameters))
        return Draws(parameters.reshape(-1, parameters.shape[-1]))

    def _point(self, groups: str) -> Draws:
        """The estimate, as one such draw."""
        if self._needs_effects(groups):
            return self._effects.point
        return Draws(self._estimate.point[None])

    @property
    def _own_draws(self) -> Draws:
        """The model's own, whatever the errors: checks and leave-one-out judge the model."""
        if self._has_terms:
            return self._effects.own_draws
        return self._draws("own", self._estimate.own_draws)

    @property
    def _predictions_of(self) -> Callable[..., Predictions]:
        """Holds no rows, so that it can be sent to workers."""
        return partial(Predictions, self._model.family, self._estimate)

    @cached_property
    def _training(self) -> Shards[Training]:
        return self._problem.parts.derive(Training.of, self._predictions_of)
