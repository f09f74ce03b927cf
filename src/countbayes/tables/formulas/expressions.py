"""Evaluate a formula's factors, such as `log(age + 1)`, without ever running them as Python."""

import ast
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, contrasts

from countbayes.errors import (
    FitWarning,
    InputError,
    check_between,
    check_limit,
    listed,
    suggest,
    warn,
)
from countbayes.tables.columns import numeric_column, refuse_rows
from countbayes.tables.dates import as_days
from countbayes.tables.formulas import bands, quoting, splines
from countbayes.tables.frames import column
from countbayes.tables.grouping import label_text


class Categorical(NamedTuple):
    """Values that a formula takes as levels."""

    values: Any
    contrasts: Any = None
    levels: Any = None


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in (
        *("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sin", "cos"),
        *("floor", "ceil", "minimum", "maximum", "clip"),
    )
}
_STATEFUL = {name: TRANSFORMS[name] for name in ("bs", "cr", "cc", "poly", "scale", "center")}
_SPLINES = ("bs", "cr", "cc")
_CONTRASTS: dict[str, Callable[..., Any]] = {
    "contr.treatment": contrasts.TreatmentContrasts,
    "contr.sum": contrasts.SumContrasts,
    "contr.helmert": contrasts.HelmertContrasts,
    "contr.poly": contrasts.PolyContrasts,
    "contr.diff": contrasts.DiffContrasts,
    "Treatment": TRANSFORMS["Treatment"],
    "Sum": contrasts.SumContrasts,
}
_PLAIN: dict[str, Callable[..., Any]] = {
    "C": Categorical,
    "factor": Categorical,
    "I": lambda values: values,
    "offset": lambda values: values,
    **_CONTRASTS,
}
FUNCTIONS = [*_ELEMENTWISE, *_STATEFUL, *_PLAIN, "cut"]

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide, ast.USub: np.negative,
    ast.UAdd: np.positive, ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not, ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater,
    ast.GtE: np.greater_equal, ast.Eq: np.equal, ast.NotEq: np.not_equal,
}  # fmt: skip
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> ast.expr:
    """The syntax tree; back-quoted names become plain `Name` nodes."""
    code, names = quoting.with_aliases(text)
    try:
        tree = ast.parse(code.strip(), mode="eval").body
    except (SyntaxError, RecursionError, ValueError):
        raise InputError(f"Cannot read {text!r} in the formula. Check its brackets.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("C", "factor"):
            # Only here is Treatment or Sum a contrast, and not a column.
            node.args[1:] = map(_called, node.args[1:])
            for option in node.keywords:
                option.value = _called(option.value)
    return tree


def _called(node: ast.expr) -> ast.expr:
    return ast.Call(node, [], []) if ast.unparse(node) in _CONTRASTS else node


def variables(text: str) -> list[str]:
    """The columns that an expression reads."""
    return list(dict.fromkeys(_columns(_parse(text))))


def label_columns(text: str) -> list[str]:
    """The columns of a factor that hold labels, which those that it cuts into bands do not."""
    return list(dict.fromkeys(_columns(_parse(text), skipped="cut")))


def _columns(node: ast.AST, skipped: str = "") -> Iterator[str]:
    """Those under a node, apart from the arguments of the `skipped` function."""
    if isinstance(node, ast.Name | ast.Attribute):
        if (name := ast.unparse(node)) != "np.pi":
            yield name
    elif not isinstance(node, ast.Call) or _function_name(node) != skipped:
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.Call) and child is node.func):
                yield from _columns(child, skipped)


def _argument_of(node: ast.expr, *functions: str) -> ast.expr | None:
    """The first argument, if the node calls one of the `functions`."""
    if isinstance(node, ast.Call) and node.args and _function_name(node) in functions:
        return node.args[0]
    return None


def _column_name(node: ast.expr | None) -> str | None:
    return ast.unparse(node) if isinstance(node, ast.Name | ast.Attribute) else None


def _without_contrasts(text: str) -> ast.expr:
    return _argument_of(_parse(text), "C", "factor") or _parse(text)


def bare_column(text: str) -> str | None:
    """The column x, if the factor is `x` or `C(x)`."""
    return _column_name(_without_contrasts(text))


def banded_column(text: str) -> str | None:
    """The column x, if the factor is `cut(x, …)` or `C(cut(x, …))`."""
    return _column_name(_argument_of(_without_contrasts(text), "cut"))


def logged_column(text: str) -> tuple[str, float] | None:
    """The column x and the factor's rise as x doubles, if the factor is a logarithm of x."""
    for function in ("log", "log2", "log10"):
        if (name := _column_name(_argument_of(_parse(text), function))) is not None:
            return name, float(_ELEMENTWISE[function](2))
    return None


