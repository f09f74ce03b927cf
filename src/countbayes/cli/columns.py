"""The columns that a command reads, and those that it copies to its result."""

from typing import Any

import pandas as pd

from countbayes.tables.files.cells import Kind


def with_ids(ids: list[str], data: pd.DataFrame, *parts: pd.DataFrame) -> pd.DataFrame:
    """An id keeps its name, so a result of the same name gives way."""
    results = pd.concat(parts, axis=1)
    first = data.loc[results.index, list(dict.fromkeys(ids))] if ids else results.index.to_frame()
    return pd.concat([first, results.rename(columns={n: f"{n}_result" for n in ids})], axis=1)


def numbers(*names: str | None) -> dict[str, Kind]:
    """Those of the columns that were given, each to be read as numbers."""
    return {name: "number" for name in names if name is not None}


def unit_keys(fit: Any) -> list[str]:
    """The columns that --id or --by made the labels of a shrinkage model's units."""
    labels = getattr(fit, "labels", None)
    return [] if labels is None else [name for name in labels.names if name not in (None, "row")]
