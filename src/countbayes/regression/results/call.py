"""The call that made a fit, kept so that it can be repeated on some of the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from countbayes.numerics import Array
from countbayes.regression.data.dependence import Clustered, Serial, as_labels, as_times
from countbayes.tables.columns import numeric_column

# The options that may hold a number for each row. All others are passed on as they are.
_ROW_OPTIONS = ("counts", "exposure", "weights", "offset")


@dataclass(frozen=True)
class Call:
    """`function(**{table_name: table}, **options)`. The table itself is not kept."""

    function: Callable[..., Any]
    table_name: str
    options: dict[str, Any]

    @classmethod
    def of(cls, function: Callable[..., Any], table_name: str, arguments: dict[str, Any]) -> "Call":
        """`arguments` are the function's `locals()` on entry, so no option can be forgotten."""
        # Another set of rows may have other parameters, which a start would not suit.
        left_out = (table_name, "start")
        options = {name: value for name, value in arguments.items() if name not in left_out}
        return cls(function, table_name, options)

    def on_rows(self, labels: pd.Index, chosen: Array) -> "Call":
        """With every option that has a value for each of the `labels` cut to the `chosen` rows."""
        options = dict(self.options)
        for name, values in self.row_options.items():
            if not isinstance(values, str):
                options[name] = numeric_column(values, name, labels, len(labels))[chosen]
        options["errors"] = _errors_on_rows(options["errors"], labels, chosen)
        return replace(self, options=options)

    @property
    def row_options(self) -> dict[str, Any]:
        """Those of the counts, exposure, weights and offset that were given."""
        given = {name: self.options.get(name) for name in _ROW_OPTIONS}
        return {name: values for name, values in given.items() if values is not None}

    def run(self, table: Any) -> Any:
        """The fit to another table."""
        return self.function(**{self.table_name: table}, **self.options)


def _errors_on_rows(errors: Any, labels: pd.Index, chosen: Array) -> Any:
    def cut(column: Any, read: Callable[[Any, pd.Index], Any]) -> Any:
        return column if isinstance(column, str) else read(column, labels)[chosen]

    if isinstance(errors, Clustered):
        return Clustered(*(cut(column, as_labels) for column in errors.columns))
    if isinstance(errors, Serial):
        return Serial(cut(errors.column, as_times), errors.lags)
    return errors
