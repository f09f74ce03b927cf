"""`cut` in formulas."""

import numpy as np
import pandas as pd
import pytest

import countbayes as cb
from countbayes.tables.formulas.expressions import evaluate


@pytest.mark.parametrize("right", [True, False])
def test_bands_are_those_of_pandas_with_open_ends(right):
    rng = np.random.default_rng(0)
    for _ in range(20):
        breaks = np.unique(rng.integers(-9, 9, 4)).tolist()
        frame = pd.DataFrame({"x": rng.integers(-12, 12, 50)})
        found = evaluate(f"cut(x, {breaks}, right={right})", frame, {})
        wanted = pd.cut(frame["x"], [-np.inf, *breaks, np.inf], right=right)
        assert list(found.cat.codes) == list(wanted.cat.codes)


@pytest.mark.parametrize(
    ("term", "names"),
    [
        ("cut(x, [9, 100])", ["up to 9", "over 9 to 100", "over 100"]),
        ("cut(x, [9, 100], right=False)", ["under 9", "9 to under 100", "100 and over"]),
        ("cut(x, [0, 9, 100, 999], labels=['z', 'a', 'm'])", ["z", "a", "m"]),
        ("cut(day, ['2020-01-02'])", ["up to 2020-01-02", "over 2020-01-02"]),
    ],
)
def test_levels_have_plain_names_in_their_order(term, names):
    rows = {"y": [1, 2, 3], "x": [5, 50, 500], "day": pd.date_range("2020", periods=3)}
    fit = cb.regress(f"y ~ 0 + {term}", rows, family="poisson", method="mle")
    assert [name.removeprefix(term)[1:-1] for name in fit.names] == names
    assert set(fit.columns.values()) == {"any"}  # a file's cells are read as numbers


@pytest.mark.parametrize(
    "term", ["cut(x, 3)", "cut(x, [2, 1])", "cut(x, ['a'])", "cut(x, [1], labels=['a'])", "cut()"]
)
def test_bad_arguments_are_explained(term):
    with pytest.raises(cb.InputError, match=r"cut\(\) needs"):
        cb.regress(f"y ~ {term}", {"y": [1, 2, 3], "x": [1, 2, 3]})
