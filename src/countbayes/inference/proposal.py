"""An independence proposal that follows earlier draws, whatever their shape."""

from dataclasses import dataclass

import numpy as np

from countbayes.numerics import Array

_DF = 4


@dataclass(frozen=True)
class KernelProposal:
    """An equal mixture of Student-t distributions about `centres`, with one scale matrix."""

    centres: Array
    root: Array

    def refitted(self, draws: Array) -> "KernelProposal":
        """About some of the `draws`, with a scale well inside their own spread."""
        covariance = 0.2 * np.cov(draws.T) + 0.05 * self.root @ self.root.T
        return KernelProposal(draws[:: 1 + len(draws) // 200], np.linalg.cholesky(covariance))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Shaped (count, dimension)."""
        noise = rng.standard_normal((count, len(self.root)))
        noise /= np.sqrt(rng.chisquare(_DF, (count, 1)) / _DF)
        return np.asarray(
            self.centres[rng.integers(len(self.centres), size=count)] + noise @ self.root.T
        )

    def log_density(self, points: Array) -> Array:
        """Up to a constant."""
        inverse = np.linalg.inv(self.root)
        gaps = (inverse @ points.T)[:, :, None] - (inverse @ self.centres.T)[:, None]
        kernels = (1 + (gaps**2).sum(0) / _DF) ** (-(_DF + len(self.root)) / 2)
        return np.asarray(np.log(kernels.sum(1)))
