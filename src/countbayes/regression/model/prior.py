"""A problem's joint prior: the defaults, and what the user states in their place."""

from collections.abc import Mapping

import numpy as np
from scipy import linalg

from countbayes.errors import InputError, listed, suggest
from countbayes.numerics import Array
from countbayes.regression.data.collinearity import independent_columns, null_space
from countbayes.regression.data.design import compact, full
from countbayes.regression.model.earlier import Earlier, carried
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors import Flat, Horseshoe, Prior, Zellner, default
from countbayes.regression.priors.densities import Density, StandardT
from countbayes.regression.priors.horseshoe import SharedScales, column_spreads
from countbayes.regression.priors.joint import JointPrior, stated
from countbayes.regression.terms.base import Term

# Weak on the log scale: at one SD, a large change in a column multiplies the mean by 12.
DEFAULT_SD = 2.5
_DISPERSION_SD = 1.0
# Fewer zeros than this may all be inflated ones, whatever their mean is.
_FEW_ZEROS = 10
# Unless told otherwise, the horseshoe expects this fraction of the slopes to matter.
_NONZERO_SHARE = 0.1
# What a dispersion adds to a row's variance on the log scale: 1/theta at its default's median.
_EXTRA_VARIANCE = 0.5

Priors = Prior | Mapping[str, Prior] | Earlier | None


def resolve(prior: Priors, problem: Problem) -> JointPrior:
    """The default prior, with the rows that the user's prior covers replaced."""
    layout = problem.layout
    chosen = _chosen(prior, problem)
    is_stated = np.zeros(layout.size, dtype=bool)
    is_stated[[row for rows, _ in chosen for row in rows]] = True
    defaults = [_default(kind, problem, is_stated[at]) for kind, at in layout.predictors.items()]
    defaults += map(_hyperprior, layout.terms)
    matrix = linalg.block_diag(*(part.matrix for part in defaults))
    centre = np.concatenate([part.centre for part in defaults])
    densities = [density for part in defaults for density in part.densities]
    descriptions = [text for part in defaults for text in part.descriptions]
    excess = None
    for rows, part in chosen:
        if part.excess is not None:
            excess = np.zeros(matrix.shape)
            excess[np.ix_(rows, rows)] = part.excess
        matrix[rows] = 0
        matrix[rows, : part.matrix.shape[1]] = part.matrix
        centre[rows] = part.centre
        for row, density, text in zip(rows, part.densities, part.descriptions, strict=True):
            densities[row] = density
            descriptions[row] = text
    return JointPrior(compact(matrix), centre, densities, descriptions, excess)


def _chosen(prior: Priors, problem: Problem) -> list[tuple[list[int], JointPrior]]:
    """Each prior that the user states, with the parameters that it covers."""
    layout = problem.layout
    mean = list(range(layout.predictors["mean"].stop))
    if prior is None:
        return []
    if isinstance(prior, Zellner):
        return [(mean, _zellner(prior, problem))]
    if isinstance(prior, Earlier):
        return carried(prior, problem)
    if isinstance(prior, Horseshoe):
        return [_horseshoe(prior, problem)]
    if not isinstance(prior, Mapping):
        return [
            (mean, stated(prior, full(problem.to_user[mean]), layout.names[: len(mean)], False))
        ]
    chosen = []
    for name, given in prior.items():
        if name not in layout.names:
            raise InputError(
                f"The prior names no parameter {name!r}. {suggest(name, layout.names)}"
            )
        row = layout.names.index(name)
        if layout.is_correlation[row]:
            raise InputError(
                f"The prior of a correlation or a share, such as {name!r}, cannot be changed."
            )
        if isinstance(given, Flat) and row >= len(mean):
            raise InputError(f"A flat prior on {name!r} is improper. Use Normal or StudentT.")
        part = stated(given, full(problem.to_user[[row]]), [name], layout.is_logged[row])
        chosen.append(([row], part))
    return chosen


def _hyperprior(term: Term) -> JointPrior:
    densities, descriptions = zip(*term.priors(), strict=True)
    size = len(densities)
    return JointPrior(np.eye(size), np.zeros(size), list(densities), list(descriptions))


