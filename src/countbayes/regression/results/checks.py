"""Does the fitted family describe the counts? Dispersion, zeros and the PIT."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
from scipy import special

from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_map
from countbayes.regression.results.criteria import Training
from countbayes.results import Result

_MAX_SHOWN_COUNT = 100


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Result):
    pit: Array
    """Each fitted row's randomised probability integral transform; uniform under a good fit."""
    _frequencies: pd.DataFrame
    _table: pd.DataFrame

    @property
    def frequencies(self) -> pd.DataFrame:
        """How many rows have each count, `observed` and `expected`: a rootogram's bars."""
        return self._frequencies.copy()

    def heading(self) -> list[str]:
        failed = self._table.index[~self._table["passed"]]
        return [
            f"Checks failed at the 1% level: {', '.join(failed)}"
            if len(failed)
            else "Checks passed"
        ]

    def summary(self) -> pd.DataFrame:
        return self._table.copy()


def check(fitted: Training, points: Array, rng: np.random.Generator) -> Checks:
    """Posterior predictive checks, on up to 400 draws; fewer when the rows are very many."""
    problem, training = fitted
    counts, weights = problem.observed.counts, problem.likelihood.row_weights
    used = fitted.used
    wanted = int(np.clip(4e6 / len(used), 20, 400))
    points = points[rng.choice(len(points), min(wanted, len(points)), replace=False)]
    raw, uniform = training.raw(points), rng.random(len(used))
    shown = np.arange(min(int(np.quantile(counts, 0.99)) + 2, _MAX_SHOWN_COUNT) + 1)

    def block(job: tuple[slice, np.random.Generator]) -> tuple[Array, Array, Array]:
        part, stream = job
        c = training.components(raw, used[part])
        observed, weight, root = counts[part, None], weights[part], np.sqrt(weights[part])
        mean, variance = c.moments()
        variance = np.maximum(variance, 1e-300)
        pearson = (c.sample(stream) - mean) ** 2 / variance
        zero = np.exp(c.log_pmf(0.0))
        # A weight stands for that many rows, so simulated noise scales with its root.
        sums = [
            weight @ ((observed - mean) ** 2 / variance),
            weight.sum() + root @ (pearson - 1),
            weight @ zero,
            weight @ (zero * (1 - zero)),
        ]
        below = np.where(observed > 0, c.tail(np.ceil(observed - 1).clip(0), upper=False), 0)
        pit = c.average(below) + uniform[part] * c.average(np.exp(c.log_pmf(observed)))
        return np.array(sums), pit, np.array([weight @ pmf for pmf in islice(c.pmfs(), len(shown))])

    parts = slices(len(used), 65_536 // len(points))
    sums, pits, tables = zip(
        *threaded_map(block, [*zip(parts, rng.spawn(len(parts)), strict=True)]), strict=True
    )
    pearson, replicated, zeros, zero_variance = np.sum(sums, axis=0)
    pit, rows = np.concatenate(pits).clip(0, 1), weights.sum()
    frequencies = np.bincount(np.minimum(counts, len(shown)).astype(int), weights, len(shown) + 1)
    order = np.argsort(pit)
    steps = np.cumsum(weights[order]) / rows
    distance = np.maximum(steps - pit[order], pit[order] - steps + weights[order] / rows).max()
    effective = rows**2 / (weights @ weights)
    gap = pearson - replicated
    zero_z = (frequencies[0] - zeros.mean()) / np.sqrt(zeros.var() + zero_variance.mean())
    table = pd.DataFrame(
        [
            (pearson.mean() / rows, 1.0, 2 * special.ndtr(-abs(gap.mean()) / gap.std())),
            (frequencies[0], zeros.mean(), 2 * special.ndtr(-abs(np.nan_to_num(zero_z)))),
            (
                distance,
                0.87 / np.sqrt(effective),
                special.kolmogorov(distance * np.sqrt(effective)),
            ),
        ],
        index=pd.Index(["dispersion", "zeros", "pit"], name="check"),
        columns=["observed", "expected", "p_value"],
    )
    table["passed"] = ~(table["p_value"] < 0.01)  # a check without a p-value has not failed
    bars = {"observed": frequencies[:-1], "expected": np.sum(tables, axis=0)}
    return Checks(pit, pd.DataFrame(bars, index=pd.Index(shown, name="count")), table)
