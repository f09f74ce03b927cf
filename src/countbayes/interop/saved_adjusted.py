"""Adjusted fits as plain data, and back. The keys are the file format: see docs/saving.md."""

import numpy as np

from countbayes.adjusted.dispersion import PriorDispersion
from countbayes.adjusted.fit import AdjustedFit, Adjustment
from countbayes.adjusted.surroundings import Surroundings
from countbayes.interop import saved_regression
from countbayes.interop.archive import Saved, pick
from countbayes.interop.saved_shrinkage import dump_fit, load_fit
from countbayes.regression.methods.laplace import LaplaceEstimate


def dump_adjusted(fit: AdjustedFit) -> Saved:
    """The shrinkage of the relative rates, with the regression behind their expected counts."""
    adjustment = fit._adjustment
    own = {
        "estimate": saved_regression.dump_estimate(adjustment.parameters),
        "reader": saved_regression.dump_reader(adjustment.reader),
        "unit_exposure": fit._unit_exposure,
        "unusual_variances": fit._unusual_variances,
        "within_units": fit._within_units,
        "dispersion": adjustment.dispersion and _dump_dispersion(adjustment.dispersion),
        "surroundings": adjustment.surroundings and _dump_surroundings(adjustment.surroundings),
    }
    return dump_fit(fit) | pick(adjustment, "by", "recipe", "within_root", "has_prior") | own


def load_adjusted(saved: Saved) -> AdjustedFit:
    """The inverse of `dump_adjusted`. The keys that format 1 lacked are optional."""
    parameters = _load_coefficients(saved["estimate"])
    reader = saved_regression.load_reader(saved["reader"])
    newer = saved.get("within_root"), saved.get("has_prior", False)
    dispersion = saved["dispersion"] and _load_dispersion(saved["dispersion"])
    surroundings = saved["surroundings"] and _load_surroundings(saved["surroundings"])
    adjustment = Adjustment(
        saved["by"], saved["recipe"], parameters, reader, *newer, dispersion, surroundings
    )
    exposure = saved["unit_exposure"]
    variances = saved.get("unusual_variances", np.zeros(len(exposure)))
    within = saved["within_units"]
    return AdjustedFit._adjusting(load_fit(saved), adjustment, exposure, variances, within)


def _dump_dispersion(dispersion: PriorDispersion) -> Saved:
    estimate = saved_regression.dump_estimate(dispersion.parameters)
    return {"estimate": estimate, "typical": dispersion.typical}


def _load_dispersion(saved: Saved) -> PriorDispersion:
    return PriorDispersion(_load_coefficients(saved["estimate"]), saved["typical"])


def _dump_surroundings(surroundings: Surroundings) -> Saved:
    estimate = saved_regression.dump_estimate(surroundings.estimate)
    return surroundings._asdict() | {"estimate": estimate}


def _load_surroundings(saved: Saved) -> Surroundings:
    return Surroundings(**saved)._replace(estimate=_load_coefficients(saved["estimate"]))


def _load_coefficients(saved: Saved) -> LaplaceEstimate:
    parameters = saved_regression.load_estimate(saved)
    if not isinstance(parameters, LaplaceEstimate):
        raise TypeError("the coefficients are not a Laplace fit")
    return parameters
