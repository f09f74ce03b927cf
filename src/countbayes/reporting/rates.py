"""The report's content for shrunken rates, plain or adjusted for covariates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from countbayes import plot
from countbayes.adjusted.fit import AdjustedFit
from countbayes.plot.rates import draw_funnel, draw_ranked
from countbayes.plot.standing import Standing
from countbayes.plot.words import Words, capitalised, plain_number
from countbayes.reporting import checks, content, parameters, ratios
from countbayes.reporting.content import Block, Bullets, Content, Facts, percent
from countbayes.reporting.pictures import picture
from countbayes.reporting.units import Decimals, amount, league_table
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.priors.fixed import Fixed
from countbayes.shrinkage.results.fit import SIGNAL_EB05, ShrinkageFit

_ON_THE_FITS_SCALE = ("Prior mean", "Rates scale", "Reference")
"""Lines of a printed fit that the findings give again, on the page's own scale."""
_LEAST_WEIGHT = 1e-4
"""Lighter components of the prior are not listed."""
_MOST_NAMED = 10
"""Of the units on each side, these get a sentence. The table has them all."""
_MOST_DRAWN = 70
"""Up to this many units fill a page of the ranked plot."""
_ENDS_DRAWN = 40
"""Of more, this many are drawn: half at each end."""


def describe(
    fit: ShrinkageFit, standing: Standing, level: float, ebgm: bool, **wording: Any
) -> Content:
    """`wording` has `per`, `event` and `unit`, each of which may be None."""
    words = Words.of(fit, **wording)
    standing.query_scale(fit, words)
    league = _League(fit, standing, words, level)
    units = league.units
    findings: list[Block] = [league.overview(), league.spread()]
    for side in standing.thresholds:
        findings += league.standing_out(side)
    findings.append(league.caution())
    if ebgm:
        scores = fit.ebgm()
        units = units.assign(**{name: words.per * scores[name].to_numpy() for name in scores})
        units["is_signal"] = scores["EB05"].to_numpy() >= SIGNAL_EB05
        findings.append(league.signals(int(units["is_signal"].sum())))
    plain_words = None
    if isinstance(fit, AdjustedFit):
        plain_words = Words.of_plain_rates(fit, **wording)
        units = units.assign(plain_rate=fit.summary(per=plain_words.per)["estimate"].to_numpy())
    warnings, checked = checks.reviewed(fit.check)
    found = Content(
        title=f"{words.axis} in {words.counted(len(units))}",
        warnings=warnings,
        findings=findings,
        plots=league.plots(),
        checks=checked,
        estimates=[league_table(units, words, plain_words, level)],
        method=[_options(fit), *_prior(fit.prior, words)],
        heading=[line for line in fit.heading() if not line.startswith(_ON_THE_FITS_SCALE)],
    )
    return _with_covariates(found, fit, level) if isinstance(fit, AdjustedFit) else found


