"""The commands that come before and after `countbayes shrink`: read, work, then print and write."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

import countbayes as cb
from countbayes.cli import meanings
from countbayes.cli.columns import numbers, unit_keys, with_ids
from countbayes.cli.files import Output, Source
from countbayes.cli.terminal import working
from countbayes.errors import InputError
from countbayes.shrinkage.data.names import ColumnNames
from countbayes.tables.files.cells import Kind


def expected(
    source: Source, output: Output, count: str, exposure: str, strata: list[str], by: list[str]
) -> None:
    """`countbayes expected`."""
    output.check(source)
    data = source.read_whole(_labels(*by, *strata) | numbers(count, exposure))
    table = cb.expected_counts(data, count=count, exposure=exposure, strata=strata, by=by)
    heading = [f"Expected {count} of {len(table):,} units, standardised by {', '.join(strata)}"]
    _deliver(output, heading, table, meanings.EXPECTED)


def pairs(
    source: Source, output: Output, report: str, first: str, second: str, strata: list[str]
) -> None:
    """`countbayes pairs`."""
    output.check(source)
    data = source.read_whole(_labels(report, first, second, *strata))
    with working("Counting"):
        table = cb.pair_counts(data, report=report, first=first, second=second, strata=strata)
    within = f", expected within {', '.join(strata)}" if strata else ""
    heading = [f"{len(table):,} pairs in {data[report].nunique():,} reports{within}"]
    _deliver(output, heading, table, meanings.PAIRS)


def before_after(
    model: Path, source: Source, output: Output, count: str | None, exposure: str | None
) -> None:
    """`countbayes before-after`."""
    output.check(source, model)
    fit = cb.load(model)
    if not isinstance(fit, cb.ShrinkageFit) or not (keys := unit_keys(fit)):
        raise InputError(
            "before-after needs a model that `countbayes shrink` saved with --id or --by."
        )
    names = ColumnNames(count or fit._names.counts, exposure or fit._names.exposure)
    if names.counts is None:
        raise InputError("The model does not know its column of counts. Name it with --count.")
    kinds = _labels(*keys)
    if isinstance(fit, cb.AdjustedFit):
        kinds |= {name: kind for name, kind in fit.columns.items() if name in fit.covariates}
    data = source.read_whole(kinds | numbers(*names))
    found = replace(fit, _names=names).before_after(
        data, exposure=names.exposure, level=output.level
    )
    treated = len(data[keys].drop_duplicates())
    heading = [f"Before and after, for {treated:,} of {len(fit.counts):,} units", fit.heading()[0]]
    explained = meanings.of_before_after(output.level)
    output.deliver(heading, found.to_frame().T, converged=fit.converged, explained=explained)


def shrink_columns(file: str, output: Output, layer: str | None, exposure: str | None) -> None:
    """`countbayes shrink-columns`."""
    output.check(Source(file, "utf-8", None, None, None, keep_totals=True))
    fits = cb.shrink_columns(file, exposure, layer=layer)
    output.keep(fits)
    _deliver(output, fits.heading(), fits.summary(), meanings.COLUMNS, fits.converged)


def _labels(*names: str) -> dict[str, Kind]:
    return dict.fromkeys(names, "text")


def _deliver(
    output: Output,
    heading: list[str],
    table: pd.DataFrame,
    explained: dict[str, str],
    converged: bool = True,
) -> None:
    """With the index as the first columns."""
    labels = table.index.to_frame(index=False)
    whole = with_ids(list(labels), labels, table.reset_index(drop=True))
    explained = meanings.beside_labels(explained, list(labels))
    output.deliver(heading, whole, converged=converged, explained=explained)
