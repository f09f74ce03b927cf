"""A family joined to standardised rows: everything that a method of inference needs."""

import sys
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.regression.data.observations import Observations, Observed
from countbayes.regression.data.rows import Reader
from countbayes.regression.data.scaling import Moments, Predictor, Scaling, standardise
from countbayes.regression.families import FAMILIES, Family
from countbayes.regression.model.likelihood import Likelihood, SummedLikelihood


class Totals(NamedTuple):
    rows: int
    weight: float
    events: float
    fractional_counts: int
    size: int
    """In bytes."""
    log_exposure: float

    @classmethod
    def of(cls, observed: Observed) -> "Totals":
        counts, offset = observed.counts, observed.rows.offsets["mean"]
        peak = offset.max(initial=-np.inf)
        terms = (np.broadcast_to(1.0, len(counts)), counts, np.exp(offset - peak))
        weights = observed.weights
        weight, events, exposure = (t.sum() if weights is None else weights @ t for t in terms)
        fractional = int(np.count_nonzero(counts != np.floor(counts)))
        size = sys.getsizeof(observed)
        return cls(len(counts), weight, events, fractional, size, peak + np.log(exposure))

    @classmethod
    def merge(cls, parts: "list[Totals]") -> "Totals":
        *sums, logs = zip(*parts, strict=True)
        return cls._make([*map(sum, sums), np.logaddexp.reduce(logs)])


@dataclass(frozen=True)
class Problem:
    family: Family
    reader: Reader
    available: dict[str, Predictor]
    totals: Totals
    shards: Shards[Observed]

    @classmethod
    def of(cls, observations: Observations) -> "Problem":
        """The Poisson problem. Its designs are standardised in place."""
        reader, shards = observations
        kinds = list(reader.encoders) or ["mean"]
        totals, names, moments = shards.reduce(_survey, _merge_surveys, kinds)
        if not names["mean"]:
            raise InputError("The formula has no terms. Use at least an intercept: 'count ~ 1'.")
        if not totals.rows:
            raise InputError("There are no rows to fit: every exposure or weight is 0.")
        one, scalings = np.ones(1), {}
        available = {
            kind: Predictor(names[kind], one[None], one[None], one, one, one) for kind in names
        }
        for kind in kinds:
            is_one = partial(_is_one, shards, kind)
            available[kind], scalings[kind] = standardise(names[kind], moments[kind], is_one)
        shards = shards.derive(_rescaled, scalings).kept(totals.size)
        return cls(FAMILIES["poisson"], reader, available, totals, shards)

    @property
    def observed(self) -> Observed:
        return self.shards.only()

    @property
    def parts(self) -> "Shards[Problem]":
        """Each shard as a problem of its own, in the same coefficients."""
        if self.shards.is_local:
            return Shards(self)
        return self.shards.derive(_part, self.family, self.reader, self.available, self.totals)

    @cached_property
    def predictors(self) -> dict[str, Predictor]:
        return {kind: self.available[kind] for kind in self.family.predictors}

    @cached_property
    def likelihood(self) -> Likelihood:
        """Of rows in this process."""
        rows = self.observed.rows
        offsets = [rows.offsets.get(kind) for kind in self.predictors]
        return Likelihood(
            self.family,
            self.observed.counts,
            self.observed.weights,
            [rows.designs[kind] for kind in self.predictors],
            [offset if offset is not None and offset.any() else None for offset in offsets],
        )

    @property
    def summed(self) -> Likelihood | SummedLikelihood:
        """The likelihood of all rows, wherever they lie."""
        if self.shards.is_local:
            return self.likelihood
        return SummedLikelihood(self.parts.derive(lambda part: part.likelihood))

    def gram(self, above: float = -1, *, weighted: bool = False) -> Array:
        """X' X of the mean's design, over the rows whose count is `above` this."""
        return np.asarray(self.parts.sum(_gram, above, weighted)[0])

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

    @property
    def log_rate(self) -> float:
        """The log of the overall rate; half an event keeps it finite."""
        return float(np.log(self.totals.events + 0.5) - self.totals.log_exposure)

    def with_family(self, name: str) -> "Problem":
        return self if self.family.name == name else replace(self, family=FAMILIES[name])

    def released(self) -> "Problem":
        """For a finished fit, which must neither hold a cluster's memory nor need the cluster."""
        return self if self.shards.is_local else replace(self, shards=self.shards.released())

    def start(self) -> Array:
        level = {"mean": self.log_rate, "dispersion": 0.0, "zeros": -1.0}
        return np.concatenate([level[kind] * p.constant for kind, p in self.predictors.items()])

    def max_step(self) -> Array:
        """Theta and the zeros have plateaus, on which a long Newton step would be stranded."""
        limits = [np.inf if kind == "mean" else 3.0 for kind in self.predictors]
        return np.repeat(limits, [predictor.width for predictor in self.predictors.values()])


_Survey = tuple[Totals, dict[str, list[str]], dict[str, Any]]


def _survey(observed: Observed, kinds: list[str]) -> _Survey:
    rows = observed.rows
    moments = {kind: Moments.of(rows.designs[kind], observed.weights) for kind in kinds}
    return Totals.of(observed), rows.names, moments


def _merge_surveys(surveys: list[_Survey]) -> _Survey:
    totals, names, moments = zip(*surveys, strict=True)
    merged = {kind: Moments.merge([part[kind] for part in moments]) for kind in moments[0]}
    return Totals.merge(list(totals)), names[0], merged


def _is_one(shards: Shards[Observed], kind: str, coefficients: Array) -> bool:
    return all(shards.map(lambda part: np.all(part.rows.designs[kind].times(coefficients) == 1)))


def _rescaled(observed: Observed, scalings: dict[str, Scaling]) -> Observed:
    """Safe to repeat on a cluster, where the design is made anew in the same task."""
    for kind, scaling in scalings.items():
        observed.rows.designs[kind] = scaling.apply(observed.rows.designs[kind])
    return observed


def _part(observed: Observed, *shared: Any) -> Problem:
    return Problem(*shared, shards=Shards(observed))  # type: ignore[misc]


def _gram(part: Problem, above: float, weighted: bool) -> list[Array]:
    rows = (part.observed.counts > above) * (part.likelihood.row_weights if weighted else 1.0)
    return [part.observed.rows.designs["mean"].gram(rows)]


def _diagonal(blocks: list[Any]) -> Any:
    if any(map(sparse.issparse, blocks)):
        return sparse.csr_array(sparse.block_diag(blocks))
    return linalg.block_diag(*blocks) if len(blocks) > 1 else blocks[0]
