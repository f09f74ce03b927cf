"""Parse a formula into its response, terms and offsets."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from formulaic import Formula as ParsedFormula
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError

from countbayes.errors import InputError, check_limit, suggest
from countbayes.tables import expressions, quoting

MAX_LENGTH = 20_000
MAX_TERMS = 5_000


@dataclass(frozen=True)
class Factor:
    name: str
    """As it appears in the names of coefficients."""
    code: str
    """As `expressions.evaluate` reads it."""


@dataclass(frozen=True)
class Formula:
    response: Factor | None
    terms: tuple[tuple[Factor, ...], ...]
    """The intercept is the empty term."""
    offsets: tuple[Factor, ...]
    groups: tuple[tuple[str, ...], ...] = ()
    """The columns whose combinations make each group effect's levels."""

    @property
    def factors(self) -> list[Factor]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def covariates(self) -> list[str]:
        """The columns that the right side reads."""
        names = _variables([*self.factors, *self.offsets])
        return list(dict.fromkeys([*names, *(name for group in self.groups for name in group)]))


def _variables(factors: Iterable[Factor]) -> list[str]:
    names = (name for factor in factors for name in expressions.variables(factor.code))
    return list(dict.fromkeys(names))


def parse(
    text: str, columns: Sequence[str], *, response: bool, reserved: Iterable[str] = ()
) -> Formula:
    """`.` stands for the columns that are not the response, in an offset, or `reserved`."""
    example = "'count ~ a + b'" if response else "'~ a + b'"
    if not isinstance(text, str):
        raise InputError(f"A formula is text, such as {example}, not {type(text).__name__}.")
    check_limit("characters in a formula", len(text), MAX_LENGTH, "Use '.' for many columns.")
    text, groups = _take_groups(text)
    if groups and not response:
        raise InputError("Group effects belong in the mean's formula.")
    reserved = {*reserved, *(name for group in groups for name in group)}
    text = _as_python(text, columns)
    bare = re.sub(quoting.QUOTED, " ", text)
    _check_expansion(bare, len(columns))
    try:
        formula = _parse(text, tuple(name for name in columns if name not in reserved))
        if (formula.response is not None) != response:
            raise InputError(f"Write the formula as {example}, not {text!r}.")
        if formula.offsets and re.search(r"(?<![\w.])\.(?![\w.])", bare):
            taken = {*reserved, *_variables(formula.offsets)}
            formula = _parse(text, tuple(name for name in columns if name not in taken))
        formula = replace(formula, groups=groups)
        left = _variables([formula.response] if formula.response else [])
        for name in (*left, *formula.covariates):
            if name not in columns:
                raise InputError(f"There is no column {name!r}. {suggest(name, columns)}")
    except InputError as error:
        if unquoted := _unquoted(bare, columns):
            raise InputError(f"{error} Put the name in back quotes: `{unquoted}`.") from None
        raise
    # `a-b` parses as "a without b", and the removal of an absent term raises nothing.
    if (unquoted := _unquoted(bare, columns)) and "-" in unquoted:
        raise InputError(f"Put the column name in back quotes, `{unquoted}`, or spaces round '-'.")
    return formula


def _as_python(text: str, columns: Sequence[str]) -> str:
    """R's spellings of a power and of π, which is a column's name too if there is such a column."""
    spellings = {"^": "**", "pi": "pi" if "pi" in columns else "np.pi"}
    pattern = rf"{quoting.QUOTED}|\^|(?<![\w.])pi(?![\w.])"
    return re.sub(pattern, lambda match: spellings.get(match[0], match[0]), text)


