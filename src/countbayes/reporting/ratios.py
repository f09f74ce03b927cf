"""Rate ratios in words, as a table and as a plot."""

import math
import re

import numpy as np
import pandas as pd

from countbayes.plot import style
from countbayes.plot.answers import ratio_axis
from countbayes.reporting import content
from countbayes.reporting.content import Block, Bullets, counted, number, percent
from countbayes.reporting.pictures import picture

_MOST_SENTENCES = 8
_MOST_DRAWN = 60
_LEVEL = re.compile(r"(?:C\((.+?)(?:,.*)?\)|(.+?))\[T\.((?:(?!\]:).)*)\]", re.DOTALL)


def findings(
    ratios: pd.DataFrame,
    covariates: list[str] | None,
    level: float,
    subjects: dict[str, str] | None = None,
) -> list[Block]:
    """`covariates` is None for a design matrix, whose columns have no known meaning.

    `subjects` say what the simple ratios compare. By default their names are read for that.
    """
    terms = ratios.drop("Intercept", errors="ignore")
    caption = "Rate ratios: above 1 is a higher rate, and below 1 a lower one."
    if len(terms) < len(ratios):
        caption += " Intercept is the rate itself, where every other term is 0."
    columns = {"estimate": "Rate ratio", **content.interval_columns(level)}
    table = content.table(caption, ratios, "Term", columns, _ratio)
    if terms.empty:
        rate, lower, upper = map(number, ratios[["estimate", "lower", "upper"]].iloc[0])
        return [
            f"There are no covariates to compare. The baseline rate is {rate} "
            f"({percent(level)} interval {lower} to {upper})."
        ]
    finite = _finite(terms)
    clear = finite[(finite["lower"] > 1) | (finite["upper"] < 1)]
    blocks: list[Block] = [
        f"The {percent(level)} interval excludes 1 (no difference) for {len(clear):,} of "
        f"{counted(len(terms), 'rate ratio')}."
    ]
    if covariates is None:
        subjects = {name: f"A rise of 1 in the column {name}" for name in terms.index}
        blocks.append("If a column is constant, its ratio is the baseline rate, not a comparison.")
    elif subjects is None:
        subjects = _subjects(list(terms.index), covariates)
    told = [name for name in _clearest_first(clear).index if name in subjects]
    if told:
        sentences = [_sentence(subjects[n], clear.loc[n], level) for n in told[:_MOST_SENTENCES]]
        blocks.append(Bullets(sentences))
    if len(told) > _MOST_SENTENCES:
        blocks.append(f"Those are the {_MOST_SENTENCES} clearest; the table has the others.")
    if len(subjects) < len(terms):
        blocks.append(
            "Some terms are transformations, interactions or levels without a reference. Their "
            "ratios are in the table, but are not simple comparisons: read them together."
        )
    caution = (
        "Each ratio holds the other terms fixed. These are associations: they do not show cause."
    )
    if len(clear) < len(finite):
        caution += " An interval that includes 1 leaves the direction open; it does not show that"
        caution += " there is no difference."
    return [*blocks, caution, table]


def plots(ratios: pd.DataFrame, level: float) -> list[Block]:
    """The clearest finite rate ratios, with their intervals."""
    terms = ratios.drop("Intercept", errors="ignore")
    finite = _finite(terms)
    drawn = finite[finite.index.isin(_clearest_first(finite).index[:_MOST_DRAWN])]
    if drawn.empty:
        return []
    axes = style.interval_rows(drawn, f"Rate ratio and {percent(level)} interval", "Term")
    # A plain name is made of several labels, so it may be longer than one.
    axes.set_yticklabels(
        [" against ".join(map(style.literal, n.split(" against "))) for n in drawn.index]
    )
    ratio_axis(axes)
    caption = "Rate ratios on a log scale. The grey line at 1 is no difference."
    if len(drawn) < len(terms):
        caption += f" Drawn: the clearest {len(drawn)} of {len(terms):,}, with finite intervals."
    return [picture(style.finish(axes), caption)]


def _finite(terms: pd.DataFrame) -> pd.DataFrame:
    return terms[(terms["lower"] > 1e-100) & (terms["upper"] < 1e100)]


def _clearest_first(terms: pd.DataFrame) -> pd.DataFrame:
    lower, upper = np.log(terms[["lower", "upper"]].to_numpy(float).T)
    return terms.iloc[np.argsort(-np.abs(upper + lower) / (upper - lower), kind="stable")]


def _subjects(names: list[str], covariates: list[str]) -> dict[str, str]:
    """What each term compares, for covariates that enter no transformation or interaction."""
    simple = {}
    for name in names:
        if name in covariates:
            simple[name] = name, f"A rise of 1 in {name}"
        elif (match := _LEVEL.fullmatch(name)) and (
            column := (match[1] or match[2]).strip("`")
        ) in covariates:
            simple[name] = column, f"Against the reference level of {column}, “{match[3]}”"
    others = "\n".join(name for name in names if name not in simple)
    return {
        name: subject
        for name, (column, subject) in simple.items()
        if not re.search(rf"(?<!\w){re.escape(column)}(?!\w)", others)
    }


def _sentence(subject: str, row: pd.Series, level: float) -> str:
    ratio = row["estimate"]
    if ratio >= 2:
        change = f"{number(float(f'{ratio:.3g}'))} times as high"
    else:
        digits = 2 if ratio > 0.05 else 4
        size = np.format_float_positional(100 * abs(ratio - 1), digits, fractional=False, trim="-")
        change = f"{size}% {'higher' if ratio > 1 else 'lower'}"
    return (
        f"{subject} goes with a rate {change}: ratio {_ratio(ratio)}, "
        f"{percent(level)} interval {_ratio(row['lower'])} to {_ratio(row['upper'])}."
    )


def _ratio(value: float) -> str:
    """A ratio near 1 gets the decimals that tell it from 1."""
    if 1e-12 < abs(value - 1) < 0.01:
        return f"{value:.{1 - math.floor(math.log10(abs(value - 1)))}f}"
    return number(value)
