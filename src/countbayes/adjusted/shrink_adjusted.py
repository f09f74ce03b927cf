"""`shrink_adjusted`: fit the coefficients and the prior on relative rates together."""

from typing import Any, NamedTuple

import numpy as np

from countbayes.adjusted.fit import AdjustedFit
from countbayes.adjusted.units import Units
from countbayes.errors import InputError, warn
from countbayes.inference.gaussian import Gaussian
from countbayes.inference.newton import Derivatives, maximise
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import numerical
from countbayes.regression.data.observations import observe_table
from countbayes.regression.methods.estimate import in_user_units
from countbayes.regression.methods.laplace import LaplaceEstimate
from countbayes.regression.methods.mle import maximum_likelihood
from countbayes.regression.model.problem import Problem
from countbayes.regression.results.description import recipe
from countbayes.shrinkage import priors
from countbayes.shrinkage.fit import ShrinkageFit
from countbayes.shrinkage.gammas import Gammas
from countbayes.shrinkage.mixture import GammaMixture
from countbayes.shrinkage.priors import base
from countbayes.shrinkage.rows import Collapsed
from countbayes.shrinkage.sample import Sample
from countbayes.shrinkage.shrink import whole

_MAX_ROUNDS = 200
# The default prior is chosen by held-out likelihood, so its rounds need not climb or settle.
_AUTO_ROUNDS = 2


class _State(NamedTuple):
    point: Array
    prior: Gammas
    converged: bool


@numerical
def shrink_adjusted(
    formula: str,
    data: Any,
    *,
    exposure: Any = None,
    by: str | None = None,
    prior: str | priors.RatePrior | GammaMixture = "auto",
) -> AdjustedFit:
    """Fit count ~ Poisson(exposure · exp(x'β) · u), with one relative rate u ~ g for each unit.

    Each row is a unit, unless the column `by` pools them. A learned g is scaled to mean 1.
    Given a Dask frame, the rows stay on their workers and results for each unit are lazy.
    """
    family = priors.resolve(prior)
    problem = Problem.of(observe_table(data, {"mean": formula}, exposure, None, by))
    constant = problem.predictors["mean"].constant
    if len(set(problem.reader.encoders["mean"].formula.groups)) != (by is not None):
        raise InputError("Name the units with by=, and leave (1 | group) out of the formula.")
    if not constant.any():
        raise InputError("The relative rates have mean 1, so the formula needs an intercept.")
    pilot = problem.from_user @ maximum_likelihood(problem, problem.start())[0].point
    units = problem.parts.derive(Units.of, by)
    state = _State(pilot, Gammas(*np.ones((3, 1))), True)
    if not isinstance(prior, GammaMixture) and family.name != "gamma":
        state = _alternate(units, constant, priors.Gamma(), state)
    if isinstance(prior, GammaMixture):
        state = _climb(units, state.point, prior.as_gammas())
    else:
        state = _alternate(units, constant, family, state)
    gaussian = _uncertainty(units, constant, state, learned=not isinstance(prior, GammaMixture))
    found = _widened(units, state.prior, gaussian) if family.name == "auto" else state.prior
    if not state.converged:
        warn(f"The coefficients and the {family.name} prior did not settle. Try another prior.")
    parameters = LaplaceEstimate(layout=problem.layout, gaussian=in_user_units(problem, gaussian))
    given = recipe({"formula": formula, "exposure": exposure, "by": by, "prior": family.name})
    estimate, shared = (
        base.Estimate.of(found, state.converged),
        (by, given, parameters, problem.reader),
    )
    fit: AdjustedFit = whole(units.derive(_fit_of, state.point, family.name, estimate, shared))
    return fit


def _fit_of(
    units: Units, point: Array, family: str, estimate: base.Estimate, shared: tuple[Any, ...]
) -> AdjustedFit:
    relative = ShrinkageFit.of(units.against_expected(point), family, estimate)
    return AdjustedFit.adjusting(relative, *shared, units.exposure(), units.within(point))


def _derivatives(units: Shards[Units], point: Array, prior: Gammas) -> Derivatives:
    value, gradient, curvature = units.sum(Units.derivatives, point, prior)
    return value, gradient, curvature


def _climb(units: Shards[Units], point: Array, prior: Gammas) -> _State:
    found = maximise(lambda at: _derivatives(units, at, prior), point, max_step=1.0, tolerance=1e-9)
    return _State(found.polished, prior, bool(found.converged))


def _alternate(
    units: Shards[Units], constant: Array, family: priors.RatePrior, state: _State
) -> _State:
    """Coordinate ascent. Both steps can move the overall level, so they hardly interact."""
    best, best_value = state, -np.inf
    for rounds in range(1, _MAX_ROUNDS):
        totals = units.derive(Units.against_expected, state.point).derive(Collapsed.informative)
        estimate = family.estimate(base.Problem(Sample.of(totals)))
        prior = estimate.prior.as_gammas()
        level = float(prior.mean())
        prior, point = (
            prior._replace(means=prior.means / level),
            state.point + np.log(level) * constant,
        )
        if family.name == "auto" and rounds == _AUTO_ROUNDS:
            return _State(point, prior, estimate.converged and state.converged)
        value = float(_derivatives(units, point, prior)[0])
        gain, negligible = value - best_value, 1e-9 + 1e-13 * abs(value)
        if gain > -negligible:  # so that rounding does not choose between the last two rounds
            best, best_value = _State(point, prior, estimate.converged and state.converged), value
        # A grid follows the data, so a round can lose as much as the grid's own coarseness.
        if gain < negligible + 1e-4 * bool(estimate.log):
            return best
        state = _climb(units, point, prior)
    return best._replace(converged=False)


def _uncertainty(
    units: Shards[Units], constant: Array, state: _State, *, learned: bool
) -> Gaussian:
    """The inverse curvature, with the level no better known than a mean of the units can be.

    At a fixed, peaked g the level would look precise, but g's own mean is estimated.
    """
    prior = state.prior
    curvature = _derivatives(units, state.point, prior)[2]
    try:
        root = Gaussian.from_curvature(state.point, curvature).root
    except np.linalg.LinAlgError:
        raise InputError(
            f"This prior leaves the {len(constant)} coefficients undetermined. Use the default."
        ) from None
    (information,) = units.sum(Units.level_information, state.point, prior.std() ** 2)
    extra = max(0, 1 / information - 1 / (constant @ curvature @ constant)) if learned else 0
    return Gaussian(state.point, np.column_stack([root, np.sqrt(extra) * constant]))


def _widened(units: Shards[Units], prior: Gammas, gaussian: Gaussian) -> Gammas:
    """g blurred by the average variance that the slopes give a unit's log expected count."""
    count, first, second = units.sum(Units.column_moments, gaussian.mean)
    spread = second / count - np.outer(first, first) / count**2
    variance = max(float(np.sum(gaussian.root * (spread @ gaussian.root))), 0)
    return prior._replace(shapes=1 / (1 / prior.shapes + variance * (1 + 1 / prior.shapes)))
