"""What each command does: read, fit, then print and write."""

import io
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import typer

import countbayes as cb
from countbayes.cli import specs
from countbayes.cli.terminal import NOT_CONVERGED, printable, tell, working
from countbayes.errors import InputError, check_between, tail_probabilities
from countbayes.results import format_number
from countbayes.tables import writing
from countbayes.tables.cells import Kind
from countbayes.tables.reading import read_columns

_MOST_PRINTED = 200


@dataclass(frozen=True)
class Source:
    source: str
    encoding: str
    separator: str | None
    decimal: str | None
    sheet: str | None
    keep_totals: bool

    def read(self, kinds: dict[str, Kind], *, others: bool = False) -> pd.DataFrame:
        with working("Reading"):
            return read_columns(kinds=kinds, others=others, **asdict(self))


@dataclass(frozen=True)
class Output:
    printed: str
    path: Path | None
    level: float

    def check(self, source: Source) -> None:
        """Refuse now what would otherwise fail after the fit."""
        tail_probabilities(self.level)
        if self.path is not None:
            if _same_file(self.path, source.source):
                raise InputError("--out names the input file. Choose another name.")
            writing.writer_for(self.path)

    def deliver(self, heading: list[str], table: pd.DataFrame, *, converged: bool) -> None:
        # The file comes first: a reader such as `head` may close standard output early.
        if self.path is not None:
            with working("Writing"):
                writing.write_table(table, self.path)
            tell(f"Wrote {len(table):,} rows to {self.path}.")
        if self.printed == "table":
            print_table(heading, table)
        else:
            text = writing.csv_text(table) if self.printed == "csv" else writing.json_text(table)
            typer.echo(text.encode(), nl=False)
        if not converged:
            raise typer.Exit(NOT_CONVERGED)


def print_table(heading: list[str], table: pd.DataFrame) -> None:
    shown = table if len(table) <= _MOST_PRINTED else table.head(20)
    with pd.option_context("display.unicode.east_asian_width", True):
        body = writing.map_text(shown, printable).to_string(
            index=False, float_format=format_number, na_rep="NA"
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console has every letter
    typer.echo("\n".join([*map(printable, heading), "", body]))
    if len(shown) < len(table):
        typer.echo(f"... and {len(table) - len(shown):,} more rows: --out or --format csv has all.")


def regress(
    source: Source,
    output: Output,
    formula: str,
    *,
    rate_ratios: bool,
    prior: list[str] | None,
    method: str,
    family: str,
    **options: Any,
) -> None:
    from countbayes.cli.formulas import formula_columns  # only this command needs formulaic

    output.check(source)
    options = {name: value for name, value in options.items() if value is not None}
    options.update(
        prior=specs.prior(prior), method=specs.method(method), family=specs.choice(family)
    )
    kinds, others = formula_columns(formula, response=True)
    for part in filter(options.get, ["zeros", "dispersion"]):
        named, rest = formula_columns(options[part], response=False)
        # A column that one formula removes and another uses is read as used.
        kinds |= {name: named[name] for name in named if kinds.get(name, "text") == "text"}
        others = others or rest
    kinds |= _numbers(options.get("exposure"), options.get("weights"))
    data = source.read(kinds, others=others)
    with working("Fitting"):
        fit = cb.regress(formula, data, **options)
        table = (fit.rate_ratios if rate_ratios else fit.summary)(level=output.level)
    heading = fit.heading() + ["Rate ratios: exp(coefficient)"] * rate_ratios
    output.deliver(heading, table.rename_axis("parameter").reset_index(), converged=fit.converged)


def shrink(
    source: Source,
    output: Output,
    *,
    count: str,
    exposure: str | None,
    ids: list[str],
    weights: str | None,
    prior: str,
    truncated: bool,
    above: float | None,
    below: float | None,
    fdr: float,
    ranks: bool,
) -> None:
    output.check(source)
    check_between("fdr", fdr, 0, 1)
    chosen = specs.rate_prior(prior)
    labels: dict[str, Kind] = dict.fromkeys(ids, "text")
    data = source.read(labels | _numbers(count, exposure, weights))
    with working("Fitting"):
        fit = cb.shrink(
            data[count],
            exposure=1 if exposure is None else data[exposure],
            weights=None if weights is None else data[weights],
            prior=chosen,
            truncated=truncated,
        )
        parts = [fit.summary(level=output.level)]
        if above is not None or below is not None:
            parts.append(fit.flag(above=above, below=below, fdr=fdr))
        if ranks:
            ranked = fit.ranks(level=output.level).add_prefix("rank_")
            parts.append(ranked.rename(columns={"rank_estimate": "rank"}))
    results = pd.concat(parts, axis=1)
    # An id keeps its name, so a result of the same name gives way.
    results = results.rename(columns={name: f"{name}_result" for name in labels})
    first = data[list(labels)] if labels else data.index.to_frame()
    output.deliver(fit.heading(), pd.concat([first, results], axis=1), converged=fit.converged)


def _numbers(*names: str | None) -> dict[str, Kind]:
    return {name: "number" for name in names if name is not None}


def _same_file(path: Path, source: str) -> bool:
    try:
        return path.samefile("/dev/stdin" if source == "-" else Path(source).expanduser())
    except OSError:
        return False
