"""How much the score varies in the data: the middle, or meat, of a sandwich covariance."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_limit
from countbayes.inference.chains import MAX_STORED_VALUES
from countbayes.numerics import Array
from countbayes.numerics.threads import threaded_sum
from countbayes.regression.data.dependence import Clustered, Serial, column_name, time_steps
from countbayes.regression.data.design import membership
from countbayes.regression.model.likelihood import Likelihood

# A row that fits itself has no residual to correct.
_HIGHEST_LEVERAGE = 1 - 1e-6
# The default number of lags is this times √times (Lazarus, Lewis, Stock and Watson 2018).
_LAGS_FACTOR = 1.3


class RowSums(NamedTuple):
    """Over independent rows. The matrices cover all parameters."""

    meat: Array
    noise: Array
    """a' noise a is the chance variance of meat · a if the model is right, in white coordinates."""
    information: Array
    """The mean's own; zero where the mean is the only predictor that counts."""
    pearson: Array
    """Of the mean's scores: their squares, the variance that the model gives them, and the chance
    variance of those squares."""


def row_sums(
    likelihood: Likelihood, point: Array, root: Array, used: list[int], is_sampled: bool
) -> RowSums:
    """The sums at `point` for the predictors `used`, with leverages from the covariance `root`.

    A weight stands for repeated rows or, if `is_sampled`, for the size of one row.
    """
    designs = likelihood.designs
    parts = likelihood.parts
    variances = {i: designs[i].variances(root[parts[i]]) for i in used}
    pairs = list(combinations_with_replacement(used, 2))
    places = [*pairs, *((i, i) for i in used), *([(0, 0)] if len(used) > 1 else [])]

    def block(rows: slice) -> list[Any]:
        some = likelihood.block(rows)
        predictors = some.predictors(point)
        weights = some.row_weights
        size = weights if is_sampled else 1.0
        jet = some.row_jet(predictors, 2, used)
        spreads = {i: variances[i](some.designs[i]) for i in used}
        information = -jet.second[0][0].clip(max=0)
        leverage = np.minimum(size * information * spreads[0], _HIGHEST_LEVERAGE)
        scores = [jet.first[0] / np.sqrt(1 - leverage), *jet.first[1:]]
        kurtosis = some.family.components(predictors).kurtosis()
        # The variance of a squared score: the model's for the mean, and as observed for the rest.
        chances = [np.nan_to_num(information**2 * (kurtosis - 1), posinf=0)]
        chances += [score**4 for score in scores[1:]]
        once = weights * size
        twice = weights * size**3
        factors = [once * scores[i] * scores[j] for i, j in pairs]
        factors += [twice * chances[i] * spreads[i] for i in used]
        factors.append(weights * information)
        sums = [np.array([once @ scores[0] ** 2, once @ information, twice @ chances[0]])]
        for (i, j), factor in zip(places, factors, strict=False):
            sums += some.designs[j].raw_gram(factor, some.designs[i])
        return sums

    pearson, *quarters = threaded_sum(block, designs[0].blocks)
    matrices = np.zeros((3, len(point), len(point)))
    owners = [0] * len(pairs) + [1] * len(used) + [2]
    for k, ((i, j), owner) in enumerate(zip(places, owners, strict=False)):
        gram = designs[j].code_gram(quarters[4 * k : 4 * k + 4], designs[i])
        matrices[owner, parts[j], parts[i]] = gram
        matrices[owner, parts[i], parts[j]] = gram.T
    return RowSums(*matrices, pearson)  # type: ignore[call-arg]


def cell_codes(keys: list[Any]) -> tuple[Array, pd.Index]:
    """Each row's combination of the `keys`, and the distinct combinations."""
    codes, labels = pd.factorize(keys[0])
    if len(keys) == 1:
        return codes, pd.Index(np.asarray(labels))
    second_codes, second = pd.factorize(keys[1])
    codes, pairs = pd.factorize(codes * len(second) + second_codes)
    outer, inner = np.divmod(pairs, len(second))
    return codes, pd.MultiIndex.from_arrays([np.asarray(labels)[outer], np.asarray(second)[inner]])


