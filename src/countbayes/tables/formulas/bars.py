"""Take from a formula what formulaic does not know: lme4's `(1 + x | site)`, and `s(x)`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from countbayes.errors import InputError
from countbayes.tables.formulas import quoting
from countbayes.tables.formulas.term_calls import TermCall, read_call


class Bar(NamedTuple):
    """The text left of the bar, and the columns whose combinations make the levels."""

    slopes: str
    columns: tuple[str, ...]
    is_correlated: bool


def take_effects(text: str) -> tuple[str, list[Bar | TermCall]]:
    """The formula without its terms that have effects, and those terms. `(1 | a/b)` makes two."""
    left, *right = _split(text, "~")
    if len(right) != 1:
        return text, []
    kept = []
    bars: list[Bar | TermCall] = []
    for summand in _split(right[0][1:], "+-"):
        body = summand.strip().removeprefix("+").strip()
        sides = _split(body[1:-1], "|") if body[:1] + body[-1:] == "()" else []
        if call := read_call(body):
            bars.append(call)
            continue
        if len(sides) < 2:
            kept.append(summand)
            continue
        is_double = len(sides) == 3 and sides[1] == "|"
        if len(sides) > 2 and not is_double:
            raise InputError(f"{body} has too many bars. Write it as (1 + x | site).")
        bars += [Bar(sides[0], columns, not is_double) for columns in _groupings(sides[-1][1:])]
    if not bars:
        return text, []
    rest = "".join(kept).strip().removeprefix("+")
    return f"{left}~ {rest or 1}", bars


def _groupings(text: str) -> Iterator[tuple[str, ...]]:
    names: list[str] = []
    for nested in _split(text, "/"):
        parts = _split(nested.removeprefix("/"), ":")
        names += [quoting.unquote(part.removeprefix(":").strip()) for part in parts]
        if "" in names:
            raise InputError("Name the grouping column after '|', as in (1 | site).")
        yield tuple(names)


def _split(text: str, marks: str) -> list[str]:
    """Cut before each of the `marks` that lies outside brackets and quotes.

    Text whose brackets do not pair, as that within `(a) * (b)`, stays whole.
    """
    masked = re.sub(quoting.QUOTED, lambda match: "_" * len(match[0]), text)
    cuts = [0]
    depth = 0
    for place, character in enumerate(masked):
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            return [text]
        if depth == 0 and character in marks:
            cuts.append(place)
    return [text[start:end] for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]
