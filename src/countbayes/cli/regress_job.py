"""`countbayes regress`: read, fit, then print and write."""

from typing import Any

import countbayes as cb
from countbayes.cli import specs
from countbayes.cli.columns import numbers
from countbayes.cli.error_specs import parse_errors
from countbayes.cli.files import Output, Source
from countbayes.cli.terminal import working


def run(
    source: Source,
    output: Output,
    formula: str,
    *,
    rate_ratios: bool,
    prior: list[str] | None,
    method: str,
    family: str,
    errors: str,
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
    kinds |= numbers(options.get("exposure"), options.get("weights"))
    options["errors"], keys = parse_errors(errors)
    kinds |= {name: kind for name, kind in keys.items() if kinds.get(name, "text") == "text"}
    data = source.read(kinds, others=others)
    if output.report is not None and not others:
        data = source.with_other_columns(data, kinds)  # its checks look for times and groups
    with working("Fitting"):
        fit = cb.regress(formula, data, **options)
        table = (fit.rate_ratios if rate_ratios else fit.summary)(level=output.level)
    output.keep(fit)
    heading = fit.heading() + ["Rate ratios: exp(coefficient)"] * rate_ratios
    output.deliver(heading, table.rename_axis("parameter").reset_index(), converged=fit.converged)