def reference_level(text: str, levels: list[Any]) -> str:
    """The level that a factor's treatment contrasts name as their base, or else its first."""
    for node in ast.walk(_parse(text)):
        if isinstance(node, ast.Call) and _function_name(node) in ("contr.treatment", "Treatment"):
            base = evaluate(text, pd.DataFrame(), {}, node).base
            if isinstance(base, str | int | float):
                return label_text(base)
    return label_text(levels[0])


def _function_name(call: ast.Call) -> str:
    name = ast.unparse(call.func)
    name = name[3:] if name.startswith("np.") and name[3:] in _ELEMENTWISE else name
    if name not in FUNCTIONS:
        raise InputError(
            f"A formula cannot call {name!r}. Make it a column, or use {listed(FUNCTIONS, 40)}."
        )
    return name


class Transform(NamedTuple):
    """A call in the factor `text` that learns from its rows, such as a spline."""

    text: str
    call: ast.Call

    @property
    def name(self) -> str:
        """The name of the function that is called."""
        return _function_name(self.call)

    @property
    def key(self) -> str:
        """Under which its state is recorded."""
        return ast.unparse(self.call)

    def _settings(self) -> tuple[list[Any], dict[str, Any]]:
        """The arguments that formulaic knows."""
        extra = [self._constant(argument) for argument in self.call.args[1:]]
        named = {str(k.arg): self._constant(k.value) for k in self.call.keywords}
        if self.name == "cc":
            named.pop("period", None)
        return extra, named

    def _constant(self, node: ast.expr) -> Any:
        return evaluate(self.text, pd.DataFrame(), {}, node)

    @property
    def period(self) -> float | None:
        """That of a cyclic spline, if the formula gives it."""
        given = [self._constant(k.value) for k in self.call.keywords if k.arg == "period"]
        return check_between("period", given[0]) if given else None

    @property
    def options(self) -> dict[str, Any]:
        """Every argument by name, the defaults included."""
        extra, named = self._settings()
        with _computing(self.text):
            bound = inspect.signature(_STATEFUL[self.name]).bind(None, *extra, **named)
        bound.apply_defaults()
        return dict(bound.arguments)

    def argument(self, frame: pd.DataFrame, state: dict[str, Any]) -> Any:
        """The numbers that it transforms, one for each row of `frame`."""
        with _computing(self.text):
            values = _as_numbers(evaluate(self.text, frame, state, self.call.args[0]), frame)
            return np.broadcast_to(values, len(frame))

    def bound(self, memory: dict[str, Any]) -> Callable[[Any], Any]:
        """The function from formulaic, which fills an empty `memory` and otherwise follows it."""
        extra, options = self._settings()
        knots = np.size(options.get("knots", ()))
        for size in (*extra[:1], options.get("df"), options.get("degree"), knots):
            if isinstance(size, int) and self.name not in ("scale", "center"):
                way_out = "Use fewer degrees of freedom."
                check_limit(f"columns from {self.name}()", size, 200, way_out)

        def function(values: Any) -> Any:
            with _computing(self.text):
                return _STATEFUL[self.name](values, *extra, _state=memory, **options)

        return function

    def apply(self, values: Any, memory: dict[str, Any], labels: pd.Index) -> Any:
        """The transformed values of the rows with these `labels`."""
        function = self.bound(memory)
        if self.name not in _SPLINES or not memory:
            return function(values)
        low = memory["lower_bound"]
        high = memory["upper_bound"]
        outside = (values < low) | (values > high)
        left_to_us = self.name == "bs" and "extrapolation" not in self._settings()[1]
        if left_to_us and outside.any():
            first = np.argmax(outside)
            warn(
                f"{self.key} was fitted from {low:g} to {high:g}, and is extended as a straight "
                f"line to {outside.sum():,} of the rows. The first is row {labels[first]}, at "
                f"{values[first]:g}."
            )
            columns = splines.extended(function, values, low, high)
        else:
            columns = splines.in_blocks(function, values)
        return splines.Partition(columns) if memory.get("is_partition") else columns


def transforms(text: str) -> list[Transform]:
    """Inner calls come before the calls that use them."""
    calls = (node for node in ast.walk(_parse(text)) if isinstance(node, ast.Call))
    return [Transform(text, call) for call in calls if _function_name(call) in _STATEFUL][::-1]


