"""Calls in a formula that stand for whole terms: `s(x)`, `ar1(t)`, `rw(t)` and `spatial(area)`."""

import ast
import re
from typing import NamedTuple

from countbayes.errors import InputError, check_between, check_limit, check_whole, listed
from countbayes.tables.formulas import quoting

MAX_BASIS = 200
"""A curve's block is dense, so its cost grows as the cube of this."""
_FEWEST_BASIS = 4
"""A cubic needs four."""
# The options of each, with an example.
_KINDS = {
    "s": (("k", "period", "by"), "s(x, k=20)"),
    "ar1": (("by",), "ar1(t, by=site)"),
    "rw": (("order", "by"), "rw(t, order=2)"),
    "spatial": ((), "spatial(area)"),
}
_CALL = re.compile(rf"(?<![\w.])({'|'.join(_KINDS)})\s*\(")


class TermCall(NamedTuple):
    """The first `argument` is code; `by` is a column's name."""

    kind: str
    argument: str
    is_column: bool
    """Whether the argument is just a column's name."""
    by: str | None
    options: tuple[tuple[str, float], ...]


def read_call(summand: str) -> TermCall | None:
    """None if the text calls none of them. One inside a larger expression is refused."""
    found = _CALL.search(re.sub(quoting.QUOTED, " ", summand))
    if found is None:
        return None
    kind = found[1]
    known, example = _KINDS[kind]
    code, names = quoting.with_aliases(summand)
    try:
        call = ast.parse(code.strip(), mode="eval").body
    except (SyntaxError, RecursionError, ValueError):
        call = ast.Constant(None)
    if not isinstance(call, ast.Call) or ast.unparse(call.func) != kind:
        by = f" For one in each level of a factor, give by=, as in {kind}(x, by=g)." * bool(known)
        raise InputError(f"{kind}() is a term of its own: add it with '+', not as {summand}.{by}")
    given = {str(keyword.arg): keyword.value for keyword in call.keywords}
    if len(call.args) != 1 or given.keys() - set(known):
        options = f" and the options {listed(known)}" * bool(known)
        raise InputError(f"Cannot read {summand}. It takes one column{options}, as in {example}.")
    column = _column(call.args[0], names)
    by_column = _column(given["by"], names) if "by" in given else None
    if (kind == "spatial" and column is None) or ("by" in given and by_column is None):
        raise InputError(f"In {summand}, give the labels as a column's name.")
    argument = column or quoting.restored(ast.unparse(call.args[0]), names)
    numbers = {name: _number(name, node) for name, node in given.items() if name != "by"}
    return TermCall(kind, argument, column is not None, by_column, tuple(sorted(numbers.items())))


def _column(node: ast.expr, names: dict[str, str]) -> str | None:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if isinstance(node, ast.Name | ast.Attribute):
        return names.get(ast.unparse(node), ast.unparse(node))
    return None


def _number(option: str, node: ast.expr) -> float:
    value = node.value if isinstance(node, ast.Constant) else ast.unparse(node)
    if option == "period":
        return check_between(option, value)
    if option == "order":
        if (order := check_whole(option, value)) > 2:
            raise InputError(f"A random walk's order is 1 or 2, not {order}.")
        return order
    size = check_whole(option, value, _FEWEST_BASIS)
    check_limit("basis functions", size, MAX_BASIS, "For a long series, use rw(t).")
    return size
