"""A family joined to standardised rows: everything that a method of inference needs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from countbayes.numerics import Array
from countbayes.regression.families import FAMILIES, Family
from countbayes.regression.likelihood import Likelihood
from countbayes.regression.rows import Observed
from countbayes.regression.standardise import Predictor, standardise


def standardised(observed: Observed) -> dict[str, Predictor]:
    rows = observed.rows
    one = np.ones(1)
    return {
        kind: standardise(rows.names[kind], design, observed.weights)
        if kind == "mean" or kind in observed.reader.encoders
        else Predictor(rows.names[kind], design, np.eye(1), np.eye(1), one, one, one)
        for kind, design in rows.designs.items()
    }


@dataclass(frozen=True)
class Problem:
    family: Family
    observed: Observed
    available: dict[str, Predictor]

    @cached_property
    def predictors(self) -> dict[str, Predictor]:
        return {kind: self.available[kind] for kind in self.family.predictors}

    @cached_property
    def likelihood(self) -> Likelihood:
        offsets = [self.observed.rows.offsets.get(kind) for kind in self.predictors]
        return Likelihood(
            self.family,
            self.observed.counts,
            self.observed.weights,
            [predictor.design for predictor in self.predictors.values()],
            [offset if offset is not None and offset.any() else None for offset in offsets],
        )

    @cached_property
    def names(self) -> list[str]:
        """In the order of the family's predictors. "theta" stands for its log until it is shown."""
        names = []
        for kind, predictor in self.predictors.items():
            if kind == "dispersion" and predictor.names == ["Intercept"]:
                names.append("theta")
            else:
                names += [name if kind == "mean" else f"{kind}:{name}" for name in predictor.names]
        return names

    @cached_property
    def to_user(self) -> Any:
        return _diagonal([predictor.to_user for predictor in self.predictors.values()])

    @cached_property
    def from_user(self) -> Any:
        return _diagonal([predictor.from_user for predictor in self.predictors.values()])

    @cached_property
    def log_rate(self) -> float:
        """The log of the overall rate; half an event keeps it finite."""
        offset, weights = self.observed.rows.offsets["mean"], self.likelihood.row_weights
        exposure = weights @ np.exp(offset - offset.max())
        return float(np.log((weights @ self.observed.counts + 0.5) / exposure) - offset.max())

    def as_poisson(self) -> "Problem":
        return self if self.family.name == "poisson" else replace(self, family=FAMILIES["poisson"])

    def start(self) -> Array:
        level = {"mean": self.log_rate, "dispersion": 0.0, "zeros": -1.0}
        return np.concatenate([level[kind] * p.constant for kind, p in self.predictors.items()])

    def max_step(self) -> Array:
        """Theta and the zeros have plateaus, on which a long Newton step would be stranded."""
        limits = [np.inf if kind == "mean" else 3.0 for kind in self.predictors]
        return np.repeat(limits, [len(p.names) for p in self.predictors.values()])


def _diagonal(blocks: list[Any]) -> Any:
    if any(map(sparse.issparse, blocks)):
        return sparse.csr_array(sparse.block_diag(blocks))
    return linalg.block_diag(*blocks) if len(blocks) > 1 else blocks[0]
