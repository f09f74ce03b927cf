"""Leave-one-out predictive accuracy, by Pareto-smoothed importance sampling."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError, listed, warn
from countbayes.inference import importance
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import map_rows
from countbayes.regression.results.cavity import Cavity
from countbayes.regression.results.criteria import Training
from countbayes.regression.results.latent import Draws
from countbayes.results import Result

# Above it, importance sampling needs impractically many draws (Vehtari and others 2024).
PARETO_LIMIT = 0.7
_MOST_NAMED = 8
# Above this leverage a row's importance weights have too long a tail.
_HIGH_LEVERAGE = 0.3
# These leave 20 in the tail that is smoothed.
_FEWEST_DRAWS = 100


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut(Result):
    """Leave-one-out predictive accuracy, as `RegressionFit.loo` returns it."""

    elpd: float
    """The sum over rows of the log predictive probability of each, fitted without it."""
    se: float
    """The standard error of `elpd`."""
    effective_parameters: float
    """How much higher that sum is with the rows left in."""
    _flagged: int
    _pointwise: Shards[pd.DataFrame]

    @property
    def pointwise(self) -> pd.DataFrame:
        """Each fitted row's `count`, `weight`, `elpd` and `pareto_k`, and whether it is `flagged`.

        A row is flagged, with a warning, if its Pareto k is above 0.7.
        """
        return self._pointwise.table(lambda table: table.drop(columns="within"))

    def heading(self) -> list[str]:
        """The line printed above the summary, with the number of flagged rows."""
        return [f"Leave-one-out; {self._flagged} rows flagged as unreliable"]

    def summary(self) -> pd.DataFrame:
        """A frame of one row: `elpd`, `se` and `effective_parameters`."""
        names = ("elpd", "se", "effective_parameters")
        return pd.DataFrame({name: [getattr(self, name)] for name in names})


def _powers(values: Any, weights: Any) -> Array:
    return np.array([weights.sum(), weights @ values, weights @ values**2])


def _sum_and_error(powers: Array) -> tuple[float, float]:
    weight, summed, squares = powers
    return float(summed), float(np.sqrt(max(squares - summed**2 / weight, 0)))


def sum_and_error(values: Array, weights: Array) -> tuple[float, float]:
    """The weighted sum of the rows' values, and its standard error."""
    return _sum_and_error(_powers(values, weights))


def leave_one_out(training: Shards[Training], draws: Draws, cavity: Cavity | None) -> LeaveOneOut:
    """A model with terms has a `cavity`, which serves the rows that sampling cannot."""
    if len(draws.parameters) < _FEWEST_DRAWS:
        raise InputError(
            f"Leave-one-out needs at least {_FEWEST_DRAWS} draws. Fit again with more."
        )
    pointwise = training.derive(_pointwise, draws, cavity)
    powers, within, flagged, labels = pointwise.sum(_sums)
    if flagged:
        rest = f" and {flagged - _MOST_NAMED:,} more" if flagged > _MOST_NAMED else ""
        warn(
            f"Leave-one-out is unreliable (Pareto k above {PARETO_LIMIT}) for the influential rows "
            f"{listed(labels[:_MOST_NAMED])}{rest}. Check them, or try a family with a longer tail."
        )
    elpd, error = _sum_and_error(powers)
    return LeaveOneOut(elpd, error, float(within - elpd), int(flagged), pointwise)


def _pointwise(training: Training, draws: Draws, cavity: Cavity | None) -> pd.DataFrame:
    """`within` is the log predictive probability with the row left in."""
    problem, predictions = training
    used = training.used
    counts = problem.observed.counts
    raw = predictions.raw(draws)

    def block(part: slice) -> Array:
        values = predictions.components(raw, used[part]).log_pmf(counts[part, None])
        top = values.max(1)
        within = top + np.log(np.exp(values - top[:, None]).mean(1))
        return np.column_stack([*importance.leave_one_out(values), within])

    table = map_rows(block, len(used), raw.width) if len(used) else np.empty((0, 3))
    elpd, shape, within = table.T
    if cavity is not None:
        is_replaced = (cavity.leverage > _HIGH_LEVERAGE) | (shape > PARETO_LIMIT)
        elpd = np.where(is_replaced, cavity.log_probability, elpd)
        shape = np.where(is_replaced, np.nan, shape)
    columns = {"count": counts, "weight": problem.likelihood.row_weights, "elpd": elpd}
    columns |= {"pareto_k": shape, "flagged": shape > PARETO_LIMIT, "within": within}
    return pd.DataFrame(columns, index=predictions.rows.labels[used])


def _sums(table: pd.DataFrame) -> list[Any]:
    weights, elpd, within, flagged = (
        table[name].to_numpy() for name in ("weight", "elpd", "within", "flagged")
    )
    named = table.index[flagged][:_MOST_NAMED].tolist()
    return [_powers(elpd, weights), weights @ within, flagged.sum(), named]
