"""Formulas that are read before there is a table to check their names against."""

import re

from countbayes.tables.formulas import quoting
from countbayes.tables.formulas.formula import Factor, parse


class Unread(list[str]):
    """The columns of a table not yet read: any name may be there, and "." finds those listed."""

    def __contains__(self, name: object) -> bool:
        return True


def response_of(formula: str) -> Factor:
    """The left side of a formula that has been fitted."""
    left = re.match(rf"(?:{quoting.QUOTED}|[^~])*", formula)
    assert left is not None
    response = parse(f"{left[0]} ~ 1", Unread(), response=True).response
    assert response is not None
    return response
