"""The same rows give the same columns from text, workbooks, Parquet files and folders."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import countbayes as cb
from countbayes.tables.files.date_cells import refuse_dates_as_text
from countbayes.tables.files.reading import read_columns
from countbayes.tables.frames import is_dask
from countbayes.tables.grouping import label_text

IDS = [2**60 + 1, 2**60 + 2, None, 2**60 + 3]
DAYS = [datetime.date(2024, 1, 2), datetime.date(2024, 1, 13), None, datetime.date(2024, 12, 1)]
ISO = ["2024-01-02", "2024-01-13", None, "2024-12-01"]
LEVELS = ["low", "mid", "high"]


def read(path, others=False, **kinds):
    """As a command reads the columns that it uses."""
    options = dict.fromkeys(["separator", "decimal", "sheet"])
    table = read_columns(path, kinds, others=others, encoding="utf-8", keep_totals=False, **options)
    return table.compute() if is_dask(table) else table


def values(column):
    return [None if pd.isna(value) else value for value in column]


def write_folder(table, path):
    """Two files, of which only the second may have the gap."""
    path.mkdir()
    pq.write_table(table[:2], path / "0.parquet")
    pq.write_table(table[2:], path / "1.parquet")


WRITERS = {
    "csv": lambda table, path: pl.from_arrow(table).write_csv(path),
    "xlsx": lambda table, path: table.to_pandas().to_excel(path, index=False, engine="xlsxwriter"),
    "parquet": pq.write_table,
    "folder": write_folder,
    "keys": lambda table, path: pq.write_to_dataset(table, path, partition_cols=["x"]),
    "polars keys": lambda table, path: pl.from_arrow(table).write_parquet(path, partition_by="x"),
}


@pytest.fixture
def stored(tmp_path):
    def stored(source, x, kind="any"):
        """The column `x` after a round trip, in its first order."""
        path = tmp_path / f"{kind}.{source}"
        WRITERS[source](pa.table({"n": range(len(x)), "x": x}), path)
        return read(path, n="number", x=kind).sort_values("n")["x"]

    return stored


@pytest.fixture
def typed(tmp_path):
    def typed(cells, kind="any"):
        """The column `x` of a text file."""
        path = tmp_path / "typed.csv"
        path.write_text("n;x\n" + "".join(f"1;{cell}\n" for cell in cells))
        return read(path, x=kind)["x"]

    return typed


@pytest.mark.parametrize("kind", ["any", "category", "text"])
@pytest.mark.parametrize("source", WRITERS)
def test_long_ids_keep_their_digits(stored, source, kind):
    digits = [None if value is None else str(value) for value in IDS]
    found = stored(source, digits if source == "xlsx" else IDS, kind)
    assert [value and str(value) for value in values(found)] == digits


@pytest.mark.parametrize(
    "ids", [[2**60 + 1, 2**60 + 2], [2**63 + 1, 2**63 + 2], [-(2**60), 1 - 2**60]]
)
@pytest.mark.parametrize("after", ["", "\n1,", "\n01,"], ids=["no gap", "gap", "padded code"])
def test_long_ids_in_text_files(tmp_path, ids, after):
    (tmp_path / "ids.csv").write_text(f"n,id\n1,{ids[0]}\n1,{ids[1]}{after}\n")
    assert list(map(int, read(tmp_path / "ids.csv", id="category")["id"].dropna())) == ids


def test_ids_that_a_workbook_has_rounded_are_refused(stored):
    with pytest.raises(cb.InputError, match=r"'x' has 1\.15.* in row 3 .* formatted as text"):
        stored("xlsx", IDS, "category")


@pytest.mark.parametrize("source", WRITERS)
def test_a_gap_changes_no_label(stored, source):
    assert list(map(str, stored(source, [1, 2, None, 1], "category").dropna())) == ["1", "2", "1"]
    truths = stored(source, [True, False, None, True])
    assert list(map(str, truths.dropna())) == ["True", "False", "True"]


@pytest.mark.parametrize("source", WRITERS)
def test_dates_are_times_or_labels(stored, source):
    times = stored(source, DAYS)
    assert times.dtype == "datetime64[us]"
    assert values(times) == values(pd.to_datetime(ISO))
    assert values(stored(source, DAYS, "category")) == ISO
    assert values(stored(source, DAYS, "text")) == ISO
    with pytest.raises(cb.InputError, match=r"'x' has '2024-.* not a number"):
        stored(source, DAYS, "number")


@pytest.mark.parametrize("source", ["csv", "parquet", "folder"])
def test_times_with_a_zone_are_the_same_instants(stored, source):
    times = pd.date_range("2024-03-30 12:00", periods=4, tz="Europe/Berlin", unit="us")
    assert stored(source, times).dtype == "datetime64[us, UTC]"
    labels = stored(source, times, "category")
    assert list(labels[:2]) == ["2024-03-30 11:00:00+00:00", "2024-03-31 10:00:00+00:00"]
    assert list(labels) == list(map(label_text, times))


@pytest.mark.parametrize("source", ["parquet", "folder"])
def test_periods_count_from_their_start(stored, source):
    months = pa.array(pd.period_range("2024-01", periods=4, freq="M").array)
    assert list(stored(source, months)) == list(pd.date_range("2024-01", periods=4, freq="MS"))
    assert stored(source, months, "category").iloc[0] == "2024-01"


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d%b%Y",
     "%Y-%m-%dT%H:%M:%S", "%m/%d/%Y %I:%M %p", "%d-%m-%Y %H:%M:%S"],
)  # fmt: skip
def test_other_spellings_of_dates(typed, spelling):
    cells = [day.strftime(spelling) if day else "NA" for day in DAYS]
    assert values(typed(cells)) == values(pd.to_datetime(ISO))
    assert values(typed(cells, "category")) == ISO
    assert values(typed(cells, "text")) == cells


def test_the_time_of_day_is_kept(typed):
    found = typed(["1/13/2024 12:05 AM", "1/2/2024 12:05 PM", "1/2/2024 1:05:30 pm"], "category")
    assert list(found) == ["2024-01-13 00:05:00", "2024-01-02 12:05:00", "2024-01-02 13:05:30"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "'01/02/2024' in row 3.* day or the month .* YYYY-MM-DD"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "'01/15/2024' in row 4.* correct that cell"),
        (["1/13/45", "1/14/45"], "'1/13/45' in row 2.* century"),
        (["2024-01-02", "2024-02-30", "2024-03-01"], "'2024-02-30' in row 3"),
        (["unknown", "2024-02-03", "2024-03-01"], "'unknown' in row 2"),
    ],
)
def test_doubtful_dates_are_refused_except_as_labels(typed, cells, message):
    with pytest.raises(cb.InputError, match=message):
        typed(cells)
    assert list(typed(cells, "category")) == cells


@pytest.mark.parametrize(
    "cells",
    [["4010.1.2", "4010.1.3"], ["20-45-77", "30-96-26"], ["2010-11", "2011-12"], ["May", "June"],
     ["1.2.3", "1.2.10", "1.3.1"]],
)  # fmt: skip
def test_codes_are_not_taken_for_dates(typed, cells):
    assert list(typed(cells)) == cells
    refuse_dates_as_text(pd.Series(cells))


def test_dates_as_text_in_a_frame_are_not_taken_for_labels():
    with pytest.raises(cb.InputError, match=r"'day' holds dates as text.*to_datetime.*C\(day\)"):
        refuse_dates_as_text(pd.Series(["13/01/2024", "14/01/2024"], name="day"))


def test_a_model_of_timestamps_scores_the_labels_of_a_file(stored, tmp_path):
    data = pd.DataFrame({"x": pd.to_datetime(ISO), "y": [2, 4, 1, 8]}).dropna()
    fit = cb.regress("y ~ C(x)", data, family="poisson", method="mle")
    cb.save(fit, tmp_path / "fit.cb")
    new = stored("csv", DAYS, "category").dropna().to_frame()
    for model in (fit, cb.load(tmp_path / "fit.cb")):
        np.testing.assert_allclose(model.expected(new)["estimate"], [2, 4, 8], rtol=1e-6)


@pytest.mark.parametrize("source", ["parquet", "folder", "keys", "polars keys"])
def test_decimals_are_numbers(stored, source):
    amounts = [Decimal("0.10"), Decimal("2.50"), None, Decimal("1234.57")]
    assert values(stored(source, amounts)) == [0.1, 2.5, None, 1234.57]
    assert values(stored(source, amounts, "text")) == ["0.10", "2.50", None, "1234.57"]


@pytest.mark.parametrize("source", ["parquet", "folder"])
@pytest.mark.parametrize("first", [2**60, 10**30])
def test_decimal_ids_keep_their_digits(stored, source, first):
    ids = [first + step for step in range(4)]
    assert list(map(int, stored(source, list(map(Decimal, ids)), "category"))) == ids


@pytest.mark.parametrize("source", ["keys", "polars keys"])
def test_keys_are_read_as_cells(stored, source):
    assert values(stored(source, [0.5, 1.0, 0.5, None])) == [0.5, 1.0, 0.5, None]
    sites = ["007", "07", "a/b c", None]
    assert values(stored(source, sites, "text")) == sites
    assert values(stored(source, ["007", "07"], "category")) == ["007", "07"]


def test_a_key_alone_gives_every_row(tmp_path):
    pq.write_to_dataset(pa.table({"n": [1, 2, 3], "x": [5, 5, 6]}), tmp_path, partition_cols=["x"])
    assert list(read(tmp_path, x="number")["x"]) == [5, 5, 6]


@pytest.mark.parametrize("source", ["parquet", "folder"])
@pytest.mark.parametrize("kind", ["any", "category"])
def test_ordered_levels_keep_their_order(stored, source, kind):
    risk = pd.Categorical(["high", "high", "low", "mid"], LEVELS, ordered=True)
    assert stored(source, pa.array(risk), kind).dtype == risk.dtype


def test_a_folder_knows_the_order_of_an_enum_before_it_is_read(tmp_path):
    risk = pl.Series(["high", "low"], dtype=pl.Enum(LEVELS))
    pl.DataFrame({"risk": risk, "k": [1, 2]}).write_parquet(tmp_path, partition_by="k")
    assert (cb.read_table(tmp_path)["risk"] >= "mid").compute().tolist() == [True, False]


@pytest.mark.parametrize("source", ["parquet", "folder"])
def test_only_a_used_struct_is_refused(tmp_path, source):
    path = tmp_path / "nested"
    keys = [b"\xff", b"\xfe", b"a", b"b"]
    WRITERS[source](pa.table({"n": [1, 2, 3, 4], "x": [{"a": 1}] * 4, "key": keys}), path)
    assert list(read(path, n="number")["n"]) == [1, 2, 3, 4]
    assert read(path, x="text")["x"].iloc[0] == "{'a': 1}"
    with pytest.raises(cb.InputError, match="'x' has the type struct"):
        read(path, x="any")
    with pytest.warns(cb.FitWarning, match="'x' has the type struct.* left out"):
        assert list(read(path, others=True)["key"]) == [r"\xff", r"\xfe", "a", "b"]