def _default(kind: str, problem: Problem, is_stated: Array) -> JointPrior:
    """One predictor's default, given the coefficients whose priors the user has stated."""
    predictor = problem.predictors[kind]
    location = problem.typical_level(kind)
    sd = _DISPERSION_SD if kind == "dispersion" else DEFAULT_SD
    matrix = np.zeros((predictor.width, predictor.width))
    centre = np.zeros(predictor.width)
    densities: list[Density | SharedScales | None] = [StandardT()] * predictor.width
    descriptions = [""] * predictor.width
    levels = np.flatnonzero((predictor.constant != 0) & ~is_stated)
    slopes = np.setdiff1d(np.flatnonzero(~is_stated), levels[:1])
    if len(slopes):
        evidence = _evidence(kind, problem)
        precision = default.precision(predictor, evidence, sd)
        inverse = linalg.lapack.dtrtri(np.linalg.cholesky(precision[np.ix_(slopes, slopes)]), 1)[0]
        matrix[slopes] = inverse @ precision[slopes]
        means = np.zeros(predictor.width)
        if not predictor.constant.any():
            # Without an intercept, the columns come as near to the typical level as they can.
            means = location * default.projection(evidence.gram, predictor.centres)
            centre = matrix @ means
        user_means = predictor.to_user @ means
        user_sds = np.linalg.norm(predictor.to_user[slopes][:, slopes] @ inverse.T, axis=1)
        for row, user_sd in zip(slopes, user_sds, strict=True):
            descriptions[row] = f"normal({user_means[row]:.3g}, {user_sd:.3g})"
    density: Density = StandardT()
    description = f"normal({location:.3g}, {sd:g}) at the columns' means"
    if kind == "dispersion":
        _, density, description = problem.family.dispersion
    for row in levels:
        descriptions[row] = description
    for row in levels[:1]:
        matrix[row] = predictor.centres / sd
        centre[row] = location / sd
        densities[row] = density
    return JointPrior(matrix, centre, densities, descriptions)


def _evidence(kind: str, problem: Problem) -> default.Evidence:
    gram = problem.gram(kind)
    family = problem.family
    rows = problem.totals.weight
    # Two-part families can explain any zero without the mean, which is then free to be huge.
    from_positives = "zeros" in family.predictors and kind != "zeros"
    undetermined = null_space(problem.gram(kind, above=0) if from_positives else gram)
    if from_positives and not family.floor and undetermined.size:
        can_follow = null_space(problem.gram("zeros", above=0)).size > 0
        zeros = (undetermined * (gram @ undetermined)).sum(0)
        undetermined = undetermined[:, can_follow | (zeros < _FEW_ZEROS)]
    return default.Evidence(gram / rows, rows, undetermined)


def _zellner(prior: Zellner, problem: Problem) -> JointPrior:
    mean = problem.predictors["mean"]
    gram = problem.gram("mean")
    if not (kept := independent_columns(gram)).all():
        raise InputError(
            "Zellner's prior needs independent columns, but "
            f"{listed(name for name, keep in zip(mean.names, kept, strict=True) if not keep)} "
            "can be made from the others. Remove that, or use a Normal prior."
        )
    size = len(gram)
    root = np.linalg.cholesky(gram / prior.g).T
    return JointPrior(
        root, np.zeros(size), [StandardT()] * size, [f"Zellner(g={prior.g:g})"] * size
    )


def _horseshoe(prior: Horseshoe, problem: Problem) -> tuple[list[int], JointPrior]:
    """On the mean's slopes, each times the spread of its column."""
    mean = problem.predictors["mean"]
    totals = problem.totals
    slopes = np.flatnonzero(mean.constant == 0)
    count = len(slopes)
    if not count:
        raise InputError("The horseshoe is for slopes, and the model has none. Leave prior out.")
    nonzero = _NONZERO_SHARE * count if prior.nonzero is None else prior.nonzero
    if nonzero >= count:
        raise InputError(
            f"nonzero must be below the number of slopes, which is {count:,}, not {nonzero:g}. If "
            "all of them matter, leave prior out."
        )
    # The variance of a slope's estimate on a standardised column; half an event keeps it finite.
    variance = 1 / (totals.events + 0.5)
    if "dispersion" in problem.predictors:
        variance += _EXTRA_VARIANCE / totals.weight
    scales = SharedScales(float(nonzero / (count - nonzero) * np.sqrt(variance)))
    spreads = column_spreads(mean, problem.gram("mean") / totals.weight)
    matrix = spreads[slopes, None] * full(mean.to_user)[slopes]
    texts = [f"horseshoe(nonzero={nonzero:g})"] * count
    return slopes.tolist(), JointPrior(matrix, np.zeros(count), [scales] * count, texts)
