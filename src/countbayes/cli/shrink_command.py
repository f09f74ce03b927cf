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
    Neighbours,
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
    strata: Annotated[
        list[str] | None,
        option("COLUMN", "With --by, compare with the counts expected by strata. May be repeated."),
    ] = None,
    dispersion: Annotated[
        str | None, option("TERMS", 'With --adjust, let the spread vary, as by "log(length)".')
    ] = None,
    neighbours: Neighbours = None,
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
    components: Annotated[
        bool,
        typer.Option(
            "--truncated-components", help="Truncate each gamma, as DuMouchel and openEBGM do."
        ),
    ] = False,
    per: Annotated[
        float | None,
        option("N", "Rates, thresholds and the reference are per this much exposure, as 100000."),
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
    excess: Annotated[
        bool, typer.Option("--excess", help="Add the events beyond the reference, and their rank.")
    ] = False,
    ebgm: Annotated[bool, typer.Option("--ebgm", help="Add EBGM, EB05 and EB95.")] = False,
    compare: Annotated[
        tuple[str, str] | None, option("A B", "Also give the ratio of two units' rates.")
    ] = None,
    only_flagged: Annotated[
        bool, typer.Option("--only-flagged", help="Keep the flagged rows, or --ebgm's signals.")
    ] = False,
    sort: Annotated[
        str | None, option("COLUMN", "Sort from the highest down; labels and ranks from the first.")
    ] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Sort the other way.")] = False,
    level: Level = 0.95,
    printed: Printed = Format.table,
    out: Out = None,
    save: Save = None,
    report: Report = None,
    title: Annotated[str | None, option("TEXT", "The heading of the report and the table.")] = None,
    event: Annotated[str | None, option("WORD", "What is counted, such as deaths.")] = None,
    unit: Annotated[str | None, option("WORD", "What a row is, such as county.")] = None,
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
        from countbayes.cli.league import Layout, Wording

        source = files.Source(file, encoding, separator, decimal, sheet, keep_totals)
        output = files.Output(printed, out, level, save, report)
        wording = Wording(title, per, event, unit)
        # Relative rates have no exposure to be multiplied by.
        typed_per = 1 if adjust is not None else wording.multiplier
        model = shrink_job.Model(
            count=count,
            exposure=exposure,
            weights=weights,
            prior=prior,
            truncated=shrink_job.truncation(truncated, components),
            reference=None if reference is None else reference / typed_per,
            adjust=adjust,
            dispersion=dispersion,
            neighbours=neighbours,
            by=by or [],
            strata=strata or [],
        )
        flags = Flags.of(above, below, fdr, typed_per)
        layout = Layout(ranks, excess, ebgm, compare, only_flagged, sort, reverse)
        shrink_job.run(source, output, model, flags, layout, wording, ids=ids or [])
