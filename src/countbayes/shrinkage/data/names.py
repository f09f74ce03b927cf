"""The names of the columns that a fit came from, so that its report can use them."""

from typing import Any, NamedTuple


class ColumnNames(NamedTuple):
    """Each is None where the values came without a name."""

    counts: str | None = None
    exposure: str | None = None

    @classmethod
    def of(cls, counts: Any, exposure: Any) -> "ColumnNames":
        """From the columns as they were given."""
        return cls(_name(counts), _name(exposure))


def _name(column: Any) -> str | None:
    name = getattr(column, "name", None)
    return name if isinstance(name, str) and name else None


UNNAMED = ColumnNames()
