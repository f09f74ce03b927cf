"""Expected counts from raw records: by strata, and for the pairs in spontaneous reports."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.errors import InputError, listed, suggest, warn
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical, slices
from countbayes.tables.columns import (
    check_zero_exposure,
    counts_column,
    exposure_column,
    refuse_rows,
)
from countbayes.tables.files.cells import whole_if_possible
from countbayes.tables.frames import as_frame, column_names, refuse_dask
from countbayes.tables.grouping import learn_levels

Columns = str | Sequence[str]
_BLOCK_VALUES = 4_000_000
"""Pairs times strata that are multiplied at once, which bounds the memory."""


@numerical
def expected_counts(
    data: Any, *, count: str, exposure: str, strata: Columns, by: Columns
) -> pd.DataFrame:
    """Indirect standardisation: each unit's count at the whole table's rates for its strata.

    Parameters
    ----------
    data : table
        One or more rows for each unit and stratum.
    count, exposure : str
        The columns of the events, and of the population or time at risk.
    strata : str or list of str
        The columns, such as age and sex, whose combinations each have a rate of their own.
    by : str or list of str
        The columns that name the units.

    Returns
    -------
    DataFrame
        A row for each unit, sorted by label, with its `count` and its `expected` count. The two
        columns have the same total.

    Examples
    --------
    >>> import countbayes as cb
    >>> data = {
    ...     "town": ["A", "A", "B", "B"],
    ...     "age": ["young", "old", "young", "old"],
    ...     "cases": [1, 9, 3, 1],
    ...     "people": [100, 400, 300, 100],
    ... }
    >>> cb.expected_counts(data, count="cases", exposure="people", strata="age", by="town")
          count  expected
    town
    A        10       9.0
    B         4       5.0
    """
    frame, roles = _table(data, {"count": count, "exposure": exposure}, strata=strata, by=by)
    counts = counts_column(frame[count], count, frame.index)
    sizes = exposure_column(frame[exposure], len(frame), frame.index)
    check_zero_exposure(counts, sizes, frame.index, count)
    units, labels = _labelled(frame, roles["by"])
    layers = _strata(frame, roles["strata"])
    totals = np.bincount(layers, sizes)
    rates = np.bincount(layers, counts) / np.where(totals > 0, totals, 1)
    columns = {
        "count": whole_if_possible(pd.Series(np.bincount(units, counts), labels)),
        "expected": np.bincount(units, sizes * rates[layers]),
    }
    return pd.DataFrame(columns, labels)


@numerical
def pair_counts(
    reports: Any, *, report: str, first: str, second: str, strata: Columns | None = None
) -> pd.DataFrame:
    """How many reports name each pair, such as a drug and an event, and how many would by chance.

    A report counts once for a pair, for a drug and for an event, however many rows it has. Within
    a stratum, a pair expects (reports of the drug) · (reports of the event) / (all reports).

    Parameters
    ----------
    reports : table
        A row for each pair in each report.
    report : str
        The column that identifies the report.
    first, second : str
        The columns of the pair's two members.
    strata : str or list of str, optional
        Columns that describe the report, such as sex and year.

    Returns
    -------
    DataFrame
        A row for each pair that was reported, indexed by `first` and `second`, with its `count` and
        its `expected` count. No count is 0, so shrink them as truncated.

    Examples
    --------
    >>> import countbayes as cb
    >>> reports = {"id": [1, 2, 3, 4], "drug": list("AABB"), "event": list("xxxy")}
    >>> cb.pair_counts(reports, report="id", first="drug", second="event")
                count  expected
    drug event
    A    x          2       1.5
    B    x          1       1.5
         y          1       0.5
    """
    single = {"report": report, "first": first, "second": second}
    frame, roles = _table(reports, single, **({"strata": strata} if strata is not None else {}))
    ids, _ = _labelled(frame, [report])
    layers = _strata(frame, roles.get("strata", []))
    report_layers = np.zeros(ids.max() + 1, dtype=np.intp)
    report_layers[ids[::-1]] = layers[::-1]  # that of each report's first row
    cure = f"Its rows differ in {listed(roles.get('strata', []))}: give each report one stratum."
    refuse_rows(report_layers[ids] != layers, frame[report], report, frame.index, cure)
    firsts, first_labels = _labelled(frame, [first])
    seconds, second_labels = _labelled(frame, [second])
    pairs, keys = pd.factorize(firsts.astype(np.int64) * len(second_labels) + seconds, sort=True)
    members = np.divmod(keys, len(second_labels))
    first_totals = _reports_by_stratum(firsts, ids, report_layers)
    second_totals = _reports_by_stratum(seconds, ids, report_layers)
    inverse_sizes = 1 / np.bincount(report_layers)
    expected = [
        first_totals[members[0][part]].multiply(second_totals[members[1][part]]) @ inverse_sizes
        for part in slices(len(keys), _BLOCK_VALUES // len(inverse_sizes))
    ]
    counts = _reports_by_stratum(pairs, ids, report_layers).sum(axis=1)
    labels = pd.MultiIndex([first_labels, second_labels], members, names=[first, second])
    return pd.DataFrame({"count": counts.astype(int), "expected": np.concatenate(expected)}, labels)


def _table(
    data: Any, single: dict[str, Any], **several: Any
) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """The table, and each option's columns. An option in `single` takes one name."""
    roles = {option: [name] for option, name in single.items()}
    for option, names in several.items():
        roles[option] = list(names) if isinstance(names, list | tuple) else [names]
    refuse_dask("Expected counts cannot be made on Dask. Pass the data's .compute().", data)
    known = column_names(data)
    uses: dict[str, str] = {}
    for option, names in roles.items():
        if not all(isinstance(name, str) for name in names) or (option == "by" and not names):
            raise InputError(f"{option} must name a column of the table, such as {known[:1]}.")
        for name in names:
            if name not in known:
                raise InputError(f"There is no column {name!r}. {suggest(name, known)}")
            if name in uses:
                raise InputError(
                    f"The column {name!r} is in both {uses[name]} and {option}. Give it once."
                )
            uses[name] = option
    frame = as_frame(data, uses)
    if not len(frame):
        raise InputError("The table has no rows. Give at least one.")
    return frame, roles


