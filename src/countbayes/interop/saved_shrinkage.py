"""Shrinkage fits as plain data, and back. The keys are the file format: see docs/saving.md."""

import math
from functools import partial

import numpy as np

from countbayes.adjusted.fit import AdjustedFit
from countbayes.errors import InputError
from countbayes.inference.mix_sqp import Iteration
from countbayes.interop import saved_regression
from countbayes.interop.saved_regression import Saved, pick
from countbayes.shrinkage.columns import ColumnFits
from countbayes.shrinkage.fit import ShrinkageFit
from countbayes.shrinkage.lockstep import ColumnFit
from countbayes.shrinkage.mixture import GammaMixture
from countbayes.shrinkage.priors.base import Estimate
from countbayes.shrinkage.rows import Collapsed, Rows
from countbayes.tables.frames import is_dask

_MIXTURE = ("weights", "shapes", "rates", "atoms", "atom_weights")


def dump_mixture(mixture: GammaMixture) -> Saved:
    return {name: values.tolist() for name, values in pick(mixture, *_MIXTURE).items()}


def load_mixture(saved: Saved) -> GammaMixture:
    return GammaMixture(*(saved[name] for name in _MIXTURE))


def _dump_estimate(estimate: Estimate) -> Saved:
    return {
        "prior": dump_mixture(estimate.prior),
        "converged": estimate.converged,
        "iterations": estimate.log,
    }


def _load_estimate(saved: Saved) -> Estimate:
    log = tuple(Iteration(*entry) for entry in saved["iterations"])
    return Estimate(load_mixture(saved["prior"]), saved["converged"], log)


def dump_fit(fit: ShrinkageFit) -> Saved:
    return pick(
        fit, "counts", "exposure", "weights", "labels", "family", "truncated"
    ) | _dump_estimate(fit._estimate)


def load_fit(saved: Saved) -> ShrinkageFit:
    rows = Rows(saved["counts"], saved["exposure"], saved["weights"])
    units = Collapsed.of(rows, saved["labels"])
    return ShrinkageFit.of(units, saved["family"], _load_estimate(saved), saved["truncated"])


def dump_adjusted(fit: AdjustedFit) -> Saved:
    return (
        dump_fit(fit)
        | pick(fit, "by", "recipe")
        | {
            "estimate": saved_regression.dump_estimate(fit._parameters),
            "reader": saved_regression.dump_reader(fit._reader),
            "unit_exposure": fit._unit_exposure,
            "within_units": fit._within_units,
        }
    )


def load_adjusted(saved: Saved) -> AdjustedFit:
    return AdjustedFit.adjusting(
        load_fit(saved),
        saved["by"],
        saved["recipe"],
        saved_regression.load_estimate(saved["estimate"]),
        saved_regression.load_reader(saved["reader"]),
        saved["unit_exposure"],
        saved["within_units"],
    )


def dump_columns(fits: ColumnFits) -> Saved:
    if is_dask(fits._matrix):
        raise InputError(
            "Fits of a Dask array cannot be saved, as the file would hold all its counts. Write "
            "out fits.summary(), or save each fits[j].prior."
        )
    columns = [
        {
            "summary": fit[:4],
            "estimate": None if math.isnan(fit.mean) else _dump_estimate(fit.estimate()),
        }
        for fit in fits._fits
    ]
    return pick(fits, "names", "exposure") | {
        "labels": fits._labels,
        "counts": fits._matrix,
        "family": fits._family,
        "columns": columns,
    }


def _failed() -> Estimate:
    raise InputError("This column could not be fitted. Run cb.shrink on it to see why.")


def load_columns(saved: Saved) -> ColumnFits:
    def column(part: Saved) -> ColumnFit:
        mean, sd, log_likelihood, converged = part["summary"]
        if part["estimate"] is None:
            return ColumnFit(mean, sd, log_likelihood, converged, _failed)
        return ColumnFit(
            mean, sd, log_likelihood, converged, partial(_load_estimate, part["estimate"])
        )

    fits, counts = tuple(map(column, saved["columns"])), saved["counts"].tocsc()
    rows = saved["exposure"], saved["labels"], counts, np.diff(counts.indptr) == 0
    return ColumnFits(saved["names"], *rows, saved["family"], fits)
