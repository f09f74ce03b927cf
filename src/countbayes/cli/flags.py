"""`--above`, `--below` and `--fdr`: the flags, and the scale that their threshold is on."""

from typing import Any, NamedTuple

from countbayes.errors import InputError, check_between, warn

_REFERENCE = "reference"


class Flags(NamedTuple):
    """`thresholds` holds a rate for each side that was asked for; None is the fit's reference."""

    thresholds: dict[str, float | None]
    fdr: float
    per: float
    """The thresholds were typed per this much exposure."""

    @classmethod
    def of(cls, above: str | None, below: str | None, fdr: float, per: float) -> "Flags":
        """From the options as they were typed."""
        given = {"above": above, "below": below}
        thresholds = {side: _rate(side, text) for side, text in given.items() if text is not None}
        return cls(thresholds, check_between("fdr", fdr, 0, 1), per)

    def rates(self, fit: Any) -> dict[str, float]:
        """The thresholds as the options of `flag` and `report`."""
        typed = self.thresholds.items()
        return {side: fit.reference if at is None else at / self.per for side, at in typed}

    def heading(self, fit: Any, scale: str) -> list[str]:
        """A line for each threshold, which names its `scale`."""
        return [
            f"Flagged if {side} {self.per * at:.4g}, as {scale}; "
            f"false discovery rate {100 * self.fdr:g}%"
            for side, at in self.rates(fit).items()
        ]

    def query_scale(self, fit: Any, summary: Any) -> None:
        """Warn of a threshold that suits an adjusted fit's plain rates, not its relative ones."""
        for side, at in self.rates(fit).items():
            is_relative = summary["relative_lower"].min() <= at <= summary["relative_upper"].max()
            if not is_relative and summary["lower"].min() <= at <= summary["upper"].max():
                warn(
                    f"With --adjust, --{side} {at:g} is a relative rate, where 1 is as expected, "
                    "and no unit's interval reaches it. For a rate per unit of exposure, leave "
                    "--adjust out."
                )


def _rate(side: str, text: str) -> float | None:
    if text == _REFERENCE:
        return None
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--{side} must be a number or {_REFERENCE!r}, not {text!r}.") from None
