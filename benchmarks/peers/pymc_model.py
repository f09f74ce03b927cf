"""The count regressions in PyMC, compiled for nutpie."""

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt


def _normal(name, centre, spread, size):
    if np.ndim(spread) == 2:
        return pm.MvNormal(name, np.full(size, centre), cov=spread)
    return pm.Normal(name, centre, spread, shape=size)


def compile_model(design, counts, *, priors, family="poisson", offset=0.0, zeros_design=None):
    """`priors` gives (mean, SD) of "mean", "zeros" and "theta", the last truncated at zero.

    The SD of "mean" or "zeros" may be a covariance matrix instead.
    """
    with pm.Model() as model:
        beta = _normal("mean", *priors["mean"], design.shape[1])
        mean = pt.exp(pt.dot(design, beta) + offset)
        if family.startswith(("zero_inflated", "hurdle")):
            gamma = _normal("zeros", *priors["zeros"], zeros_design.shape[1])
            # PyMC's psi is the probability of the count part, the complement of ours.
            psi = pm.math.sigmoid(-pt.dot(zeros_design, gamma))
        if family.endswith("negative_binomial"):
            theta = pm.TruncatedNormal("theta", *priors["theta"], lower=0)
            plain, inflated = pm.NegativeBinomial, pm.ZeroInflatedNegativeBinomial
            parameters = {"mu": mean, "alpha": theta}
        else:
            plain, inflated, parameters = pm.Poisson, pm.ZeroInflatedPoisson, {"mu": mean}
        if family.startswith("zero_inflated"):
            inflated("counts", psi=psi, **parameters, observed=counts)
        elif family.startswith("hurdle"):
            # Truncating by P(0) spares the gradient of the incomplete beta function in the cdf.
            base = plain.dist(**parameters)
            positive = pm.logp(base, counts) - pt.log1mexp(pm.logp(base, np.zeros_like(counts)))
            pm.Potential("counts", pt.where(counts > 0, pt.log(psi) + positive, pt.log1p(-psi)))
        else:
            plain("counts", **parameters, observed=counts)
    # Jittered starts overflow on unscaled columns and leave chains stuck there.
    return nutpie.compile_pymc_model(
        model, initial_points={"mean": np.zeros(design.shape[1])}, jitter_rvs=set()
    )
