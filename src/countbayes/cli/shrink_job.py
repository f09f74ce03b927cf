"""`countbayes shrink`: read, fit, then print and write."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

import countbayes as cb
from countbayes.cli import specs
from countbayes.cli.columns import numbers, with_ids
from countbayes.cli.files import Output, Source
from countbayes.cli.flags import Flags
from countbayes.cli.terminal import tell, working
from countbayes.errors import InputError, listed, warn
from countbayes.results import format_number
from countbayes.tables.cells import Kind
from countbayes.tables.frames import is_dask
from countbayes.tables.partitions import by_partition


@dataclass(frozen=True)
class Model:
    """The options that say what to fit."""

    count: str
    exposure: str | None
    weights: str | None
    prior: str
    truncated: bool | None
    reference: float | None
    adjust: str | None
    by: list[str]

    def check(self, ids: list[str]) -> None:
        """Refuse now what would otherwise fail after the file is read."""
        specs.rate_prior(self.prior)
        if (self.adjust is not None or self.by) and (self.weights is not None or self.truncated):
            raise InputError("--weights and --truncated do not work with --adjust or --by.")
        if self.by and set(ids) - set(self.by):
            raise InputError("With --by the result has one row a unit, named by it. Drop --id.")

    @property
    def formula(self) -> str:
        """The count on its covariates, if it has any."""
        response = self.count if self.count.isidentifier() else f"`{self.count}`"
        return f"{response} ~ {(self.adjust or '1').lstrip('~ ')}"

    @property
    def scale(self) -> str:
        """What thresholds and the reference are measured in."""
        if self.adjust is not None:
            return "a relative rate, where 1 is as expected"
        return (
            f"a rate of {self.count} per {f'unit of {self.exposure}' if self.exposure else 'row'}"
        )

    def fit(self, data: Any) -> Any:
        """Only `adjust` makes the rates relative: pooling alone keeps their scale."""
        options: dict[str, Any] = {
            "prior": specs.rate_prior(self.prior),
            "truncated": self.truncated,
            "reference": self.reference,
        }
        if self.adjust is not None:
            options |= {"exposure": self.exposure, "by": self.by}
            return cb.shrink_adjusted(self.formula, data, **options)
        if self.by:
            from countbayes.adjusted.reading import unit_totals

            totals = unit_totals(self.formula, data, self.exposure, self.by)
            return cb.shrink(totals["count"].rename(self.count), totals["exposure"], **options)
        exposure = 1 if self.exposure is None else data[self.exposure]
        weights = None if self.weights is None else data[self.weights]
        return cb.shrink(data[self.count], exposure, weights=weights, **options)


def run(
    source: Source, output: Output, model: Model, flags: Flags, *, ids: list[str], ranks: bool
) -> None:
    """`ids` are the columns to copy to the result, and `ranks` adds each unit's rank to it."""
    output.check(source)
    model.check(ids)
    data, only_labels = _read(source, model, ids)
    with working("Fitting"):
        fit = model.fit(data.drop(columns=only_labels))
        needs_all_units = model.by or ranks or output.model or output.report
        if needs_all_units and not isinstance(fit, cb.ShrinkageFit):
            fit = fit.compute()
            data = data if model.by else data[ids].compute()
        parts = _results(fit, flags, ranks, output.level)
    if isinstance(fit, cb.AdjustedFit):
        flags.query_scale(fit, parts[0])
    scales = flags.heading(fit, model.scale)
    heading = fit.heading() + scales
    if model.by:
        data, ids = parts[0].index.to_frame(), model.by
    elif ids and not is_dask(data):
        # Until now the labels were row numbers, so that messages point into the file.
        keys = data.loc[parts[0].index, list(dict.fromkeys(ids))]
        _name_repeats(keys)
        fit = replace(fit, labels=keys.set_index(list(keys)).index)
    if model.adjust is not None:
        coefficients = fit.coefficients(level=output.level)
        heading += coefficients.to_string(float_format=format_number).split("\n")
    for line in [] if output.printed == "table" else scales:
        tell(f"{line}.")
    output.keep(fit, **flags.rates(fit), fdr=flags.fdr)
    table = by_partition(partial(with_ids, ids), data, *parts)
    output.deliver(heading, table, converged=fit.converged)


def _read(source: Source, model: Model, ids: list[str]) -> tuple[Any, list[str]]:
    """The table, and the ids that a formula's `.` must not take for covariates."""
    kinds: dict[str, Kind] = dict.fromkeys([*ids, *model.by], "text")
    amounts = numbers(model.count, model.exposure, model.weights)
    if model.adjust is None:
        return source.read(kinds | amounts), []
    from countbayes.cli.formulas import formula_columns

    named, others = formula_columns(model.formula, response=True)
    only_labels = [name for name in ids if name not in {*named, *amounts, *model.by}]
    return source.read(kinds | named | amounts, others=others), only_labels


def _results(fit: Any, flags: Flags, ranks: bool, level: float) -> list[Any]:
    parts = [fit.summary(level=level)]
    if flags.thresholds:
        parts.append(fit.flag(**flags.rates(fit), fdr=flags.fdr))
    if ranks:
        ranked = fit.ranks(level=level).add_prefix("rank_")
        parts.append(ranked.rename(columns={"rank_estimate": "rank"}))
    return parts


def _name_repeats(keys: pd.DataFrame) -> None:
    """Rows that share an id are still fitted as separate units, which may not be meant."""
    keys = keys.dropna()
    repeated = keys[keys.duplicated()].drop_duplicates()
    if not len(repeated):
        return
    labels = [", ".join(map(str, key)) for key in repeated.itertuples(index=False)]
    first, second = keys.index[(keys == repeated.iloc[0]).all(axis=1)][:2]
    warn(
        f"--id {' and '.join(keys)} repeats {listed(labels)}, first in rows {first} and {second}. "
        "Each row is fitted as a unit of its own. To pool the rows of an id, use --by."
    )
