"""Which columns a formula needs from a file."""

import re

from countbayes.tables.files.cells import Kind
from countbayes.tables.formulas.expressions import banded_column, variables
from countbayes.tables.formulas.formula import parse
from countbayes.tables.formulas.quoting import NAME
from countbayes.tables.formulas.unread import Unread

_REST = "_all_other_columns_"


def formula_columns(text: str, *, response: bool) -> tuple[dict[str, Kind], bool]:
    """The columns that a formula names, and whether its "." asks for all the others.

    They help to find the file's header, so they are needed before there are data.
    """
    used = parse(text, Unread([_REST]), response=response)
    # With "+" for "-", the columns that the formula removes are named too.
    added = re.sub(rf"({NAME})|-", lambda found: found[1] or "+", text)
    named = parse(added, Unread([_REST]), response=response).covariates
    kinds: dict[str, Kind] = dict.fromkeys(named, "text")
    kinds.update(dict.fromkeys(used.covariates, "category"))
    for factor in (*used.factors, *used.offsets):
        if not factor.code.startswith(("C(", "factor(")) or banded_column(factor.code):
            kinds.update(dict.fromkeys(variables(factor.code), "any"))
    kinds.update(dict.fromkeys(variables(used.response.code) if used.response else [], "number"))
    # pi is the constant unless the file has such a column, so it is read only if it is there.
    optional = [kinds.pop(name, None) for name in (_REST, "pi")]
    return kinds, any(optional)
