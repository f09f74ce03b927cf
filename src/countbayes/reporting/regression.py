"""The report's content for a regression."""

from contextlib import suppress
from typing import Any

import pandas as pd

from countbayes import plot
from countbayes.errors import InputError
from countbayes.plot import style
from countbayes.regression.results import scenarios
from countbayes.regression.results.fit import RegressionFit
from countbayes.reporting import checks, content, parameters, plain_names, ratios
from countbayes.reporting.content import Block, Content, Facts, number, percent
from countbayes.reporting.pictures import picture

_MOST_PANELS = 4
_MOST_LEVELS = 40
# These kinds of term are drawn level by level, and the others as effects of their columns.
_BETWEEN_LEVELS = ("group", "spatial")


def describe(fit: RegressionFit, level: float) -> Content:
    """Everything that a regression's page holds."""
    summary = fit.summary(level=level, priors=True)
    rate_ratios = fit.rate_ratios(level=level)
    formula = fit.recipe.get("formula")
    others = summary.iloc[len(rate_ratios) :]
    terms = [term for term in fit._estimate.layout.terms if term.predictor == "mean"]
    trends = [term for term in terms if term.kind not in _BETWEEN_LEVELS]
    terms = [term for term in terms if term.kind in _BETWEEN_LEVELS]
    names = {layer: sd for t in terms for layer, sd in zip(t.effect_names, t.names, strict=False)}
    groups = {layer: others.loc[sd] for layer, sd in names.items()}
    plain_ratios, subjects = plain_names.rate_ratios(fit, level)
    findings = ratios.findings(plain_ratios, fit.covariates if formula else None, level, subjects)
    findings[1:1] = _scope(fit.family)
    findings += [_spread(name, row, level) for name, row in groups.items()]
    findings += [_trend(term, others) for term in trends]
    plots = ratios.plots(plain_ratios, level) + (_effects(fit) if formula else [])
    for name in groups:
        plots += _group_plot(fit, name, level)
    warnings, checked = _checks(fit)
    return Content(
        title=f"Count regression: {formula}" if formula else "Count regression on a design matrix",
        warnings=_unestimated(rate_ratios) + _too_narrow(fit) + warnings,
        findings=findings,
        plots=plots,
        checks=checked + _chains(fit, summary),
        estimates=[parameters.table(summary, level)],
        method=_method(fit, summary),
    )


def _scope(family: str) -> list[Block]:
    if not family.startswith(("zero_inflated", "hurdle")):
        return []
    return [
        "This model has a separate part for zeros. The ratios describe the rate of its count "
        "part, not the overall mean count; the part for zeros is under Estimates."
    ]


def _unestimated(rate_ratios: pd.DataFrame) -> list[str]:
    names = list(rate_ratios.index[rate_ratios["lower"].isna()])
    if not names:
        return []
    more = f" and {len(names) - 10:,} more" if len(names) > 10 else ""
    return [
        f"The data give no finite estimate or interval for {', '.join(names[:10])}{more}. "
        "Draw no conclusion from those rows of the tables."
    ]


def _too_narrow(fit: RegressionFit) -> list[str]:
    return [fit._error_note] if fit._error_note and fit._estimate.stretch is None else []


def _trend(term: Any, summary: pd.DataFrame) -> str:
    sd, *correlation = (number(value) for value in summary.loc[term.names, "estimate"])
    each = f", in each {term.group}" * bool(term.group)
    if term.kind == "s":
        return f"The rate follows a learned curve in {term.column}{each}."
    if term.kind == "ar1":
        return (
            f"Along {term.column} the log rate wanders about its average{each}, with a standard "
            f"deviation of {sd}. One step's correlation with the next is {correlation[0]}."
        )
    what = "log rate" if term.order == 1 else "log rate's slope"
    return (
        f"Along {term.column} the {what} drifts{each}, by steps with a standard deviation of {sd}. "
        "The ratios allow for that drift."
    )


def _slope_and_group(name: str) -> tuple[str, str]:
    column, _, group = name.rpartition("|")
    return column, group[len("spatial(") : -1] if group.startswith("spatial(") else group


