"""`countbayes predict`: a saved model applied to a file's rows."""

from pathlib import Path
from typing import Any

import pandas as pd

import countbayes as cb
from countbayes.cli.jobs import Output, Source, with_ids
from countbayes.cli.terminal import working
from countbayes.errors import InputError
from countbayes.tables.cells import Kind
from countbayes.tables.columns import exposure_column, refuse_rows
from countbayes.tables.grouping import match_levels


def predict(
    model: Path, source: Source, output: Output, *, exposure: str | None, ids: list[str]
) -> None:
    output.check(source, model)
    fit = cb.load(model)
    kinds: dict[str, Kind] = dict.fromkeys(ids, "text")
    if isinstance(fit, cb.RegressionFit | cb.AdjustedFit):
        kinds |= fit.columns
        if exposure is not None:  # it replaces the model's own column
            kinds = {name: kinds[name] for name in [*ids, *fit.covariates]}
    elif not isinstance(fit, cb.ShrinkageFit):
        raise InputError("predict needs a model saved by `countbayes regress` or `shrink`.")
    data = source.read(
        kinds | ({} if exposure is None else {exposure: "number"}),
        others=not kinds and exposure is None,
    )
    with working("Predicting"):
        sizes = None if exposure is None else data[exposure]
        if isinstance(fit, cb.RegressionFit | cb.AdjustedFit):
            counts = fit.predict(
                data[[name for name in fit.columns if name in data]], exposure=sizes
            )
        else:
            counts = _next_period(fit, data[ids], sizes)
        lower, upper = counts.interval(output.level)
        columns = {"mean": counts.mean(), "sd": counts.std(), "lower": lower, "upper": upper}
        table = pd.DataFrame(columns | {"p_zero": counts.pmf(0)}, index=data.index)
    heading = [f"Predicted counts, with {output.level:.0%} intervals", fit.heading()[0]]
    output.deliver(heading, with_ids(data, ids, table), converged=fit.converged)


def _next_period(fit: Any, ids: pd.DataFrame, exposure: pd.Series | None) -> Any:
    if exposure is None:
        raise InputError("Name the column with each row's next exposure: --exposure COLUMN.")
    if fit.labels is None or list(fit.labels.names) != list(ids.columns) or ids.empty:
        raise InputError(
            "Rows are matched to a shrinkage model by their ids. Give `shrink` and `predict` the "
            "same --id."
        )
    if not fit.labels.is_unique:
        raise InputError("The model has repeated ids. Fit it with --by, to pool each unit's rows.")
    for name, values in ids.items():
        refuse_rows(values.isna().to_numpy(), values, name, ids.index, "Every row needs its id.")
    sizes = exposure_column(exposure, len(ids), ids.index)
    return fit.posterior.counts_at(sizes, match_levels(ids, fit.labels))
