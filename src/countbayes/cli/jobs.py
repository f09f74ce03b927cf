"""What each command does: read, fit, then print and write."""

import io
import shlex
import sys
from dataclasses import asdict, dataclass, replace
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
    model: Path | None = None
    report: Path | None = None

    def check(self, source: Source, *other_inputs: Path) -> None:
        """Refuse now what would otherwise fail after the fit."""
        tail_probabilities(self.level)
        options = {"--out": self.path, "--save": self.model, "--report": self.report}
        targets = {option: path for option, path in options.items() if path is not None}
        for option, path in targets.items():
            if any(_same_file(path, str(name)) for name in (source.source, *other_inputs)):
                raise InputError(f"{option} names the input file. Choose another name.")
            writing.check_writable(path)
        if len({path.resolve() for path in targets.values()}) < len(targets):
            raise InputError(f"Give {' and '.join(targets)} different files.")
        if self.path is not None:
            writing.writer_for(self.path)

    def keep(self, fit: Any, **findings: Any) -> None:
        if self.model is not None:
            cb.save(fit, self.model)
            tell(f"Saved the model to {self.model}.")
        if self.report is not None:
            with working("Writing the report"):
                command = shlex.join(["countbayes", *sys.argv[1:]])
                cb.report(fit, self.report, source=command, level=self.level, **findings)
            tell(f"Wrote the report to {self.report}.")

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
    output.keep(fit)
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
    adjust: str | None,
    by: str | None,
) -> None:
    output.check(source)
    check_between("fdr", fdr, 0, 1)
    chosen = specs.rate_prior(prior)
    kinds: dict[str, Kind] = dict.fromkeys([*ids, *filter(None, [by])], "text")
    formula, others = None, False
    if adjust is not None or by is not None:
        from countbayes.cli.formulas import formula_columns

        if weights is not None or truncated:
            raise InputError("--weights and --truncated do not work with --adjust or --by.")
        if by is not None and set(ids) - {by}:
            raise InputError("With --by the result has one row a unit, named by it. Drop --id.")
        response = count if count.isidentifier() else f"`{count}`"
        formula = f"{response} ~ {(adjust or '1').lstrip('~ ')}"
        named, others = formula_columns(formula, response=True)
        kinds |= named
    data = source.read(kinds | _numbers(count, exposure, weights), others=others)
    with working("Fitting"):
        fit: Any
        if formula is None:
            fit = cb.shrink(
                data[count],
                exposure=1 if exposure is None else data[exposure],
                weights=None if weights is None else data[weights],
                prior=chosen,
                truncated=truncated,
            )
        else:
            unused = [name for name in ids if name not in named and name != by]
            fit = cb.shrink_adjusted(
                formula, data.drop(columns=unused), exposure=exposure, by=by, prior=chosen
            )
        parts = [fit.summary(level=output.level)]
        if above is not None or below is not None:
            parts.append(fit.flag(above=above, below=below, fdr=fdr))
        if ranks:
            ranked = fit.ranks(level=output.level).add_prefix("rank_")
            parts.append(ranked.rename(columns={"rank_estimate": "rank"}))
    results, heading = pd.concat(parts, axis=1), fit.heading()
    if by is not None:
        data, ids = results.index.to_frame(), [by]
    elif ids:
        # Until now the labels were row numbers, so that messages point into the file.
        fit = replace(fit, labels=data.loc[results.index].set_index(ids).index)
    if formula is not None:
        heading += (
            fit.coefficients(level=output.level).to_string(float_format=format_number).split("\n")
        )
    output.keep(fit, above=above, below=below, fdr=fdr)
    output.deliver(heading, with_ids(data, ids, results), converged=fit.converged)


def with_ids(data: pd.DataFrame, ids: list[str], results: pd.DataFrame) -> pd.DataFrame:
    """An id keeps its name, so a result of the same name gives way."""
    first = data.loc[results.index, list(dict.fromkeys(ids))] if ids else results.index.to_frame()
    return pd.concat([first, results.rename(columns={n: f"{n}_result" for n in ids})], axis=1)


def _numbers(*names: str | None) -> dict[str, Kind]:
    return {name: "number" for name in names if name is not None}


def _same_file(path: Path, source: str) -> bool:
    try:
        return path.samefile("/dev/stdin" if source == "-" else Path(source).expanduser())
    except OSError:
        return False
