"""A regression as plain data, and back. The keys are the file format: see docs/saving.md."""

from typing import Any

import numpy as np

from countbayes.inference.chains import Chains
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics.shards import Shards
from countbayes.regression.data.design import Design
from countbayes.regression.data.observations import Observed
from countbayes.regression.data.rows import Reader, Rows
from countbayes.regression.data.scaling import Predictor
from countbayes.regression.families import family_named
from countbayes.regression.groups.fit import GroupedFit
from countbayes.regression.methods.limited_rows import LimitedRows
from countbayes.regression.methods.parameters import Parameters
from countbayes.regression.methods.stretch import Stretch
from countbayes.regression.model.problem import Problem, Totals
from countbayes.regression.priors.densities import Density, LogOfPositive, StandardT, TowardPoisson
from countbayes.regression.priors.joint import JointPrior
from countbayes.regression.results.description import Model
from countbayes.regression.results.fit import RegressionFit
from countbayes.regression.results.source import Key, Source
from countbayes.tables.encoding import Encoder
from countbayes.tables.formula import Factor, Formula

Saved = dict[str, Any]
_PREDICTOR = ("names", "to_user", "from_user", "constant", "centres", "units")
_READER = ("exposure", "matrix_columns", "offset", "weights", "exposed_hurdle")
_MEASURES = ("log_likelihood", "deviance", "log_evidence")


def pick(source: Any, *names: str) -> Saved:
    return {name: getattr(source, name) for name in names}


def dump_fit(fit: RegressionFit, rows: bool) -> Saved:
    model = fit._model
    saved = pick(fit, "method", "converged", *_MEASURES) | pick(
        model, "rows", "mean_width", "reason", "recipe", "effective_rows"
    )
    saved |= {
        "family": fit.family,
        "reader": dump_reader(model.reader),
        "parameters": dump_parameters(fit._parameters),
        "prior": None if model.prior is None else _dump_prior(model.prior),
        "profiles": fit._profiles,
        "error_note": fit._error_note,
        "training": _dump_training(fit) if rows else None,
    }
    if isinstance(fit, GroupedFit):
        saved["groups"] = {
            "owner": fit._owner,
            "estimate": fit._effects,
            "draws": fit._effect_draws,
            "sd_priors": [_dump_density(density) for density in fit._sd_priors],
        }
    return saved


def load_fit(saved: Saved) -> RegressionFit:
    reader, parameters = load_reader(saved["reader"]), load_parameters(saved["parameters"])
    prior = None if saved["prior"] is None else _load_prior(saved["prior"])
    training = saved["training"]
    model = Model(
        family_named(saved["family"], reader.exposed_hurdle),
        reader,
        prior,
        saved["rows"],
        saved["mean_width"],
        saved["reason"],
        saved["recipe"],
        Source(usual=[Key(*key) for key in training["keys"]] if training else []),
        saved["effective_rows"],
    )
    problem = None if training is None else _load_training(training, model)
    limited = None
    if problem is not None and training["limits"]:
        limited = Shards(LimitedRows(problem, training["limits"]))
    fields = (saved["method"], saved["converged"], model, parameters, problem, limited)
    known = {name: saved[name] for name in _MEASURES}
    known |= {"_profiles": saved["profiles"], "_error_note": saved["error_note"]}
    if (groups := saved.get("groups")) is None:
        fit = RegressionFit(*fields)
    else:
        sd_priors: Any = [_load_density(density) for density in groups["sd_priors"]]
        fit = GroupedFit(*fields, groups["owner"], sd_priors)
        known |= {"_effects": groups["estimate"], "_effect_draws": groups["draws"]}
    vars(fit).update(known)  # these are cached properties, which the file already answers
    return fit


