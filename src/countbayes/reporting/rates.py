"""The report's content for shrunken rates, plain or adjusted for covariates."""

from dataclasses import replace

import numpy as np
import pandas as pd

from countbayes import plot
from countbayes.adjusted.fit import AdjustedFit
from countbayes.numerics import Array
from countbayes.reporting import checks, content, parameters, ratios
from countbayes.reporting.content import Block, Bullets, Content, Facts, counted, number, percent
from countbayes.reporting.pictures import picture
from countbayes.shrinkage.fit import ShrinkageFit
from countbayes.shrinkage.mixture import GammaMixture

_MOST_NAMED, _AT_EACH_END = 5, 50


def describe(
    fit: ShrinkageFit, level: float, above: float | None, below: float | None, fdr: float
) -> Content:
    """Without a threshold, units stand out on either side of the fit's reference."""
    adjusted = isinstance(fit, AdjustedFit)
    plain = fit.relative if isinstance(fit, AdjustedFit) else fit
    rate = "relative rate" if adjusted else "rate"
    if above is None and below is None:
        above = fit.reference
        below = fit.reference or None  # nothing lies below 0
    sides = {side: at for side, at in {"above": above, "below": below}.items() if at is not None}
    units = plain.summary(level).assign(flag="", probability=np.nan)
    findings: list[Block] = [_overview(fit, rate), _spread(fit, rate, level)]
    for side, at in sides.items():
        flagged, probability = _flags(fit, side, at, fdr)
        # Thresholds that overlap can put a unit on both lists; the table shows its likelier side.
        likelier = flagged & ~(units["probability"].to_numpy() >= probability)
        units.loc[likelier, "flag"] = side
        units.loc[likelier, "probability"] = probability[likelier]
        threshold = f"{'the reference' if at == fit.reference else 'a'} {rate} of {number(at)}"
        findings += _standing_out(units[flagged], side, threshold, rate, level, fdr)
    findings.append(
        f"Of the units that stand out, at most {percent(fdr)} are expected to be false alarms if "
        "the model is right. That holds for each list as a whole: some of its members can be "
        "doubtful, so the table of units gives each one's probability. Standing out says nothing "
        "of the cause, and a unit that does not stand out may just have too little data."
    )
    warnings, checked = checks.reviewed(plain.check)
    found = Content(
        title=f"Rates of {counted(len(units), 'unit')}",
        warnings=warnings,
        findings=findings,
        plots=_plots(fit, plain, level, sides, fdr),
        checks=checked,
        estimates=[_units(units, adjusted, level)],
        method=[_options(fit), *_prior(fit.prior, rate)],
    )
    return _with_covariates(found, fit, level) if isinstance(fit, AdjustedFit) else found


def _flags(fit: ShrinkageFit, side: str, at: float, fdr: float) -> tuple[Array, Array]:
    flags = fit.flag(**{side: at}, fdr=fdr)
    return flags["flagged"].to_numpy(), flags["probability"].to_numpy()


def _with_covariates(found: Content, fit: AdjustedFit, level: float) -> Content:
    coefficients = fit.coefficients(level=level)
    rate_ratios = fit.rate_ratios(level=level)[["estimate", "lower", "upper"]]
    return replace(
        found,
        title=f"{found.title}, adjusted: {fit.recipe['formula']}",
        findings=found.findings + ratios.findings(rate_ratios, fit.covariates, level),
        plots=found.plots + ratios.plots(rate_ratios, level),
        estimates=[*found.estimates, parameters.table(coefficients, level)],
    )


def _overview(fit: ShrinkageFit, rate: str) -> str:
    meaning = "A rate is a count per unit of exposure."
    if isinstance(fit, AdjustedFit):
        meaning = (
            "A relative rate is a unit's rate over the rate that its covariates predict, so 1 is "
            "as expected."
        )
    reference = f"The reference is {number(fit.reference)}, as it was given."
    if fit._given_reference is None:
        unseen = ", counting the units that were never seen" * fit.truncated
        total = "expected count" if isinstance(fit, AdjustedFit) else "exposure"
        reference = (
            f"The reference is the population's {rate} of {number(fit.reference)}: the total count "
            f"over the total {total}{unseen}."
        )
    return (
        f"{meaning} {reference} Each estimate draws on the other units, and the more so the less "
        "data the unit has of its own."
    )


