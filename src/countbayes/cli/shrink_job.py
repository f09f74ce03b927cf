"""`countbayes shrink`: read, fit, then print and write."""

from dataclasses import replace
from functools import partial
from typing import Any

import countbayes as cb
from countbayes.cli import specs
from countbayes.cli.columns import numbers, with_ids
from countbayes.cli.files import Output, Source
from countbayes.cli.terminal import working
from countbayes.errors import InputError, check_between
from countbayes.results import format_number
from countbayes.tables.cells import Kind
from countbayes.tables.frames import is_dask
from countbayes.tables.partitions import by_partition


def run(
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
    data = source.read(kinds | numbers(count, exposure, weights), others=others)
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
        if is_dask(data) and (by is not None or ranks or output.model or output.report):
            fit = fit.compute()  # these need every unit in one place
            data = data if by is not None else data[ids].compute()
        parts = [fit.summary(level=output.level)]
        if above is not None or below is not None:
            parts.append(fit.flag(above=above, below=below, fdr=fdr))
        if ranks:
            ranked = fit.ranks(level=output.level).add_prefix("rank_")
            parts.append(ranked.rename(columns={"rank_estimate": "rank"}))
    heading = fit.heading()
    if by is not None:
        data, ids = parts[0].index.to_frame(), [by]
    elif ids and not is_dask(data):
        # Until now the labels were row numbers, so that messages point into the file.
        fit = replace(fit, labels=data.loc[parts[0].index].set_index(ids).index)
    if formula is not None:
        heading += (
            fit.coefficients(level=output.level).to_string(float_format=format_number).split("\n")
        )
    output.keep(fit, above=above, below=below, fdr=fdr)
    output.deliver(
        heading, by_partition(partial(with_ids, ids), data, *parts), converged=fit.converged
    )
