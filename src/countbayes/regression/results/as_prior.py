"""A finished fit as the prior of a later one."""

import numpy as np

from countbayes.errors import InputError, listed
from countbayes.inference.gaussian import Gaussian
from countbayes.regression.data.inheritance import TOGETHER
from countbayes.regression.methods.mcmc import ChainEstimate
from countbayes.regression.model.earlier import Earlier
from countbayes.regression.results.fit import RegressionFit

# A few hyperparameters' mean and covariance are taken from no fewer draws than this.
_FEWEST_DRAWS = 200
# Enough for `balanced_draws` to give them the exact covariance.
_DRAWS_A_PARAMETER = 20


def as_prior(fit: RegressionFit, *, will_stretch: bool) -> Earlier:
    """`will_stretch` says that the later fit has errors other than the model's."""
    _check(fit)
    estimate = fit._estimate
    layout = estimate.layout
    stretch = estimate.stretch
    if isinstance(estimate, ChainEstimate):
        law = _matched(estimate)
        draws = estimate.own_draws.reshape(-1, layout.size)
    else:
        law = estimate.gaussian
        draws = law.balanced_draws(
            _FEWEST_DRAWS + _DRAWS_A_PARAMETER * layout.size, np.random.default_rng(0)
        )
    own = slice(layout.width)
    return Earlier(
        fit._model.family,
        fit._model.reader,
        layout,
        Gaussian(law.mean[own], law.root[own]),
        None if stretch is None else stretch.apply(law.root.T).T[own],
        layout.linked(draws)[:, layout.width :],
        will_stretch,
    )


def _check(fit: RegressionFit) -> None:
    prior = fit._model.prior
    estimate = fit._estimate
    if prior is not None and prior.horseshoe is not None:
        raise InputError(
            "A fit under the horseshoe is no prior: a normal one would hold its small slopes at 0 "
            f"whatever the new rows showed. {TOGETHER}"
        )
    if not fit.converged:
        raise InputError("The earlier fit did not converge, so it is no prior. Fit it again.")
    if prior is None:
        sds = fit.summary()["sd"]
        is_fixed = ~estimate.gaussian.root[estimate.layout.order].any(1)
        if len(unknown := sds.index[~np.isfinite(sds) | is_fixed]):
            raise InputError(
                f"The earlier MLE has no finite estimate and error for {listed(unknown)}, so it is "
                "no prior. Fit the earlier rows with method='auto'."
            )


def _matched(estimate: ChainEstimate) -> Gaussian:
    """The draws' means and SDs, and their correlations so far as chance does not explain them.

    With many parameters the draws' covariance is noisy, and its inverse more so. It is shrunk to
    the Laplace fit's by the fraction of their difference that is noise.
    """
    laplace = estimate.gaussian
    size = estimate.layout.size
    draws = estimate.own_draws.reshape(-1, size)
    mean = draws.mean(0)
    white = np.linalg.solve(laplace.root, (draws - mean).T)
    difference = white @ white.T / len(draws) - np.eye(size)
    effective = np.median(estimate.chains.diagnostics.ess)
    noise = size * (size + 1) / effective
    kept = np.clip(1 - noise / np.square(difference).sum(), 0, 1 - 1 / effective)
    root = laplace.root @ np.linalg.cholesky(np.eye(size) + kept * difference)
    return Gaussian(mean, root * (draws.std(0) / np.linalg.norm(root, axis=1))[:, None])
