"""`python -m benchmarks.group_agreement` records long PyMC runs for tests of groups and maps."""

import json
import sys

from benchmarks import problems, term_problems
from benchmarks.peers import groups, maps

CASES = {
    "grouseticks": (problems.grouseticks, "poisson"),
    "salamanders": (problems.salamanders, "negative_binomial"),
    "inflated_salamanders": (problems.inflated_salamanders, "zero_inflated_negative_binomial"),
    "epil": (problems.epil, "poisson"),
}

LONG = {"tune": 1000, "target_accept": 0.9}


def recorded(run) -> dict[str, list[float]]:
    values = {"mean": run.draws.mean((0, 1)), "sd": run.draws.std((0, 1))}
    values |= {f"{key}_error": run.each("mcse", method=key) for key in ("mean", "sd")}
    return {key: column.round(6).tolist() for key, column in values.items()}


def group_runs() -> dict:
    models = {
        name: groups.compiled(problem(), centred=False, family=family)
        for name, (problem, family) in CASES.items()
    }
    return {name: recorded(groups.sample(model, 30_000, **LONG)) for name, model in models.items()}


def map_runs() -> dict:
    model, names = maps.compiled(term_problems.lip_cancer()), ("mean", "sd", "share", "effects")
    return {"lip_cancer": recorded(maps.sample(model, 60_000, names, **LONG))}


if __name__ == "__main__":
    for name in sys.argv[1:] or ("groups", "maps"):
        found = {"groups": group_runs, "maps": map_runs}[name]()
        (problems.ROOT / f"tests/regression/pymc_{name}.json").write_text(json.dumps(found) + "\n")
