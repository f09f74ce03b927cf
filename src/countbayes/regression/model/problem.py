"""A family joined to standardised rows: everything that a method of inference needs."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import slices, threaded_map
from countbayes.regression.data.conditioning import conditioned
from countbayes.regression.data.observations import Observations, Observed
from countbayes.regression.data.rows import Reader, Rows
from countbayes.regression.data.scaling import Moments, Predictor, Scaling, standardise
from countbayes.regression.data.structure import Structure
from countbayes.regression.data.term_columns import Slopes
from countbayes.regression.families import FAMILIES, Family, family_named
from countbayes.regression.model.layout import Layout
from countbayes.regression.model.likelihood import Likelihood, SummedLikelihood
from countbayes.regression.model.marginal import Marginal
from countbayes.regression.model.quadrature import Quadrature
from countbayes.regression.terms.base import Layer, Term, TermInput
from countbayes.regression.terms.kinds import KINDS
from countbayes.regression.terms.smooth import Smooth

# Whole columns would need work arrays as long, and fresh memory is slow.
_TOTAL_ROWS = 131_072


class Totals(NamedTuple):
    """Sums over all the fitted rows."""

    rows: int
    weight: float
    events: float
    fractional_counts: int
    fractional_weights: int
    size: int
    """In bytes."""
    log_exposure: float

    @classmethod
    def of(cls, observed: Observed) -> "Totals":
        """Those of one shard."""
        blocks = slices(len(observed.counts), _TOTAL_ROWS)
        merged = cls.merge(threaded_map(partial(cls._of_block, observed), blocks))
        return merged._replace(size=sys.getsizeof(observed))

    @classmethod
    def _of_block(cls, observed: Observed, rows: slice) -> "Totals":
        counts = observed.counts[rows]
        offset = observed.rows.offsets["mean"][rows]
        peak = offset.max(initial=-np.inf)
        terms = (np.broadcast_to(1.0, len(counts)), counts, np.exp(offset - peak))
        weights = None if observed.weights is None else observed.weights[rows]
        weight, events, exposure = (t.sum() if weights is None else weights @ t for t in terms)
        fractional = _fractions(counts), 0 if weights is None else _fractions(weights)
        return cls(len(counts), weight, events, *fractional, 0, peak + np.log(exposure))

    @classmethod
    def merge(cls, parts: "list[Totals]") -> "Totals":
        """Those of several shards together."""
        *sums, logs = zip(*parts, strict=True)
        return cls._make([*map(sum, sums), np.logaddexp.reduce(logs)])


def _fractions(values: Array) -> int:
    return int(np.count_nonzero(values != np.floor(values)))


@dataclass(frozen=True)
class Problem:
    """A family, the standardised rows and the terms: all that a method needs but the prior."""

    family: Family
    reader: Reader
    available: dict[str, Predictor]
    totals: Totals
    shards: Shards[Observed]
    terms: tuple[Term, ...] = ()
    by_quadrature: bool = False
    """Whether the MLE integrates its one layer of effects by quadrature."""
    _grams: dict[tuple[str, float], Array] = field(default_factory=dict)

    @classmethod
    def of(cls, observations: Observations, stated: Collection[str] = ()) -> "Problem":
        """The Poisson problem. Its designs are standardised in place.

        `stated` names the parameters that have a prior of the user's.
        """
        reader, shards = observations
        kinds = list(reader.encoders) or ["mean"]
        totals, names, moments, structures = shards.reduce(_survey, _merge_surveys, kinds)
        if not names["mean"]:
            raise InputError("The formula has no terms. Use at least an intercept: 'count ~ 1'.")
        if not totals.rows:
            raise InputError("There are no rows to fit: every exposure or weight is 0.")
        available = dict.fromkeys(names, Predictor.intercept())
        scalings = {}
        for kind in kinds:
            known = names[kind], moments[kind], structures.get(kind, Structure())
            available[kind], scalings[kind] = standardise(*known, partial(_is_one, shards, kind))
        shards = scaled = shards.derive(_rescaled, scalings).kept(totals.size)
        for kind in kinds:
            available[kind], shards = conditioned(kind, available[kind], shards, totals.rows)
        shards = shards if shards is scaled else shards.kept(totals.size)
        terms = _terms(reader, shards.only(), stated) if shards.is_local else ()
        return cls(FAMILIES["poisson"], reader, available, totals, shards, terms)

    @property
    def observed(self) -> Observed:
        """The rows, which must be in this process."""
        return self.shards.only()

    @property
    def parts(self) -> "Shards[Problem]":
        """Each shard as a problem of its own, in the same coefficients."""
        if self.shards.is_local:
            return Shards(self)
        return self.shards.derive(_part, self.family, self.reader, self.available, self.totals)

    @cached_property
    def predictors(self) -> dict[str, Predictor]:
        """Those that the family uses, in its order."""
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
            layers_of(self.layout, rows),
        )

    @property
    def summed(self) -> Likelihood | SummedLikelihood:
        """The likelihood of all rows, wherever they lie."""
        if self.shards.is_local:
            return self.likelihood
        return SummedLikelihood(self.parts.derive(lambda part: part.likelihood))

    def marginal(self, likelihood: Likelihood) -> Marginal:
        """With the effects of `likelihood`, which may lack rows or columns, integrated out."""
        return (Quadrature if self.by_quadrature else Marginal)(likelihood, self.layout)

    def gram(self, kind: str = "mean", above: float = -1) -> Array:
        """X' W X of a predictor's design, over the rows whose count is `above` this."""
        if (kind, above) not in self._grams:
            self._grams[kind, above] = self.shards.sum(Observed.gram, kind, above)[0]
        return self._grams[kind, above]

    @cached_property
    def layout(self) -> Layout:
        """Of the family's predictors, and the terms in those."""
        terms = tuple(term for term in self.terms if term.predictor in self.predictors)
        names = {
            kind: [name if kind == "mean" else f"{kind}:{name}" for name in predictor.names]
            for kind, predictor in self.predictors.items()
        }
        # A column named like one of the model's own parameters is told from it by back quotes.
        own = ["Intercept"] if names["mean"].count("Intercept") > 1 else []
        has_one = names.get("dispersion") == ["dispersion:Intercept"]
        has_one = has_one and all(term.predictor != "dispersion" for term in terms)
        if has_one:
            names["dispersion"] = [self.family.dispersion.name]
        for j, name in enumerate(names["mean"]):
            if (j and name in own) or (has_one and name == self.family.dispersion.name):
                names["mean"][j] = f"`{name}`"
        return Layout(names, has_one, terms)

    @cached_property
    def to_user(self) -> Any:
        """From all standardised parameters. It leaves the hyperparameters as they are."""
        return self._joined([predictor.to_user for predictor in self.predictors.values()])

    @cached_property
    def from_user(self) -> Any:
        """The inverse of `to_user`."""
        return self._joined([predictor.from_user for predictor in self.predictors.values()])

    def _joined(self, blocks: list[Any]) -> Any:
        return _diagonal(blocks + [np.eye(len(term.names)) for term in self.layout.terms])

    def typical_level(self, kind: str) -> float:
        """Where a predictor lies, less its offset, if nothing is known but the overall rate."""
        totals = self.totals
        if kind == "mean":  # half an event keeps it finite
            return float(np.log(totals.events + 0.5) - totals.log_exposure)
        if kind == "zeros" and self.reader.exposed_hurdle:
            return float(totals.log_exposure - np.log(totals.weight))
        return 0.0

    def with_family(self, name: str) -> "Problem":
        """The same rows and terms under another family."""
        family = family_named(name, self.reader.exposed_hurdle)
        return self if self.family.name == name else replace(self, family=family)

    def released(self) -> "Problem":
        """For a finished fit, which must neither hold a cluster's memory nor need the cluster."""
        return self if self.shards.is_local else replace(self, shards=self.shards.released())

    def start(self) -> Array:
        """Newton's method starts with fewer zeros than the prior's half."""
        levels = {kind: self.typical_level(kind) - (kind == "zeros") for kind in self.predictors}
        coefficients = [levels[kind] * p.constant for kind, p in self.predictors.items()]
        return np.concatenate(coefficients + [term.start() for term in self.layout.terms])