def cell_sums(likelihood: Likelihood, point: Array, used: list[int], codes: Array) -> Array:
    """The score of the predictors `used`, summed over the rows of each code: (code, parameter)."""
    count = int(codes.max(initial=-1)) + 1
    way_out = "Use coarser clusters or times, or fewer columns."
    check_limit("sums (clusters × parameters)", count * len(point), MAX_STORED_VALUES, way_out)
    sums = np.zeros((count, len(point)))
    for rows in likelihood.designs[0].blocks if count else ():
        some = likelihood.block(rows)
        scores = some.row_jet(some.predictors(point), 1, used).first
        present, places = np.unique(codes[rows], return_inverse=True)
        for i in used:
            members = membership(places, scores[i] * some.row_weights, len(present))
            sums[present, likelihood.parts[i]] += some.designs[i].left_product(members)
    return sums


def merged_cells(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """The sums of all partitions, by label."""
    stacked = pd.concat([part for part in parts if len(part)] or parts[:1])
    return stacked.groupby(level=list(range(stacked.index.nlevels)), sort=False).sum()


class DependentMeat(NamedTuple):
    """With the degrees of freedom of its t intervals, and words for the heading."""

    meat: Array
    df: float
    description: str


def dependent_meat(errors: Clustered | Serial, cells: pd.DataFrame) -> DependentMeat:
    """From the scores summed by cluster, by pair of clusters, or by time."""
    return _clustered(errors, cells) if isinstance(errors, Clustered) else _serial(errors, cells)


def between_clusters(sums: Array) -> Array:
    """The sandwich's middle over independent clusters, with the factor G/(G − 1)."""
    return np.asarray(sums.T @ sums * len(sums) / max(len(sums) - 1, 1))


def _clustered(errors: Clustered, cells: pd.DataFrame) -> DependentMeat:
    """Two ways add up, less their intersection (Cameron, Gelbach and Miller 2011)."""
    names = [*map(column_name, errors.columns)]
    ways = list(_ways(cells))
    for name, sums in zip(names, ways, strict=True):
        if len(sums) < 2:
            raise InputError(f"All rows have the same {name}. Clustered errors need two clusters.")
    meat = sum(map(between_clusters, ways))
    meat = meat - between_clusters(cells.to_numpy()) if len(ways) == 2 else meat
    shown = (f"{name} ({len(sums):,} clusters)" for name, sums in zip(names, ways, strict=True))
    description = f"Errors are clustered by {' and '.join(shown)}"
    return DependentMeat(np.asarray(meat), min(map(len, ways)) - 1, description)


def _ways(cells: pd.DataFrame) -> Iterator[Array]:
    if cells.index.nlevels == 1:
        yield cells.to_numpy()
    else:
        yield from (cells.groupby(level=i, sort=False).sum().to_numpy() for i in range(2))


def _serial(errors: Serial, cells: pd.DataFrame) -> DependentMeat:
    """Bartlett's weights (Newey and West 1987), as the mean square of a moving sum."""
    cells = cells.sort_index()
    name = column_name(errors.column)
    steps = time_steps(cells.index.to_numpy(float))
    sums = cells.to_numpy()
    lags = round(_LAGS_FACTOR * np.sqrt(len(sums))) if errors.lags is None else errors.lags
    if lags >= steps[-1]:
        raise InputError(
            f"Serial errors with {lags} lags need more times than the {len(sums):,} in {name}. "
            "Give fewer lags, or use cb.Clustered."
        )
    # The moving sum changes only where a time enters the window or leaves it.
    changes = np.r_[steps, steps + lags + 1]
    order = np.argsort(changes, kind="stable")
    windows = np.vstack([sums, -sums])[order].cumsum(0)[:-1]
    meat = (windows.T * np.diff(changes[order])) @ windows / (lags + 1)
    # A window of this shape holds two thirds of its length in independent information.
    df = min(len(sums) - 1, 1.5 * len(sums) / (lags + 1))
    return DependentMeat(meat, df, f"Errors allow for serial dependence along {name} ({lags} lags)")
