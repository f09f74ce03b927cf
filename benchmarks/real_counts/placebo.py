"""A/A tests: real counts dealt at random to two arms, between which nothing differs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import countbayes as cb
from benchmarks.real_counts.tables import COLUMNS, load

# Rows and the share in one arm; the most false positives on average, and for any one column.
DESIGNS = {(2000, 0.5): (0.06, 0.10), (2000, 0.1): (0.06, 0.10), (200, 0.5): (0.08, 1.0)}
MOST_WIDENING = 1.05


def _finds_an_effect(counts: np.ndarray, rows: int, share: float, seed: int, errors: str) -> bool:
    rng = np.random.default_rng(seed)
    arm = np.where(np.arange(rows) < share * rows, "b", "a")
    table = {"y": rng.choice(counts, rows, replace=False), "arm": arm}
    fit = cb.regress("y ~ arm", table, errors=errors, seed=seed)
    lower, upper = fit.summary().loc["arm[T.b]", ["lower", "upper"]]
    return bool(lower > 0 or upper < 0)


def false_positives(name: str, repeats: int, errors: str = "auto") -> pd.Series:
    """The share of 95% intervals that exclude 0, in each design."""
    table, _, column = name.rpartition("/")
    counts = load(table)[column].dropna().to_numpy()
    shares = {
        design: np.mean([_finds_an_effect(counts, *design, s, errors) for s in range(repeats)])
        for design in DESIGNS
    }
    return pd.Series(shares, name=name)


def placebo_table(repeats: int, mapper) -> tuple[pd.DataFrame, bool]:
    """A row for each column and one for their mean; and whether the targets are met."""
    table = pd.DataFrame(mapper(false_positives, COLUMNS, [repeats] * len(COLUMNS)))
    on_average, for_any = np.transpose(list(DESIGNS.values()))
    met = bool(np.all(table.mean() <= on_average) and np.all(table.max() <= for_any))
    table.loc["mean"] = table.mean()
    table.columns = [f"{rows:,} rows, {share:.0%} in one arm" for rows, share in DESIGNS]
    return table, met


def _true_models() -> Iterator[tuple[int, int, float, float]]:
    """Rows, covariates, the mean count and theta."""
    for rows, covariates in ((50, 1), (200, 1), (200, 10), (2000, 1), (2000, 50)):
        for mean, theta in ((0.3, np.inf), (5, np.inf), (5, 1)):
            yield rows, covariates, mean, theta


def _widening(model: tuple[int, int, float, float], repeats: int) -> float:
    rows, covariates, mean, theta = model
    ratios = []
    # Widths vary more where rows are few, so those get more repeats.
    for seed in range(repeats * max(1, 500 // rows)):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.standard_normal((rows, covariates))).add_prefix("x")
        table["x0"] = np.arange(rows) % 2
        rates = mean * np.exp(table @ rng.normal(0, 0.3 / np.sqrt(covariates), covariates))
        table["y"] = rng.poisson(rates if theta == np.inf else rng.gamma(theta, rates / theta))
        default, own = (
            cb.regress("y ~ .", table, errors=errors, seed=seed).summary()[1 : 1 + covariates]
            for errors in ("auto", "model")
        )
        widths = (default["upper"] - default["lower"]) / (own["upper"] - own["lower"])
        ratios.append(widths.mean())
    return float(np.mean(ratios))


def widening_table(repeats: int, mapper) -> tuple[pd.DataFrame, bool]:
    """Under a true model, the default intervals' mean width over that of the model's own."""
    models = list(_true_models())
    ratios = pd.Series(mapper(_widening, models, [repeats] * len(models)))
    sizes = [f"{rows:,} × {covariates}" for rows, covariates, _, _ in models]
    counts = [f"mean {mean}, theta {theta}" for _, _, mean, theta in models]
    table = ratios.groupby([sizes, counts], sort=False).mean().unstack(sort=False)
    return table - 1, bool(ratios.max() <= MOST_WIDENING)
