"""`countbayes shrink`: read, fit, then print and write."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

import countbayes as cb
from countbayes.cli import meanings, specs
from countbayes.cli.columns import numbers, with_ids
from countbayes.cli.files import Output, Source
from countbayes.cli.flags import Flags
from countbayes.cli.league import Layout, Wording
from countbayes.cli.neighbours import read_neighbours
from countbayes.cli.terminal import tell, working
from countbayes.errors import InputError, listed, warn
from countbayes.results import format_number
from countbayes.shrinkage.data.rows import COMPONENTS, Truncation
from countbayes.tables.files.cells import Kind
from countbayes.tables.files.paths import expanded
from countbayes.tables.frames import is_dask
from countbayes.tables.partitions import by_partition


@dataclass(frozen=True)
class Model:
    """The options that say what to fit."""

    count: str
    exposure: str | None
    weights: str | None
    prior: str
    truncated: Truncation | None
    reference: float | None
    adjust: str | None
    dispersion: str | None
    neighbours: str | None
    by: list[str]
    strata: list[str]

    def check(self, ids: list[str]) -> None:
        """Refuse now what would otherwise fail after the file is read."""
        specs.rate_prior(self.prior)
        if (self.adjust is not None or self.by) and (self.weights is not None or self.truncated):
            raise InputError("--weights and --truncated do not work with --adjust or --by.")
        if self.by and set(ids) - set(self.by):
            raise InputError("With --by the result has one row a unit, named by it. Drop --id.")
        if self.dispersion is not None and self.adjust is None:
            raise InputError("--dispersion needs --adjust. Without covariates, write --adjust 1.")
        if self.neighbours is not None and self.adjust is None:
            raise InputError('--neighbours needs a map in --adjust, such as "spatial(area)".')
        if self.strata and not (self.by and self.exposure):
            raise InputError("--strata needs the units as --by, and their sizes as --exposure.")
        if self.strata and self.adjust is not None:
            raise InputError("Give --strata or --adjust, whose terms may include the strata.")

    @property
    def formula(self) -> str:
        """The count on its covariates, if it has any."""
        response = self.count if self.count.isidentifier() else f"`{self.count}`"
        return f"{response} ~ {(self.adjust or '1').lstrip('~ ')}"

    def scale(self, per: float) -> str:
        """What thresholds and the reference are measured in."""
        if self.adjust is not None:
            return "a relative rate, where 1 is as expected"
        return self.plain_scale(per)

    def plain_scale(self, per: float) -> str:
        """What the table's `estimate` is measured in."""
        amount = f"{per:,.15g}"
        if self.strata:
            return f"a ratio of {self.count} to {'the' if per == 1 else amount} expected"
        if self.exposure is None:
            return f"a rate of {self.count} per {'row' if per == 1 else f'{amount} rows'}"
        return f"a rate of {self.count} per {'unit' if per == 1 else amount} of {self.exposure}"

    def per_lines(self, fit: Any, per: float) -> list[str]:
        """A line that names the table's scale, if that is not the fit's own."""
        line = f"Each estimate below is {self.plain_scale(per)}"
        if self.adjust is None:
            line += f"; on that scale the reference is {per * fit.reference:.4g}"
        return [line] if per != 1 or self.strata else []

    def fit(self, data: Any, neighbours: pd.DataFrame | None) -> Any:
        """Only `adjust` makes the rates relative: pooling alone keeps their scale."""
        options: dict[str, Any] = {
            "prior": specs.rate_prior(self.prior),
            "truncated": self.truncated,
            "reference": self.reference,
        }
        if self.adjust is not None:
            options |= {"exposure": self.exposure, "by": self.by, "neighbours": neighbours}
            if self.dispersion is not None:
                options["dispersion"] = f"~ {self.dispersion.lstrip('~ ')}"
            return cb.shrink_adjusted(self.formula, data, **options)
        if self.strata:
            assert self.exposure is not None
            rows = data.compute() if is_dask(data) else data
            totals = cb.expected_counts(
                rows, count=self.count, exposure=self.exposure, strata=self.strata, by=self.by
            )
            return cb.shrink(totals["count"].rename(self.count), totals["expected"], **options)
        if self.by:
            from countbayes.adjusted.reading import unit_totals

            totals = unit_totals(self.formula, data, self.exposure, self.by)
            sizes = totals["exposure"].rename(self.exposure)
            return cb.shrink(totals["count"].rename(self.count), sizes, **options)
        exposure = 1 if self.exposure is None else data[self.exposure]
        weights = None if self.weights is None else data[self.weights]
        return cb.shrink(data[self.count], exposure, weights=weights, **options)


