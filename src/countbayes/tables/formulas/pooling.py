"""Fix an encoder's levels and transforms from all the rows, in memory or in partitions."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_limit
from countbayes.numerics import Array
from countbayes.numerics.order_statistics import quantiles
from countbayes.numerics.shards import Shards
from countbayes.tables.formulas import expressions, quoting, splines
from countbayes.tables.formulas.encoding import Encoder, Labels, check_levels
from countbayes.tables.formulas.expressions import Categorical, Transform
from countbayes.tables.grouping import label_text
from countbayes.tables.partitions import stacked

_MAX_DISTINCT = 2_000_000
"""Distinct values are brought from all the partitions into one process."""
_STAND_IN_ROWS = 1000
"""Evenly spaced values that stand in for a column, more than any basis has columns."""

Data = TypeVar("Data")
Repeated = tuple[Data, Array | None]
"""Rows, and how many times each occurs; None for once."""


def learn_transforms(
    encoders: list[Encoder], shards: Shards[Any], rows_of: Callable[[Any], Repeated[pd.DataFrame]]
) -> None:
    """Record the knots, scalings and orders that the formulas take from the shards' rows."""
    for encoder in encoders:
        formula = encoder.formula
        learned = encoder.transforms
        for factor in (*formula.factors, *formula.offsets):
            for side in expressions.ordered_sides(factor.code):
                samples = shards.derive(rows_of).map(_first_value, factor.code, side, dict(learned))
                if isinstance(dtype := stacked(samples).dtype, pd.CategoricalDtype):
                    order = [label_text(level) for level in dtype.categories.tolist()]
                    learned[expressions.order_key(side)] = order
            for transform in expressions.transforms(factor.code):
                if transform.key not in learned:
                    values = shards.derive(rows_of).derive(_argument, transform, dict(learned))
                    learned[transform.key] = _state(transform, values)


def _first_value(rows: Repeated[pd.DataFrame], code: str, side: Any, state: dict[str, Any]) -> Any:
    return pd.Series(expressions.evaluate(code, rows[0][:1], state, side))


def _argument(
    rows: Repeated[pd.DataFrame], transform: Transform, state: dict[str, Any]
) -> Repeated[Array]:
    """Values that are not finite teach nothing, and are refused when their rows are encoded."""
    frame, repeats = rows
    values = transform.argument(frame, state)
    return _where((values, repeats), np.isfinite(values))


def _where(column: Repeated[Array], kept: Array) -> Repeated[Array]:
    values, repeats = column
    return column if kept.all() else (values[kept], None if repeats is None else repeats[kept])


def _totals(column: Repeated[Array], *terms: Array) -> list[Any]:
    """The number of rows, then each term's sum over them."""
    values, repeats = column
    times = np.ones(len(values)) if repeats is None else repeats
    return [times.sum(), *(times @ term for term in terms)]


def learn_levels(
    encoders: list[Encoder], header: pd.DataFrame, frames: Shards[pd.DataFrame]
) -> None:
    """`header` gives the types of the frames' columns."""
    # Plain columns of numbers need no pass.
    plain = {quoting.quote(name) for name, dtype in header.dtypes.items() if dtype.kind in "iuf"}
    factors = [factor for encoder in encoders for factor in encoder.formula.factors]
    found: Labels = {factor.name: "number" for factor in factors}
    if any(factor.code not in plain for factor in factors):
        found = frames.reduce(_labels, _merge_labels, encoders)
    for encoder in encoders:
        encoder.learn_labels(found)


def _labels(frame: pd.DataFrame, encoders: list[Encoder]) -> Labels:
    surveys = (encoder.distinct_labels(frame) for encoder in encoders if len(frame))
    return {name: labels for survey in surveys for name, labels in survey.items()}


def _merge_labels(surveys: list[Labels]) -> Labels:
    surveys = [survey for survey in surveys if survey]
    merged: Labels = {}
    for name in surveys[0] if surveys else ():
        found = [survey[name] for survey in surveys]
        parts = [labels for labels in found if isinstance(labels, Categorical)]
        if 0 < len(parts) < len(surveys):
            raise InputError(
                f"{name!r} holds text in some partitions and numbers in others. Give it one type."
            )
        merged[name] = parts[0]._replace(values=_union(name, parts)) if parts else found[0]
    return merged


def _union(name: str, parts: list[Categorical]) -> pd.Series:
    union = stacked([part.values for part in parts]).drop_duplicates()
    check_levels(name, len(union))
    return union


