"""A regression as plain data, and back. The keys are the file format: see docs/saving.md."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from countbayes.inference.chains import Chains
from countbayes.inference.gaussian import Gaussian
from countbayes.interop.archive import Saved, pick
from countbayes.interop.saved_priors import dump_prior, load_prior
from countbayes.numerics.shards import Shards
from countbayes.regression.data.design import Design
from countbayes.regression.data.observations import Observed
from countbayes.regression.data.rows import Reader, Rows
from countbayes.regression.data.scaling import Predictor
from countbayes.regression.data.term_columns import Slopes
from countbayes.regression.families import family_named
from countbayes.regression.methods.estimate import Estimate
from countbayes.regression.methods.laplace import LaplaceEstimate
from countbayes.regression.methods.limited_rows import LimitedRows
from countbayes.regression.methods.mcmc import ChainEstimate, WalkEstimate
from countbayes.regression.methods.mle import LikelihoodEstimate
from countbayes.regression.methods.stretch import Stretch
from countbayes.regression.model.layout import Layout
from countbayes.regression.model.problem import Problem, Totals
from countbayes.regression.results.description import Model
from countbayes.regression.results.effects import Effects
from countbayes.regression.results.fit import RegressionFit
from countbayes.regression.results.source import Key, Source
from countbayes.regression.terms.base import Term
from countbayes.regression.terms.kinds import KINDS
from countbayes.regression.terms.timeline import Timeline
from countbayes.tables.formulas.encoding import Encoder
from countbayes.tables.formulas.formula import Factor, Formula, Varying

_PREDICTOR = ("names", "to_user", "from_user", "constant", "centres", "units")
_READER = ("exposure", "matrix_columns", "offset", "weights", "exposed_hurdle")
_MODEL = ("rows", "reason", "recipe", "effective_rows", "effect_groups")
_CHAINS = ("acceptance_rate", "divergences", "fixed_length")
_MEASURES = ("log_likelihood", "deviance", "log_evidence")


def dump_fit(fit: RegressionFit, rows: bool) -> Saved:
    """A regression as plain data, with its training rows if `rows`."""
    model = fit._model
    effects = None
    if fit._has_terms:
        effects = {"point": fit._effects.point.effects, "draws": fit._effects.draws.effects}
        effects |= pick(fit._effects, "degrees_of_freedom")
    return (
        pick(fit, "family", *_MEASURES)
        | pick(model, *_MODEL)
        | {
            "reader": dump_reader(model.reader),
            "estimate": dump_estimate(fit._estimate),
            "effects": effects,
            "prior": None if model.prior is None else dump_prior(model.prior),
            "profiles": fit._profiles,
            "error_note": fit._error_note,
            "training": _dump_training(fit) if rows else None,
        }
    )


def load_fit(saved: Saved) -> RegressionFit:
    """The inverse of `dump_fit`."""
    reader = load_reader(saved["reader"])
    estimate = load_estimate(saved["estimate"])
    training = saved["training"]
    model = Model(
        family=family_named(saved["family"], reader.exposed_hurdle),
        reader=reader,
        prior=None if saved["prior"] is None else load_prior(saved["prior"]),
        source=_load_source(training, reader),
        **{name: saved[name] for name in _MODEL},
    )
    problem = None if training is None else _load_training(training, model, estimate.layout)
    limited = None
    if problem is not None and training["limits"]:
        limited = Shards(LimitedRows(problem, training["limits"]))
    fit = RegressionFit(model, estimate, problem, limited)
    known = {name: saved[name] for name in _MEASURES}
    known |= {"_profiles": saved["profiles"], "_error_note": saved["error_note"]}
    if (effects := saved["effects"]) is not None:
        rows = fit._limited_rows if fit.has_rows else None
        known["_effects"] = Effects(estimate, rows, (effects["point"][0], effects["draws"]))
        vars(known["_effects"])["degrees_of_freedom"] = effects["degrees_of_freedom"]
    vars(fit).update(known)  # these are cached properties, which the file already answers
    return fit


def dump_reader(reader: Reader) -> Saved:
    """What turns new rows into designs, as plain data."""

    def factors(term: Any) -> list[list[str]]:
        return [[factor.name, factor.code] for factor in term]

    encoders = {
        kind: pick(encoder, "levels", "transforms", "groups")
        | {
            "terms": [factors(term) for term in encoder.formula.terms],
            "offsets": factors(encoder.formula.offsets),
            "group_columns": encoder.formula.groups,
            "varying": [
                [
                    [factors(term) for term in part.terms],
                    part.columns,
                    part.is_correlated,
                    part.kind,
                    part.options,
                ]
                for part in encoder.formula.varying
            ],
            "numeric": sorted(encoder.numeric),
            "booleans": sorted(encoder.booleans),
        }
        for kind, encoder in reader.encoders.items()
    }
    return pick(reader, *_READER) | {"predictors": encoders}


def load_reader(saved: Saved) -> Reader:
    """The inverse of `dump_reader`."""

    def factors(term: Any) -> tuple[Factor, ...]:
        return tuple(Factor(*factor) for factor in term)

    encoders = {}
    for kind, part in saved["predictors"].items():
        groups = tuple(map(tuple, part["group_columns"]))
        varying = tuple(
            Varying(
                tuple(map(factors, terms)),
                tuple(columns),
                is_correlated,
                call,
                tuple(map(tuple, options)),
            )
            for terms, columns, is_correlated, call, options in part["varying"]
        )
        terms = tuple(map(factors, part["terms"]))
        formula = Formula(None, terms, factors(part["offsets"]), groups, varying)
        encoders[kind] = Encoder(
            formula,
            part["levels"],
            set(part["numeric"]),
            part["transforms"],
            part["groups"],
            set(part["booleans"]),
        )
    return Reader(encoders, *(saved[name] for name in _READER))


def dump_estimate(estimate: Estimate) -> Saved:
    """A method's estimate as plain data."""
    layout = estimate.layout
    saved = pick(estimate, "method", "converged", "directions", "undetermined")
    saved |= pick(layout, "coefficient_names", "has_one_dispersion") | {
        "terms": [{"kind": term.kind} | asdict(term) for term in layout.terms],
        "mode": estimate.gaussian.mean,
        "covariance_root": estimate.gaussian.root,
        "draws": estimate.own_draws,
        "stretch": estimate.stretch and vars(estimate.stretch),
    }
    if isinstance(estimate, ChainEstimate):
        saved["chains"] = pick(estimate.chains, *_CHAINS)
    if isinstance(estimate, LikelihoodEstimate):
        saved |= pick(estimate, "extremes", "notes", "dropped")
    return saved


