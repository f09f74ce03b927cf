"""Columns' fits as plain data, and back. The keys are the file format: see docs/saving.md."""

import math
from functools import partial

import numpy as np

from countbayes.errors import InputError
from countbayes.interop.archive import Saved, pick
from countbayes.interop.saved_shrinkage import dump_estimate, load_estimate
from countbayes.shrinkage.matrix.columns import ColumnFits
from countbayes.shrinkage.matrix.estimates import ColumnEstimates
from countbayes.shrinkage.matrix.stores import ColumnStore
from countbayes.shrinkage.priors.base import PriorEstimate


def dump_columns(fits: ColumnFits) -> Saved:
    """The matrix, and each column's summary and prior."""
    counts = fits._store.to_save()
    estimates = fits._estimates
    summaries = zip(*(values.tolist() for values in estimates.summaries().values()), strict=True)
    columns = [
        {
            "summary": summary,
            "estimate": None if math.isnan(summary[0]) else dump_estimate(estimates.estimate(at)),
        }
        for at, summary in enumerate(summaries)
    ]
    return pick(fits, "names", "exposure") | {
        "labels": fits._labels,
        "counts": counts,
        "family": fits._family,
        "columns": columns,
    }


def _estimate(columns: list[Saved], position: int) -> PriorEstimate:
    if columns[position]["estimate"] is None:
        raise InputError("This column could not be fitted. Run cb.shrink on it to see why.")
    return load_estimate(columns[position]["estimate"])


def load_columns(saved: Saved) -> ColumnFits:
    """The inverse of `dump_columns`."""
    columns = saved["columns"]
    mean, sd, value, converged = np.array([part["summary"] for part in columns], dtype=float).T
    estimates = ColumnEstimates(mean, sd, value, converged > 0, partial(_estimate, columns))
    counts = saved["counts"].tocsc()
    rows = saved["exposure"], saved["labels"], ColumnStore(counts), np.diff(counts.indptr) == 0
    return ColumnFits(saved["names"], *rows, saved["family"], estimates)