def truncation(truncated: bool | None, components: bool) -> Truncation | None:
    """The library's option, from the command's two."""
    if components and truncated is False:
        raise InputError("Give --no-truncated or --truncated-components, not both.")
    return COMPONENTS if components else truncated


def run(
    source: Source,
    output: Output,
    model: Model,
    flags: Flags,
    layout: Layout,
    wording: Wording,
    *,
    ids: list[str],
) -> None:
    """`ids` are the columns to copy to the result."""
    output.check(source, *([expanded(model.neighbours)] if model.neighbours else []))
    model.check(ids)
    layout.check(flags, has_labels=bool(ids or model.by))
    data, only_labels = _read(source, model, ids)
    neighbours = None if model.neighbours is None else read_neighbours(model.neighbours, source)
    with working("Fitting"):
        fit = model.fit(data.drop(columns=only_labels), neighbours)
        needs_all_units = model.by or layout.needs_all_units or output.model or output.report
        if needs_all_units and not isinstance(fit, cb.ShrinkageFit):
            fit = fit.compute()
            data = data if model.by else data[ids].compute()
        parts = layout.parts(fit, flags, output.level, wording.multiplier)
    if isinstance(fit, cb.AdjustedFit):
        flags.query_scale(fit, parts[0])
    if model.by:
        data = parts[0].index.to_frame()
        ids = model.by
    elif ids and not is_dask(data):
        # Until now the labels were row numbers, so that messages point into the file.
        keys = data.loc[parts[0].index, list(dict.fromkeys(ids))]
        _name_repeats(keys)
        fit = replace(fit, labels=keys.set_index(list(keys)).index)
    findings = model.per_lines(fit, wording.multiplier)
    findings += flags.heading(fit, model.scale(flags.per))
    findings += layout.findings(fit, parts, flags, output.level)
    heading = [*filter(None, [wording.title]), *fit.heading(), *findings]
    if model.adjust is not None:
        coefficients = fit.coefficients(level=output.level)
        heading += coefficients.to_string(float_format=format_number).split("\n")
    table = layout.arranged(by_partition(partial(with_ids, ids), data, *parts), ids)
    for line in [] if output.printed == "table" else findings:
        tell(f"{line}.")
    output.keep(fit, **flags.rates(fit), fdr=flags.fdr, ebgm=layout.ebgm, **vars(wording))
    scales = model.plain_scale(wording.multiplier), model.scale(flags.per)
    explained = meanings.of_rates(output.level, wording.event or model.count, *scales, flags.fdr)
    explained = meanings.beside_labels(explained, ids)
    output.deliver(heading, table, converged=fit.converged, explained=explained)


def _read(source: Source, model: Model, ids: list[str]) -> tuple[Any, list[str]]:
    """The table, and the ids that a formula's `.` must not take for covariates."""
    kinds: dict[str, Kind] = dict.fromkeys([*ids, *model.by, *model.strata], "text")
    amounts = numbers(model.count, model.exposure, model.weights)
    if model.adjust is None:
        return source.read(kinds | amounts), []
    from countbayes.cli.formulas import formula_columns

    named, others = formula_columns(model.formula, response=True)
    if model.dispersion is not None:
        more, has_dot = formula_columns(f"~ {model.dispersion.lstrip('~ ')}", response=False)
        named = more | named
        others = others or has_dot
    only_labels = [name for name in ids if name not in {*named, *amounts, *model.by}]
    return source.read(kinds | named | amounts, others=others), only_labels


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
