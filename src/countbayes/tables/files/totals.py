"""Rows that add up other rows, which would enter a fit as one enormous unit."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from countbayes.errors import InputError, warn
from countbayes.numerics import Array
from countbayes.tables.files.cells import Text

_LABEL = (
    r"(?:.*\s)?(?:sub-?)?totals?\W*|total (?:all|for|of) .*"
    r"|sum|summe|gesamt|insgesamt|totale|totaal"
)
# In every label, and many times faster to search for.
_STEM = "tota|sum|gesamt"


def totals_row(
    text: list[Text], numbers: dict[str, pd.Series], amounts: Collection[str]
) -> list[int]:
    """The label of a certain totals row, if there is one. A doubtful one is an error.

    `amounts` are the columns that a total would surely add up.
    """
    labelled = {row for column in text for row in _labelled_rows(column)}
    rows = next((column.index for column in numbers.values()), pd.RangeIndex(0))
    table = {name: column.to_numpy(float, na_value=np.nan) for name, column in numbers.items()}
    suspects = set(labelled)
    for place in (-1, 0) if len(rows) > 2 else ():
        row = rows[place]
        filled = [name for name, values in table.items() if not np.isnan(values[place])]
        sums = [name for name in filled if _is_sum(table[name], place)]
        if sums and labelled == {row}:
            warn(f"Row {row} is the total of the other rows and was left out.")
            return [row]
        # Among a few small counts, one can equal the sum of the rest by chance.
        telling = [name for name in sums if table[name][place] >= 20 and len(rows) > 4]
        expected = [name for name in filled if name in amounts] or filled
        if set(expected) <= set(sums) and set(expected) & set(telling):
            suspects.add(row)
    if suspects:
        raise InputError(
            f"Row {min(suspects)} looks like a total of other rows. Remove it or, if it is an "
            "ordinary row, pass --keep-totals (in Python, keep_totals=True)."
        )
    return []


def _labelled_rows(text: Text) -> list[int]:
    labels = text.distinct.str.contains(_STEM, case=False, na=False).to_numpy(bool, copy=True)
    if not labels.any():
        return []
    labels[labels] = text.distinct[labels].str.fullmatch(_LABEL, case=False).to_numpy(bool)
    return list(text.rows[labels[text.codes]])


def _is_sum(values: Array, place: int) -> bool:
    """Whether the first (0) or the last (-1) value is the sum of the others."""
    value = values[place]
    rest = values[:-1] if place else values[1:]
    with np.errstate(all="ignore"):
        if not 0 < value < np.inf or 1e-3 * value < abs(rest.sum() - value) < np.inf:
            return False
    rest = rest[np.isfinite(rest)]
    rounding = 0 if np.all(rest == np.rint(rest)) else 1e-3 * value
    return bool(abs(rest.sum() - value) <= rounding and np.count_nonzero(rest) > 1)
