"""Rows that add up other rows, which would enter a fit as one enormous unit."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from countbayes.errors import InputError, warn

_LABEL = (
    r"(?:.*\s)?(?:sub-?)?totals?\W*|total (?:all|for|of) .*"
    r"|sum|summe|gesamt|insgesamt|totale|totaal"
)


def totals_row(
    text: list[pd.Series], numbers: dict[str, pd.Series], amounts: Collection[str]
) -> list[int]:
    """The label of a certain totals row, if there is one. A doubtful one is an error.

    `amounts` are the columns that a total would surely add up.
    """
    labelled = {
        row
        for column in text
        for row in column.index[column.str.fullmatch(_LABEL, case=False, na=False).to_numpy(bool)]
    }
    table = pd.DataFrame(numbers)
    suspects = set(labelled)
    for row in table.index[[-1, 0]] if len(table) > 2 else []:
        filled = [name for name in numbers if pd.notna(table.at[row, name])]
        sums = [name for name in filled if _is_sum(table[name], row)]
        if sums and labelled == {row}:
            warn(f"Row {row} is the total of the other rows and was left out.")
            return [row]
        # Among a few small counts, one can equal the sum of the rest by chance.
        telling = [name for name in sums if numbers[name].loc[row] >= 20 and len(table) > 4]
        expected = [name for name in filled if name in amounts] or filled
        if set(expected) <= set(sums) and set(expected) & set(telling):
            suspects.add(row)
    if suspects:
        raise InputError(
            f"Row {min(suspects)} looks like a total of other rows. Remove it or, if it is an "
            "ordinary row, pass --keep-totals (in Python, keep_totals=True)."
        )
    return []


def _is_sum(column: pd.Series, row: int) -> bool:
    value = float(column.at[row])
    if not 0 < value < np.inf:
        return False
    rest = column.drop(row).to_numpy(float)
    rest = rest[np.isfinite(rest)]
    rounding = 0 if np.all(rest == np.rint(rest)) else 1e-3 * value
    return bool(abs(rest.sum() - value) <= rounding and np.count_nonzero(rest) > 1)
