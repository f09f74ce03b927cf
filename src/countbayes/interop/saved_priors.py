"""A regression's prior as plain data, and back. The keys are the file format."""

from typing import Any

from countbayes.errors import InputError
from countbayes.interop.archive import Saved, pick
from countbayes.regression.priors.densities import (
    Correlation,
    Density,
    LogOfPositive,
    StandardT,
    TowardPoisson,
)
from countbayes.regression.priors.horseshoe import SharedScales
from countbayes.regression.priors.joint import JointPrior
from countbayes.regression.priors.spreads import LogOfSpread


def _dump_density(density: Density | SharedScales | None) -> list[Any]:
    match density:
        case None:
            return ["flat"]
        case StandardT(df):
            return ["student_t", df]
        case LogOfPositive(t, centre, scale):
            return ["log_positive_student_t", t.df, centre, scale]
        case Correlation(shape):
            return ["correlation", shape]
        case TowardPoisson():
            return ["toward_poisson"]
        case LogOfSpread(rise, fall, scale):
            return ["log_spread", rise, fall, scale]
        case SharedScales(global_scale):
            return ["horseshoe", global_scale]
    raise InputError(f"The file format has no prior like {density!r}. State another one.")


def _load_density(saved: list[Any]) -> Density | SharedScales | None:
    match saved:
        case ["flat"]:
            return None
        case ["student_t", df]:
            return StandardT(df)
        case ["log_positive_student_t", df, centre, scale]:
            return LogOfPositive(StandardT(df), centre, scale)
        case ["correlation", shape]:
            return Correlation(shape)
        case ["toward_poisson"]:
            return TowardPoisson()
        case ["log_spread", rise, fall, scale]:
            return LogOfSpread(rise, fall, scale)
        case ["horseshoe", global_scale]:
            return SharedScales(global_scale)
    raise InputError(f"The file has a prior of the unknown kind {saved[0]!r}. Upgrade countbayes.")


def dump_prior(prior: JointPrior) -> Saved:
    """The densities go by names of their own, which no change to the classes may alter."""
    densities = [_dump_density(density) for density in prior.densities]
    return pick(prior, "matrix", "centre", "descriptions") | {"densities": densities}


def load_prior(saved: Saved) -> JointPrior:
    """The inverse of `dump_prior`."""
    densities = [_load_density(density) for density in saved["densities"]]
    return JointPrior(saved["matrix"], saved["centre"], densities, saved["descriptions"])
