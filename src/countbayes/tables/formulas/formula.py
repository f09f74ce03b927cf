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
from countbayes.tables.formulas import expressions, quoting
from countbayes.tables.formulas.bars import Bar, take_effects
from countbayes.tables.formulas.term_calls import TermCall

MAX_LENGTH = 20_000
"""In characters. It bounds the parser's time."""
MAX_TERMS = 5_000
"""A term has at least one column, so more would pass the limit on columns."""
TRENDS = ("s", "rw")
"""The kinds of term that are functions of a covariate, and do not scatter about 0."""


@dataclass(frozen=True)
class Factor:
    """One of the expressions whose product is a term."""

    name: str
    """As it appears in the names of coefficients."""
    code: str
    """As `expressions.evaluate` reads it."""


Terms = tuple[tuple[Factor, ...], ...]
"""The intercept is the empty term."""


@dataclass(frozen=True)
class Varying:
    """Terms whose coefficients vary between the levels that some columns' combinations make."""

    terms: Terms
    columns: tuple[str, ...]
    is_correlated: bool
    kind: str = "group"
    """Or the name of a call, such as "s", whose one term is then its argument."""
    options: tuple[tuple[str, float], ...] = ()

    @property
    def group(self) -> str:
        """The name of its levels' labels. A map has its own, which include areas without data."""
        return f"spatial({self.columns[0]})" if self.kind == "spatial" else ":".join(self.columns)

    @property
    def argument(self) -> str:
        """Of a call."""
        return self.terms[0][0].name if self.terms[0] else self.columns[0]


@dataclass(frozen=True)
class Formula:
    """A parsed formula."""

    response: Factor | None
    terms: Terms
    offsets: tuple[Factor, ...]
    groups: tuple[tuple[str, ...], ...] = ()
    """The columns whose combinations make each grouping's levels."""
    varying: tuple[Varying, ...] = ()

    @property
    def factors(self) -> list[Factor]:
        """Those of the terms, the varying ones included."""
        terms = (*self.terms, *(term for part in self.varying for term in part.terms))
        return list(dict.fromkeys(factor for term in terms for factor in term))

    @property
    def covariates(self) -> list[str]:
        """The columns that the right side reads."""
        names = _variables([*self.factors, *self.offsets])
        return list(dict.fromkeys([*names, *(name for group in self.groups for name in group)]))

    def label(self, part: Varying) -> str:
        """That of a call, such as s(x), with its options only if it needs them to be told apart."""
        alike = [p for p in self.varying if (p.kind, p.terms) == (part.kind, part.terms)]
        options = [f"by={name}" for name in part.columns]
        options += [f"{name}={value:g}" for name, value in part.options if name != "k"]
        shown = options if len(alike) > 1 and part.kind != "spatial" else []
        return f"{part.kind}({', '.join([part.argument, *shown])})"

    def has_term(self, names: set[str]) -> bool:
        """Whether a term is the product of just these columns, plain or as factors."""
        return any({_plain_name(factor) for factor in term} == names for term in self.terms)


def _plain_name(factor: Factor) -> str:
    is_coded = factor.code.startswith(("C(", "factor("))
    return expressions.variables(factor.code)[0] if is_coded else factor.name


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
    text, bars = take_effects(_as_python(text, columns))
    varying = tuple(dict.fromkeys(map(_varying, bars)))
    groups = tuple(dict.fromkeys(part.columns for part in varying if part.columns))
    reserved = {*reserved, *(name for group in groups for name in group)}
    reserved |= {part.argument for part in varying if part.kind != "group"}
    bare = re.sub(quoting.QUOTED, " ", text)
    _check_expansion(bare, len(columns))
    try:
        formula = _parse(text, tuple(name for name in columns if name not in reserved))
        if (formula.response is not None) != response:
            raise InputError(f"Write the formula as {example}, not {text!r}.")
        if formula.offsets and re.search(r"(?<![\w.])\.(?![\w.])", bare):
            taken = {*reserved, *_variables(formula.offsets)}
            formula = _parse(text, tuple(name for name in columns if name not in taken))
        formula = _with_own_levels(replace(formula, groups=groups, varying=varying))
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


def _with_own_levels(formula: Formula) -> Formula:
    """Curves and walks leave the level of each of their series to the formula, so it needs one."""
    for place, part in reversed(list(enumerate(formula.varying))):
        if part.kind not in TRENDS or not part.columns:
            continue
        (name,) = part.columns
        groups = (other for other in formula.varying if other.kind == "group")
        is_grouped = any(other.columns == (name,) and () in other.terms for other in groups)
        if is_grouped or formula.has_term({name}):
            continue
        if part.kind == "rw":
            intercepts = Varying(((),), part.columns, True)
            varying = (*formula.varying[:place], intercepts, *formula.varying[place:])
            formula = replace(formula, varying=varying)
        else:
            is_taken = any(factor.name == name for factor in formula.factors)
            factor = Factor(f"C({name})" if is_taken else name, f"C({quoting.quote(name)})")
            formula = replace(formula, terms=(*formula.terms, (factor,)))
    return formula


def _called(call: TermCall) -> Varying:
    if call.kind == "spatial":
        return Varying(((),), (call.argument,), False, call.kind)
    factor = Factor(
        call.argument, quoting.quote(call.argument) if call.is_column else call.argument
    )
    columns = () if call.by is None else (call.by,)
    return Varying(((factor,),), columns, False, call.kind, call.options)


def _varying(bar: Bar | TermCall) -> Varying:
    if isinstance(bar, TermCall):
        return _called(bar)
    _check_expansion(re.sub(quoting.QUOTED, " ", bar.slopes), 0)
    slopes = _parse(f"~ {bar.slopes}", ())
    if not slopes.terms or slopes.offsets:
        raise InputError("Left of '|' put 1 or the columns whose slopes vary, as in (x | site).")
    return Varying(slopes.terms, bar.columns, bar.is_correlated)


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
    left = getattr(parsed, "lhs", None)
    right = getattr(parsed, "rhs", parsed)
    if not all(side is None or isinstance(side, SimpleFormula) for side in (left, right)):
        raise InputError("'|' cannot split a formula. Give the zeros' formula as zeros='~ a'.")
    if left is not None and [len(factors(term)) for term in left] != [1]:
        raise InputError(f"Put one column of counts left of '~' in {text!r}; add with I(a + b).")
    check_limit("terms", len(right), MAX_TERMS, "Use fewer columns or interactions.")
    terms = []
    offsets = []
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
