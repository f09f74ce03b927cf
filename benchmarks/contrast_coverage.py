"""`python -m benchmarks.contrast_coverage`: how often 95% intervals hold the true contrast.

Each table has 480 rows in 40 groups. The arm interacts with a covariate, so its effect differs
from row to row. The truth is the mean over the table's own rows, and over all possible groups.
Beside the coverage stands the share of tests, of a factor without effect, that reject at 5%.
"""

import argparse
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import countbayes as cb

ROWS, GROUPS, THETA = 480, 40, 3.0


class Case(NamedTuple):
    family: str
    method: str
    group_sd: float = 0.0

    @property
    def has_zeros(self) -> bool:
        return self.family.startswith(("zero_inflated", "hurdle"))


CASES = {
    "default": Case("auto", "auto"),
    "negative binomial, MLE": Case("negative_binomial", "mle"),
    "zero-inflated, Laplace": Case("zero_inflated_poisson", "laplace"),
    "hurdle, chains": Case("hurdle_poisson", "mcmc"),
    "groups, MLE": Case("poisson", "mle", 0.5),
    "groups, chains": Case("poisson", "mcmc", 0.5),
    "groups and zero-inflated, Laplace": Case("zero_inflated_poisson", "laplace", 0.5),
}


def true_parts(case: Case, arm: Any, x: Any) -> tuple[Any, Any]:
    """The count part's mean in a typical group, and the chance of an extra zero."""
    return np.exp(0.7 + 0.3 * arm + 0.4 * x - 0.3 * arm * x), case.has_zeros * expit(
        -0.7 - 0.5 * arm
    )


def true_mean(case: Case, arm: int, x: np.ndarray) -> float:
    rate, zero = true_parts(case, arm, x)
    positive = rate / -np.expm1(-rate) if case.family.startswith("hurdle") else rate
    return float(np.mean((1 - zero) * positive) * np.exp(case.group_sd**2 / 2))


def simulate(case: Case, rng: np.random.Generator) -> pd.DataFrame:
    """With groups, the arm is given to whole groups, which is the harder case."""
    group = np.arange(ROWS) % GROUPS
    arm, x = group % 2, rng.choice([-1.0, 0.0, 0.5, 2.0], ROWS)
    rate, zero = true_parts(case, arm, x)
    rate = rate * np.exp(rng.normal(0, case.group_sd, GROUPS))[group]
    if "poisson" not in case.family:
        rate = rate * rng.gamma(THETA, 1 / THETA, ROWS)
    counts = rng.poisson(rate)
    while case.family.startswith("hurdle") and not counts.all():
        counts = np.where(counts == 0, rng.poisson(rate), counts)
    columns = {"arm": arm, "x": x, "group": group, "idle": rng.choice(list("abcd"), ROWS)}
    return pd.DataFrame({"y": counts * (rng.random(ROWS) >= zero), **columns})


def trial(case: Case, rng: np.random.Generator) -> list[bool]:
    """Whether the mean, the ratio and the difference are covered, and whether the test rejects."""
    rows = simulate(case, rng)
    formula = "y ~ arm * x + idle" + " + (1 | group)" * (case.group_sd > 0)
    zeros = "~ arm" if case.has_zeros else None
    fit = cb.regress(formula, rows, family=case.family, zeros=zeros, method=case.method, seed=rng)
    control, treated = (true_mean(case, arm, rows["x"].to_numpy()) for arm in (0, 1))
    answers = [
        (fit.means("arm").loc[1], treated),
        (fit.contrasts("arm").iloc[0], treated / control),
        (fit.contrasts("arm", scale="difference").iloc[0], treated - control),
    ]
    covered = [row["lower"] <= truth <= row["upper"] for row, truth in answers]
    return [*covered, fit.test("idle")["p_value"] < 0.05]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=400, help="simulated for each case")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cb.FitWarning)  # every fit counts, whatever it says of itself
    print(f"Each share has a standard error of {np.sqrt(0.95 * 0.05 / arguments.tables):.1%}.\n")
    print("| Model | Mean | Ratio | Difference | False positives |\n" + "| --- " * 5 + "|")
    for name in arguments.cases:
        rng = np.random.default_rng(list(CASES).index(name))
        shares = np.mean([trial(CASES[name], rng) for _ in range(arguments.tables)], axis=0)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
