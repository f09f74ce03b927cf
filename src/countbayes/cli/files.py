"""Where a command's rows come from, and where its results go."""

import io
import os
import shlex
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import typer

import countbayes as cb
from countbayes.cli import meanings
from countbayes.cli.terminal import NOT_CONVERGED, printable, tell, working
from countbayes.errors import InputError, tail_probabilities
from countbayes.results import format_number
from countbayes.tables.files import replacing, writing
from countbayes.tables.files.cells import Kind
from countbayes.tables.files.paths import expanded
from countbayes.tables.files.reading import read_columns
from countbayes.tables.frames import is_dask

_MOST_PRINTED = 200


@dataclass(frozen=True)
class Source:
    """An input file or folder, with the options that say how to read it."""

    source: str
    encoding: str
    separator: str | None
    decimal: str | None
    sheet: str | None
    keep_totals: bool

    @property
    def is_folder(self) -> bool:
        """Whether the source is a folder of Parquet files."""
        return expanded(self.source).is_dir()

    def read(self, kinds: dict[str, Kind], *, others: bool = False) -> pd.DataFrame:
        """The columns named in `kinds` and, with `others`, the rest too."""
        with working("Reading"):
            return read_columns(kinds=kinds, others=others, **asdict(self))

    def read_whole(self, kinds: dict[str, Kind], *, others: bool = False) -> pd.DataFrame:
        """As `read`, but in this process even if the source is a folder."""
        table = self.read(kinds, others=others)
        return table.compute() if is_dask(table) else table

    def with_other_columns(self, table: pd.DataFrame, kinds: dict[str, Kind]) -> pd.DataFrame:
        """With the rest of a single file's columns, unless a fault in them prevents that."""
        if expanded(self.source).is_file():
            with suppress(InputError), warnings.catch_warnings(action="ignore"):
                whole = self.read(kinds, others=True)
                return table.join(whole.drop(columns=table.columns))
        return table


@dataclass
class Output:
    """Where a command's table, model and report go, and in which format."""

    printed: str
    path: Path | None
    level: float
    model: Path | None = None
    report: Path | None = None

    def __post_init__(self) -> None:
        # Windows' shells leave a leading ~ to the program.
        self.path = self.path and expanded(self.path)
        self.model = self.model and expanded(self.model)
        self.report = self.report and expanded(self.report)

    def check(self, source: Source, *other_inputs: Path) -> None:
        """Refuse now what would otherwise fail after the fit."""
        tail_probabilities(self.level)
        options = {"--out": self.path, "--save": self.model, "--report": self.report}
        targets = {option: path for option, path in options.items() if path is not None}
        for option, path in targets.items():
            if any(_same_file(path, str(name)) for name in (source.source, *other_inputs)):
                raise InputError(f"{option} names the input file. Choose another name.")
            if _is_standard_output(path):
                raise InputError(
                    f"{option} names standard output, where the table goes. Name a file."
                )
            if source.is_folder and expanded(source.source).resolve() in path.resolve().parents:
                raise InputError(f"{option} lies inside the input folder. Choose another place.")
        if len({path.resolve() for path in targets.values()}) < len(targets):
            raise InputError(f"Give {' and '.join(targets)} different files.")
        for path in filter(None, [self.model, self.report]):
            replacing.check_writable(path)
        if self.path is not None:
            to_folder = source.is_folder and not self.path.suffix
            (replacing.check_new_folder if to_folder else writing.writer_for)(self.path)

    def keep(self, fit: Any, **findings: Any) -> None:
        """Write the model and the report, if they were asked for."""
        if self.model is not None:
            cb.save(fit, self.model)
            tell(f"Saved the model to {self.model}.")
        if self.report is not None:
            with working("Writing the report"):
                command = shlex.join(["countbayes", *sys.argv[1:]])
                cb.report(fit, self.report, source=command, level=self.level, **findings)
            tell(f"Wrote the report to {self.report}.")

    def deliver(
        self,
        heading: list[str],
        table: pd.DataFrame,
        *,
        converged: bool,
        explained: Mapping[str, str] | None = None,
    ) -> None:
        """Write and print. `explained` says what the columns mean, where the usual words do not."""
        # The file comes first: a reader such as `head` may close standard output early.
        to_folder = self.path is not None and not self.path.suffix
        if self.path is not None and to_folder:
            with working("Writing"):
                writing.write_folder(table, self.path)
            tell(f"Wrote Parquet files to {self.path}.")
        if is_dask(table) and (self.printed != "table" or (self.path and not to_folder)):
            with working("Collecting"):
                table = table.compute()
        if self.path is not None and not to_folder:
            with working("Writing"):
                known = meanings.usual(self.level) if explained is None else explained
                writing.write_table(table, self.path, writing.Notes(heading, known))
            tell(f"Wrote {len(table):,} rows to {self.path}.")
        if self.printed == "table":
            print_table(heading, table)
        else:
            text = writing.csv_text(table) if self.printed == "csv" else writing.json_text(table)
            typer.echo(text.encode(), nl=False)
        if not converged:
            raise typer.Exit(NOT_CONVERGED)


def print_table(heading: list[str], table: pd.DataFrame) -> None:
    """Print the heading and the table, of which a long one shows its first rows."""
    lazy = is_dask(table)
    table = _first_partitions(table) if lazy else table
    shown = table if len(table) <= _MOST_PRINTED else table.head(20)
    with pd.option_context("display.unicode.east_asian_width", True):
        body = writing.map_text(writing.times_as_text(shown), printable).to_string(
            index=False, float_format=format_number, na_rep="NA"
        )
    body = body if len(shown) else "There are no rows to show."
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console has every letter
    typer.echo("\n".join([*map(printable, heading), "", body]))
    if len(shown) < len(table):
        rest = "more" if lazy else f"{len(table) - len(shown):,} more"
        typer.echo(f"... and {rest} rows: --out or --format csv has all.")


def _first_partitions(table: Any) -> pd.DataFrame:
    """Just enough to print, so that the rest is never computed."""
    parts: list[pd.DataFrame] = []
    for part in table.partitions:
        parts.append(
            part.map_partitions(
                pd.DataFrame.head, _MOST_PRINTED + 1, meta=part._meta, enforce_metadata=False
            ).compute()
        )
        if sum(map(len, parts)) > _MOST_PRINTED:
            break
    return pd.concat(parts)


def _same_file(path: Path, source: str) -> bool:
    try:
        return path.samefile("/dev/stdin" if source == "-" else expanded(source))
    except OSError:
        return False


def _is_standard_output(path: Path) -> bool:
    """A terminal or the null device can take both outputs; in a file or a pipe they would clash."""
    try:
        is_same = os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except (OSError, AttributeError):  # no such file yet, or standard output is closed
        return False
    return is_same and not path.is_char_device()