@dataclass(frozen=True)
class _League:
    """A fit with its flags, told in the user's words."""

    fit: ShrinkageFit
    standing: Standing
    words: Words
    level: float

    @cached_property
    def plain(self) -> ShrinkageFit:
        """The fit of the rates that are flagged."""
        return self.fit.relative if isinstance(self.fit, AdjustedFit) else self.fit

    @cached_property
    def units(self) -> pd.DataFrame:
        """The summary, with each unit's flag and excess."""
        fit = self.plain
        side = self.standing.side
        return fit.summary(self.level, per=self.words.per).assign(
            side=side,
            probability=np.where(side == "", np.nan, self.standing.probability),
            excess=fit.exposure * (fit.posterior.mean() - fit.reference),
        )

    @cached_property
    def show(self) -> Decimals:
        """Writes a rate that is on the page's scale."""
        return Decimals.of(self.units)

    def overview(self) -> str:
        """The totals and the reference."""
        fit = self.fit
        words = self.words
        reference = self._with_measure(self.show(words.per * fit.reference))
        total = f"{amount(fit.weights @ fit.counts)} {words.event}"
        sentences = [f"In all, the {words.counted(round(fit.weights.sum()))} had {total}."]
        if isinstance(fit, AdjustedFit):
            allowed = f", given its {_joined(_covariates(fit))}" if _covariates(fit) else ""
            sentences.append(
                f"Each {words.unit} is compared with the {words.event} that would be expected"
                f"{allowed}, so a ratio of 1 is as expected."
            )
        if fit._given_reference is None:
            unseen = f", counting the {words.units} that were never seen" if fit.truncated else ""
            sentences.append(f"The reference is the overall {words.rate}{unseen}: {reference}.")
        else:
            sentences.append(f"The reference {words.rate} is {reference}, as it was given.")
        sentences.append(
            f"Each estimate draws on the other {words.units}, and the more so the less data the "
            f"{words.unit} has of its own."
        )
        return " ".join(sentences)

    def spread(self) -> str:
        """How much the true rates vary, and any trend with size."""
        words = self.words
        trend = self.fit.prior.trend
        estimate, lower, upper = words.per * self.fit.spread(self.level)
        if np.isnan(estimate):
            return f"There is too little data to say how much {words.rate}s vary."
        sentences = []
        if trend.power:
            size = words.size.lower()
            direction = "higher" if trend.power > 0 else "lower"
            sentences.append(
                f"Larger {words.units} have {direction} {words.rate}s: twice the {size} goes with "
                f"a {words.rate} {plain_number(100 * abs(2**trend.power - 1), 2)}% {direction}, "
                "and the estimates allow for that."
            )
        sentences.append(
            f"With chance set aside, {words.rate}s vary between {words.units} with a standard "
            f"deviation of {self.show(estimate)} {self._interval(lower, upper)}."
        )
        if lower == 0:
            sentences.append("Chance alone could explain the differences between them.")
        return " ".join(sentences)

    def standing_out(self, side: str) -> list[Block]:
        """How many units are flagged on one side, and the first few by name."""
        words = self.words
        rate = self.standing.thresholds[side]
        threshold = f"a {words.rate} of {self._with_measure(plain_number(words.per * rate, 4))}"
        if rate == self.fit.reference:
            reference = self._with_measure(self.show(words.per * rate))
            threshold = f"the reference {words.rate} of {reference}"
        flagged = self.units[self.units["side"] == side]
        count = len(flagged)
        who = words.counted(count) if count else f"No {words.unit}"
        lead = (
            f"{who} stand{'s' * (count <= 1)} out {side} {threshold}, at a false discovery rate "
            f"of {percent(self.standing.fdr)}."
        )
        if count > _MOST_NAMED:
            end = "highest" if side == "above" else "lowest"
            lead += f" These are the {_MOST_NAMED} {end}; the table under Estimates has the rest."
        named = flagged.sort_values("estimate", ascending=side == "below").head(_MOST_NAMED)
        lines = [self._sentence(name, row) for name, row in named.iterrows()]
        return [lead, Bullets(lines)] if lines else [lead]

    def _sentence(self, name: Any, row: pd.Series) -> str:
        words = self.words
        kind = "" if isinstance(name, str | tuple) else f"{capitalised(words.unit)} "
        expected = plain_number(row["exposure"] * (1 if words.is_ratio else self.fit.reference))
        usual = "expected" if words.is_ratio else "at the reference rate"
        return (
            f"{kind}{content.label(name)}: {self.show(row['estimate'])} {words.measure} "
            f"{self._interval(row['lower'], row['upper'])}. It had {amount(row['count'])}, against "
            f"{expected} {usual}."
        )

    def _with_measure(self, number: str) -> str:
        return number if self.words.is_bare_ratio else f"{number} {self.words.measure}"

    def _interval(self, lower: float, upper: float) -> str:
        return f"({percent(self.level)} interval {self.show(lower)} to {self.show(upper)})"

    def caution(self) -> str:
        """What a flag does and does not say."""
        words = self.words
        return (
            f"Of the {words.units} that stand out, at most {percent(self.standing.fdr)} are "
            "expected to be false alarms if the model is right. That holds for each list as a "
            "whole: some of its members can be doubtful, so the table gives each one's "
            f"probability. Standing out says nothing of the cause, and {words.units} that do not "
            "stand out may just have too little data."
        )

    def signals(self, count: int) -> str:
        """The customary rule of drug safety."""
        return (
            f"By the customary rule, an EB05 of {SIGNAL_EB05:g} or more, there "
            f"{'is 1 signal' if count == 1 else f'are {count:,} signals'}. EBGM is the geometric "
            f"mean of the estimated {self.words.rate}, and EB05 to EB95 is its 90% interval."
        )

    def plots(self) -> list[Block]:
        """The ranked intervals, the funnel, the shrinkage and the prior."""
        fit = self.fit
        words = self.words
        wording: dict[str, Any] = {"per": words.per, "event": words.event}
        is_uniform = not fit.prior.trend.power and fit._shape_factors is None
        units = words.units if is_uniform else f"typical {words.units}"
        band = "" if fit.family == Fixed.name else " The band shows how uncertain the curve is."
        most = _MOST_DRAWN if len(self.units) <= _MOST_DRAWN else _ENDS_DRAWN
        ranked = draw_ranked(fit, self.units, self.standing, words, most, self.level)
        figures = {
            f"{capitalised(words.units)} from the highest estimate down.": ranked,
            f"Raw {words.rate}s by size. If every {words.unit} had the reference {words.rate}, "
            "chance would keep nearly all between the dashed and dotted lines. The shaded range "
            f"also allows for the real spread between {words.units}.": draw_funnel(
                fit, self.standing, words
            ),
            f"How far each raw {words.rate} moved: points on the dashed line did not.": (
                plot.shrinkage(self.plain, **wording)
            ),
            f"The estimated distribution of true {words.rate}s across {units} (the prior).{band}": (
                plot.prior_density(fit, **wording)
            ),
        }
        return [picture(figure, caption) for caption, figure in figures.items()]