def dump_reader(reader: Reader) -> Saved:
    def factors(term: Any) -> list[list[str]]:
        return [[factor.name, factor.code] for factor in term]

    encoders = {
        kind: pick(encoder, "levels", "transforms", "groups")
        | {
            "terms": [factors(term) for term in encoder.formula.terms],
            "offsets": factors(encoder.formula.offsets),
            "group_columns": encoder.formula.groups,
            "numeric": sorted(encoder.numeric),
            "booleans": sorted(encoder.booleans),
        }
        for kind, encoder in reader.encoders.items()
    }
    return pick(reader, *_READER) | {"predictors": encoders}


def load_reader(saved: Saved) -> Reader:
    def factors(term: Any) -> tuple[Factor, ...]:
        return tuple(Factor(*factor) for factor in term)

    encoders = {}
    for kind, part in saved["predictors"].items():
        groups = tuple(map(tuple, part["group_columns"]))
        formula = Formula(
            None, tuple(map(factors, part["terms"])), factors(part["offsets"]), groups
        )
        encoders[kind] = Encoder(
            formula,
            part["levels"],
            set(part["numeric"]),
            part["transforms"],
            part["groups"],
            set(part["booleans"]),
        )
    return Reader(encoders, *(saved[name] for name in _READER))


def dump_parameters(parameters: Parameters) -> Saved:
    chains = parameters.chains
    return pick(
        parameters,
        "names",
        "order",
        "is_logged",
        "undetermined",
        "directions",
        "extremes",
        "notes",
        "dropped",
    ) | {
        "draws": parameters.own_draws,
        "stretch": parameters.stretch and vars(parameters.stretch),
        "mode": parameters.gaussian.mean,
        "covariance_root": parameters.gaussian.root,
        "chains": chains and pick(chains, "acceptance_rate", "divergences", "fixed_length"),
    }


def load_parameters(saved: Saved) -> Parameters:
    draws = saved["draws"]
    return Parameters(
        saved["names"],
        saved["order"],
        saved["is_logged"],
        Gaussian(saved["mode"], saved["covariance_root"]),
        saved["chains"] and Chains(draws, **saved["chains"]),
        draw_count=draws.shape[1],
        seed=0,
        directions=saved["directions"],
        extremes=saved["extremes"],
        notes=tuple(saved["notes"]),
        dropped=saved["dropped"],
        undetermined=saved["undetermined"],
        stretch=saved["stretch"] and Stretch(**saved["stretch"]),
        saved_draws=draws,
    )


def _dump_density(density: Density | None) -> list[Any]:
    match density:
        case StandardT(df):
            return ["student_t", df]
        case LogOfPositive(t, centre, scale):
            return ["log_positive_student_t", t.df, centre, scale]
    return ["flat" if density is None else "toward_poisson"]


def _load_density(saved: list[Any]) -> Density | None:
    match saved:
        case ["student_t", df]:
            return StandardT(df)
        case ["log_positive_student_t", df, centre, scale]:
            return LogOfPositive(StandardT(df), centre, scale)
    return {"flat": None, "toward_poisson": TowardPoisson()}[saved[0]]


def _dump_prior(prior: JointPrior) -> Saved:
    densities = [_dump_density(density) for density in prior.densities]
    return pick(prior, "matrix", "centre", "descriptions") | {"densities": densities}


def _load_prior(saved: Saved) -> JointPrior:
    densities = [_load_density(density) for density in saved["densities"]]
    return JointPrior(saved["matrix"], saved["centre"], densities, saved["descriptions"])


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
    rows = pick(problem.observed.rows, "labels", "complete", "offsets", "groups", "idle", "repeats")
    return (
        pick(problem.observed, "counts", "weights", "response")
        | rows
        | {"predictors": predictors, "limits": limits, "keys": fit._model.source.usual()}
    )


def _load_training(saved: Saved, model: Model) -> Problem:
    predictors, designs = {}, {}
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
    )
    observed = Observed(rows, saved["counts"], saved["weights"], saved["response"], None)
    return Problem(model.family, model.reader, predictors, Totals.of(observed), Shards(observed))
