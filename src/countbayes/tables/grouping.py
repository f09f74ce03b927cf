"""Group labels as codes, where a label that is new gets a new code and is no error."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import listed, warn
from countbayes.numerics import Array
from countbayes.tables.dates import ISO_DATE, date_label


def learn_levels(keys: pd.DataFrame) -> tuple[Array, pd.Index]:
    """Codes and sorted levels of one column, or of the combinations of several."""
    labels = keys.iloc[:, 0] if keys.shape[1] == 1 else pd.MultiIndex.from_frame(keys)
    codes, levels = pd.factorize(labels, sort=True)
    if isinstance(levels, pd.CategoricalIndex):
        levels = levels.astype(levels.categories.dtype)
    return codes, levels.set_names(list(keys.columns))


def match_levels(keys: pd.DataFrame, levels: pd.Index) -> Array:
    """Positions in `levels`; unseen labels are numbered on from its length."""
    codes, present = learn_levels(keys)
    found = levels.get_indexer(present)
    if (found < 0).any():
        by_text = {text: position for position, text in enumerate(_as_text(levels))}
        found = np.where(found < 0, [by_text.get(text, -1) for text in _as_text(present)], found)
    found[found < 0] = len(levels) + np.arange((found < 0).sum())
    return np.asarray(found[codes])


def report_near_misses(keys: pd.DataFrame, codes: Array, complete: Array, levels: pd.Index) -> None:
    """Warn of new labels that look like fitted ones in another type or spelling.

    `codes` are those of the `complete` rows, from `match_levels`.
    """
    is_new = codes >= len(levels)
    if not is_new.any():
        return
    new = keys[complete][is_new].drop_duplicates()
    labels = list(new.itertuples(index=False, name=None))
    fitted = [key if isinstance(key, tuple) else (key,) for key in levels.tolist()]
    known = {tuple(map(_loosely, key)): key for key in fitted}
    matches = (
        (row, label, known.get(tuple(map(_loosely, label))))
        for row, label in zip(new.index, labels, strict=True)
    )
    near = next((match for match in matches if match[2] is not None), None)
    kinds = [[isinstance(part, str) for part in key[0]] for key in (labels, fitted)]
    if near is None and is_new.all() and kinds[0] != kinds[1]:
        near = new.index[0], labels[0], fitted[0]
    if near is not None:
        row, label, level = near
        warn(
            f"{':'.join(keys.columns)!r} has {listed(label)} in row {row}, which is taken for a "
            f"new level. The fitted ones are written like {listed(level or ())}: to match one, "
            "write it so."
        )


def _loosely(label: Any) -> float | str:
    try:
        return float(label) if abs(float(label)) < 2**53 else str(label)
    except (TypeError, ValueError):
        return label_text(label).strip().casefold()


def label_text(label: Any) -> str:
    """The same for 7, 7.0 and "7", and for each form of a date, as a file may give any of them."""
    if isinstance(label, str) and ISO_DATE.fullmatch(label):
        with suppress(ValueError):  # such as a 13th month
            label = pd.Timestamp(label)
    if isinstance(label, datetime):
        return date_label(label.astimezone(UTC) if label.tzinfo else label)
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _as_text(labels: pd.Index) -> list[tuple[str, ...]]:
    return [
        tuple(map(label_text, key if isinstance(key, tuple) else (key,))) for key in labels.tolist()
    ]
