"""The options of `countbayes shrink`."""

from typing import Annotated

import typer

from countbayes.cli.cluster import connected
from countbayes.cli.options import (
    Decimal,
    Encoding,
    Exposure,
    File,
    Format,
    Ids,
    KeepTotals,
    Level,
    Out,
    Printed,
    Report,
    Save,
    Scheduler,
    Separator,
    Sheet,
    Weights,
    option,
)
from countbayes.cli.terminal import guarded


def shrink(
    file: File,
    count: Annotated[str, option("COLUMN", "Each row's number of events.")],
    exposure: Exposure = None,
    ids: Ids = None,
    adjust: Annotated[
        str | None, option("TERMS", 'Allow for covariates, such as "age + C(region)".')
    ] = None,
    by: Annotated[
        list[str] | None, option("COLUMN", "Pool the rows of each unit. May be repeated.")
    ] = None,
    weights: Weights = None,
    prior: Annotated[
        str,
        option(
            "NAME",
            "auto, gamma, point_gamma[:AT], two_gamma, unimodal, npmle, "
            "exponential_mixture[:RATIO], or the fixed gamma:SHAPE,RATE.",
        ),
    ] = "auto",
    truncated: Annotated[
        bool | None,
        typer.Option(
            "--truncated/--no-truncated",
            help="Whether rows with a count of 0 were never recorded. Needed if zeros seem lost.",
        ),
    ] = None,
    reference: Annotated[
        float | None, option("RATE", "The rate to compare with; by default, the population's.")
    ] = None,
    above: Annotated[
        str | None,
        option(
            "RATE",
            "Flag the rows whose rate is higher than a number, or than 'reference'. "
            "With --adjust it is a relative rate, where 1 is as expected.",
        ),
    ] = None,
    below: Annotated[str | None, option("RATE", "The same for rates that are lower.")] = None,
    fdr: Annotated[float, option("P", "The false discovery rate among flagged rows.")] = 0.05,
    ranks: Annotated[bool, typer.Option("--ranks", help="Add ranks with intervals.")] = False,
    level: Level = 0.95,
    printed: Printed = Format.table,
    out: Out = None,
    save: Save = None,
    report: Report = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    keep_totals: KeepTotals = False,
    scheduler: Scheduler = None,
) -> None:
    """Estimate each row's rate, learning from all the rows.

    \b
    countbayes shrink districts.csv --count cases --exposure population --id district
    """
    with guarded(), connected(scheduler, file):
        from countbayes.cli import files, shrink_job
        from countbayes.cli.flags import Flags

        source = files.Source(file, encoding, separator, decimal, sheet, keep_totals)
        output = files.Output(printed, out, level, save, report)
        model = shrink_job.Model(
            count, exposure, weights, prior, truncated, reference, adjust, by or []
        )
        flags = Flags.of(above, below, fdr)
        shrink_job.run(source, output, model, flags, ids=ids or [], ranks=ranks)
