"""What regressions, and the regression inside an adjusted fit, gained with each format."""

from typing import Any

import numpy as np
from scipy import sparse

Saved = dict[str, Any]


def from_format_1(kind: str, fit: Saved) -> Saved:
    """A fit of any `kind`, with the keys that format 2 adds here."""
    if kind not in ("regression", "adjusted"):
        return fit
    reader = fit["reader"]
    reader |= {"weights": None, "exposed_hurdle": False}
    for predictor in reader["predictors"].values():
        predictor |= {"booleans": [], "varying": []}  # booleans were plain numbers
    if kind == "adjusted":
        parameters = fit.pop("parameters")
        status = {"method": "laplace", "converged": fit["converged"]}
        return fit | {"estimate": _estimate(parameters, len(parameters["names"]), []) | status}
    groups = fit.pop("groups", None)
    terms = [] if groups is None else _intercepts(fit, groups)
    estimate = _estimate(fit.pop("parameters"), fit["mean_width"], terms)
    fit["estimate"] = estimate | {"method": fit["method"], "converged": fit["converged"]}
    fit |= {"error_note": None, "effective_rows": None, "effects": None, "effect_groups": "own"}
    if groups is not None:
        order = np.argsort(groups["owner"], kind="stable")
        fit["effects"] = {
            "point": groups["estimate"][None, order],
            "draws": groups["draws"][:, order],
        }
    if (training := fit["training"]) is not None:
        codes = training["groups"]
        slopes = [["mean", name, True, ["Intercept"], codes[name], [None]] for name in codes]
        training |= {"repeats": None, "keys": [], "slopes": slopes}
    return fit


def from_format_2(kind: str, fit: Saved) -> Saved:
    """A fit of any `kind`, with the keys that format 3 adds here."""
    if kind not in ("regression", "adjusted"):
        return fit
    for predictor in fit["reader"]["predictors"].values():
        predictor["varying"] = [[*part, "group", []] for part in predictor["varying"]]
    terms = fit["estimate"]["terms"] = [
        term | {"kind": "group"} for term in fit["estimate"]["terms"]
    ]
    if fit.get("effects") is not None:
        fit["effects"]["degrees_of_freedom"] = [np.nan] * len(terms)
    if kind == "regression" and fit["training"] is not None:
        fit["training"]["covariates"] = None
    return fit | {"surroundings": None} if kind == "adjusted" else fit


def _estimate(parameters: Saved, mean_width: int, terms: list[Saved]) -> Saved:
    """Format 1 listed the mean's names, the dispersion's, the zeros' and then the groups' SDs."""
    names = parameters["names"][: len(parameters["names"]) - len(terms)]
    others = names[mean_width:]
    blocks = {
        "mean": names[:mean_width],
        "dispersion": [name for name in others if not name.startswith("zeros:")],
        "zeros": [name for name in others if name.startswith("zeros:")],
    }
    return parameters | {
        "coefficient_names": {kind: block for kind, block in blocks.items() if block},
        "has_one_dispersion": blocks["dispersion"] == ["theta"],
        "terms": terms,
        "undetermined": None,
        "stretch": None,
    }


def _intercepts(fit: Saved, groups: Saved) -> list[Saved]:
    """The terms of format 1's random intercepts, whose priors now join the others."""
    mean = fit["reader"]["predictors"]["mean"]
    mean["varying"] = [[[[]], columns, True] for columns in mean["group_columns"]]
    if (prior := fit["prior"]) is not None:
        count = len(groups["sd_priors"])
        prior["matrix"] = sparse.block_diag([prior["matrix"], np.eye(count)]).toarray()
        prior["centre"] = np.pad(prior["centre"], (0, count))
        prior["densities"] += groups["sd_priors"]
    intercept = {"columns": ["Intercept"], "centres": np.zeros(1), "units": np.ones(1)}
    return [
        {"predictor": "mean", "group": name, "is_correlated": True, "size": len(levels)} | intercept
        for name, levels in mean["groups"].items()
    ]
