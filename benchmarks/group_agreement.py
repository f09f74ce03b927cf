"""`python -m benchmarks.group_agreement` records long PyMC runs for the tests of group effects."""

import json

from benchmarks import problems
from benchmarks.peers import groups

CASES = {
    "grouseticks": (problems.grouseticks, "poisson"),
    "salamanders": (problems.salamanders, "negative_binomial"),
    "inflated_salamanders": (problems.inflated_salamanders, "zero_inflated_negative_binomial"),
    "epil": (problems.epil, "poisson"),
}

if __name__ == "__main__":
    found = {}
    for name, (problem, family) in CASES.items():
        model = groups.compiled(problem(), centred=False, family=family)
        run = groups.sample(model, 30_000, tune=1000, target_accept=0.9)
        values = {"mean": run.draws.mean((0, 1)), "sd": run.draws.std((0, 1))}
        values |= {f"{key}_error": run.each("mcse", method=key) for key in ("mean", "sd")}
        found[name] = {key: column.round(6).tolist() for key, column in values.items()}
    path = problems.ROOT / "tests/regression/pymc_groups.json"
    path.write_text(json.dumps(found) + "\n")
