"""`regress` and `regress_matrix`: check the options and run the method."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from countbayes.errors import InputError, check_choice, listed, warn
from countbayes.inference import hamiltonian
from countbayes.inference.chains import Chains, Plan
from countbayes.inference.gaussian import Gaussian, is_accurate
from countbayes.inference.metropolis import Metropolis, random_walk
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.threads import numerical
from countbayes.regression.data import dependence
from countbayes.regression.data.dependence import Errors
from countbayes.regression.data.observations import (
    Observations,
    Observed,
    observe_matrix,
    observe_table,
)
from countbayes.regression.families import FAMILIES
from countbayes.regression.families.names import check_family
from countbayes.regression.families.two_part import Hurdle
from countbayes.regression.groups.estimate import fit_groups
from countbayes.regression.methods import mle
from countbayes.regression.methods.family_choice import choose_family
from countbayes.regression.methods.parameters import Parameters, check_draws
from countbayes.regression.model.posterior import Posterior, check_proper, laplace_fit
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors import Prior
from countbayes.regression.priors.joint import resolve
from countbayes.regression.results.description import Model, recipe
from countbayes.regression.results.fit import RegressionFit
from countbayes.regression.results.source import Source
from countbayes.tables.columns import refuse_rows
from countbayes.tables.frames import is_dask

METHODS = ("auto", "mle", "laplace", "metropolis", "mcmc")
_FRACTIONAL = ("poisson", "mle")
Priors = Prior | Mapping[str, Prior] | None


@dataclass(frozen=True)
class _Options:
    family: str
    prior: Priors
    method: str | Metropolis
    plan: Plan
    start: Any
    seed: Seed
    errors: Errors

    def __post_init__(self) -> None:
        check_family(self.family, FAMILIES)
        if not isinstance(self.method, Metropolis):
            check_choice("method", self.method, METHODS)
        dependence.settled(self.errors, self.family)
        if self.method == "mle" and self.prior is not None:
            raise InputError("The MLE uses no prior. Leave prior out, or use method='laplace'.")

    @property
    def reading(self) -> dict[str, Any]:
        """What reading the rows depends on."""
        is_hurdle = self.family != "auto" and isinstance(FAMILIES[self.family], Hurdle)
        return {"errors": dependence.settled(self.errors, self.family), "is_hurdle": is_hurdle}

    def named(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "plan"} | vars(
            self.plan
        )


@numerical
def regress(
    formula: str,
    data: Any,
    *,
    exposure: Any = None,
    weights: Any = None,
    family: str = "auto",
    zeros: str | None = None,
    dispersion: str | None = None,
    errors: Errors = "auto",
    prior: Priors = None,
    method: str | Metropolis = "auto",
    draws: int | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    start: Any = None,
    seed: Seed = None,
) -> RegressionFit:
    """Fit count ~ family(mean = exposure · exp(offset + x'β)).

    `exposure` and `weights` are column names or arrays. `zeros` and `dispersion` are one-sided
    formulas for the logit of a zero and for log theta. `method="auto"` keeps the Laplace fit if it
    can show that its means are within 0.1 SD and its SDs within 10%, and otherwise runs chains.
    `errors="auto"` widens the intervals where the counts vary more than the model allows, unless a
    family is named; `cb.Clustered` and `cb.Serial` allow for rows that depend on each other.
    `data` may be a Dask DataFrame, whose rows then stay on its workers.
    """
    options = _Options(family, prior, method, Plan(draws, chains, warmup), start, seed, errors)
    if is_dask(data) and (method == "metropolis" or isinstance(method, Metropolis)):
        raise InputError(
            "method='metropolis' cannot run on Dask: it would take thousands of passes over the "
            "rows. Use method='mcmc' or 'auto'."
        )
    formulas = {"mean": formula}
    for kind, text in (("dispersion", dispersion), ("zeros", zeros)):
        if text is not None and str(text).replace(" ", "") != "~1":
            able = [name for name, known in FAMILIES.items() if kind in known.predictors]
            if family not in able and (family, kind) != ("auto", "dispersion"):
                raise InputError(f"A {kind} formula needs one of the families {listed(able)}.")
            formulas[kind] = text
    given = {
        "formula": formula,
        "exposure": exposure,
        "weights": weights,
        "zeros": zeros,
        "dispersion": dispersion,
    }
    observations = observe_table(data, formulas, exposure, weights, **options.reading)
    keys = [*dependence.key_columns(errors).values(), exposure, weights]
    spoken_for = [*map(dependence.column_name, keys), *observations.reader.labelled]
    source = Source(None if is_dask(data) else data, spoken_for)
    return _fit(observations, options, given, source)


@numerical
def regress_matrix(
    design: Any,
    counts: Any,
    *,
    exposure: Any = None,
    offset: Any = None,
    weights: Any = None,
    family: str = "auto",
    errors: Errors = "auto",
    prior: Priors = None,
    method: str | Metropolis = "auto",
    draws: int | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    start: Any = None,
    seed: Seed = None,
) -> RegressionFit:
    """`regress` for a dense or sparse design matrix. No intercept is added."""
    options = _Options(family, prior, method, Plan(draws, chains, warmup), start, seed, errors)
    given = {"exposure": exposure, "offset": offset, "weights": weights}
    observations = observe_matrix(design, counts, exposure, weights, offset, **options.reading)
    return _fit(observations, options, given, Source())


def _fit(
    observations: Observations, options: _Options, given: dict[str, Any], source: Source
) -> RegressionFit:
    rng = generator(options.seed)
    problem, reason, start, pilot = choose_family(Problem.of(observations), options.family)
    check_draws(options.plan, options.method, len(problem.names))
    if problem.totals.fractional_counts and (problem.family.name, options.method) != _FRACTIONAL:
        problem.shards.map(_refuse_fractions)
    if options.start is not None:
        start = _internal_start(options.start, problem)
    # The MLE and the Laplace fit are deterministic, their draws included.
    draw_seed = 0 if options.seed is None else int(rng.integers(2**63))
    width, recorded = problem.predictors["mean"].width, recipe(given | options.named())
    errors, totals = options.reading["errors"], problem.totals
    effective = totals.weight if totals.fractional_weights and errors != "model" else None
    model = Model(
        problem.family,
        problem.reader,
        None,
        totals.rows,
        width,
        reason,
        recorded,
        source,
        effective,
    )
    fit: RegressionFit
    if problem.reader.has_groups:
        fit = fit_groups(
            problem, model, options.method, options.prior, options.plan, start, rng, draw_seed
        )
    elif options.method == "mle":
        found = mle.estimate(problem, start)
        parameters = Parameters.from_estimate(problem, found, options.plan.draws, draw_seed)
        fit = RegressionFit("mle", found.converged, model, parameters, problem, found.rows)
        for message in parameters.notes:
            warn(message)
    else:
        prior = resolve(options.prior, problem)
        check_proper(problem, prior)
        reusable = options.prior is None and options.start is None
        laplace, converged = pilot if pilot and reusable else laplace_fit(problem, prior, start)
        posterior = Posterior(problem.summed, prior)
        method, chains = _sample(problem, posterior, laplace, converged, options, start, rng)
        parameters = Parameters.from_posterior(
            problem, laplace, chains, options.plan.draws, draw_seed
        )
        converged = converged if chains is None else chains.converged
        model = replace(model, prior=prior.recoded(problem.from_user))
        fit = RegressionFit(method, converged, model, parameters, problem, None)
    fit = fit._with_errors(errors)
    if not fit.converged:
        chains = fit._parameters.chains
        warn(
            chains.complaint()
            if chains
            else "Newton's method found no maximum. Simplify the model."
        )
    return fit


def _refuse_fractions(observed: Observed) -> None:
    cure = "Counts must be whole, except with family='poisson' and method='mle'."
    counts, labels = observed.counts, observed.rows.labels[observed.rows.complete]
    refuse_rows(counts != np.floor(counts), counts, observed.response, labels, cure)


def _internal_start(start: Any, problem: Problem) -> Array:
    order, is_theta = Parameters.layout(problem)
    names = [problem.names[i] for i in order]
    try:
        labelled = hasattr(start, "keys") and set(start.keys()) == set(names)
        values = np.broadcast_to(
            np.array([start[n] for n in names] if labelled else start, float), len(names)
        )
    except (TypeError, ValueError):
        values = np.full(len(names), np.nan)
    values = values[np.argsort(order)]
    values[is_theta] = np.log(values[is_theta])
    if not np.isfinite(values).all():
        raise InputError(f"start must give a finite number for each of {listed(names)}.")
    return np.asarray(problem.from_user @ values)


def _sample(
    problem: Problem,
    posterior: Posterior,
    laplace: Gaussian,
    at_mode: bool,
    options: _Options,
    start: Array,
    rng: np.random.Generator,
) -> tuple[str, Chains | None]:
    method, plan = options.method, options.plan
    if method == "laplace" or (method == "auto" and at_mode and is_accurate(posterior, laplace)):
        return "laplace", None
    target = posterior.accelerated(laplace)

    def to_user(draws: Array) -> Array:
        return np.asarray(draws.reshape(-1, len(start)) @ problem.to_user.T).reshape(draws.shape)

    if method in ("auto", "mcmc"):
        return "mcmc", hamiltonian.sample(target, laplace, plan, rng, to_user)

    def starts(count: int) -> Array:
        if options.start is not None:
            return np.tile(start, (count, 1))
        return laplace.colour(laplace.starts(target, count, rng))

    # Far from the mode, where a user's start may lie, only the plain likelihood is accurate.
    density = (target if options.start is None else posterior).log_density
    walk = method if isinstance(method, Metropolis) else Metropolis()
    return "metropolis", random_walk(density, starts, laplace.root, walk, plan, rng, to_user)
