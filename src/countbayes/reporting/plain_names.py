"""What a regression's coefficients compare, in plain words and over a change of sensible size."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.numerics.threads import numerical
from countbayes.regression.results import scenarios
from countbayes.regression.results.fit import RegressionFit
from countbayes.tables.dates import as_days
from countbayes.tables.formulas import expressions
from countbayes.tables.formulas.encoding import Encoder
from countbayes.tables.formulas.formula import TRENDS, Factor
from countbayes.tables.grouping import label_text


class Plain(NamedTuple):
    """One coefficient as a comparison, whose rate ratio is exp(`step` × the coefficient)."""

    name: str
    """For a table or a plot."""
    subject: str
    """For a sentence."""
    step: float = 1.0


@numerical
def rate_ratios(fit: RegressionFit, level: float) -> tuple[pd.DataFrame, dict[str, str]]:
    """The fit's rate ratios under their plain names, and by those names a subject for each."""
    table = fit.rate_ratios(level=level)[["estimate", "lower", "upper"]]
    found = _comparisons(fit)
    coefficients = fit.summary(level=level)
    for name, plain in found.items():
        if plain.step != 1:
            table.loc[name] = np.exp(plain.step * coefficients.loc[name, table.columns])
    renamed = table.rename(index={name: plain.name for name, plain in found.items()})
    return renamed, {plain.name: plain.subject for plain in found.values()}


def _comparisons(fit: RegressionFit) -> dict[str, Plain]:
    """By coefficient, for the columns that enter the mean once and in no interaction."""
    if (encoder := fit._model.reader.encoders.get("mean")) is None:
        return {}
    terms = encoder.formula.terms
    uses = Counter(name for term in terms for f in term for name in expressions.variables(f.code))
    for part in scenarios.parts_of(fit._model.reader, *TRENDS):
        uses.update(scenarios.columns_of(part))
    found: dict[str, Plain] = {}
    for (factor,) in (term for term in terms if len(term) == 1):
        if all(uses[name] == 1 for name in expressions.variables(factor.code)):
            found.update(_of_factor(fit, encoder, factor))
    return {name: found[name] for name in fit.names if name in found}


def _of_factor(fit: RegressionFit, encoder: Encoder, factor: Factor) -> Iterator[tuple[str, Plain]]:
    code = factor.code
    column = expressions.bare_column(code)
    if factor.name in encoder.levels:
        levels = encoder.levels[factor.name]
        column = column or expressions.banded_column(code) or factor.name
        base = expressions.reference_level(code, levels)
        for level in levels:
            text = label_text(level)
            subject = f"Against “{base}”, {column} “{text}”"
            plain = Plain(f"{column}: {text} against {base}", subject)
            # Coefficients spell a level as Python does, but a date as its label.
            yield from ((f"{factor.name}[T.{spelling}]", plain) for spelling in (level, text))
    elif factor.name in encoder.booleans:
        column = column or factor.name
        yield factor.name, Plain(f"{column}: true against false", f"Against false, {column} true")
    elif column is not None:
        yield factor.name, _rise(column, fit._profiles[column][1])
    elif (logged := expressions.logged_column(code)) is not None:
        column, step = logged
        yield factor.name, Plain(f"{column}: doubled", f"A doubling of {column}", step)


def _rise(column: str, values: list[Any]) -> Plain:
    """The gap between two values; else the largest power of ten within half their range."""
    days = as_days(pd.Series(values))
    numbers = np.asarray(values, dtype=float) if days is None else days
    span = float(np.ptp(numbers))
    step = span or 1.0
    if len(numbers) > 2:
        step = 10.0 ** math.floor(math.log10(span / 2))
    size = f"{step:,.0f}" if step >= 1 and step.is_integer() else f"{step:.3g}"
    size += "" if days is None else " day" + "s" * (step != 1)
    change = f"a rise of {size}"
    if len(values) == 2:
        change = f"{label_text(values[1])} against {label_text(values[0])}"
    return Plain(f"{column}: {change}", f"A rise of {size} in {column}", step)