def _spread(fit: ShrinkageFit, rate: str, level: float) -> str:
    estimate, lower, upper = fit.spread(level)
    if np.isnan(estimate):
        return f"There is too little data to say how much {rate}s vary between units."
    trend, among = fit.prior.trend, "units"
    sentences = []
    if trend.power:
        size = "expected count" if isinstance(fit, AdjustedFit) else "exposure"
        among = f"units of the typical {size}, {number(trend.typical)},"
        sentences.append(
            f"Larger units have {'higher' if trend.power > 0 else 'lower'} {rate}s: twice the "
            f"{size} goes with a {rate} {100 * abs(2**trend.power - 1):.2g}% "
            f"{'higher' if trend.power > 0 else 'lower'}, and the estimates allow for that."
        )
    sentences.append(
        f"With chance set aside, {rate}s vary between {among} with a standard deviation of "
        f"{number(estimate)} ({percent(level)} interval {number(lower)} to {number(upper)})."
    )
    if lower == 0:
        sentences.append("Chance alone could explain the differences between them.")
    return " ".join(sentences)


def _standing_out(
    flagged: pd.DataFrame, side: str, threshold: str, rate: str, level: float, fdr: float
) -> list[Block]:
    count = len(flagged)
    who = f"{counted(count, 'unit') if count else 'No unit'} stand{'s' * (count <= 1)}"
    lead = f"{who} out {side} {threshold}, at a false discovery rate of {percent(fdr)}."
    if count > _MOST_NAMED:
        lead += f" The {_MOST_NAMED} {'highest' if side == 'above' else 'lowest'}:"
    named = flagged.sort_values("estimate", ascending=side == "below").head(_MOST_NAMED)
    lines = [
        f"{'Unit ' * (not isinstance(name, str))}{content.label(name)}: {rate} "
        f"{number(row['estimate'])}, {percent(level)} interval {number(row['lower'])} to "
        f"{number(row['upper'])}, from a count of {number(row['count'])}."
        for name, row in named.iterrows()
    ]
    return [lead, Bullets(lines)] if lines else [lead]


def _plots(
    fit: ShrinkageFit, plain: ShrinkageFit, level: float, sides: dict[str, float], fdr: float
) -> list[Block]:
    scale = "" if plain is fit else " Rates are relative to what the covariates predict."
    units = "units of the typical size" if fit.prior.trend.power else "units"
    figures = {
        "Units from the highest estimate down.": plot.ranked_intervals(fit, most=40, level=level),
        "Raw rates, with the limits that chance alone would give if every unit had the reference "
        "rate.": plot.funnel(fit, **sides, fdr=fdr),
        "How far each raw rate moved: points on the dashed line did not.": plot.shrinkage(plain),
        f"The estimated distribution of rates across {units} (the prior).": plot.prior_density(fit),
    }
    return [picture(figure, caption + scale) for caption, figure in figures.items()]


def _units(units: pd.DataFrame, adjusted: bool, level: float) -> Block:
    ranked = units.sort_values("estimate", ascending=False, kind="stable")
    caption = "Every unit, from the highest estimate down."
    if len(ranked) > content.MOST_ROWS:
        caption = (
            f"The {_AT_EACH_END} highest and {_AT_EACH_END} lowest of {len(ranked):,} units. "
            "fit.summary(), or --out on the command line, gives them all."
        )
        ranked = pd.concat([ranked.head(_AT_EACH_END), ranked.tail(_AT_EACH_END)])
    columns = {"count": "Count", "exposure": "Exposure", "raw_rate": "Raw rate", "estimate": "Rate"}
    if adjusted:
        columns |= {"exposure": "Expected", "raw_rate": "Raw ratio", "estimate": "Relative rate"}
    columns |= {
        **content.interval_columns(level),
        "flag": "Stands out",
        "probability": "Probability",
    }
    return content.table(caption, ranked, "Unit", columns)


def _options(fit: ShrinkageFit) -> Facts:
    if isinstance(fit, AdjustedFit):
        options = {"Function": "cb.shrink_adjusted", **parameters.options(fit.recipe)}
    else:
        options = {"Function": "cb.shrink", "prior": fit.family, "truncated": str(fit.truncated)}
        options["Total exposure"] = number(float(fit.weights @ fit.exposure))
    if (fit.weights != 1).any():
        options["Total weight"] = number(fit.weights.sum())
    return Facts({**options, "Total count": number(float(fit.weights @ fit.counts))})


def _prior(prior: GammaMixture, rate: str) -> list[Block]:
    gammas = pd.DataFrame({"weight": prior.weights, "shape": prior.shapes, "rate": prior.rates})
    atoms = pd.DataFrame({"weight": prior.atom_weights, "at": prior.atoms})
    parts = pd.concat(
        [
            part.set_axis([kind] * len(part))
            for kind, part in {"gamma": gammas, "point mass": atoms}.items()
            if len(part)
        ]
    )
    columns = {"weight": "Weight", "shape": "Shape", "rate": "Rate parameter", "at": "At"}
    caption = f"The prior on {rate}s: its components of positive weight."
    return [
        "The estimates are posterior means, with equal-tailed posterior intervals.",
        content.table(caption, parts[parts["weight"] > 0], "Component", columns),
    ]