def _load_term(saved: Saved) -> Term:
    fields = {name: value for name, value in saved.items() if name != "kind"}
    if "timeline" in fields:
        fields["timeline"] = Timeline(**fields["timeline"])
    return KINDS[saved["kind"]](**fields)


def load_estimate(saved: Saved) -> Estimate:
    """The inverse of `dump_estimate`."""
    terms = tuple(map(_load_term, saved["terms"]))
    fields = {
        "layout": Layout(saved["coefficient_names"], saved["has_one_dispersion"], terms),
        "gaussian": Gaussian(saved["mode"], saved["covariance_root"]),
        "stretch": saved["stretch"] and Stretch(**saved["stretch"]),
        "directions": saved["directions"],
        "undetermined": saved["undetermined"],
    }
    if saved.get("chains"):
        kind = WalkEstimate if saved["method"] == WalkEstimate.method else ChainEstimate
        return kind(**fields, chains=Chains(saved["draws"], **saved["chains"]))
    fields |= {"at_mode": saved["converged"], "saved_draws": saved["draws"]}
    if saved["method"] == LaplaceEstimate.method:
        return LaplaceEstimate(**fields)
    fields |= {name: saved[name] for name in ("extremes", "dropped")}
    return LikelihoodEstimate(**fields, notes=tuple(saved["notes"]))


def _dump_training(fit: RegressionFit) -> Saved:
    problem = fit._problem
    designs = problem.shards.only("Saving with rows=True").rows.designs
    limits = fit._limited.only().limits if fit._limited else []
    predictors = {
        kind: pick(part, *_PREDICTOR)
        | pick(designs[kind], "cells", "coding")
        | {"dense": np.asarray(designs[kind].dense)}
        for kind, part in problem.predictors.items()
    }
    rows = pick(
        problem.observed.rows,
        "labels",
        "complete",
        "offsets",
        "groups",
        "idle",
        "repeats",
        "slopes",
    )
    return (
        pick(problem.observed, "counts", "weights", "response")
        | rows
        | {"predictors": predictors, "limits": limits, "keys": fit._model.source.usual()}
        | {"covariates": _dump_covariates(fit._model.source.covariates())}
    )


def _dump_covariates(frame: pd.DataFrame | None) -> Saved | None:
    """Each column as codes and its distinct values."""
    if frame is None:
        return None
    return {name: pd.factorize(values, sort=True) for name, values in frame.items()}


def _load_source(training: Saved | None, reader: Reader) -> Source:
    if training is None:
        return Source(usual=[])
    frame = None
    if (columns := training["covariates"]) is not None:
        taken = {
            name: values.array.take(codes, allow_fill=True)
            for name, (codes, values) in columns.items()
        }
        frame = pd.DataFrame(taken, training["labels"])
    return Source(frame, (), [Key(*key) for key in training["keys"]], reader.covariates)


def _load_training(saved: Saved, model: Model, layout: Layout) -> Problem:
    predictors = {}
    designs = {}
    for kind, part in saved["predictors"].items():
        predictors[kind] = Predictor(*(part[name] for name in _PREDICTOR))
        designs[kind] = Design(np.asarray(part["dense"]), part["cells"], part["coding"])
    names = {kind: part.names for kind, part in predictors.items()}
    rows = Rows(
        saved["labels"],
        saved["complete"],
        designs,
        saved["offsets"],
        names,
        saved["groups"],
        {},
        saved["idle"],
        saved["repeats"],
        slopes=[Slopes(*slopes) for slopes in saved["slopes"]],
    )
    observed = Observed(rows, saved["counts"], saved["weights"], saved["response"], None)
    shards = Shards(observed)
    totals = Totals.of(observed)
    return Problem(model.family, model.reader, predictors, totals, shards, layout.terms)
