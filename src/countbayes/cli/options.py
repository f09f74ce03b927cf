"""Arguments and options that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class Format(StrEnum):
    """How the table is printed."""

    table = "table"
    csv = "csv"
    json = "json"


def option(metavar: str, text: str, *names: str) -> Any:
    """An option whose help shows `metavar` for its value."""
    return typer.Option(*names, metavar=metavar, help=text)


File = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="CSV or other delimited text, gzip, xlsx, Parquet or a folder of it; - is stdin.",
    ),
]
Exposure = Annotated[str | None, option("COLUMN", "Each row's time, population or expected count.")]
Neighbours = Annotated[
    str | None, option("FILE", "For spatial(area): pairs of areas that touch, one pair a row.")
]
Weights = Annotated[str | None, option("COLUMN", "How many times each row occurs.")]
Level = Annotated[float, option("P", "The probability inside each interval.")]
Printed = Annotated[Format, typer.Option("--format", help="A table for people, or for programs.")]
Out = Annotated[
    Path | None,
    option("PATH", "Also write the table: .csv, .csv.gz, .tsv, .json, .xlsx, .parquet."),
]
Save = Annotated[Path | None, option("PATH", "Also save the model, for `countbayes predict`.")]
Report = Annotated[Path | None, option("PATH", "Also write a one-page HTML report.")]
Ids = Annotated[
    list[str] | None, option("COLUMN", "Labels to copy to the result. May be repeated.", "--id")
]
Encoding = Annotated[str, option("NAME", "The file's text encoding, such as cp1252 or utf-16.")]
Separator = Annotated[str | None, option("CHAR", "A character, tab or space. Found if left out.")]
Decimal = Annotated[str | None, option("MARK", "The decimal mark, . or , where it is in doubt.")]
Sheet = Annotated[str | None, option("NAME", "The workbook's sheet, which may be a hidden one.")]
KeepTotals = Annotated[
    bool, typer.Option("--keep-totals", help="Keep rows that look like totals of other rows.")
]
Scheduler = Annotated[
    str | None, option("ADDRESS", "Work on a folder of Parquet files with this Dask cluster.")
]
Seed = Annotated[int | None, option("N", "Makes random results repeatable.")]
