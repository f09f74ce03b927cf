"""The result of a regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_limit, check_whole, suggest
from countbayes.inference.chains import MAX_STORED_VALUES, summarise
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import numerical
from countbayes.predictive import CountDistribution
from countbayes.predictive.lazy import LazyCounts
from countbayes.regression.data.dependence import Errors
from countbayes.regression.data.rows import Rows
from countbayes.regression.methods.limited_rows import LimitedRows
from countbayes.regression.methods.parameters import Parameters, exponentiated
from countbayes.regression.model.problem import Problem
from countbayes.regression.results import checks, criteria, quadrature
from countbayes.regression.results.criteria import Training
from countbayes.regression.results.description import Model, profiles
from countbayes.regression.results.errors import Sandwich
from countbayes.regression.results.leave_one_out import LeaveOneOut, leave_one_out
from countbayes.regression.results.prediction import Predictions
from countbayes.results import Result
from countbayes.tables.cells import Kind

MAX_POINTWISE_VALUES = 50_000_000
_METHOD_NAMES = {
    "mle": "maximum likelihood",
    "laplace": "Laplace approximation",
    "metropolis": "random-walk Metropolis",
    "mcmc": "Hamiltonian Monte Carlo",
}


@dataclass(frozen=True, eq=False, repr=False)
class RegressionFit(Result):
    method: str
    converged: bool
    _model: Model
    _parameters: Parameters
    _fitted_to: Problem | None
    _limited: Shards[LimitedRows] | None
    """For the MLE, the rows, with where their predictors are infinite."""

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
            _parameters=replace(self._parameters, stretch=stretch),
            _fitted_to=self._problem.released(),
            _limited=self._limited and self._limited.released(),
        )
        if stretch is None and not self._problem.shards.is_local:
            vars(fit)["_error_note"] = self._error_note  # so that printing makes no pass
        return fit

    def _sandwich(self) -> Sandwich:
        return Sandwich(self._problem, self._parameters, self._model.prior, self._limited_rows)

    @cached_property
    @numerical
    def _error_note(self) -> str | None:
        """How the errors differ from the model's own, or that they should."""
        if (stretch := self._parameters.stretch) is not None:
            return stretch.note
        return self._sandwich().complaint() if self.has_rows else None

    @property
    def has_rows(self) -> bool:
        """False for a model that was saved without its training rows."""
        return self._fitted_to is not None

    @property
    def recipe(self) -> dict[str, Any]:
        """The formula and options of the call that made the fit."""
        return dict(self._model.recipe)

    @property
    def columns(self) -> dict[str, Kind]:
        """The columns that new rows need, each with how a file's cells should be read."""
        return self._model.reader.columns

    @property
    def covariates(self) -> list[str]:
        """The columns that new rows need, besides any exposure."""
        return self._model.reader.matrix_columns or self._model.reader.covariates

    @property
    def family(self) -> str:
        return self._model.family.name

    @property
    def names(self) -> list[str]:
        return list(self._parameters.index)

    @property
    def acceptance_rate(self) -> float | None:
        return self._parameters.chains.acceptance_rate if self._parameters.chains else None

    @property
    def divergences(self) -> int | None:
        return self._parameters.chains.divergences if self._parameters.chains else None

    @cached_property
    @numerical
    def draws(self) -> Array:
        """(chain, draw, parameter), in the summary's order; Gaussian for the MLE and Laplace."""
        draws = self._parameters.shown(self._parameters.draws)
        draws.flags.writeable = False
        return draws

    @property
    @numerical
    def covariance(self) -> pd.DataFrame:
        index = self._parameters.index
        return pd.DataFrame(self._parameters.covariance(), index=index, columns=index)

    def heading(self) -> list[str]:
        title = (
            self.family.replace("_", " ").replace("poisson", "Poisson").replace("o inf", "o-inf")
        )
        reason = f" ({self._model.reason})" if self._model.reason else ""
        method = f"{self._model.rows:,} rows; {_METHOD_NAMES[self.method]}"
        if chains := self._parameters.chains:
            count, length, _ = chains.draws.shape
            method += f", {count} chains of {length:,} draws, {chains.acceptance_rate:.0%} accepted"
        lines = [f"{title[0].upper()}{title[1:]} regression{reason}", method]
        if groups := self._groups:
            lines.append(f"Group effects: {', '.join(groups)}")
        if self.method == "mle":
            deviance = "" if np.isnan(self.deviance) else f", deviance {self.deviance:.2f}"
            lines.append(f"Log-likelihood {self.log_likelihood:.2f}{deviance}, AIC {self.aic:.2f}")
        if self._model.reader.exposed_hurdle:
            lines.append("The exposure enters the hurdle too, by a complementary log-log link.")
        if self._model.effective_rows is not None:
            lines.append(
                "The weights are not whole, so they are taken as sampling weights, worth "
                f"{self._model.effective_rows:,.0f} rows. With errors='model' they count repeats."
            )
        if self._error_note:
            lines.append(self._error_note)
        if self._parameters.medians:
            lines.append("The estimate of theta is its median: its tail is too long for a mean.")
        return [*lines, *self._parameters.notes, *([] if self.converged else ["NOT CONVERGED"])]

    @property
    def _groups(self) -> list[str]:
        return [
            f"{name} ({len(levels):,} level{'s' * (len(levels) != 1)})"
            for encoder in self._model.reader.encoders.values()
            for name, levels in encoder.groups.items()
        ]

    @numerical
    def summary(
        self, *, level: float = 0.95, robust: bool = False, priors: bool = False
    ) -> pd.DataFrame:
        """One row a parameter. `robust` gives the MLE sandwich errors; `priors` adds a column."""
        if not isinstance(robust, bool | np.bool_):
            raise InputError(
                f"robust is True or False, not {robust!r}. For clusters or times, fit with "
                "errors=cb.Clustered(column) or errors=cb.Serial(column)."
            )
        parameters = replace(self._parameters, stretch=None) if robust else self._parameters
        root = self._robust_root() if robust else None
        table = parameters.table(level, root, tests=self.method == "mle")
        if priors:
            table["prior"] = [
                self._model.prior.descriptions[j] if self._model.prior else "none"
                for j in parameters.order
            ]
        return table

    @numerical
    def rate_ratios(self, *, level: float = 0.95, robust: bool = False) -> pd.DataFrame:
        """The summary of exp(β), for the mean's coefficients."""
        width = self._model.mean_width
        table = self.summary(level=level, robust=robust).iloc[:width].copy()
        if not self._parameters.chains:
            return exponentiated(table)
        ratios = summarise(np.exp(self._parameters.draws_at(level)[..., :width]), level)
        table[ratios.columns] = ratios.to_numpy()
        return table

    @numerical
    def expected(
        self, new: Any = None, *, exposure: Any = None, offset: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Each row's mean count. Without `new`, the rows are those of the fit."""
        predictions = self._predictions(new, exposure, offset)
        return predictions.table(lambda part: part.expected(level))

    @numerical
    def predict(
        self, new: Any = None, *, exposure: Any = None, offset: Any = None, plug_in: bool = False
    ) -> CountDistribution | LazyCounts:
        """The distribution of each row's next count, averaged over the posterior."""
        points = self._point[None] if plug_in else self._points
        gaussian = not plug_in and self._parameters.chains is None
        large = gaussian and self._model.rows >= quadrature.LARGE_FIT
        return _distribution(self._predictions(new, exposure, offset), points, large)

    @numerical
    def prior_predict(
        self,
        new: Any = None,
        *,
        exposure: Any = None,
        offset: Any = None,
        draws: int = 4000,
        seed: Seed = 0,
    ) -> CountDistribution | LazyCounts:
        """The distribution of each row's count under the prior alone."""
        asked = check_whole("draws", draws) * len(self._point)
        check_limit("values (draws × parameters)", asked, MAX_STORED_VALUES, "Ask for fewer draws.")
        points = self._prior_points(draws, generator(seed))
        return _distribution(self._predictions(new, exposure, offset), points)

    def group_effects(self, name: str, *, level: float = 0.95) -> pd.DataFrame:
        raise InputError(f"The model has no group effects. Add (1 | {name}) to its formula.")

    def _level_draws(self) -> dict[str, tuple[pd.Index, Array]]:
        """Each grouping's levels, and their effects as (chain, draw, level)."""
        return {}

    @numerical
    def effect(self, column: str, *, level: float = 0.95) -> pd.DataFrame:
        """The mean count at exposure 1 as `column` varies, the others at their median or mode."""
        if column not in self._profiles:
            raise InputError(
                f"The formula has no covariate {column!r}. {suggest(column, self._profiles)}"
            )
        typical = {name: value for name, (value, _) in self._profiles.items()}
        grid = pd.DataFrame(typical | {column: self._profiles[column][1]})
        return pd.concat([grid[[column]], self.expected(grid, exposure=1, level=level)], axis=1)

    @cached_property
    @numerical
    def log_likelihood(self) -> float:
        return float(self._training.sum(Training.log_likelihood, self._point)[0])

    @cached_property
    @numerical
    def deviance(self) -> float:
        """Twice the log-likelihood lost against a mean for each row, at the fitted theta."""
        if "zeros" in self._model.family.predictors:
            return np.nan
        (saturated,) = self._training.sum(Training.log_likelihood, self._point, True)
        return float(2 * (saturated - self.log_likelihood))

    @property
    def aic(self) -> float:
        return 2 * (self._parameters.rank - self.log_likelihood)

    @cached_property
    @numerical
    def log_evidence(self) -> float | None:
        """By Laplace's formula or, from chains, bridge sampling; None without a proper prior."""
        prior = self._model.prior
        if prior is None or prior.flat.any():
            return None
        at_mode = self._training.sum(Training.log_likelihood, self._parameters.gaussian.mean)[0]
        return criteria.log_evidence(self._problem, prior, self._parameters, at_mode)

    @property
    def separated(self) -> Any:
        """For the MLE, whether each input row's fitted mean goes to 0."""
        if self.method != "mle":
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

        It also tests whether rows are alike within the groups `by`, or along `time`; each is a
        column's name or its values. Without either, it tests the columns that look like those.
        """
        if by is None and time is None and type(seed) is int and seed == 0:
            return self._default_checks
        return self._checks(by, time, seed)

    def _checks(self, by: Any = None, time: Any = None, seed: Seed = 0) -> checks.Checks:
        training, source = self._training.only("check()"), self._model.source
        labels = training.predictions.rows.labels
        given = [(key, is_time) for key, is_time in ((time, True), (by, False)) if key is not None]
        keys = [source.key(key, labels, is_time=is_time) for key, is_time in given]
        return checks.check(training, self._own_points, keys or source.usual(), generator(seed))

    @cached_property
    def _default_checks(self) -> checks.Checks:
        """Kept, since a report and each of its check plots ask for them."""
        return self._checks()

    @numerical
    def loo(self) -> LeaveOneOut:
        """Leave-one-out predictive accuracy, by Pareto-smoothed importance sampling."""
        return leave_one_out(self._training, self._own_points)

    @numerical
    def pointwise_log_likelihood(self) -> Array:
        """Shaped (chain, draw, fitted row), without the rows' weights."""
        training = self._training.only("pointwise_log_likelihood()")
        counts, predictions = training.problem.observed.counts, training.predictions
        way_out = "Use fit.loo(), which works in blocks."
        check_limit("values", len(counts) * len(self._points), MAX_POINTWISE_VALUES, way_out)
        fitted = predictions.components(predictions.raw(self._own_points), training.used)
        table = fitted.log_pmf(counts[:, None]).T
        return table.reshape(*self._parameters.draws.shape[:2], -1)

    @cached_property
    def _profiles(self) -> dict[str, tuple[Any, list[Any]]]:
        return profiles(self._problem.shards, self._model.reader)

    def _robust_root(self) -> Array:
        if self.method != "mle":
            raise InputError("robust=True belongs to the MLE. Fit with errors='robust' instead.")
        return self._sandwich().plain_root()

    @property
    def _limited_rows(self) -> Shards[LimitedRows]:
        return self._limited or self._problem.parts.derive(LimitedRows.unlimited)

    def _prior_points(self, count: int, rng: np.random.Generator) -> Array:
        if self._model.prior is None:
            raise InputError("The MLE has no prior. Fit with method='laplace' or 'auto'.")
        return self._model.prior.sample(count, rng)

    @property
    def _predictions_of(self) -> Callable[[Rows], Predictions]:
        """Holds no rows, so that it can be sent to workers."""
        return partial(Predictions, self._model.family, self._parameters)

    @cached_property
    def _point(self) -> Array:
        return self._parameters.point

    @cached_property
    def _points(self) -> Array:
        return self._parameters.draws.reshape(-1, len(self._parameters.names))

    @cached_property
    def _own_points(self) -> Array:
        """The model's own draws, whatever the errors: checks and leave-one-out judge the model."""
        return self._parameters.own_draws.reshape(-1, len(self._parameters.names))

    @cached_property
    def _training(self) -> Shards[Training]:
        return self._problem.parts.derive(Training.of, self._predictions_of)

    def _predictions(self, new: Any, exposure: Any, offset: Any) -> Shards[Predictions]:
        return self._unmarked_predictions(new, exposure, offset).derive(Predictions.marked)

    def _unmarked_predictions(self, new: Any, exposure: Any, offset: Any) -> Shards[Predictions]:
        if new is not None:
            return self._model.reader.read_shards(new, exposure, offset).derive(
                self._predictions_of
            )
        if exposure is None and offset is None:
            return self._training.derive(lambda training: training.predictions)
        # The fitted rows keep only the sum of their offset and their log exposure.
        if offset is not None or self._model.reader.has_offset:
            raise InputError(
                "With an offset, a new offset or exposure needs its rows: pass the data as well."
            )
        if not np.isscalar(exposure):
            self._training.only("An exposure for each fitted row")
        exposed = self._model.reader.exposed_hurdle
        rows = self._training.derive(
            lambda part: part.predictions.rows.at_exposure(exposure, exposed)
        )
        return rows.derive(self._predictions_of)


def _distribution(
    predictions: Shards[Predictions], points: Array, by_quadrature: bool = False
) -> CountDistribution | LazyCounts:
    labelled = predictions.derive(
        lambda part: (part.rows.labels, part.distribution(points, by_quadrature=by_quadrature))
    )
    return labelled.only()[1] if labelled.is_local else LazyCounts(labelled)
