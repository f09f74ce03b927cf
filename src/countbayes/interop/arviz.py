"""Hand a regression's draws to ArviZ."""

from typing import Any

from countbayes.errors import InputError
from countbayes.regression.results.fit import RegressionFit


def to_arviz(fit: RegressionFit, *, log_likelihood: bool = False) -> Any:
    """An `InferenceData` (ArviZ 0.x) or `DataTree` (1.x) with one variable a parameter.

    `log_likelihood` adds the draws × rows table that `arviz.loo` needs.
    """
    if not isinstance(fit, RegressionFit):
        raise InputError("to_arviz takes a regression fit.")
    try:
        import arviz
    except ImportError:
        raise InputError("to_arviz needs ArviZ: run `pip install arviz`.") from None
    # A DataTree reads "/" in a name as a path.
    groups = {
        "posterior": {name.replace("/", "∕"): fit.draws[..., j] for j, name in enumerate(fit.names)}
    }
    if log_likelihood:
        groups["log_likelihood"] = {"count": fit.pointwise_log_likelihood()}
    return (
        arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)
    )
