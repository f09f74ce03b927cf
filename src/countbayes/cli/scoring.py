"""`countbayes predict`: a saved model applied to a file's rows."""

from pathlib import Path
from typing import Any

import pandas as pd

import countbayes as cb
from countbayes.cli.jobs import Output, Source, with_ids
from countbayes.cli.terminal import working
from countbayes.errors import InputError
from countbayes.tables.cells import Kind
from countbayes.tables.columns import exposure_column


def predict(
    model: Path, source: Source, output: Output, *, exposure: str | None, ids: list[str]
) -> None:
    output.check(source, model)
    fit = cb.load(model)
    if not isinstance(fit, cb.RegressionFit | cb.ShrinkageFit):
        raise InputError("predict needs a model saved by `countbayes regress` or `shrink`.")
    keys = _keys(fit)
    ids = ids or keys
    kinds: dict[str, Kind] = dict.fromkeys([*ids, *keys], "text")
    if isinstance(fit, cb.RegressionFit | cb.AdjustedFit):
        # A named exposure replaces the model's own column.
        kinds |= {
            name: kind
            for name, kind in fit.columns.items()
            if not exposure or name in fit.covariates
        }
    elif exposure is None or not keys:
        raise InputError(
            "A shrinkage model predicts by id: fit it with --id, and give --exposure here."
        )
    kinds |= {} if exposure is None else {exposure: "number"}
    data = source.read(kinds, others=not kinds)
    with working("Predicting"):
        sizes = None if exposure is None else data[exposure]
        if isinstance(fit, cb.RegressionFit):
            counts = fit.predict(
                data[[name for name in fit.columns if name in kinds]], exposure=sizes
            )
        elif isinstance(fit, cb.AdjustedFit):
            counts = fit.predict(data, exposure=sizes, units=data[keys] if keys else None)
        else:
            counts = fit.posterior.counts_at(
                exposure_column(sizes, len(data), data.index), fit.places(data[keys])
            )
        lower, upper = counts.interval(output.level)
        columns = {"mean": counts.mean(), "sd": counts.std(), "lower": lower, "upper": upper}
        table = pd.DataFrame(columns | {"p_zero": counts.pmf(0)}, index=data.index)
    heading = [f"Predicted counts, with {output.level:.0%} intervals", fit.heading()[0]]
    output.deliver(heading, with_ids(data, ids, table), converged=fit.converged)


def _keys(fit: Any) -> list[str]:
    """The columns that --id or --by made the labels of a shrinkage model's units."""
    labels = getattr(fit, "labels", None)
    return [] if labels is None else [name for name in labels.names if name not in (None, "row")]
