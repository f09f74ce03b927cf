"""Exact chains for group effects, with a whitening that follows the groups' SDs.

For any SDs, a quadratic expansion of the likelihood gives a Gaussian for the coefficients and
effects. Chains live in that Gaussian's white coordinates. There they are nearly independent of
the SDs, so there is no funnel: Hamiltonian moves at fixed SDs alternate with Metropolis moves of
the SDs at fixed white coordinates. Both accept by the exact density.

Near the Poisson, log theta has a tail far longer than any Gaussian's, so an uncertain theta gets
Metropolis moves as well, proposed in 1/√theta, where that tail is a short interval.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from countbayes.inference.gaussian import Gaussian
from countbayes.inference.hamiltonian import Hamiltonian
from countbayes.inference.proposal import KernelProposal
from countbayes.numerics import Array
from countbayes.regression.data.design import Design
from countbayes.regression.groups.elimination import Curvature, Elimination
from countbayes.regression.groups.marginal import Marginal
from countbayes.regression.model.likelihood import Likelihood
from countbayes.regression.priors.densities import Density
from countbayes.regression.priors.joint import JointPrior

# With a smaller SD than this, log theta is near enough to Gaussian for the Hamiltonian moves.
_UNCERTAIN_LOG_THETA = 0.2


def _with_effects(marginal: Marginal) -> Likelihood:
    """The likelihood in (mean's coefficients, effects, theta's coefficients)."""
    likelihood, matrix = marginal.likelihood, marginal.structure.matrix
    mean = likelihood.designs[0]
    cells = matrix if mean.cells is None else sparse.hstack([mean.cells, matrix], format="csr")
    coding = sparse.block_diag(
        [sparse.csr_array(mean.coding), sparse.eye_array(matrix.shape[1])], format="csr"
    )
    joined = replace(
        likelihood, designs=[Design(mean.dense, cells, coding), *likelihood.designs[1:]]
    )
    # In this order a block of rows touches few levels.
    return joined.take(
        np.argsort(marginal.structure.codes[marginal.structure.nested[0]], kind="stable")
    )


class GroupSampler(Hamiltonian):
    """A position is (coefficients, log SDs, effects)."""

    wanted_acceptance = 0.8  # the SDs mix more slowly than the effects anyway

    def __init__(
        self,
        marginal: Marginal,
        prior: JointPrior,
        sd_priors: list[Density],
        laplace: Gaussian,
        chains: int,
        rng: np.random.Generator,
    ) -> None:
        self.marginal, self.prior, self.sd_priors, self.rng = marginal, prior, sd_priors, rng
        self.steps, self.angle = 2, np.pi / 2
        width, log_sds = marginal.width, laplace.mean[marginal.width :]
        mode = self._expand(laplace.mean)
        mean_width = marginal.likelihood.parts[0].stop
        order = np.r_[:mean_width, width : len(mode), mean_width:width]
        self.order: Any = order if width > mean_width else slice(None)
        self.inverse_order: Any = np.argsort(order) if width > mean_width else slice(None)
        self._set_scales(log_sds[None])
        theta_sd = float(np.linalg.norm(laplace.root[mean_width])) if width > mean_width else 0
        wide = mode + 1.5 * self.factor.colour(rng.standard_normal((8, len(mode))))
        self.kernel = _with_effects(marginal).fastest(mode[order], wide[:, order], theta_sd)
        spread = laplace.root[width:] @ laplace.root[width:].T
        sds = np.exp(log_sds)
        self.proposal = KernelProposal(sds[None], sds[:, None] * np.linalg.cholesky(spread))
        self.theta_column, self.theta_proposal = mean_width, None
        if theta_sd > _UNCERTAIN_LOG_THETA:
            excess = np.exp(-laplace.mean[None, [mean_width]] / 2)
            self.theta_proposal = KernelProposal(excess, excess * theta_sd / 2)
        self._set_scales(
            log_sds
            + 0.5 * rng.standard_normal((chains, len(laplace.mean))) @ laplace.root[width:].T
        )
        self.white = 0.7 * rng.standard_normal((chains, len(mode)))
        self.values, self.kicks = self.evaluate(self.white)

    def _expand(self, point: Array) -> Array:
        """Set the quadratic expansion about the mode, and return the mode."""
        marginal, width = self.marginal, self.marginal.width
        at, direct, cross = marginal.expansion(point)
        crossed, finest = len(at.curvature.dense), len(at.curvature.finest)
        # Observed curvature in theta can be negative, so theta is whitened on its own.
        mean_width = marginal.likelihood.parts[0].stop
        direct = direct + self.prior.derivatives(point[:width])[2]
        theta = slice(mean_width, width)
        sizes, axes = np.linalg.eigh(direct[theta, theta])
        direct[theta], direct[:, theta], cross[:, theta] = 0, 0, 0
        direct[theta, theta] = axes * np.maximum(np.abs(sizes), 0.1) @ axes.T
        self.curvature = Curvature(
            np.block([[direct, cross[:crossed].T], [cross[:crossed], at.curvature.dense]]),
            at.curvature.finest,
            np.hstack([cross[crossed : crossed + finest], at.curvature.cross]),
        )
        # The linear term that puts the Gaussian's mean at the mode, for the mode's own SDs.
        fixed, matrix = point[:width], marginal.structure.matrix
        through_effects = (at.weights * (matrix @ at.effects)) @ matrix
        pull = marginal.precisions(point[width:]) * at.effects
        self.linear = np.r_[
            direct @ fixed + at.effects @ cross, cross @ fixed + through_effects + pull
        ]
        return np.asarray(np.r_[fixed, at.effects])

    def _set_scales(self, log_sds: Array) -> None:
        structure = self.marginal.structure
        self.log_sds = log_sds
        self.precisions = np.zeros((len(log_sds), len(self.linear)))
        for factor, (start, size) in enumerate(zip(structure.starts, structure.sizes, strict=True)):
            first = self.marginal.width + start
            self.precisions[:, first : first + size] = np.exp(-2 * log_sds[:, factor, None])
        self.factor = Elimination(self.curvature, structure.nesting, self.precisions)
        self.centre = self.factor.whiten(np.broadcast_to(self.linear, self.precisions.shape))
        beliefs = sum(density.jet(log_sds[:, j])[0] for j, density in enumerate(self.sd_priors))
        self.constant = beliefs - log_sds @ structure.sizes - self.factor.log_determinant / 2

    def evaluate(self, white: Array) -> tuple[Array, Array]:
        width, points = self.marginal.width, self.factor.colour(self.centre + white)
        values, gradients = self.kernel.batch(points[:, self.order], 1)
        beliefs, slopes = self.prior.batch(points[:, :width], 1)
        pull = self.precisions * points
        gradients = gradients[:, self.inverse_order] - pull
        gradients[:, :width] += slopes
        values = values + beliefs + self.constant - 0.5 * np.einsum("ij,ij->i", pull, points)
        return values, self.factor.whiten(gradients) + white

    def position(self) -> Array:
        width, points = self.marginal.width, self.factor.colour(self.centre + self.white)
        return np.hstack([points[:, :width], self.log_sds, points[:, width:]])

    def transition(self) -> Array:
        errors = super().transition()
        for _ in range(min(self.log_sds.shape[1], 2)):  # several SDs trade off, and mix slowly
            self._move_scales()
        if self.theta_proposal is not None:
            self._move_theta(self.theta_proposal)
        return errors

    def _excess(self) -> Array:
        """1/√theta as a column; with a dispersion formula, from its first coefficient."""
        return np.exp(-self.position()[:, [self.theta_column]] / 2)

    def _move_theta(self, proposal: KernelProposal) -> None:
        old = self._excess()
        new = proposal.sample(len(old), self.rng)
        back, forth = proposal.log_density(np.vstack([old, new])).reshape(2, -1)
        valid = new[:, 0] > 0
        log_ratio = np.log(np.where(valid, (new / old)[:, 0], 1))
        # Theta is whitened on its own, so this white coordinate moves nothing else.
        white, column = self.white.copy(), self.theta_column
        white[:, column] -= 2 * log_ratio * np.sqrt(self.curvature.dense[column, column])
        values, kicks = self.evaluate(white)
        gain = values - self.values + back - forth - log_ratio
        accept = valid & (gain + self.rng.standard_exponential(len(old)) > 0)
        for current, moved in ((self.white, white), (self.values, values), (self.kicks, kicks)):
            current[accept] = moved[accept]

    def _move_scales(self) -> None:
        """Mostly fresh proposals; a random walk now and then frees a chain far out in a tail."""
        rng, proposal, old = self.rng, self.proposal, self.log_sds
        if rng.random() < 0.9:
            sds = proposal.sample(len(old), rng)
            back, forth = proposal.log_density(np.vstack([np.exp(old), sds])).reshape(2, -1)
            correction = back - forth
        else:
            sds = np.exp(old) + 2 * rng.standard_normal(old.shape) @ proposal.root.T
            correction = np.zeros(len(old))
        valid = np.all((sds > 1e-8) & (sds < 1e3), axis=1)
        new = np.where(valid[:, None], np.log(sds), old)
        before = self._state()
        self._set_scales(new)
        self.values, self.kicks = self.evaluate(self.white)
        gain = self.values - before[0] + correction - (new - old).sum(1)
        rejected = ~(valid & (gain + rng.standard_exponential(len(old)) > 0))
        for current, earlier in zip(self._state(), before, strict=True):
            current[rejected] = earlier[rejected]

    def _state(self) -> list[Array]:
        """Everything that depends on the SDs, chain by chain."""
        scales = [self.log_sds, self.precisions, self.centre, self.constant]
        return [self.values, self.kicks, *scales, *self.factor.batched]

    def _window(self) -> int:
        return max(4, 64 // len(self.white))

    def warm_up(self) -> None:
        self.tune_steps()
        self._adapt(max(6, 100 * self.log_sds.shape[1] // len(self.white)))

    def _adapt(self, iterations: int) -> None:
        """Fit the proposals to the draws."""
        sds, excesses = [], []
        for _ in range(3):
            for _ in range(iterations):
                self.transition()
                sds.append(np.exp(self.log_sds))
                if self.theta_proposal is not None:
                    excesses.append(self._excess())
            settled = slice(len(sds) // 4, None)
            self.proposal = self.proposal.refitted(np.concatenate(sds[settled]))
            if self.theta_proposal is not None:
                self.theta_proposal = self.theta_proposal.refitted(
                    np.concatenate(excesses[settled])
                )
        if self.retunings:
            # The short steps were for reaching the tails, and cost too much to keep.
            self.steps //= 2
        self.tune_steps()
