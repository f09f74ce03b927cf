"""The options of the commands that come before and after `countbayes shrink`."""

from pathlib import Path
from typing import Annotated

import typer

from countbayes.cli.options import (
    Decimal,
    Encoding,
    File,
    Format,
    KeepTotals,
    Level,
    Out,
    Printed,
    Separator,
    Sheet,
    option,
)
from countbayes.cli.terminal import guarded

_USUAL_LEVEL = 0.95
"""For tables that have no intervals."""


def expected(
    file: File,
    count: Annotated[str, option("COLUMN", "Each row's number of events.")],
    exposure: Annotated[str, option("COLUMN", "Each row's population or time.")],
    strata: Annotated[list[str], option("COLUMN", "Such as age or sex. May be repeated.")],
    by: Annotated[list[str], option("COLUMN", "Names the units. May be repeated.")],
    printed: Printed = Format.table,
    out: Out = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    keep_totals: KeepTotals = False,
) -> None:
    """Find each unit's expected count, by indirect standardisation.

    \b
    countbayes expected lung.csv --count cases --exposure population --strata age --by county
    """
    with guarded():
        from countbayes.cli import files, rate_jobs

        source = files.Source(file, encoding, separator, decimal, sheet, keep_totals)
        output = files.Output(printed, out, _USUAL_LEVEL)
        rate_jobs.expected(source, output, count, exposure, strata, by)


def pairs(
    file: File,
    report: Annotated[str, option("COLUMN", "Identifies the report that a row belongs to.")],
    first: Annotated[str, option("COLUMN", "The first of a pair, such as the drug.")],
    second: Annotated[str, option("COLUMN", "The second, such as the adverse event.")],
    strata: Annotated[
        list[str] | None, option("COLUMN", "Such as sex or year. May be repeated.")
    ] = None,
    printed: Printed = Format.table,
    out: Out = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    sheet: Sheet = None,
) -> None:
    """Count the reports of each drug-event pair, and those expected by chance.

    \b
    countbayes pairs reports.csv --report id --first drug --second event --out pairs.csv
    """
    with guarded():
        from countbayes.cli import files, rate_jobs

        # Reports hold no amounts, so no row can be a total of others.
        source = files.Source(file, encoding, separator, None, sheet, keep_totals=True)
        output = files.Output(printed, out, _USUAL_LEVEL)
        rate_jobs.pairs(source, output, report, first, second, strata or [])


def before_after(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="The earlier period, saved by `shrink --save`.")
    ],
    file: File,
    count: Annotated[
        str | None, option("COLUMN", "The later counts. Default: the model's own column.")
    ] = None,
    exposure: Annotated[
        str | None, option("COLUMN", "The later exposure. Default: the model's own column.")
    ] = None,
    level: Level = 0.95,
    printed: Printed = Format.table,
    out: Out = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    keep_totals: KeepTotals = False,
) -> None:
    """Compare treated units' later counts with what they would have had.

    \b
    countbayes before-after before.cb treated_sites.csv
    """
    with guarded():
        from countbayes.cli import files, rate_jobs

        source = files.Source(file, encoding, separator, decimal, sheet, keep_totals)
        rate_jobs.before_after(model, source, files.Output(printed, out, level), count, exposure)


def shrink_columns(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An .h5ad file or a 10x folder.")],
    layer: Annotated[str | None, option("NAME", "The layer that holds the raw counts.")] = None,
    exposure: Annotated[
        str | None, option("COLUMN", "A column of obs. Default: each cell's total count.")
    ] = None,
    printed: Printed = Format.table,
    out: Out = None,
    save: Annotated[Path | None, option("PATH", "Also save the fits, for cb.load.")] = None,
) -> None:
    """Estimate each gene's mean and spread, without the noise of counting.

    \b
    countbayes shrink-columns filtered_feature_bc_matrix --out genes.csv
    """
    with guarded():
        from countbayes.cli import files, rate_jobs

        output = files.Output(printed, out, _USUAL_LEVEL, save)
        rate_jobs.shrink_columns(file, output, layer, exposure)
