"""The rows on many columns of which few matter: the horseshoe's speed, and its predictions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

import countbayes as cb
from benchmarks.measure import Line, Sample, race, require, timed

DRAWS = 4000
HELD_OUT_ROWS = 5000
# nutpie's: whether the half-Cauchys are written as mixtures, and its acceptance rate.
EVERY_SETTING = [(as_mixture, rate) for as_mixture in (False, True) for rate in (0.8, 0.9, 0.95)]


@dataclass(frozen=True)
class Sparse:
    """Poisson counts on standardised normal columns, of which `nonzero` matter."""

    rows: int
    width: int
    nonzero: int
    slopes: tuple[float, float] = (0.1, 0.4)
    """The smallest and the largest."""
    correlation: float = 0.0
    """Of neighbouring columns."""

    def __str__(self) -> str:
        linked = f", neighbours correlated at {self.correlation}" * bool(self.correlation)
        return f"{self.rows:,} × {self.width:,}, {self.nonzero} slopes not 0{linked}"

    def simulate(self, seed: int, more_rows: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The design, without an intercept, and the counts."""
        rng = np.random.default_rng(seed)
        design = rng.standard_normal((self.rows + more_rows, self.width))
        for j in range(1, self.width):
            design[:, j] *= np.sqrt(1 - self.correlation**2)
            design[:, j] += self.correlation * design[:, j - 1]
        design = (design - design[: self.rows].mean(0)) / design[: self.rows].std(0)
        slopes = np.linspace(*self.slopes, self.nonzero) * rng.choice([-1, 1], self.nonzero)
        used = rng.choice(self.width, self.nonzero, replace=False)
        return design, rng.poisson(np.exp(0.5 + design[:, used] @ slopes))


SMALL = Sparse(300, 100, 5)
LARGE = Sparse(5000, 1000, 20, (0.03, 0.2))


def _with_intercept(design: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(design)), design])


def _bounded(sample: Sample, like: Sample) -> Sample:
    """The slopes' tails are so long that Monte Carlo errors of their moments cannot be trusted."""
    low, middle, high = np.quantile(like.draws, [0.1, 0.5, 0.9], axis=(0, 1))
    return Sample(sample.seconds, np.tanh((sample.draws - middle) / (high - low)))


def _posterior(problem: Sparse, peers: bool, settings: list, repeats: int) -> Line:
    """ESS is the smallest over the coefficients and the two shared scales, τ and c."""
    design, counts = problem.simulate(0)
    whole = _with_intercept(design)
    options = {"family": "poisson", "prior": cb.priors.Horseshoe(problem.nonzero), "draws": DRAWS}
    runs = []
    for seed in range(repeats):
        seconds, fit = timed(lambda s=seed: cb.regress_matrix(whole, counts, seed=s, **options))
        require(fit.converged and not fit.divergences, "Our chains did not converge")
        runs.append(Sample(seconds, np.dstack([fit.draws, fit._chains.latent])))
    speeds = {}
    if peers:
        from benchmarks.peers import horseshoe

        name, theirs = horseshoe.best_nutpie(
            design, counts, problem.nonzero, DRAWS, settings, repeats
        )
        _bounded(runs[0], runs[0]).require_same(_bounded(theirs, runs[0]), name)
        speeds[name] = theirs.speed
    ours = float(np.median([run.speed for run in runs]))
    return race(f"Horseshoe, {problem}, 4,000 draws", ours, speeds, 5, "ESS/s")


def horseshoe(peers: bool) -> Iterator[Line]:
    yield _posterior(SMALL, peers, EVERY_SETTING, 3)
    # One setting, as each takes minutes: the better form, with the fewest steps a draw.
    yield _posterior(LARGE, peers, [(True, 0.8)], 1)


def _deviance(counts: np.ndarray, means: np.ndarray) -> float:
    return float(2 * np.mean(xlogy(counts, counts / means) - counts + means))


def held_out(peers: bool) -> Iterator[Line]:
    """The mean Poisson deviance of new rows, with every option of ours but the prior left out."""
    cases = [SMALL, Sparse(300, 100, 5, correlation=0.8), Sparse(300, 100, 20, (0.05, 0.2))]
    for problem in [*cases, Sparse(100, 300, 5, (0.2, 0.5))]:
        ours, theirs = [], []
        for seed in range(5):
            design, counts = problem.simulate(seed, HELD_OUT_ROWS)
            fitted, new = slice(problem.rows), slice(problem.rows, None)
            whole = _with_intercept(design)
            prior = cb.priors.Horseshoe()
            fit = cb.regress_matrix(whole[fitted], counts[fitted], prior=prior, seed=seed)
            require(fit.converged and not fit.divergences, "Our chains did not converge")
            ours.append(_deviance(counts[new], fit.expected(whole[new])["estimate"].to_numpy()))
            if peers:
                from glum import GeneralizedLinearRegressorCV

                lasso = GeneralizedLinearRegressorCV(
                    family="poisson", l1_ratio=1, cv=5, n_alphas=40, min_alpha_ratio=0.01
                )
                lasso.fit(design[fitted], counts[fitted])
                theirs.append(_deviance(counts[new], lasso.predict(design[new])))
        line = Line(f"Held-out deviance, {problem}, 5 data sets", f"{np.mean(ours):.3f}")
        if peers:
            ratio = np.mean(ours) / np.mean(theirs)
            peer = f"glum's cross-validated lasso {np.mean(theirs):.3f}"
            line = Line(*line[:2], peer, f"{ratio:.2f}×", "≤ 1×", bool(ratio <= 1))
        yield line
