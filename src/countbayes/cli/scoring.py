"""`countbayes predict` and `score`: a saved model applied to a file's rows."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import countbayes as cb
from countbayes.cli.columns import numbers, unit_keys, with_ids
from countbayes.cli.files import Output, Source
from countbayes.cli.terminal import working
from countbayes.errors import InputError
from countbayes.tables.columns import exposure_column
from countbayes.tables.files.cells import Kind
from countbayes.tables.partitions import by_partition


def predict(
    model: Path, source: Source, output: Output, *, exposure: str | None, ids: list[str]
) -> None:
    """Deliver each row's predicted count under a saved model."""
    output.check(source, model)
    fit = cb.load(model)
    if not isinstance(fit, cb.RegressionFit | cb.ShrinkageFit):
        raise InputError("predict needs a model saved by `countbayes regress` or `shrink`.")
    keys = unit_keys(fit)
    ids = ids or keys
    kinds: dict[str, Kind] = dict.fromkeys([*ids, *keys], "text")
    if isinstance(fit, cb.RegressionFit | cb.AdjustedFit):
        kinds |= _columns(fit, exposure)
    elif exposure is None or not keys:
        raise InputError(
            "A shrinkage model predicts by id: fit it with --id, and give --exposure here."
        )
    kinds |= {} if exposure is None else {exposure: "number"}
    data = source.read(kinds, others=not kinds)
    with working("Predicting"):
        table = by_partition(partial(_predicted, fit, exposure, ids, output.level), data)
    heading = [f"Predicted counts, with {output.level:.0%} intervals", fit.heading()[0]]
    output.deliver(heading, table, converged=fit.converged)


def score(model: Path, source: Source, output: Output, *, exposure: str | None) -> None:
    """Print how well a saved regression predicts the file's counts."""
    output.check(source, model)
    fit = cb.load(model)
    if not isinstance(fit, cb.RegressionFit) or "formula" not in fit.recipe:
        raise InputError("score needs a model saved by `countbayes regress`.")
    table = scores_on(fit, source, exposure, output.level)
    heading = [f"Scores on {source.source}", fit.heading()[0]]
    output.deliver(heading, table, converged=fit.converged)


def scores_on(
    fit: "cb.RegressionFit", source: Source, exposure: str | None, level: float
) -> pd.DataFrame:
    """One row of scores. A model with a column of weights needs it in this file too."""
    from countbayes.tables.formulas.expressions import variables  # only regressions need formulaic
    from countbayes.tables.formulas.unread import response_of

    counted = variables(response_of(fit.recipe["formula"]).code)
    kinds = _columns(fit, exposure) | numbers(*counted, exposure, fit._model.reader.weights)
    data = source.read(kinds)
    with working("Scoring"):
        scores = fit.score(data, exposure=exposure, level=level)
    return scores.to_frame().T.astype({"rows": int})


def _columns(fit: Any, exposure: str | None) -> dict[str, Kind]:
    """Those that new rows need. A named exposure replaces the model's own column."""
    needed = fit.columns.items()
    return {name: kind for name, kind in needed if not exposure or name in fit.covariates}


def _predicted(
    fit: Any, exposure: str | None, ids: list[str], level: float, data: pd.DataFrame
) -> pd.DataFrame:
    sizes = None if exposure is None else data[exposure]
    keys = unit_keys(fit)
    if isinstance(fit, cb.RegressionFit):
        counts: Any = fit.predict(data[list(_columns(fit, exposure))], exposure=sizes)
    elif isinstance(fit, cb.AdjustedFit):
        counts = fit.predict(data, exposure=sizes, units=data[keys] if keys else None)
    else:
        sizes = exposure_column(sizes, len(data), data.index)
        counts = fit.posterior._counts_at(sizes, fit._positions(data[keys]))
    return with_ids(ids, data, counts.summary(level=level).set_axis(data.index))
