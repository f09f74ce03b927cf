"""Hand a regression's draws to ArviZ."""

from typing import Any

import numpy as np

from countbayes.errors import InputError, check_limit
from countbayes.numerics import Array
from countbayes.regression.results.fit import MAX_POINTWISE_VALUES, RegressionFit


def to_arviz(fit: RegressionFit, *, log_likelihood: bool = False) -> Any:
    """Hand a regression's draws to ArviZ.

    Parameters
    ----------
    fit : RegressionFit
        Each parameter becomes a variable. Each grouping adds one with its levels' effects, such as
        `1|site`.
    log_likelihood : bool
        Whether to add the table (chain, draw, row) that `arviz.loo` needs. A row is repeated as
        often as its weight says.

    Returns
    -------
    InferenceData or DataTree
        The first for ArviZ 0.x, and the second for 1.x.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.regress("y ~ x", {"y": [1, 0, 3, 4, 9], "x": [0, 1, 2, 3, 4]}, seed=1)
    >>> draws = cb.to_arviz(fit)  # doctest: +SKIP
    """
    if not isinstance(fit, RegressionFit):
        raise InputError("to_arviz takes a regression fit.")
    try:
        import arviz
    except ImportError:
        raise InputError("to_arviz needs ArviZ: run `pip install arviz`.") from None
    posterior = {name: fit.draws[..., j] for j, name in enumerate(fit.names)}
    taken = {"chain", "draw"}
    groups = {"posterior": {_unused(name, taken): draws for name, draws in posterior.items()}}
    layout: dict[str, dict[str, Any]] = {"coords": {}, "dims": {}}
    groupings = (term for term in fit._estimate.layout.terms if term.kind == "group")
    intercepts = {name for term in groupings for name in term.effect_names if "|" not in name}
    for name, levels in fit._levels.items():
        draws = fit._effects.of_layer(name, fit._effects.draws).reshape(*fit.draws.shape[:2], -1)
        variable = _unused(f"1|{name}" if name in intercepts else name, taken)
        axis = _unused(f"{name}_level", taken)
        groups["posterior"][variable] = draws
        layout["coords"][axis] = levels.map(str) if levels.nlevels > 1 else levels.to_numpy()
        layout["dims"][variable] = [axis]
    if log_likelihood:
        groups["log_likelihood"] = {"count": _repeated_log_likelihood(fit)}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, **layout)
    return arviz.from_dict(groups, **layout)


def _unused(name: str, taken: set[str]) -> str:
    """A variable may not share a dimension's name, and a DataTree reads "/" as a path."""
    name = name.replace("/", "∕")
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _repeated_log_likelihood(fit: RegressionFit) -> Array:
    table = fit.pointwise_log_likelihood()
    weights = fit._problem.observed.weights
    if fit._cavity is not None:
        # Where sampling cannot leave a row out, its column holds the answer in every draw.
        found = fit.loo().pointwise
        table = np.where(found["pareto_k"].isna(), found["elpd"], table)
    if weights is None:
        return table
    if fit._problem.totals.fractional_weights:
        raise InputError("ArviZ cannot weigh a row by a fraction. Use fit.loo() instead.")
    values = weights.sum() * table[..., 0].size
    check_limit("values", values, MAX_POINTWISE_VALUES, "Use fit.loo(), which takes weights.")
    return np.repeat(table, weights.astype(int), axis=-1)
