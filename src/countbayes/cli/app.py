"""The commands. NumPy and pandas load only once a command runs."""

from pathlib import Path
from typing import Annotated

import typer

import countbayes
from countbayes.cli.cluster import connected
from countbayes.cli.options import (
    Decimal,
    Encoding,
    File,
    Format,
    Ids,
    KeepTotals,
    Level,
    Out,
    Printed,
    Scheduler,
    Separator,
    Sheet,
    option,
)
from countbayes.cli.rate_commands import before_after, expected, pairs, shrink_columns
from countbayes.cli.regress_command import regress
from countbayes.cli.shrink_command import shrink
from countbayes.cli.terminal import guarded

# Plain help starts faster than Rich's, and leaves brackets in formulas alone.
app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None,
    pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]},
)  # fmt: skip


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"countbayes {countbayes.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Bayesian count regression and empirical Bayes rates.

    Exit status: 0 for success, 2 for bad input, 3 for a fit that did not converge.
    """


app.command()(regress)
app.command()(shrink)
app.command()(expected)
app.command()(pairs)
app.command()(before_after)
app.command()(shrink_columns)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by --save.")],
    file: File,
    exposure: Annotated[
        str | None, option("COLUMN", "The new rows' exposure. Default: the model's own column.")
    ] = None,
    ids: Ids = None,
    level: Level = 0.95,
    printed: Printed = Format.table,
    out: Out = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    keep_totals: KeepTotals = False,
    scheduler: Scheduler = None,
) -> None:
    """Predict each row's count from a saved model.

    \b
    countbayes predict claims.cb next_year.csv --id policy
    """
    with guarded(), connected(scheduler, file):
        from countbayes.cli import files, scoring

        source = files.Source(file, encoding, separator, decimal, sheet, keep_totals)
        output = files.Output(printed, out, level)
        scoring.predict(model, source, output, exposure=exposure, ids=ids or [])


@app.command()
def score(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by --save.")],
    file: File,
    exposure: Annotated[
        str | None, option("COLUMN", "The rows' exposure. Default: the model's own column.")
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
    """Score a saved regression on held-out rows.

    \b
    countbayes score claims.cb this_year.csv
    """
    with guarded():
        from countbayes.cli import files, scoring

        source = files.Source(file, encoding, separator, decimal, sheet, keep_totals)
        scoring.score(model, source, files.Output(printed, out, level), exposure=exposure)


@app.command()
def demo(seed: Annotated[int, option("N", "Another seed gives other data.")] = 0) -> None:
    """Run both jobs on simulated data, beside the truth."""
    with guarded():
        from countbayes.cli.demo import run

        run(seed)
