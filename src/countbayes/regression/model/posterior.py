"""Likelihood times prior: its mode, and the target that samplers see."""

from dataclasses import dataclass, replace

import numpy as np

from countbayes.errors import InputError, listed
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics import Array
from countbayes.regression.data.collinearity import NEGLIGIBLE, null_space
from countbayes.regression.data.design import full
from countbayes.regression.families.fast import Kernel
from countbayes.regression.model.identification import separate
from countbayes.regression.model.likelihood import Likelihood
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.joint import JointPrior

# A fast kernel is tried at this many points, drawn twice as widely as the Laplace fit.
_PROBES = 8


@dataclass(frozen=True)
class Posterior:
    """The log density, up to a constant."""

    likelihood: Kernel
    prior: JointPrior

    def log_density(self, points: Array) -> Array:
        """At each of the points, which are shaped (point, parameter)."""
        return np.asarray(self.likelihood.batch(points, 0)[0] + self.prior.batch(points, 0)[0])

    def with_gradient(self, points: Array) -> tuple[Array, Array]:
        """The log density at each point, and its gradient."""
        data = self.likelihood.batch(points, 1)
        prior = self.prior.batch(points, 1)
        return data[0] + prior[0], data[1] + prior[1]

    def accelerated(self, laplace: Gaussian) -> "Posterior":
        """With the fastest kernel that is accurate around the Laplace fit."""
        if isinstance(self.likelihood, Likelihood):
            white = np.random.default_rng(0).standard_normal((_PROBES, len(laplace.mean)))
            probes = laplace.colour(2 * white)
            last_sd = float(np.linalg.norm(laplace.root[-1]))
            kernel = self.likelihood.fastest(laplace.mean, probes, last_sd)
            return replace(self, likelihood=kernel)
        return self


def check_proper(problem: Problem, prior: JointPrior) -> None:
    """Refuse flat priors along any direction in which the likelihood does not fall away."""
    mean = problem.predictors["mean"]
    family = problem.family
    flat = prior.flat[: mean.width]
    if not flat.any():
        return
    basis = np.eye(mean.width)  # of the directions that no proper prior restrains
    if not flat.all():
        basis = np.linalg.inv(full(prior.matrix))[: mean.width, prior.flat]
    free = basis @ null_space(basis.T @ problem.gram(above=family.floor) @ basis)
    if not free.shape[1]:
        return
    direction = free.sum(1)
    # Inflated zeros stay possible at any mean, so they restrain it in neither direction.
    if "zeros" not in family.predictors or family.floor:
        collinear = null_space(basis.T @ problem.gram(above=family.floor - 1) @ basis)
        if collinear.shape[1]:
            direction = basis @ collinear.sum(1)
        elif separation := separate(problem, free):
            direction = separation.direction
        else:
            return
    moves = np.abs(mean.to_user @ direction) > NEGLIGIBLE * (abs(mean.to_user) @ np.abs(direction))
    raise InputError(
        "With a flat prior the posterior is improper: the data do not bound "
        f"{listed(name for name, moved in zip(mean.names, moves, strict=True) if moved)} (no "
        "events there, or collinear columns). Use the default prior or a Normal one."
    )
