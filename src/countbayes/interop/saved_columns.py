"""Columns' fits as plain data, and back. The keys are the file format: see docs/saving.md."""

import math
from functools import partial

import numpy as np

from countbayes.errors import InputError
from countbayes.interop.archive import Saved, pick
from countbayes.interop.saved_shrinkage import dump_estimate, load_estimate
from countbayes.shrinkage.matrix.columns import ColumnFits
from countbayes.shrinkage.matrix.lockstep import ColumnFit
from countbayes.shrinkage.matrix.stores import ColumnStore
from countbayes.shrinkage.priors.base import PriorEstimate


def dump_columns(fits: ColumnFits) -> Saved:
    """The matrix, and each column's summary and prior."""
    counts = fits._store.to_save()
    columns = [
        {
            "summary": fit[:4],
            "estimate": None if math.isnan(fit.mean) else dump_estimate(fit.estimate()),
        }
        for fit in fits._fits
    ]
    return pick(fits, "names", "exposure") | {
        "labels": fits._labels,
        "counts": counts,
        "family": fits._family,
        "columns": columns,
    }


def _failed() -> PriorEstimate:
    raise InputError("This column could not be fitted. Run cb.shrink on it to see why.")


def load_columns(saved: Saved) -> ColumnFits:
    """The inverse of `dump_columns`."""

    def column(part: Saved) -> ColumnFit:
        mean, sd, log_likelihood, converged = part["summary"]
        if part["estimate"] is None:
            return ColumnFit(mean, sd, log_likelihood, converged, _failed)
        return ColumnFit(
            mean, sd, log_likelihood, converged, partial(load_estimate, part["estimate"])
        )

    fits = tuple(map(column, saved["columns"]))
    counts = saved["counts"].tocsc()
    rows = saved["exposure"], saved["labels"], ColumnStore(counts), np.diff(counts.indptr) == 0
    return ColumnFits(saved["names"], *rows, saved["family"], fits)
