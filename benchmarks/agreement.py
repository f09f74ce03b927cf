"""Each family's posterior against PyMC's: `python -m benchmarks.agreement`.

This samples every case with PyMC and nutpie, stores the values beside the test that holds
countbayes to them, and runs that test.
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

import arviz
import numpy as np
import nutpie
import pandas as pd
import pytest
from formulaic import model_matrix

from benchmarks.peers.pymc_model import compile_model
from benchmarks.problems import DATA

TEST = Path(__file__).resolve().parents[1] / "tests" / "regression" / "test_pymc_values.py"
FAMILIES = [
    kind + base
    for kind in ("", "zero_inflated_", "hurdle_")
    for base in ("poisson", "negative_binomial")
]
# (mean, SD). Nonzero means would expose a prior on the wrong sign or on a centred intercept.
PRIORS = {"mean": (0.2, 1.0), "zeros": (-0.5, 1.5), "theta": (1.0, 3.0)}


def twenty_rows() -> dict:
    rng = np.random.default_rng(20)
    x, exposure = rng.normal(0.5, 1, 20).round(2), rng.uniform(0.5, 3, 20).round(2)
    counts = rng.poisson(exposure * np.exp(0.5 + 0.5 * x) * rng.gamma(2, 1 / 2, 20))
    counts *= rng.random(20) > 0.25
    return {"y": counts.tolist(), "x": x.tolist(), "t": exposure.tolist()}


SETS = {
    "bioChemists": {
        "file": "bioChemists.csv",
        "formula": "art ~ fem + mar + kid5 + phd + ment",
        "zeros": "~ fem + kid5",
        "exposure": None,
    },
    "twenty_rows": {"columns": twenty_rows(), "formula": "y ~ x", "zeros": "~ x", "exposure": "t"},
}


def sample(case: dict, family: str) -> dict:
    """For each parameter its prior, and its posterior mean and SD with their Monte Carlo errors."""
    table = pd.read_csv(DATA / case["file"]) if "file" in case else pd.DataFrame(case["columns"])
    counts, design = model_matrix(case["formula"], table)
    zeros = model_matrix(case["zeros"], table)
    compiled = compile_model(
        design.to_numpy(float),
        counts.to_numpy(int).ravel(),
        family=family,
        offset=np.log(table[case["exposure"]].to_numpy()) if case["exposure"] else 0.0,
        zeros_design=zeros.to_numpy(float),
        priors=PRIORS,
    )
    options = {"draws": 4000, "tune": 1000, "chains": 4, "cores": 1, "seed": 1}
    for acceptance in (0.95, 0.99, 0.999):
        trace = nutpie.sample(compiled, target_accept=acceptance, progress_bar=False, **options)
        if not trace.sample_stats["diverging"].any():
            break
    else:
        raise RuntimeError(f"PyMC diverged on {family}, so its values are no reference.")
    names = {"mean": design.columns, "zeros": "zeros:" + zeros.columns, "theta": ["theta"]}
    values = {}
    for part in (part for part in names if part in trace.posterior):
        draws = np.atleast_3d(trace.posterior[part].to_numpy())
        draws = np.log(draws) if part == "theta" else draws
        for name, chains in zip(names[part], np.moveaxis(draws, 2, 0), strict=True):
            found = {
                "mean": chains.mean(),
                "sd": chains.std(ddof=1),
                "mean_error": arviz.mcse(chains, method="mean"),
                "sd_error": arviz.mcse(chains, method="sd"),
            }
            values[name] = {key: float(f"{float(value):.6g}") for key, value in found.items()}
            values[name]["prior"] = PRIORS[part]
    return values


def main() -> int:
    stored = {"source": f"PyMC {version('pymc')}, nutpie {version('nutpie')}", "sets": {}}
    for name, case in SETS.items():
        stored["sets"][name] = case | {"families": {}}
        for family in FAMILIES:
            print(f"Sampling {family} on {name}", flush=True)
            stored["sets"][name]["families"][family] = sample(case, family)
    TEST.with_name("pymc_values.json").write_text(json.dumps(stored, indent=1) + "\n")
    return pytest.main([str(TEST), "-v"])


if __name__ == "__main__":
    sys.exit(main())
