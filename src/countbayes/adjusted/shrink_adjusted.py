"""`shrink_adjusted`: fit the coefficients and the prior on relative rates together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np

from countbayes.adjusted.dispersion import learn_dispersion
from countbayes.adjusted.fit import AdjustedFit, Adjustment
from countbayes.adjusted.reading import read_units, unit_columns
from countbayes.adjusted.settling import Search, Settled
from countbayes.adjusted.surroundings import learn_surroundings
from countbayes.adjusted.uncertainty import UnitVariances, coefficient_gaussian, within_root
from countbayes.adjusted.units import Units
from countbayes.errors import InputError, warn
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical
from countbayes.regression.methods.estimate import in_user_units
from countbayes.regression.methods.laplace import LaplaceEstimate
from countbayes.regression.results.description import recipe
from countbayes.shrinkage import priors
from countbayes.shrinkage.data.names import ColumnNames
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.priors.base import PriorEstimate
from countbayes.shrinkage.results.fit import ShrinkageFit
from countbayes.shrinkage.results.partitioned import PartitionedFit
from countbayes.shrinkage.shrink import checked_reference, whole
from countbayes.shrinkage.truncation import checked_truncation, refuse_lost_zeros
from countbayes.tables.dask_input import DaskCollection

# A unit that is surer of its expected count than most keeps this share of its prior variance.
_NARROWEST = 0.5
_NO_TRUNCATION = (
    "Truncated counts are adjusted in two steps: find their expected counts, as with cb.regress "
    "and a truncated family, and give those to cb.shrink as the exposure, with truncated=True."
)


@overload
def shrink_adjusted(
    formula: str,
    data: DaskCollection,
    *,
    exposure: Any = ...,
    by: str | Sequence[str] | None = ...,
    dispersion: str | None = ...,
    neighbours: Any = ...,
    prior: str | priors.RatePrior | GammaMixture = ...,
    truncated: bool | None = ...,
    reference: float | None = ...,
) -> PartitionedFit: ...
@overload
def shrink_adjusted(
    formula: str,
    data: Any,
    *,
    exposure: Any = ...,
    by: str | Sequence[str] | None = ...,
    dispersion: str | None = ...,
    neighbours: Any = ...,
    prior: str | priors.RatePrior | GammaMixture = ...,
    truncated: bool | None = ...,
    reference: float | None = ...,
) -> AdjustedFit: ...
@numerical
def shrink_adjusted(
    formula: str,
    data: Any,
    *,
    exposure: Any = None,
    by: str | Sequence[str] | None = None,
    dispersion: str | None = None,
    neighbours: Any = None,
    prior: str | priors.RatePrior | GammaMixture = "auto",
    truncated: bool | None = None,
    reference: float | None = None,
) -> AdjustedFit | PartitionedFit:
    """Estimate many rates at once, each relative to what its covariates predict.

    The model is count ~ Poisson(exposure · exp(x'β) · u), with one relative rate u ~ g for each
    unit. Where g is learned, the expected counts add up to the observed ones, so u = 1 is the
    population's rate. Coefficients that the counts do not determine get the default prior of
    `cb.regress`.

    Parameters
    ----------
    formula : str
        As for `cb.regress`, with an intercept. It may have `s()`, `ar1()`, `rw()` and `spatial()`;
        a unit's expected count then includes what the other units say of those terms.
    data : table
        A pandas, polars or pyarrow table, a dict of columns, or a Dask frame.
    exposure : str, float or array of shape (rows,), optional
        A column's name, or the values. By default it is 1.
    by : str or list of str, optional
        The column or columns whose labels pool rows into units. By default each row is a unit.
    dispersion : str, optional
        A one-sided formula for the log of g's shape. With "~ log(length)", short units may vary
        more than long ones. It needs the default prior or "gamma".
    neighbours : table, dict or libpysal graph, optional
        The map of `spatial()`, as for `cb.regress`.
    prior : str, RatePrior or GammaMixture
        The family of g, or a fixed g, as for `cb.shrink`.
    truncated : False, optional
        Counts that plainly lack their zeros are refused, unless this is False. True is refused.
    reference : float, optional
        The relative rate that reports and plots compare with. By default it is the population's.

    Returns
    -------
    AdjustedFit or PartitionedFit
        A Dask frame gives a `PartitionedFit`, whose rows stay on their workers and whose results
        for each unit are lazy.

    Examples
    --------
    >>> import countbayes as cb
    >>> data = {"cases": [2, 5, 3, 9, 14, 7], "urban": [0, 0, 0, 1, 1, 1]}
    >>> fit = cb.shrink_adjusted("cases ~ urban", data, prior="gamma")
    >>> fit.summary()["expected"].round(1).tolist()
    [3.3, 3.3, 3.3, 10.0, 10.0, 10.0]
    """
    family = priors.resolve(prior)
    if checked_truncation(truncated, priors.Gamma()):
        raise InputError(_NO_TRUNCATION)
    reference = checked_reference(reference)
    columns = unit_columns(by)
    formulas = {"mean": formula} | _dispersion_formula(dispersion, family)
    problem, units, reader = read_units(formulas, data, exposure, columns, neighbours)
    if not problem.predictors["mean"].constant.any():
        raise InputError("Relative rates need a level to be relative to: keep the intercept.")
    learned = learn_surroundings(problem, units.only()) if problem.terms else None
    if learned:
        problem = replace(problem, terms=())
        units = units.derive(Units.shifted, learned.shifts)
    search = Search.of(problem, units)
    is_default = isinstance(family, priors.Auto)
    dispersed = None
    if "dispersion" in formulas:
        dispersed = learn_dispersion(search, problem, is_default=is_default)
        state = dispersed.state
    else:
        state = search.under(prior) if isinstance(prior, GammaMixture) else search.learn(family)
    response = formula.partition("~")[0].strip(" `")
    if truncated is None and not isinstance(prior, GammaMixture):
        _refuse_lost_zeros(search, state, response, is_default and not dispersed)
    if learned and not learned.surroundings.estimate.converged:
        state = state._replace(converged=False)
    if not state.converged:
        warn(f"The coefficients and the {family.name} prior did not settle. Try another prior.")
    # With a dispersion the level was climbed with the rest, so its error is in the curvature.
    is_learned = not isinstance(prior, GammaMixture) and not dispersed
    gaussian = coefficient_gaussian(search, state, learned=is_learned)
    unit_variances = UnitVariances.of(units, gaussian)
    found = state.prior
    if is_default and not dispersed:
        blurred = found._as_gammas().blurred(unit_variances.typical)
        found = GammaMixture._from_gammas(blurred)._following(found.trend)
    given = {"formula": formula, "exposure": exposure, "by": ", ".join(columns) or None}
    adjustment = Adjustment(
        columns if len(columns) > 1 else next(iter(columns), None),
        recipe(
            given
            | {
                "dispersion": formulas.get("dispersion"),
                "prior": family.name,
                "reference": reference,
            }
        ),
        LaplaceEstimate(layout=problem.layout, gaussian=in_user_units(problem, gaussian)),
        reader,
        problem.to_user @ within_root(units, gaussian) if columns else None,
        has_prior=search.belief is not None,
        dispersion=dispersed.dispersion if dispersed else None,
        surroundings=learned.surroundings if learned else None,
    )
    exposure_name = (
        exposure if isinstance(exposure, str) else ColumnNames.of(None, exposure).exposure
    )
    names = ColumnNames(response, exposure_name)
    estimate = PriorEstimate(found, state.converged)
    point = state.point
    typical = unit_variances.typical

    def fit_of(part: tuple[Units, Array]) -> AdjustedFit:
        own, variances = part
        factors = None
        if dispersed:
            factors = dispersed.shape_factors(own)
            if is_default:
                factors = _widened(factors, found, typical)
        if learned and isinstance(family, priors.Auto | priors.Gamma):
            # An island is less sure of its expected count than an area with many neighbours.
            unlike = learned.variances - learned.surroundings.typical_variance
            factors = _widened(1.0 if factors is None else factors, found, unlike)
        totals = own.against_expected(point, factors)
        relative = ShrinkageFit._of(totals, family.name, estimate, reference=reference, names=names)
        unusual = np.maximum(variances - typical, 0)
        return AdjustedFit._adjusting(
            relative, adjustment, own.exposure(), unusual, own.within(point)
        )

    fit: AdjustedFit | PartitionedFit = whole(unit_variances.each.derive(fit_of))
    return fit


def _dispersion_formula(dispersion: Any, family: priors.RatePrior) -> dict[str, str]:
    """As an entry for the formulas, or none if every unit has the same spread."""
    if dispersion is None or str(dispersion).replace(" ", "") == "~1":
        return {}
    if not isinstance(family, priors.Auto | priors.Gamma):
        raise InputError(
            f"The {family.name} prior has no one shape for dispersion= to move. Use the default "
            "prior, or prior='gamma'."
        )
    return {"dispersion": dispersion}


def _widened(shape_factors: Array | float, prior: GammaMixture, variance: Array | float) -> Array:
    """The factors that add the `variance` of a log expected count to each unit's prior."""
    variation = (prior.std() / prior.mean()) ** 2
    before = variation / shape_factors
    return np.asarray(
        variation / np.maximum(before * (1 + variance) + variance, _NARROWEST * before)
    )


def _refuse_lost_zeros(search: Search, state: Settled, response: str, is_default: bool) -> None:
    default = PriorEstimate(state.prior) if is_default else None
    try:
        refuse_lost_zeros(search.sample(state.point), response, default)
    except InputError as error:
        raise InputError(f"{error} {_NO_TRUNCATION}") from None
