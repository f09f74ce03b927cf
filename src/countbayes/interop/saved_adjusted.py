"""Adjusted fits as plain data, and back. The keys are the file format: see docs/saving.md."""

from countbayes.adjusted.fit import AdjustedFit
from countbayes.interop import saved_regression
from countbayes.interop.saved_regression import Saved, pick
from countbayes.interop.saved_shrinkage import dump_fit, load_fit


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
