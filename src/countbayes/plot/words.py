"""The user's own words for a fit's events, exposure and units, and numbers as people write them."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from countbayes.adjusted.fit import AdjustedFit
from countbayes.errors import InputError, check_between
from countbayes.shrinkage.results.fit import ShrinkageFit

_MULTIPLIERS = (100, 1_000, 100_000, *(10**power for power in range(6, 16)))
"""The usual ones. A rate is given per the first of them that brings it to 1 or more."""
_READABLE = 0.1
"""A rate of at least this needs no multiplier."""
_MOST_ZEROS = 15
"""Past this many, a number is easier to read with an exponent."""
# Names of columns that say nothing of what they hold, or that say only which kind it is.
_ANY_EVENTS = {"count", "counts", "n", "x", "y", "o", "obs", "observed", "total", "number"}
_ANY_EXPOSURE = {"exposure", "t", "s", "n", "size", "offset"}
_ANY_UNITS = {"row", "id", "index", "name", "label", "code", "key", "fips"}
_EXPECTED = {"e", "exp", "expected"}
_PEOPLE = {"pop", "population", "people", "persons"}


class Words(NamedTuple):
    """Rates are shown `per` so much `exposure`. `event` is plural and `unit` singular."""

    per: float
    event: str
    unit: str
    exposure: str | None
    """None if its column had no name that says what it is."""
    is_ratio: bool
    """Whether the rates are counts over expected counts."""
    has_exposure: bool

    @classmethod
    def of(cls, fit: ShrinkageFit, per: Any = None, event: Any = None, unit: Any = None) -> "Words":
        """For the rates that the fit flags, which are relative if it is adjusted.

        What is not given is taken from the columns' names and the size of the reference rate.
        """
        if isinstance(fit, AdjustedFit):
            plain = cls.of_plain_rates(fit, per, event, unit)
            return plain._replace(per=1, exposure="expected", is_ratio=True, has_exposure=True)
        return cls._of(fit, fit.reference, fit.exposure, per, event, unit)

    @classmethod
    def of_plain_rates(cls, fit: AdjustedFit, per: Any, event: Any, unit: Any) -> "Words":
        """For an adjusted fit's rates per unit of exposure."""
        exposure = fit._unit_exposure
        return cls._of(fit, fit.exposure.sum() / exposure.sum(), exposure, per, event, unit)

    @classmethod
    def _of(
        cls, fit: ShrinkageFit, typical: float, sizes: Any, per: Any, event: Any, unit: Any
    ) -> "Words":
        exposure = _from_column(fit._names.exposure, _ANY_EXPOSURE)
        is_ratio = exposure is not None and (
            exposure.lower() in _EXPECTED or "expected" in exposure.lower().split()
        )
        has_exposure = exposure is not None or bool((sizes != 1).any())
        if per is None:
            per = 1 if is_ratio else _multiplier(typical)
        event = _given("event", event) or _from_column(fit._names.counts, _ANY_EVENTS) or "events"
        unit = _singular(_given("unit", unit) or _unit_of(fit, is_ratio))
        return cls(check_between("per", per), event, unit, exposure, is_ratio, has_exposure)

    @property
    def units(self) -> str:
        """The plural of `unit`."""
        if re.search("[^aeiou]y$", self.unit):
            return self.unit[:-1] + "ies"
        return self.unit + ("es" if self.unit.endswith(("s", "x", "ch", "sh")) else "s")

    def counted(self, count: int) -> str:
        """As in "1 county" and "3,110 counties"."""
        return f"{count:,} {self.unit if count == 1 else self.units}"

    @property
    def is_bare_ratio(self) -> bool:
        """Whether a rate of 1 is as expected."""
        return self.is_ratio and self.per == 1

    @property
    def measure(self) -> str:
        """What follows a rate's number, as in "deaths per 100,000 people"."""
        if self.is_bare_ratio:
            return f"times the expected {self.event}"
        return f"{self.event} per {self._denominator}"

    @property
    def axis(self) -> str:
        """The rates' name, for an axis or a heading."""
        if self.is_bare_ratio:
            return f"Ratio of observed to expected {self.event}"
        return capitalised(self.measure)

    @property
    def rate(self) -> str:
        """The noun for what is estimated."""
        return "ratio" if self.is_ratio else "rate"

    @property
    def size(self) -> str:
        """The exposure's name, for an axis or a heading."""
        if self.is_ratio:
            return f"Expected {self.event}"
        return "Population" if self._is_people else capitalised(self.exposure or "exposure")

    @property
    def _is_people(self) -> bool:
        return (self.exposure or "").lower() in _PEOPLE

    @property
    def _denominator(self) -> str:
        amount = plain_number(self.per, 15)
        name = self.exposure or "exposure"
        if self.is_ratio:
            return f"{amount} expected"
        if not self.has_exposure:
            return self.unit if self.per == 1 else f"{amount} {self.units}"
        if self._is_people:
            return "person" if self.per == 1 else f"{amount} people"
        if _singular(name) != name:
            return _singular(name) if self.per == 1 else f"{amount} {name}"
        if self.per == 1:
            return f"unit of {name}"
        return f"{amount} units of {name}" if self.exposure else amount


