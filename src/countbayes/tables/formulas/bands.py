"""`cut(x, breaks)` in a formula: numbers or dates as a factor of bands with plain names."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.tables.dates import as_days
from countbayes.tables.grouping import label_text


def cut(values: Array, breaks: Any = None, labels: Any = None, right: Any = True) -> pd.Categorical:
    """The band of each value. The outer bands are open, so no value is lost.

    As in R and pandas, a value on a break lies in the band below it, unless `right` is false.
    `labels` name all the bands, or only those between the breaks.
    """
    edges = _edges(breaks)
    if not isinstance(right, bool):
        raise InputError(f"In cut(), right is True or False, not {right!r}.")
    names = _names([label_text(edge) for edge in breaks], right)
    if labels is not None:
        names = _renamed(names, labels)
    codes = np.searchsorted(edges, values, side="left" if right else "right")
    return pd.Categorical.from_codes(np.where(np.isnan(values), -1, codes), names, ordered=True)


def _edges(breaks: Any) -> Array:
    if isinstance(breaks, list) and breaks:
        given = pd.Series(breaks)
        edges = given.to_numpy(float) if given.dtype.kind in "iuf" else as_days(given)
        if edges is not None and np.isfinite(edges).all() and np.all(np.diff(edges) > 0):
            return np.asarray(edges)
    raise InputError(
        "cut() needs a list of increasing numbers or dates at which to cut, as in "
        f"cut(age, [25, 40, 60]), not {breaks!r}."
    )


def _names(breaks: list[str], right: bool) -> list[str]:
    if right:
        inner = [f"over {low} to {high}" for low, high in pairwise(breaks)]
        return [f"up to {breaks[0]}", *inner, f"over {breaks[-1]}"]
    inner = [f"{low} to under {high}" for low, high in pairwise(breaks)]
    return [f"under {breaks[0]}", *inner, f"{breaks[-1]} and over"]


def _renamed(names: list[str], labels: Any) -> list[str]:
    given = [label_text(label) for label in labels] if isinstance(labels, list) else []
    if given and len(given) == len(names) - 2:
        given = [names[0], *given, names[-1]]
    if len(set(given)) != len(given) or len(given) != len(names):
        raise InputError(
            f"These breaks make {len(names)} bands, so cut() needs a list of {len(names)} "
            f"different labels, not {labels!r}."
        )
    return given