def _terms(reader: Reader, observed: Observed, stated: Collection[str]) -> tuple[Term, ...]:
    rows = observed.rows
    terms = []
    parts = [(e.formula, part) for e in reader.encoders.values() for part in e.formula.varying]
    for (formula, part), slopes in zip(parts, rows.slopes, strict=True):
        size = len(rows.levels[slopes.group]) if slopes.group else 1
        source = TermInput(formula, part, slopes, size, observed.row_weights, stated)
        terms.append(KINDS[part.kind].of(source))
    named = [(name, term.kind) for term in terms for name in term.effect_names]
    if twice := [pair for pair in dict.fromkeys(named) if named.count(pair) > 1]:
        name, kind = twice[0]
        cure = "To leave an intercept out of a term, write (0 + x | group)."
        cure = cure if kind == "group" else "Keep one."
        raise InputError(f"The effects of {name!r} are in the formula twice. {cure}")
    return tuple(terms)


def slopes_of(layout: Layout, rows: Rows) -> list[Slopes]:
    """The columns of each of the layout's terms in these rows."""
    own = [slopes for slopes in rows.slopes if slopes.predictor in layout.predictors]
    return own[: len(layout.terms)]


def layers_of(layout: Layout, rows: Rows) -> tuple[Layer, ...]:
    """The designs of the layout's terms in these rows."""
    kinds = list(layout.predictors)
    curves = [term for term in layout.terms if isinstance(term, Smooth)]
    # The curves' bases share one array, which the graph can then use without a copy.
    whole = np.empty((sum(curve.width for curve in curves), rows.designs["mean"].rows))
    rooms = iter(np.split(whole, np.cumsum([curve.width for curve in curves], dtype=int)))
    layers: list[Layer] = []
    for term, slopes in zip(layout.terms, slopes_of(layout, rows), strict=True):
        predictor = kinds.index(term.predictor)
        if isinstance(term, Smooth):
            layers += term.layers(slopes, predictor, next(rooms))
        else:
            layers += term.layers(slopes, predictor)
    return tuple(layers)