def _spread(name: str, sd: pd.Series, level: float) -> str:
    column, group = _slope_and_group(name)
    what = f"the slope of {column}" if column else "the log rate"
    return (
        f"Between levels of {group}, {what} has a standard deviation of "
        f"{number(sd['estimate'])} ({percent(level)} interval {number(sd['lower'])} to "
        f"{number(sd['upper'])}). The ratios compare rows at the same {group} effect."
    )


def _effects(fit: RegressionFit) -> list[Block]:
    blocks: list[Block] = []
    # Groups have a plot of their own, and a curve through their labels would mean nothing.
    parts = scenarios.parts_of(fit._model.reader, *_BETWEEN_LEVELS)
    groups = {name for part in parts for name in part.columns}
    trends = scenarios.parts_of(fit._model.reader, "s", "ar1", "rw")
    shaped = {name for part in trends for name in scenarios.columns_of(part) - set(part.columns)}
    others = [name for name in fit.covariates if name not in groups | shaped]
    for column in [name for name in fit.covariates if name in shaped] + others[:_MOST_PANELS]:
        with suppress(InputError):  # a fit to a matrix has no covariates to vary
            values = fit.effect(column).iloc[:, 0]
            if len(values) <= _MOST_LEVELS or values.dtype.kind in "iufM":
                caption = (
                    f"The mean count at an exposure of 1 as {column} varies, with any other "
                    "covariates at their median or most common value."
                )
                blocks.append(picture(plot.effect(fit, column), caption))
    return blocks


def _group_plot(fit: RegressionFit, name: str, level: float) -> list[Block]:
    try:
        effects = fit.group_effects(name, level=level).sort_values("estimate", ascending=False)
    except InputError:  # saved without its rows
        return []
    column, group = _slope_and_group(name)
    what = f"the slope of {column}" if column else "the log rate"
    caption = f"The effect of each level of {group} on {what}."
    half = _MOST_LEVELS // 2
    if len(effects) > _MOST_LEVELS:
        caption += f" Drawn: the top and bottom {half} of {len(effects):,}."
        effects = pd.concat([effects.head(half), effects.tail(half)])
    axes = style.interval_rows(
        effects, f"Effect and {percent(level)} interval", style.literal(group)
    )
    axes.axvline(0, color=style.GREY, linewidth=1)
    return [picture(style.finish(axes), caption)]


def _checks(fit: RegressionFit) -> tuple[list[str], list[Block]]:
    if not fit.has_rows:
        return [], ["The model was saved without its rows, so it cannot be checked against them."]
    warnings, blocks = checks.reviewed(lambda: fit.check().summary())
    with suppress(InputError):
        warnings += fit.check().heading()[1:]  # what to do about dependence
        blocks += [
            picture(
                plot.rootogram(fit),
                "How often each count occurs, hung from how often the model expects it. In a "
                "good fit the bars end near zero.",
            ),
            picture(
                plot.pit(fit),
                "Where each count falls in its own prediction. In a good fit the bars are level.",
            ),
        ]
    return warnings, blocks


def _chains(fit: RegressionFit, summary: pd.DataFrame) -> list[Block]:
    if "r_hat" not in summary:
        return []
    worst = list(summary.sort_values("r_hat", ascending=False).index[:_MOST_PANELS])
    divergences = "" if fit.divergences is None else f" Divergences: {fit.divergences:,}."
    return [
        f"Across the chains the largest R-hat is {number(summary['r_hat'].max())} (1 is ideal) and "
        f"the smallest effective sample size is {number(summary['ess'].min())}.{divergences}",
        picture(
            plot.traces(fit, names=worst),
            "The parameters with the largest R-hat. Chains that agree overlap, without drift.",
        ),
    ]


def _method(fit: RegressionFit, summary: pd.DataFrame) -> list[Block]:
    call = "cb.regress" if "formula" in fit.recipe else "cb.regress_matrix"
    blocks: list[Block] = [Facts({"Function": call, **parameters.options(fit.recipe)})]
    if "r_hat" in summary and "seed" not in fit.recipe:
        blocks.append("No seed was given, so a repeat agrees only within Monte Carlo error.")
    if fit.method == "mle":
        return [*blocks, "Maximum likelihood uses no prior; these are Wald confidence intervals."]
    priors = content.table("Priors.", summary, "Parameter", {"prior": "Prior"})
    return [*blocks, "The intervals are equal-tailed posterior intervals.", priors]
