"""Shrinkage fits as plain data, and back. The keys are the file format: see docs/saving.md."""

from countbayes.inference.mix_sqp import Iteration
from countbayes.interop.saved_regression import Saved, pick
from countbayes.shrinkage.fit import ShrinkageFit
from countbayes.shrinkage.mixture import GammaMixture
from countbayes.shrinkage.priors.base import Estimate
from countbayes.shrinkage.rows import Collapsed, Rows

_MIXTURE = ("weights", "shapes", "rates", "atoms", "atom_weights")


def dump_mixture(mixture: GammaMixture) -> Saved:
    return {name: values.tolist() for name, values in pick(mixture, *_MIXTURE).items()}


def load_mixture(saved: Saved) -> GammaMixture:
    return GammaMixture(*(saved[name] for name in _MIXTURE))


def dump_estimate(estimate: Estimate) -> Saved:
    return {
        "prior": dump_mixture(estimate.prior),
        "converged": estimate.converged,
        "iterations": estimate.log,
    }


def load_estimate(saved: Saved) -> Estimate:
    log = tuple(Iteration(*entry) for entry in saved["iterations"])
    return Estimate(load_mixture(saved["prior"]), saved["converged"], log)


def dump_fit(fit: ShrinkageFit) -> Saved:
    return pick(
        fit, "counts", "exposure", "weights", "labels", "family", "truncated"
    ) | dump_estimate(fit._estimate)


def load_fit(saved: Saved) -> ShrinkageFit:
    rows = Rows(saved["counts"], saved["exposure"], saved["weights"])
    units = Collapsed.of(rows, saved["labels"])
    return ShrinkageFit.of(units, saved["family"], load_estimate(saved), saved["truncated"])