_Survey = tuple[Totals, dict[str, list[str]], dict[str, Any], dict[str, Structure]]


def _survey(observed: Observed, kinds: list[str]) -> _Survey:
    rows = observed.rows
    moments = {kind: Moments.of(rows.designs[kind], observed.weights) for kind in kinds}
    return Totals.of(observed), rows.names, moments, observed.structures


def _merge_surveys(surveys: list[_Survey]) -> _Survey:
    totals, names, moments, structures = zip(*surveys, strict=True)
    merged = {kind: Moments.merge([part[kind] for part in moments]) for kind in moments[0]}
    joined = {kind: Structure.merge([part[kind] for part in structures]) for kind in structures[0]}
    return Totals.merge(list(totals)), names[0], merged, joined


def _is_one(shards: Shards[Observed], kind: str, coefficients: Array) -> bool:
    return all(shards.map(lambda part: np.all(part.rows.designs[kind].times(coefficients) == 1)))


def _rescaled(observed: Observed, scalings: dict[str, Scaling]) -> Observed:
    """Safe to repeat on a cluster, where the design is made anew in the same task."""
    for kind, scaling in scalings.items():
        observed.rows.designs[kind] = scaling.apply(observed.rows.designs[kind])
    return observed


def _part(observed: Observed, *shared: Any) -> Problem:
    return Problem(*shared, shards=Shards(observed))  # type: ignore[misc]


def _diagonal(blocks: list[Any]) -> Any:
    if any(map(sparse.issparse, blocks)):
        return sparse.csr_array(sparse.block_diag(blocks))
    return linalg.block_diag(*blocks) if len(blocks) > 1 else blocks[0]
