"""Shrinkage fits as plain data, and back. The keys are the file format: see docs/saving.md."""

from dataclasses import asdict

from countbayes.inference.mix_sqp import Iteration
from countbayes.interop.archive import Saved, pick
from countbayes.shrinkage.data.names import ColumnNames
from countbayes.shrinkage.data.rows import Collapsed, RateRows
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.model.trend import ExposureTrend
from countbayes.shrinkage.priors.base import PriorEstimate
from countbayes.shrinkage.results.fit import ShrinkageFit

_MIXTURE = ("weights", "shapes", "rates", "atoms", "atom_weights")


def dump_mixture(mixture: GammaMixture) -> Saved:
    """The components as lists, and the trend, or None if the rates do not follow exposure."""
    components = {name: values.tolist() for name, values in pick(mixture, *_MIXTURE).items()}
    return components | {"trend": asdict(mixture.trend) if mixture.trend.power else None}


def load_mixture(saved: Saved) -> GammaMixture:
    """The inverse of `dump_mixture`."""
    mixture = GammaMixture(*(saved[name] for name in _MIXTURE))
    if saved["trend"] is None:
        return mixture
    return mixture._following(ExposureTrend(**saved["trend"]))


def dump_estimate(estimate: PriorEstimate) -> Saved:
    """A prior, with the record of the search for it."""
    return {
        "prior": dump_mixture(estimate.prior),
        "converged": estimate.converged,
        "iterations": estimate.log,
    }


def load_estimate(saved: Saved) -> PriorEstimate:
    """The inverse of `dump_estimate`."""
    log = tuple(Iteration(*entry) for entry in saved["iterations"])
    return PriorEstimate(load_mixture(saved["prior"]), saved["converged"], log)


def dump_fit(fit: ShrinkageFit) -> Saved:
    """The rows, the options and the prior, from which every posterior follows."""
    rows = pick(fit, "counts", "exposure", "weights", "labels")
    rows |= {"shape_factors": fit._shape_factors, "column_names": list(fit._names)}
    options = pick(fit, "family", "truncated") | {"reference": fit._given_reference}
    return rows | options | dump_estimate(fit._estimate)


def load_fit(saved: Saved) -> ShrinkageFit:
    """The inverse of `dump_fit`."""
    rows = RateRows(saved["counts"], saved["exposure"], saved["weights"])
    units = Collapsed.of(rows, saved["labels"], saved["shape_factors"])
    options = saved["truncated"], saved["reference"], ColumnNames(*saved["column_names"])
    return ShrinkageFit._of(units, saved["family"], load_estimate(saved), *options)
