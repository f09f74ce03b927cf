"""A column of dates counts the same days in every form."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from countbayes.tables.dates import as_days
from countbayes.tables.frames import as_frame

DATES = [datetime.date(1969, 12, 31), None, datetime.date(2024, 3, 1)]
DAYS = [-1, np.nan, 19_783]
STAMPS = pd.Series(pd.to_datetime(DATES))
FORMS = {
    **{unit: STAMPS.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")},
    "zone": STAMPS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "objects": pd.Series(DATES),
    "timestamp objects": STAMPS.astype(object),
    "periods": STAMPS.dt.to_period("D"),
    "period objects": STAMPS.dt.to_period("D").astype(object),
    "arrow date32": pd.Series(DATES, dtype=pd.ArrowDtype(pa.date32())),
    "arrow date64": pd.Series(DATES, dtype=pd.ArrowDtype(pa.date64())),
    "arrow timestamps": STAMPS.astype(pd.ArrowDtype(pa.timestamp("ms"))),
    "arrow table": as_frame(pa.table({"day": DATES}))["day"],
    "arrow periods": as_frame(pa.table({"day": STAMPS.dt.to_period("D")}))["day"],
    "polars": as_frame(pl.DataFrame({"day": DATES}))["day"],
    "text": pd.Series(["1969-12-31", None, "2024-03-01"]),
    "arrow text": pd.Series(["1969-12-31", None, "2024-03-01"], dtype=pd.ArrowDtype(pa.string())),
    "untidy text": pd.Series([" 1969-12-31T00:00Z", "", "2024-03-01 09:00:00+09:00"], dtype=object),
    "durations": pd.Series(pd.to_timedelta(DAYS, unit="D")),
    "duration objects": pd.Series(pd.to_timedelta(DAYS, unit="D")).astype(object),
    "arrow durations": pd.Series(pd.to_timedelta(DAYS, unit="D"), dtype="duration[s][pyarrow]"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_days(form):
    np.testing.assert_array_equal(as_days(FORMS[form].set_axis([7, 7, 2])), DAYS)


def test_times_give_fractions_and_months_their_first_day():
    assert as_days(pd.Series(["1970-01-02T06:00", "1970-01-03"])).tolist() == [1.25, 2]
    assert as_days(pd.Series(pd.period_range("1970-01", periods=2, freq="M"))).tolist() == [0, 31]


def test_a_date_far_from_today():
    far = datetime.date(9999, 12, 31)
    days = (far - datetime.date(1970, 1, 1)).days
    assert as_days(pd.Series(np.array([far], "datetime64[s]"))).tolist() == [days]


@pytest.mark.parametrize(
    "values",
    [
        [20240102, 20240103],
        [True, False],
        ["north", "south"],
        ["20240102", "20240103"],
        ["2010-11", "2011-12"],
        ["13/01/2024"],
        ["2024-01-02", "2024-13-02"],
        ["2024-01-02"] * 100 + ["unknown"],
        [None] * 100 + [[1]],
        [None, None],
        pd.Categorical(STAMPS),
        pd.Categorical(["2024-01-02"]),
        pd.interval_range(0, 3),
        [],
    ],
    ids=lambda values: str(values[-1:]),
)
def test_other_columns_hold_no_days(values):
    assert as_days(pd.Series(values)) is None
