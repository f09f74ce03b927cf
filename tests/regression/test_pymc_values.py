"""Posteriors against PyMC's. `python -m benchmarks.agreement` regenerates the stored values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from inference.known_targets import assert_moments

import countbayes as cb

SETS = json.loads(Path(__file__).with_name("pymc_values.json").read_text())["sets"]


@pytest.mark.parametrize(
    ("name", "family"), [(name, family) for name in SETS for family in SETS[name]["families"]]
)
def test_posterior_agrees_with_pymc(name, family, request):
    case = SETS[name]
    pymc = pd.DataFrame.from_dict(case["families"][family], orient="index")
    table = case.get("columns") or pd.read_csv(request.getfixturevalue("data") / case["file"])
    # PyMC's hurdle has a plain logit, which an offset of 0 keeps the exposure out of.
    zeros = case["zeros"] + " + offset(0)" * bool(case["exposure"])
    fit = cb.regress(
        case["formula"],
        table,
        exposure=case["exposure"],
        family=family,
        prior={key: cb.priors.Normal(mean=m, sd=sd) for key, (m, sd) in pymc["prior"].items()},
        method="mcmc",
        draws=6000 if "file" in case else 20_000,
        seed=0,
        **({"zeros": zeros} if "zeros:Intercept" in pymc.index else {}),
    )
    assert fit.summary().index.tolist() == pymc.index.tolist()
    draws = fit.draws.copy()
    draws[:, :, pymc.index == "theta"] = np.log(draws[:, :, pymc.index == "theta"])
    mean, sd, *errors = pymc[["mean", "sd", "mean_error", "sd_error"]].to_numpy().T
    assert_moments(draws, mean, sd, errors)