def plain_number(value: float, digits: int = 3) -> str:
    """To that many significant digits, or whole, with thousands marked and no exponent."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "∞" if value > 0 else "−∞"
    if not value:
        return "0"
    magnitude = math.floor(math.log10(abs(value)))
    if abs(magnitude) > _MOST_ZEROS:
        return f"{value:.{digits}g}"
    text = f"{value:,.{max(digits - 1 - magnitude, 0)}f}"
    return (text.rstrip("0").rstrip(".") if "." in text else text).replace("-", "−")


def capitalised(text: str) -> str:
    """With the rest left as it is, which `str.capitalize` would not do for "SIDS"."""
    return text[:1].upper() + text[1:]


def _multiplier(rate: float) -> int:
    if not 0 < rate < _READABLE:
        return 1
    return _MULTIPLIERS[min(int(np.searchsorted(_MULTIPLIERS, 1 / rate)), len(_MULTIPLIERS) - 1)]


def _given(option: str, word: Any) -> str | None:
    if word is not None and not (isinstance(word, str) and word.strip()):
        example = "deaths" if option == "event" else "county"
        raise InputError(f"{option} must be a word, such as {example!r}, not {word!r}.")
    return None if word is None else " ".join(word.split())


def _from_column(name: Any, meaningless: set[str]) -> str | None:
    """A column's name as words, without years or a suffix such as _id: `Deaths_2020` is deaths."""
    if not isinstance(name, str):
        return None
    words = [word for word in re.split(r"[\s_]+", name) if word and not word.isdigit()]
    if len(words) > 1 and words[-1].lower() in {"id", "name", "code", "count"}:
        words.pop()
    if len(words) > 1 and words[0].lower() in {"n", "num"}:
        words.pop(0)
    text = " ".join(word.lower() if word.istitle() else word for word in words)
    return text if text and text.lower() not in meaningless else None


def _unit_of(fit: ShrinkageFit, is_ratio: bool) -> str:
    names = [] if fit.labels is None else list(fit.labels.names)
    if len(names) == 2 and is_ratio and fit.truncated:
        return "pair"
    return (_from_column(names[0], _ANY_UNITS) if len(names) == 1 else None) or "unit"


def _singular(noun: str) -> str:
    """For regular plurals. Words such as "class", "bus" and "species" are left alone."""
    if noun.endswith(("ss", "us", "is", "species", "series")) or len(noun) < 3:
        return noun
    if noun.endswith("ies"):
        return noun[:-3] + "y"
    return noun[:-2] if noun.endswith(("sses", "xes", "ches", "shes")) else noun.removesuffix("s")
