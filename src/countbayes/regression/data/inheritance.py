"""Read new rows as an earlier fit read its own, so that each coefficient keeps its meaning."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from countbayes.errors import InputError, listed, warn
from countbayes.regression.data.rows import Reader
from countbayes.tables.formulas.encoding import Encoder, check_levels
from countbayes.tables.formulas.formula import Factor, Formula
from countbayes.tables.grouping import label_text

TOGETHER = "Fit the rows of both periods together."


def encoder_for(kind: str, formula: Formula, earlier: Reader | None) -> Encoder:
    """With the earlier order of the terms, and the earlier knots, centres and scales."""
    if earlier is None or kind not in earlier.encoders:
        return Encoder(formula)
    before = earlier.encoders[kind]
    for either in (before.formula, formula):
        if calls := [either.label(part) for part in either.varying if part.kind != "group"]:
            raise InputError(f"An earlier fit cannot hand on {listed(calls)}. {TOGETHER}")
    old = _written(before.formula)
    new = _written(formula)
    for mine, other, has in ((old, new, "has"), (new, old, "lacks")):
        if extra := sorted(mine[key] for key in mine.keys() - other.keys()):
            raise InputError(
                f"The earlier fit {has} {listed(extra)} in the formula of the {kind}, unlike this "
                "model, so their coefficients mean different things. Use the same terms, or fit "
                "the earlier rows again with these."
            )
    same = {name: getattr(before.formula, name) for name in ("terms", "groups", "varying")}
    return Encoder(replace(formula, **same), transforms=deepcopy(before.transforms))


def _written(formula: Formula) -> dict[Any, str]:
    """Each term's text, under a key that no order of writing changes."""

    def text(term: Iterable[Factor]) -> str:
        return ":".join(factor.name for factor in term) or "1"

    found: dict[Any, str] = {frozenset(term): text(term) for term in formula.terms}
    for part in formula.varying:
        key = frozenset(map(frozenset, part.terms)), frozenset(part.columns), part.is_correlated
        bar = "|" if part.is_correlated else "||"
        found[key] = f"({' + '.join(map(text, part.terms))} {bar} {':'.join(part.columns)})"
    return found


def inherit_levels(reader: Reader, earlier: Reader) -> None:
    """Give each factor its earlier levels, in their order, and then those that are new."""
    for kind in reader.encoders.keys() & earlier.encoders.keys():
        levels = reader.encoders[kind].levels
        before = earlier.encoders[kind].levels
        for name in levels.keys() & before.keys():
            known = {*before[name], *map(label_text, before[name])}
            new = [level for level in levels[name] if known.isdisjoint({level, label_text(level)})]
            _report_respelled(name, new, before[name])
            levels[name] = [*before[name], *new]
            check_levels(name, len(levels[name]))


def _report_respelled(name: str, new: list[Any], old: list[Any]) -> None:
    known = {label_text(level).strip().casefold(): level for level in old}
    for level in new:
        if (match := known.get(label_text(level).strip().casefold())) is not None:
            warn(
                f"{name!r} has {level!r}, which is taken for a new level. To match the earlier "
                f"fit's {match!r}, write it so."
            )
            return