def _state(transform: Transform, column: Shards[Repeated[Array]]) -> dict[str, Any]:
    """What formulaic's transform would have recorded; on a stand-in it shows the state's form."""
    ranges = np.array(column.map(_range))
    low = ranges[:, 0].min()
    high = ranges[:, 1].max()
    if not low <= high:
        raise InputError(f"{transform.key} is given no finite value. Change its argument.")
    period = _period(transform, column, low) if transform.name == "cc" else None
    high = high if period is None else low + period
    state: dict[str, Any] = {}
    transform.bound(state)(np.linspace(low, high, _STAND_IN_ROWS))
    if "alpha" in state:
        return _recurrence(column, len(state["alpha"]))
    if "knots" in state:
        return _spline(transform, column, state, even=period is not None)
    if transform.options.get("center", True) is True:
        state["center"] = _recurrence(column, 1)["alpha"][0]
    if transform.name == "scale" and transform.options["scale"] is True:
        centre = state["center"] or 0
        rows, squares = column.sum(lambda part: _totals(part, (part[0] - centre) ** 2))
        state["scale"] = np.sqrt(squares / (rows - state["ddof"]))
    return state


def _range(column: Repeated[Array]) -> tuple[float, float]:
    return column[0].min(initial=np.inf), column[0].max(initial=-np.inf)


def _period(transform: Transform, column: Shards[Repeated[Array]], low: float) -> float | None:
    """The given one or, for whole numbers, their range and one more step: 12 for months 1 to 12."""
    options = transform.options
    if options["lower_bound"] is not None or options["upper_bound"] is not None:
        if transform.period is not None:
            raise InputError(f"Give {transform.key} a period or its bounds, not both.")
        return None
    if transform.period is not None:
        return transform.period
    whole, steps, spans = zip(*column.map(_lattice, low), strict=True)
    return float(max(spans) + np.gcd.reduce(steps)) if all(whole) and any(spans) else None


def _lattice(column: Repeated[Array], low: float) -> tuple[bool, int, int]:
    """Whether the values are whole steps above `low`; the longest such step; and the farthest."""
    distances = column[0] - low
    whole = distances.astype(np.int64)
    return bool(np.all(whole == distances)), int(np.gcd.reduce(whole)), int(whole.max(initial=0))


def _recurrence(column: Shards[Repeated[Array]], degree: int) -> dict[str, Any]:
    """The coefficients of the orthogonal polynomials, by Stieltjes' procedure: a pass a degree."""
    alpha: list[float] = []
    norms: list[float] = []
    for _ in range(degree + 1):
        _, norm, moment = column.sum(_next_polynomial, tuple(alpha), tuple(norms))
        alpha.append(moment / norm)
        norms.append(norm)
    return {"alpha": dict(enumerate(alpha[:-1])), "norms2": dict(enumerate(norms))}


def _next_polynomial(
    column: Repeated[Array], alpha: tuple[float, ...], norms: tuple[float, ...]
) -> list[Any]:
    x = column[0]
    before = np.zeros(len(x))
    current = np.ones(len(x))
    for k, centre in enumerate(alpha):
        before, current = current, (x - centre) * current - norms[k] / norms[k - 1] * before
    return _totals(column, current**2, x * current**2)


def _spline(
    transform: Transform, column: Shards[Repeated[Array]], form: dict[str, Any], *, even: bool
) -> dict[str, Any]:
    """Knots lie at even quantiles, so a stand-in made of those quantiles gives the same ones.

    Round a known cycle they are `even`, as in the `form`.
    """
    options = transform.options
    state = form
    low = form["lower_bound"]
    high = form["upper_bound"]
    if options["knots"] is None and not even:
        inside = column
        if transform.name != "bs" or options["extrapolation"] != "extend":
            inside = column.derive(lambda part: _where(part, (part[0] >= low) & (part[0] <= high)))
        levels = np.linspace(0, 1, max(2, len(set(form["knots"]))))
        if transform.name == "bs":
            stand_in = quantiles(inside, levels)
        else:  # cubic regression splines count each value once
            merge = partial(_distinct, transform.key)
            stand_in = np.quantile(inside.reduce(lambda part: np.unique(part[0]), merge), levels)
        state = {"lower_bound": low, "upper_bound": high}
        transform.bound(state)(stand_in)
    if isinstance(options.get("constraints"), str):
        rows, *totals = column.sum(_basis_totals, transform, state | {"constraints": None})
        state["constraints"] = np.array([totals]) / rows
    is_free = (
        options["include_intercept"] if transform.name == "bs" else state["constraints"] is None
    )
    return state | {"is_partition": bool(is_free) and options["extrapolation"] != "zero"}


def _distinct(name: str, parts: list[Array]) -> Array:
    distinct = np.unique(np.concatenate(parts))
    way_out = "On Dask, give its knots=, or use bs()."
    check_limit(f"distinct values in {name}", len(distinct), _MAX_DISTINCT, way_out)
    return distinct


def _basis_totals(
    column: Repeated[Array], transform: Transform, state: dict[str, Any]
) -> list[Any]:
    return _totals(column, *splines.in_blocks(transform.bound(state), column[0]).values())
