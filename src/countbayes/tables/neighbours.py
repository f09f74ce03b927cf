"""Which areas of a map touch, from a table of pairs, a dict or a libpysal graph."""

import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_limit, described, listed, warn
from countbayes.numerics import Array
from countbayes.tables.frames import as_frame
from countbayes.tables.grouping import learn_levels, match_levels

MAX_AREAS = 100_000
"""It bounds the time and memory of a map's Cholesky factor."""
_FORMS = (
    "Give a table whose first two columns are pairs of labels, a dict from each label to its "
    "neighbours' labels, or a libpysal graph."
)


class Map(NamedTuple):
    """All `areas`, with data or without."""

    areas: pd.Index
    pairs: Array
    """Shaped (pair, 2): the places of two areas that touch, the lower first, each pair once."""


def read_map(neighbours: Any, keys: pd.DataFrame) -> Map:
    """`keys` is the column of labels in the data. Any that the map lacks become islands."""
    (name,) = keys.columns
    own = learn_levels(keys)[1]
    first, second = _pairs(neighbours)
    labels = pd.concat([first, second], ignore_index=True).dropna().infer_objects().to_frame(name)
    places = match_levels(labels, own)
    _report_absent(own, np.setdiff1d(np.arange(len(own)), places), labels[name])
    present, firsts = np.unique(places, return_index=True)
    further = labels[name].iloc[firsts[present >= len(own)]]
    _refuse_respelt(own, further)
    areas = own.append(pd.Index(_like(further, own))).rename(name) if len(further) else own
    check_limit("areas", len(areas), MAX_AREAS, "Fit regions apart, or merge small areas.")
    order = np.arange(len(areas))
    with suppress(TypeError):  # labels of several types stay as they came
        order = areas.argsort()
    codes = np.full(2 * len(first), -1)
    codes[labels.index] = np.argsort(order)[places]
    pairs = np.sort(codes.reshape(2, -1).T, axis=1)
    pairs = np.unique(pairs[(pairs[:, 0] >= 0) & (pairs[:, 0] != pairs[:, 1])], axis=0)
    if not len(pairs):
        raise InputError(f"In the neighbours no two areas touch. Use (1 | {name}) for no map.")
    found = Map(areas[order], pairs)
    _refuse_lost_pair(list(getattr(neighbours, "columns", ()))[:2], found)
    return found


def _refuse_lost_pair(header: list[Any], found: Map) -> None:
    """A file without a header has its first pair taken for one."""
    if len(header) == 2 and all(isinstance(name, str) for name in header):
        pair = np.sort(match_levels(pd.DataFrame({found.areas.name: header}), found.areas))
        if pair[1] < len(found.areas) and not (found.pairs == pair).all(1).any():
            raise InputError(
                f"The neighbours' columns are named {listed(header)}, which are areas too. If they "
                "are the first pair, put a header such as 'area,neighbour' above them."
            )


def _refuse_respelt(own: pd.Index, further: pd.Series) -> None:
    """A second spelling of an area would become another area, and take some of its borders."""
    spellings: dict[str, str] = {}
    for label in own:
        if isinstance(label, str) and spellings.setdefault(_plain(label), label) != label:
            return  # the data tell such labels apart, so the map may too
    for label in further:
        if (
            isinstance(label, str)
            and (first := spellings.setdefault(_plain(label), label)) != label
        ):
            raise InputError(
                f"The neighbours have the label {label!r}, and there is also an area {first!r}. "
                "They differ only in letter case, spaces, a full stop or the encoding of a letter. "
                "Write one area in one way, or give two areas clearly different labels."
            )


def _plain(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")


def _like(labels: pd.Series, own: pd.Index) -> pd.Series:
    """Whole numbers in a column with blanks have become floats."""
    is_whole = own.dtype.kind in "iu" and labels.dtype.kind == "f" and not (labels % 1).any()
    return labels.astype(own.dtype) if is_whole else labels


def _pairs(neighbours: Any) -> tuple[pd.Series, pd.Series]:
    """An area that is listed without any neighbour has a missing second label."""
    listing = getattr(neighbours, "neighbors", neighbours)  # of libpysal's Graph and W
    if isinstance(listing, Mapping):
        rows = [(area, other) for area, near in listing.items() for other in _others(area, near)]
        table = pd.DataFrame(rows, columns=[0, 1], dtype=object)
    elif isinstance(listing, list | tuple | np.ndarray):
        table = pd.DataFrame(listing)
        if table.shape[1] > 2:
            raise InputError(f"The neighbours have rows of {table.shape[1]} labels. {_FORMS}")
    elif hasattr(type(listing), "columns"):
        table = as_frame(listing)
    else:
        raise InputError(f"The neighbours cannot be {described(neighbours)}. {_FORMS}")
    if table.shape[1] < 2 or not len(table):
        raise InputError(f"The neighbours hold no pairs. {_FORMS}")
    if table.shape[1] > 2 and table.iloc[:, 1:3].isin([0, 1]).all(axis=None):
        raise InputError(f"The neighbours look like a matrix of 0 and 1. {_FORMS}")
    return table.iloc[:, 0].astype(object), table.iloc[:, 1].astype(object).replace("", None)


def _others(area: Any, near: Any) -> list[Any]:
    if isinstance(near, str) or not isinstance(near, Iterable):
        raise InputError(f"The neighbours of {area!r} must be a list of labels, not {near!r}.")
    return list(near) or [None]


def _report_absent(own: pd.Index, absent: Array, labels: pd.Series) -> None:
    shown = listed(own[absent].tolist(), 5)
    if 2 * len(absent) > len(own):
        raise InputError(
            f"The neighbours never mention {len(absent):,} of the {len(own):,} labels in "
            f"{own.name!r}: {shown}. They have labels like {listed(labels.unique()[:2].tolist())}. "
            "Write both in the same way."
        )
    if len(absent):
        warn(
            f"The neighbours never mention {shown} of {own.name!r}, which are taken for islands. "
            "Correct a misspelt label; list a true island with a blank neighbour."
        )