def ordered_sides(text: str) -> list[ast.expr]:
    """What `text` compares with a label by order, as risk in `risk >= 'mid'`."""
    comparisons = (node for node in ast.walk(_parse(text)) if isinstance(node, ast.Compare))
    by_order = (node for node in comparisons if isinstance(node.ops[0], _ORDERINGS))
    return [side for node in by_order if (side := _beside_text(node)) is not None]


def _beside_text(node: ast.Compare) -> ast.expr | None:
    sides = (node.left, node.comparators[0])
    for side, other in (sides, sides[::-1]):
        if isinstance(other, ast.Constant) and isinstance(other.value, str):
            return side
    return None


def order_key(side: ast.expr) -> str:
    """Under which the order of a column's categories is recorded."""
    return f"order({ast.unparse(side)})"


def _comparable(values: pd.Series, label: str, order: list[str] | None) -> tuple[Any, Any]:
    """A column and a label as places in `order`, else as days if they are dates, else as text."""
    if order is not None:
        if label not in order:
            raise InputError(f"{values.name!r} has no level {label!r}. {suggest(label, order)}")
        codes, present = pd.factorize(values)
        places = pd.Index(order).get_indexer([*map(label_text, present.tolist())])[codes]
        cure = f"Its place in the order is unknown. Use one of {listed(order)}."
        refuse_rows(places < 0, values, str(values.name), values.index, cure)
        return places, order.index(label)
    day = as_days(pd.Series([label]))
    if day is not None and (days := as_days(values)) is not None:
        return days, day[0]
    return values.astype(str), label


def _as_numbers(values: Any, frame: pd.DataFrame) -> Any:
    if isinstance(values, pd.Series):
        days = as_days(values)
        return numeric_column(values, str(values.name), frame.index) if days is None else days
    return np.asarray(values, dtype=float)[()]


@contextmanager
def _computing(text: str) -> Iterator[None]:
    try:
        yield
    except (InputError, FitWarning):
        raise
    except Exception as error:  # formulaic's transforms raise many types for bad arguments
        raise InputError(f"Cannot compute {text!r}: {error}") from None


def evaluate(
    text: str, frame: pd.DataFrame, state: dict[str, Any], part: ast.expr | None = None
) -> Any:
    """The value of `text`, or of a `part` of it.

    Splines and scalings record in `state` what later rows must reuse.
    """

    def numbers(node: ast.expr) -> Any:
        return _as_numbers(value(node), frame)

    def call(node: ast.Call) -> Any:
        name = _function_name(node)
        if name in _STATEFUL:
            transform = Transform(text, node)
            memory = state.setdefault(transform.key, {})
            return transform.apply(transform.argument(frame, state), memory, frame.index)
        options = {str(keyword.arg): value(keyword.value) for keyword in node.keywords}
        if name == "cut":
            if not node.args:
                raise InputError("cut() needs a column first, as in cut(age, [25, 40, 60]).")
            values = np.broadcast_to(numbers(node.args[0]), len(frame))
            return pd.Series(bands.cut(values, *map(value, node.args[1:]), **options), frame.index)
        if name in _PLAIN:
            return _PLAIN[name](*map(value, node.args), **options)
        # A further argument would be NumPy's `out`.
        if options or len(node.args) != getattr(_ELEMENTWISE[name], "nin", 3):
            raise InputError(f"{name} has the wrong number of arguments in {text!r}.")
        return _ELEMENTWISE[name](*map(numbers, node.args))

    def compare(node: ast.Compare) -> Any:
        operator = _OPERATORS[type(node.ops[0])]
        (right,) = node.comparators
        if (side := _beside_text(node)) is None:
            return operator(numbers(node.left), numbers(right))
        label = value(right if side is node.left else node.left)
        order = state.get(order_key(side)) if isinstance(node.ops[0], _ORDERINGS) else None
        pair = _comparable(value(side), label, order)
        return operator(*pair) if side is node.left else operator(*pair[::-1])

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.List() | ast.Tuple():
                return [value(item) for item in node.elts]
            case ast.Name() | ast.Attribute():
                name = ast.unparse(node)
                return np.pi if name == "np.pi" else column(frame, name)
            case ast.Call():
                return call(node)
            case ast.UnaryOp() if type(node.op) in _OPERATORS:
                return _OPERATORS[type(node.op)](numbers(node.operand))
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return _OPERATORS[type(node.op)](numbers(node.left), numbers(node.right))
            case ast.Compare(ops=[op]) if type(op) in _OPERATORS:
                return compare(node)
        raise InputError(
            f"A formula cannot use {ast.unparse(node)!r}. Use columns, numbers, + - * / ** and "
            "comparisons, or make it a column."
        )

    with _computing(text):
        return value(_parse(text) if part is None else part)
