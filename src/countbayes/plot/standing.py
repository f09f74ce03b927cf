"""Which units stand out, for the plots and the report alike."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from countbayes.errors import warn
from countbayes.numerics import Array
from countbayes.plot import style
from countbayes.plot.words import Words, plain_number
from countbayes.shrinkage.results.fit import ShrinkageFit
from countbayes.shrinkage.results.flags import Threshold

MARKS = {"above": ("^", style.RED), "below": ("v", style.COLOURS[2])}
"""The marker and colour of the units that are flagged on each side."""


class Standing(NamedTuple):
    """The `thresholds` by side; and each unit's `side`, or "", with its `probability`."""

    thresholds: dict[str, float]
    fdr: float
    side: Array
    probability: Array

    @classmethod
    def of(cls, fit: ShrinkageFit, above: Any, below: Any, fdr: float) -> "Standing":
        """From the options of `flag`. Without a threshold, no unit stands out."""
        if above is None and below is None:
            return cls({}, fdr, np.full(len(fit.counts), ""), np.full(len(fit.counts), np.nan))
        thresholds = {each.side: each.rate for each in Threshold.each(above, below)}
        flags = fit.flag(**thresholds, fdr=fdr)
        side = flags["side"] if "side" in flags else next(iter(thresholds))
        sides = np.where(flags["flagged"], side, "")
        return cls(thresholds, fdr, sides, flags["probability"].to_numpy())

    def query_scale(self, fit: ShrinkageFit, words: Words) -> None:
        """Warn of a threshold that seems to have been multiplied by `per` already."""
        for side, rate in self.thresholds.items() if words.per > 1 else ():
            means = fit.posterior.mean()
            if rate / words.per <= means.max() < rate / np.sqrt(words.per):
                warn(
                    f"{side}={rate:g} is a rate per unit of exposure, far beyond every estimate. "
                    f"For {plain_number(rate, 6)} {words.measure}, give {rate / words.per:g}."
                )

    def draw_lines(self, axes: Axes, fit: ShrinkageFit, words: Words, *, upright: bool) -> None:
        """Each threshold that is not the reference, and then the reference."""
        draw = axes.axvline if upright else axes.axhline
        rates = {rate: side for side, rate in self.thresholds.items() if rate != fit.reference}
        for rate, side in rates.items():
            label = f"threshold, {plain_number(words.per * rate, 4)}"
            draw(words.per * rate, color=MARKS[side][1], linestyle="-.", linewidth=1, label=label)
        label = f"reference, {plain_number(words.per * fit.reference)}"
        draw(words.per * fit.reference, color=style.INK, linewidth=1, label=label)
