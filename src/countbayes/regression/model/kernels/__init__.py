"""Fast paths for chains: the log-likelihood as a change from the mode.

In that form no large terms cancel, so single precision, at twice the speed, is usually enough. It
is checked against double precision before it is used.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.data import borrowed
from countbayes.regression.model.kernels.negative_binomial import NegativeBinomialKernel, reach_for
from countbayes.regression.model.kernels.poisson import PoissonKernel
from countbayes.regression.model.likelihood import Likelihood

_TOLERANCE = 1e-3


class Kernel(Protocol):
    def batch(self, points: Array, order: int) -> tuple[Array, Array]:
        """As `Likelihood.batch`, up to a constant."""


def fastest_kernel(likelihood: Likelihood, mode: Array, probes: Array, theta_sd: float) -> Kernel:
    """Single precision if its log density is within 0.001 at `probes`, which should lie wide.

    `theta_sd` is the posterior SD of log theta, where there is one.
    """
    kernel: Callable[[type], Kernel]
    if likelihood.family.name == "poisson":
        kernel = partial(PoissonKernel, likelihood, mode)
    elif reach := reach_for(likelihood, theta_sd):
        kernel = partial(NegativeBinomialKernel, likelihood, mode, reach)
    else:
        return likelihood
    if likelihood.designs[0].dense.size >= borrowed.LARGE_DESIGN:
        return likelihood  # the kernel's copies of the design would outweigh its speed
    if np.min(likelihood.predictors(mode)[0]) < -60:
        return likelihood  # such a mean can underflow here and yet matter at another point
    double, single = kernel(np.float64), kernel(np.float32)
    error = np.abs(single.batch(probes, 0)[0] - double.batch(probes, 0)[0])
    return single if np.all(error < _TOLERANCE) else double