def _labelled(frame: pd.DataFrame, names: list[str]) -> tuple[Array, pd.Index]:
    """Codes and sorted labels of columns that may have no gaps."""
    for name in names:
        gaps = frame[name].isna().to_numpy()
        values = np.full(len(frame), np.nan) if gaps.any() else None
        refuse_rows(gaps, values, name, frame.index, "Fill it in or remove the row.")
    return learn_levels(frame[names])


def _strata(frame: pd.DataFrame, names: list[str]) -> Array:
    """Each row's stratum. A missing value is a level, so that no events are lost."""
    if not names:
        return np.zeros(len(frame), dtype=np.intp)
    for name in names:
        if (gaps := frame[name].isna()).any():
            warn(
                f"Column {name!r} lacks a value in {gaps.sum():,} of its rows; the first is row "
                f"{frame.index[gaps.argmax()]}. They form a stratum of their own."
            )
    keys = frame[names].reset_index(drop=True)
    return np.asarray(keys.groupby(names, sort=False, dropna=False, observed=True).ngroup())


def _reports_by_stratum(codes: Array, ids: Array, report_layers: Array) -> Any:
    """How many distinct reports have each code, as a sparse (code, stratum) table."""
    size = len(report_layers)
    own_codes, own_ids = np.divmod(pd.unique(codes.astype(np.int64) * size + ids), size)
    shape = codes.max() + 1, report_layers.max() + 1
    return sparse.csr_array((np.ones(len(own_ids)), (own_codes, report_layers[own_ids])), shape)
