"""`countbayes regress`: read, fit, then print and write."""

from typing import Any

import countbayes as cb
from countbayes.cli import specs
from countbayes.cli.columns import numbers
from countbayes.cli.error_specs import parse_errors
from countbayes.cli.files import Output, Source
from countbayes.cli.neighbours import read_neighbours
from countbayes.cli.regress_tables import Question
from countbayes.cli.terminal import working
from countbayes.tables.files.paths import expanded


def run(
    source: Source,
    output: Output,
    formula: str,
    question: Question,
    *,
    prior: list[str] | None,
    method: str,
    family: str,
    errors: str,
    neighbours: str | None,
    **options: Any,
) -> None:
    """Read the file, fit the regression and deliver the table that answers `question`."""
    from countbayes.cli.formulas import formula_columns  # only this command needs formulaic

    inputs = [neighbours, question.score and question.score.source, specs.earlier_model(prior)]
    output.check(source, *(expanded(path) for path in inputs if path))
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
    keys |= question.columns
    kinds |= {name: kind for name, kind in keys.items() if kinds.get(name, "text") == "text"}
    data = source.read(kinds, others=others)
    if output.report is not None and not others:
        data = source.with_other_columns(data, kinds)  # its checks look for times and groups
    if neighbours is not None:
        options["neighbours"] = read_neighbours(neighbours, source)
    with working("Fitting"):
        fit = cb.regress(formula, data, **options)
        lines, table = question.answer(fit, data, output.level, options.get("seed"))
    output.keep(fit)
    converged = fit.converged and (question.cross_validate is None or table["converged"].all())
    output.deliver(fit.heading() + lines, table, converged=bool(converged))