def _covariates(fit: AdjustedFit) -> list[str]:
    """Those of the mean, without the columns that name the units."""
    formula = replace(fit._adjustment.reader.encoders["mean"].formula, groups=())
    return list(formula.covariates)


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _with_covariates(found: Content, fit: AdjustedFit, level: float) -> Content:
    rate_ratios = fit.rate_ratios(level=level)[["estimate", "lower", "upper"]]
    # The intercept is a rate per unit of exposure, which is not the page's scale.
    rate_ratios = rate_ratios.drop("Intercept", errors="ignore")
    coefficients = fit.coefficients(level=level)
    coefficients["p_value"] = coefficients["p_value"].map(content.p_value)
    estimates = [*found.estimates, parameters.table(coefficients, level)]
    if rate_ratios.empty:
        return replace(found, estimates=estimates)
    return replace(
        found,
        title=f"{found.title}, adjusted for {_joined(_covariates(fit) or ['covariates'])}",
        findings=found.findings + ratios.findings(rate_ratios, fit.covariates, level),
        plots=found.plots + ratios.plots(rate_ratios, level),
        estimates=estimates,
    )


def _options(fit: ShrinkageFit) -> Facts:
    if isinstance(fit, AdjustedFit):
        options = {"Function": "cb.shrink_adjusted", **parameters.options(fit.recipe)}
    else:
        options = {"Function": "cb.shrink", "prior": fit.family, "truncated": str(fit.truncated)}
        options["Total exposure"] = amount(fit.weights @ fit.exposure)
    if (fit.weights != 1).any():
        options["Total weight"] = amount(fit.weights.sum())
    options["Log-likelihood"] = f"{fit.log_likelihood:.3f}"
    return Facts({**options, "Total count": amount(fit.weights @ fit.counts)})


def _prior(prior: GammaMixture, words: Words) -> list[Block]:
    parts = prior.summary()
    parts = parts[parts["weight"] >= _LEAST_WEIGHT]
    is_atom = np.isinf(parts["shape"].to_numpy())
    parts = parts.assign(mean=words.per * parts["mean"], rate=parts["rate"] / words.per)
    parts = parts.replace(np.inf, np.nan).set_axis(np.where(is_atom, "point mass", "gamma"))
    columns = {"weight": "Weight", "mean": "Mean", "shape": "Shape", "rate": "Rate parameter"}
    caption = f"The prior's main components, on the scale of the {words.rate}s above."
    if prior.trend.power:
        caption += (
            f" They hold at the typical size: {words.size.lower()} {amount(prior.trend.typical)}."
        )
    table = content.table(caption, parts, "Component", columns, amount)
    return [
        "The estimates are posterior means, with equal-tailed posterior intervals.",
        replace(table, is_folded=len(parts) > _MOST_NAMED),
    ]
