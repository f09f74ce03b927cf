"""Tables of other libraries arrive in pandas with the same values."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import countbayes as cb
from countbayes.tables.frames import as_frame, column_names

IDS = [2**60 + 1, 2**60 + 2, None, 2**60 + 3]
LEVELS = ["low", "mid", "high"]
RISK = pd.Categorical(["high", "low", None, "mid"], LEVELS, ordered=True)
NESTED = {"y": [1, 2, 3], "extra": [{"a": 1}, {"a": 2}, {"a": 3}], "^x$": [0.5, 1.0, 2.0]}
TABLES = {"polars": pl.DataFrame, "lazy": pl.LazyFrame, "arrow": pa.table}


@pytest.mark.parametrize(
    "data",
    [
        *(make({"id": IDS}) for make in TABLES.values()),
        *({"id": make(IDS)} for make in (list, pl.Series, pa.array)),
        pl.DataFrame({"id": pl.Series(IDS, dtype=pl.UInt64)}),
    ],
)
def test_long_ids_keep_their_digits_beside_a_gap(data):
    assert as_frame(data)["id"].tolist() == [*IDS[:2], pd.NA, IDS[3]]


def test_long_ids_are_distinct_levels():
    data = pl.DataFrame({"id": IDS, "y": [2, 4, 5, 16]})
    with pytest.warns(cb.FitWarning, match="1 row dropped"):
        fit = cb.regress("y ~ 0 + C(id)", data, family="poisson", method="mle")
    np.testing.assert_allclose(fit.rate_ratios()["estimate"], [2, 4, 16])


@pytest.mark.parametrize(
    "data",
    [
        pa.table({"risk": pa.array(RISK)}),
        pa.table({"risk": pa.chunked_array([pa.array(RISK[:1]), pa.array(RISK[1:])])}),
        pa.table({"risk": pa.array(RISK)}).to_pandas(types_mapper=pd.ArrowDtype),
        pl.LazyFrame({"risk": ["high", "low", None, "mid"]}, {"risk": pl.Enum(LEVELS)}),
        {"risk": pa.array(RISK)},
    ],
)
def test_ordered_levels_keep_their_order(data):
    risk = as_frame(data)["risk"]
    assert list(risk.cat.categories) == LEVELS
    assert (risk >= "mid").tolist() == [True, False, False, True]


@pytest.mark.parametrize("make", TABLES.values())
def test_booleans_and_time_zones_survive(make):
    noon = pd.Timestamp("2024-01-02 12:00", tz="Asia/Tokyo").to_pydatetime()
    frame = as_frame(make({"ok": [True, None], "at": [noon, None]}))
    assert frame["ok"].tolist() == [True, pd.NA]
    assert str(frame["at"][0]) == "2024-01-02 12:00:00+09:00"


@pytest.mark.parametrize("make", [*TABLES.values(), dict])
def test_only_the_wanted_columns_are_converted(make):
    data = make(NESTED)
    assert column_names(data) == ["y", "extra", "^x$"]
    frame = as_frame(data, iter(["^x$", "absent", "y"]))
    assert frame.to_dict("list") == {"y": [1, 2, 3], "^x$": [0.5, 1.0, 2.0]}
    assert as_frame(data, []).shape == (3, 0)


@pytest.mark.parametrize("make", TABLES.values())
def test_a_used_struct_is_refused_by_name(make):
    with pytest.raises(cb.InputError, match="'extra' has the type Struct"):
        as_frame(make(NESTED), ["extra"])


def test_a_lazy_column_that_is_not_wanted_is_never_computed():
    lazy = pl.LazyFrame({"y": [1, 2], "word": ["a", "b"]}).with_columns(pl.col("word").cast(int))
    assert column_names(lazy) == ["y", "word"]
    assert as_frame(lazy, ["y"])["y"].tolist() == [1, 2]


def test_a_pandas_frame_is_not_copied():
    frame = pd.DataFrame({"y": [1], "day": [datetime.date(2024, 1, 2)]})
    assert as_frame(frame, ["y"]) is frame
    assert column_names(frame.set_axis([0, 1], axis=1)) == ["0", "1"]


def test_a_constant_is_repeated_over_the_rows_of_an_unwanted_column():
    assert as_frame({"x": 2, "other": [1, 2, 3]}, ["x"])["x"].tolist() == [2, 2, 2]


@pytest.mark.parametrize("convert", [as_frame, column_names])
def test_what_is_no_table_is_refused(convert):
    with pytest.raises(cb.InputError, match="not list"):
        convert([1, 2])
    with pytest.raises(cb.InputError, match="More than one column is named 'a'"):
        convert(pa.table([[1], [2]], ["a", "a"]))