def _take_groups(text: str) -> tuple[str, tuple[tuple[str, ...], ...]]:
    """Cut `(1 | a)`, `(1 | a:b)` and `(1 | a/b)`, which formulaic does not know, from the text."""
    masked = re.sub(quoting.QUOTED, lambda match: "_" * len(match[0]), text)
    found = re.finditer(r"(?<=[~+])\s*\(([^()|]*)\|+([^()]*)\)\s*(\+|(?=-)|$)", masked)
    groups: list[tuple[str, ...]] = []
    for match in reversed(list(found)):
        if match[1].strip() != "1":
            raise InputError(
                f"Random slopes, as in {text[match.start(1) - 1 : match.end(2) + 1]}, are not "
                "supported. Use (1 | group), and an interaction for the slopes."
            )
        tokens = re.findall(
            rf"{quoting.NAME}|/|[^\s:/`][^:/`]*", text[match.start(2) : match.end(2)]
        )
        names = [quoting.unquote(token.strip()) for token in tokens]
        ends = [i for i, token in enumerate([*tokens, "/"]) if token == "/"]
        groups[:0] = [tuple(name for name in names[:end] if name != "/") for end in ends]
        text = text[: match.start()] + text[match.end() :]
    if () in groups:
        raise InputError("Name the grouping column after '|', as in (1 | site).")
    if groups:
        text = text.rstrip("+ ")
    return text + " 1" * (bool(groups) and text.endswith("~")), tuple(dict.fromkeys(groups))


def _unquoted(bare: str, columns: Sequence[str]) -> str | None:
    awkward = (name for name in columns if name.strip() and not name.isidentifier())
    found = (n for n in awkward if re.search(rf"(?<!\w){re.escape(n)}(?!\w)", bare))
    return max(found, key=len, default=None)


def _check_expansion(bare: str, columns: int) -> None:
    """Products and powers multiply the terms, and the parser would expand them all first."""
    outside_calls = re.sub(r"\w\((?:[^()]|\([^()]*\))*\)|\{[^{}]*\}", "x", bare)
    way_out = "List the interactions that you need."
    for part in outside_calls.split("+"):
        stars = len(re.findall(r"(?<!\*)\*(?!\*)", part))
        check_limit("factors in one product", stars + 1, 10, way_out)
    for inside, power in re.findall(r"(\([^()]*\)|\.|\w+)\s*(?:\*\*|\^)\s*(\d+)", outside_calls):
        terms = columns if "." in inside else inside.count("+") + 1
        check_limit("factors in one product", int(power), 10, way_out)
        check_limit("products of terms", terms ** int(power), 100_000, way_out)
    operand = r"\([^()]*\)|(?<![\w.])\.(?![\w.])"
    for product in re.findall(rf"(?:{operand})(?:\s*[:*]\s*(?:{operand}))+", outside_calls):
        sizes = [
            columns if part == "." else part.count("+") + 1 for part in re.findall(operand, product)
        ]
        check_limit("products of terms", math.prod(sizes), 100_000, way_out)


@lru_cache(maxsize=64)
def _parse(text: str, available: tuple[str, ...]) -> Formula:
    code, names = quoting.with_aliases(text)
    aliases = {name: alias for alias, name in names.items()}
    context = {"__formulaic_variables_available__": [aliases.get(n, n) for n in available]}
    factors = partial(_factors, names)
    try:
        parsed: Any = ParsedFormula(code, _context=context)
    except (FormulaicError, SyntaxError, KeyError, RecursionError) as error:
        reason = quoting.restored(str(error).split("\n")[0], names)
        raise InputError(f"Cannot read the formula {text!r}: {reason}") from None
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if not all(side is None or isinstance(side, SimpleFormula) for side in (left, right)):
        raise InputError("'|' cannot split a formula. Give the zeros' formula as zeros='~ a'.")
    if left is not None and [len(factors(term)) for term in left] != [1]:
        raise InputError(f"Put one column of counts left of '~' in {text!r}; add with I(a + b).")
    check_limit("terms", len(right), MAX_TERMS, "Use fewer columns or interactions.")
    terms, offsets = [], []
    for term in map(factors, right):
        if not any(factor.code.startswith("offset(") for factor in term):
            terms.append(term)
        elif len(term) == 1:
            offsets.append(term[0])
        else:
            raise InputError("An offset cannot be part of an interaction. Add it with '+'.")
    return Formula(None if left is None else factors(left[0])[0], tuple(terms), tuple(offsets))


def _factors(names: dict[str, str], term: Any) -> tuple[Factor, ...]:
    """`names` are what the aliases in the term stand for."""
    factors = []
    for factor in term.factors:
        kind = factor.eval_method.value
        if kind == "lookup":
            name = names.get(factor.expr, factor.expr)
            factors.append(Factor(name, quoting.quote(name)))
        elif kind != "literal" or factor.expr != "1":
            code = quoting.restored(factor.expr, names)
            factors.append(Factor(code, code))
    return tuple(factors)
