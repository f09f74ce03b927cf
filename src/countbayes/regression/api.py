"""`regress` and `regress_matrix`: check the options and run the method."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from countbayes import progress
from countbayes.errors import InputError, check_choice, listed, warn
from countbayes.inference.chains import Plan
from countbayes.inference.metropolis import Metropolis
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
from countbayes.regression.methods.choice import METHODS, Task, family_under
from countbayes.regression.methods.mle import LikelihoodEstimate
from countbayes.regression.model.earlier import Earlier
from countbayes.regression.model.prior import Priors
from countbayes.regression.model.problem import Problem
from countbayes.regression.results.as_prior import as_prior
from countbayes.regression.results.call import Call
from countbayes.regression.results.description import Model, recipe
from countbayes.regression.results.fit import RegressionFit
from countbayes.regression.results.source import Source
from countbayes.tables.columns import refuse_rows

INTEGRATIONS = ("auto", "laplace", "quadrature")


@dataclass(frozen=True)
class _Options:
    family: str
    prior: Any
    method: str | Metropolis
    plan: Plan
    start: Any
    seed: Seed
    errors: Errors
    integration: str = "auto"

    def __post_init__(self) -> None:
        check_family(self.family, FAMILIES)
        if not isinstance(self.method, Metropolis):
            check_choice("method", self.method, METHODS)
        dependence.settled(self.errors, self.family)
        check_choice("integration", self.integration, INTEGRATIONS)
        if self.method == "mle" and self.prior is not None:
            raise InputError("The MLE uses no prior. Leave prior out, or use method='laplace'.")

    @property
    def method_name(self) -> str:
        """Its key in `METHODS`."""
        return "metropolis" if isinstance(self.method, Metropolis) else self.method

    @property
    def reading(self) -> dict[str, Any]:
        """What reading the rows depends on."""
        is_hurdle = self.family != "auto" and isinstance(FAMILIES[self.family], Hurdle)
        return {"errors": dependence.settled(self.errors, self.family), "is_hurdle": is_hurdle}

    def after(self, earlier: RegressionFit) -> "_Options":
        """With that fit as the prior. Its family stays, but a Poisson is tested again."""
        errors = dependence.settled(self.errors, self.family)
        prior = as_prior(earlier, will_stretch=errors != "model")
        if self.family == "auto" and earlier.family != "poisson":
            return replace(self, prior=prior, family=earlier.family, errors=errors)
        return replace(self, prior=prior)

    def named(self) -> dict[str, Any]:
        """For the recipe."""
        given = {name: value for name, value in vars(self).items() if name != "plan"}
        given["integration"] = None if self.integration == "auto" else self.integration
        return given | {name: getattr(self.plan, name) for name in ("draws", "chains", "warmup")}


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
    neighbours: Any = None,
    errors: Errors = "auto",
    prior: Priors | RegressionFit = None,
    method: str | Metropolis = "auto",
    integration: str = "auto",
    draws: int | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    start: Any = None,
    seed: Seed = None,
) -> RegressionFit:
    """Fit a regression for counts: count ~ family(mean = exposure · exp(offset + x'β)).

    By default the data choose the family, the prior is weak, the intervals are widened where the
    counts vary more than the family allows, and the quickest accurate method runs.

    Parameters
    ----------
    formula : str
        Such as `"claims ~ age + region"`, written as in R. It may hold factors `C(x)`,
        interactions `a * b`, transforms `log(x)`, `offset(x)`, group effects `(1 | site)` and
        `(x | site)`, curves `s(x)`, series `ar1(t)` and `rw(t)`, and a map `spatial(area)`.
    data : table
        A pandas, polars (also lazy) or pyarrow table, or a dict of columns. The rows of a Dask
        frame stay on its workers. Rows with a missing value are left out, with a warning.
    exposure : str or array of shape (rows,), optional
        The time or population at risk, by which each mean is multiplied: a column's name or its
        values. A pandas series is matched by its row labels.
    weights : str or array of shape (rows,), optional
        Given like the exposure. Whole weights count repeated rows. Others are sampling weights,
        except under `errors="model"`, where they too count repeats.
    family : str, default "auto"
        The distribution of a count. "auto" takes the Poisson unless the counts are overdispersed,
        and the fit's heading gives its reason. The named families are "poisson",
        "negative_binomial" (variance μ + μ²/theta), "negative_binomial_1" (variance in proportion
        to μ) and "generalised_poisson". Each may be prefixed with "zero_inflated_" for extra
        zeros, "hurdle_" for zeros that have a model of their own, or "truncated_" for counts whose
        zeros were never recorded, as in "hurdle_negative_binomial".
    zeros : str, optional
        A one-sided formula, such as `"~ age"`, for the chance of a zero in a zero-inflated or
        hurdle family. The default is `"~ 1"`.
    dispersion : str, optional
        A one-sided formula for log theta or log phi. The default is `"~ 1"`.
    neighbours : table, dict or graph, optional
        The areas that touch, for `spatial()`: a table whose first two columns are pairs of labels,
        a dict from each label to its neighbours' labels, or a libpysal graph.
    errors : {"auto", "model", "robust"}, Clustered or Serial, default "auto"
        How the intervals are found. "model" trusts the family. "robust" widens them wherever the
        residuals show more variance than it allows, and never narrows them. "auto" is "robust"
        under `family="auto"`, and "model" for a named family. `cb.Clustered` and `cb.Serial` allow
        for rows that depend on each other.
    prior : prior, dict or RegressionFit, optional
        One of `cb.priors`, for all the mean's coefficients; a dict of them by parameter name,
        which leaves the rest at the default; or an earlier fit of the same terms, whose posterior
        becomes the prior. The default is weak, and does not depend on the columns' units.
    method : {"auto", "mle", "laplace", "mcmc", "metropolis"} or Metropolis, default "auto"
        "mle" maximises the likelihood, uses no prior and gives p-values. "laplace" puts a Gaussian
        at the posterior's mode. "mcmc" runs Hamiltonian chains, and "metropolis" or a
        `cb.Metropolis` a random walk. "auto" keeps the Laplace fit if it can show that its means
        are within 0.1 SD and its SDs within 10%, and otherwise runs "mcmc".
    integration : {"auto", "quadrature", "laplace"}, default "auto"
        How the MLE integrates out group effects. "auto" uses adaptive quadrature if there is one
        effect for each level of one group, as in `(1 | site)`, and otherwise Laplace's formula.
    draws : int, optional
        The number of draws kept over all chains, rounded up to make the chains equal. By default
        chains run until they have converged. For the MLE and Laplace it is the number of Gaussian
        draws.
    chains : int, optional
        The number of chains. By default it is 16 or, given `draws`, as many as should leave each
        about 100 effective draws.
    warmup : int, optional
        The discarded draws of each chain: the random walk's burn-in, or an addition to the
        automatic tuning of "mcmc".
    start : sequence or dict, optional
        Parameter values, in the summary's order or by name, that start Newton's method and the
        random walk. Those of group effects may be left out.
    seed : int or numpy.random.Generator, optional
        The same seed gives the same result on any number of threads.

    Returns
    -------
    RegressionFit
        It prints as a table, and its methods predict, check and compare.

    Raises
    ------
    InputError
        If the input cannot be used. The message names the place and the cure.

    Warns
    -----
    FitWarning
        If the fit did not converge, or rows or columns were left out.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> fit = cb.regress("claims ~ age + urban", policies, exposure="years", seed=1)
    >>> fit.family
    'poisson'
    >>> fit.rate_ratios()["estimate"].round(1)
    parameter
    Intercept    0.6
    age          1.0
    urban        1.6
    Name: estimate, dtype: float64
    """
    call = Call.of(regress, "data", locals())
    options = _Options(
        family, prior, method, Plan(draws, chains, warmup), start, seed, errors, integration
    )
    options = options.after(prior) if isinstance(prior, RegressionFit) else options
    family = options.family
    formulas = {"mean": formula}
    for kind, text in (("zeros", zeros), ("dispersion", dispersion)):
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
        "neighbours": None if neighbours is None else (),
    }
    earlier = options.prior.reader if isinstance(options.prior, Earlier) else None
    observations = observe_table(
        data, formulas, exposure, weights, neighbours=neighbours, earlier=earlier, **options.reading
    )
    keys = [*dependence.key_columns(errors).values(), exposure, weights]
    spoken_for = [*map(dependence.column_name, keys), *observations.reader.labelled]
    covariates = observations.reader.covariates
    is_local = observations.shards.is_local
    source = Source(data, spoken_for, None, covariates, call) if is_local else Source()
    with progress.shown("Fitting"):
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
    prior: Priors | RegressionFit = None,
    method: str | Metropolis = "auto",
    draws: int | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    start: Any = None,
    seed: Seed = None,
) -> RegressionFit:
    """Fit a regression for counts to a design matrix. No intercept is added.

    Parameters
    ----------
    design : array, SciPy sparse matrix or table, of shape (rows, columns)
        The covariates. A table's columns keep their names, by which new rows then give them.
    counts : array of shape (rows,)
        The count of each row.
    exposure : array of shape (rows,), optional
        The time or population at risk, by which each mean is multiplied.
    offset : array of shape (rows,), optional
        A known term of the log mean.
    weights : array of shape (rows,), optional
        As in `regress`.
    family, errors, prior, method, draws, chains, warmup, start, seed
        As in `regress`.

    Returns
    -------
    RegressionFit
        Its methods take new rows as a matrix with the same columns.

    Examples
    --------
    >>> import numpy as np
    >>> import countbayes as cb
    >>> design = np.array([[1, 0], [1, 0], [1, 1], [1, 1]])
    >>> fit = cb.regress_matrix(design, [2, 4, 5, 7], family="poisson", method="mle")
    >>> fit.rate_ratios()["estimate"].round(2).tolist()
    [3.0, 2.0]
    """
    call = Call.of(regress_matrix, "design", locals())
    options = _Options(family, prior, method, Plan(draws, chains, warmup), start, seed, errors)
    options = options.after(prior) if isinstance(prior, RegressionFit) else options
    given = {"exposure": exposure, "offset": offset, "weights": weights}
    observations = observe_matrix(design, counts, exposure, weights, offset, **options.reading)
    with progress.shown("Fitting"):
        return _fit(observations, options, given, Source(call=call))


def _fit(
    observations: Observations, options: _Options, given: dict[str, Any], source: Source
) -> RegressionFit:
    if options.method_name == "metropolis":  # it would take thousands of passes over a cluster
        observations.shards.only("Unlike method='mcmc', 'metropolis'")
    rng = generator(options.seed)
    stated = options.prior if isinstance(options.prior, Mapping) else ()
    poisson = Problem.of(observations, stated)
    _check_counts(poisson, options)
    has_own_theta = "theta" in stated or options.start is not None
    choice = family_under(options.prior, poisson, options.family, has_own_theta=has_own_theta)
    problem = _with_integration(choice.problem, options)
    if problem.totals.fractional_counts and problem.family.name != "poisson":
        problem.shards.map(_refuse_fractions)
    task = Task(
        choice._replace(problem=problem),
        options.prior,
        options.plan,
        None if options.start is None else _internal_start(options.start, problem),
        rng,
        # The MLE and the Laplace fit are deterministic, their draws included.
        0 if options.seed is None else int(rng.integers(2**63)),
        options.method if isinstance(options.method, Metropolis) else Metropolis(),
    )
    estimate, prior, limited = METHODS[options.method_name](task)
    errors = options.reading["errors"]
    totals = problem.totals
    model = Model(
        problem.family,
        problem.reader,
        None if prior is None else prior.recoded(problem.from_user),
        totals.rows,
        choice.reason,
        recipe(given | options.named()),
        source,
        totals.weight if totals.fractional_weights and errors != "model" else None,
    )
    for note in estimate.notes if isinstance(estimate, LikelihoodEstimate) else ():
        warn(note)
    if not estimate.converged:
        warn(estimate.complaint())
    return RegressionFit(model, estimate, problem, limited)._with_errors(errors)


def _with_integration(problem: Problem, options: _Options) -> Problem:
    can_use_nodes = options.method == "mle" and problem.layout.is_one_scalar
    if options.integration == "quadrature" and not can_use_nodes:
        raise InputError(
            "Quadrature needs method='mle' and one effect for each level of one group, as in "
            "(1 | site). Leave integration out."
        )
    by_quadrature = can_use_nodes and options.integration != "laplace"
    return replace(problem, by_quadrature=True) if by_quadrature else problem


def _check_counts(problem: Problem, options: _Options) -> None:
    if problem.totals.fractional_counts and options.method != "mle":
        problem.shards.map(_refuse_fractions)
    if options.family != "auto" and FAMILIES[options.family].least:
        problem.shards.map(_refuse_zeros)


def _refuse_fractions(observed: Observed) -> None:
    cure = "Counts must be whole, except with family='poisson' and method='mle'."
    _refuse(observed, observed.counts != np.floor(observed.counts), cure)


def _refuse_zeros(observed: Observed) -> None:
    cure = "A truncated family has no zeros: remove the row, or use a hurdle family."
    _refuse(observed, observed.counts == 0, cure)


def _refuse(observed: Observed, is_bad: Array, cure: str) -> None:
    labels = observed.rows.labels[observed.rows.complete]
    refuse_rows(is_bad, observed.counts, observed.response, labels, cure)


def _internal_start(start: Any, problem: Problem) -> Array:
    """From values in the summary's order or by name. Those of the terms may be left out."""
    layout = problem.layout
    names = list(layout.index)
    point = problem.start()
    try:
        if hasattr(start, "keys") and set(start.keys()) in (set(names), set(names[: layout.width])):
            start = [start[name] for name in names[: len(start)]]
        count = layout.size if np.size(start) == layout.size else layout.width
        values = layout.constrained(layout.linked(point))
        values[layout.order[:count]] = np.broadcast_to(np.array(start, float), count)
        point = layout.unlinked(layout.unconstrained(values))
    except (TypeError, ValueError):
        point = np.full(layout.size, np.nan)
    if not np.isfinite(point).all():
        raise InputError(f"start must give a finite number for each of {listed(names)}.")
    return np.asarray(problem.from_user @ point)
