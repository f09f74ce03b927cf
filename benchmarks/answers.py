"""`python -m benchmarks.answers`: the time of each answer from a fit, on few rows and on many.

Each call is timed once, after the fit, so it includes whatever the fit has left to compute.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import countbayes as cb
from benchmarks.measure import figure, timed
from countbayes.sklearn import CountRegressor

FORMULA = "claims ~ cut(age, [25, 40, 60]) + urban * region + mileage"
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": (FORMULA, {}),
    "MLE": (FORMULA, {"family": "negative_binomial", "method": "mle"}),
    "chains": (FORMULA, {"method": "mcmc"}),
    "groups": (f"{FORMULA} + (1 | broker)", {"method": "laplace"}),
    "hurdle": (FORMULA, {"family": "hurdle_poisson", "zeros": "~ urban", "method": "laplace"}),
}
ANSWERS: dict[str, Callable[[cb.RegressionFit, pd.DataFrame], Any]] = {
    "`means`": lambda fit, _: fit.means("age"),
    '`means(over="levels")`': lambda fit, _: fit.means("age", over="levels"),
    "`contrasts(by=)`": lambda fit, _: fit.contrasts("region", by="urban"),
    "`test`": lambda fit, _: fit.test("region"),
    "`expected_draws(draws=1000)`": lambda fit, new: fit.expected_draws(new, draws=1000),
    "`residuals`": lambda fit, _: fit.residuals(),
    '`residuals("deviance")`': lambda fit, _: fit.residuals("deviance"),
    "`log_probability`": lambda fit, new: fit.predict(new).log_probability(new["claims"]),
    "`score`": lambda fit, new: fit.score(new),
    "`rating_table`": lambda fit, _: fit.rating_table(),
    "`plot.contrasts`": lambda fit, _: cb.plot.contrasts(fit, "region").draw_without_rendering(),
    "`plot.residuals`": lambda fit, _: cb.plot.residuals(fit).draw_without_rendering(),
    "`plot.lift`": lambda fit, new: cb.plot.lift(fit, new).draw_without_rendering(),
    "`cross_validate`, 5 fits": lambda fit, new: cb.cross_validate(fit, new),
}


def policies(rows: int, seed: int) -> pd.DataFrame:
    """No two are alike, so none can be merged. A broker has a hundred, and an effect of SD 0.3."""
    rng = np.random.default_rng(seed + 100)
    table = cb.simulate.claims(rows, theta=2, seed=seed)
    broker = np.arange(rows) % max(rows // 100, 5)
    effects = np.random.default_rng(0).normal(0, 0.3, broker.max() + 1)
    years = table["years"] / np.exp(effects[broker])
    return table.assign(mileage=rng.random(rows), broker=broker, years=years)


def times(model: str, rows: int, *, has_folds: bool) -> dict[str, float]:
    """Seconds, by the name of the work."""
    formula, options = MODELS[model]
    fitted, new = policies(rows, 1), policies(rows, 2)
    seconds, fit = timed(lambda: cb.regress(formula, fitted, exposure="years", seed=1, **options))
    found = {"the fit itself": seconds}
    for name, answer in ANSWERS.items():
        if has_folds or "cross_validate" not in name:
            found[name] = timed(lambda answer=answer: answer(fit, new))[0]
    estimator = CountRegressor(formula.partition("~")[2], exposure="years", **options)
    if model == "default":
        work = "`CountRegressor`, fit and score"
        found[work] = timed(
            lambda: estimator.fit(fitted, fitted["claims"]).score(new, new["claims"])
        )[0]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--no-folds", action="store_true", help="leave cross-validation out")
    arguments = parser.parse_args()
    times("default", 300, has_folds=False)  # imports, and matplotlib's fonts
    for rows in arguments.rows:
        found = {m: times(m, rows, has_folds=not arguments.no_folds) for m in arguments.models}
        print(f"\n| {rows:,} rows | {' | '.join(found)} |\n" + "| --- " * (len(found) + 1) + "|")
        for work, seconds in pd.DataFrame(found).iterrows():
            cells = ("" if np.isnan(value) else figure(value, "s") for value in seconds)
            print(f"| {work} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
