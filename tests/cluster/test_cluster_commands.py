"""A folder of Parquet files gives what one file of the same rows gives."""

import io
import socket

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import countbayes as cb
from countbayes.cli import cluster as connection
from countbayes.cli.app import app
from countbayes.tables.files import folder


@pytest.fixture(autouse=True)
def files(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = rows[::5].assign(name=lambda t: "n" + t.index.astype(str)).rename(columns={"t": "T"})
    table.to_parquet("one.parquet", index=False)
    (tmp_path / "many").mkdir()
    for number, part in enumerate([table[:0], *(table[i : i + 100] for i in range(0, 1200, 100))]):
        part = part.astype({"k": float}) if number == 3 else part
        part.to_parquet(f"many/part.{number}.parquet", row_group_size=40)
    (tmp_path / "many" / "_SUCCESS").touch()


def run(*arguments, status=0):
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == status, result.stderr or result.exception
    return result


def table_of(*arguments):
    return pd.read_csv(io.StringIO(run(*arguments, "--format", "csv").stdout))


@pytest.mark.parametrize(
    "options",
    [
        ["regress", "y ~ x + g + C(k)", "--exposure", "t", "--method", "mle"],
        ["shrink", "--count", "y", "--exposure", "t", "--id", "name", "--above", "2"],
        ["shrink", "--count", "y", "--id", "name", "--ranks", "--save", "fit.cb"],
        ["shrink", "--count", "y", "--adjust", "x", "--prior", "gamma"],
        ["shrink", "--count", "y", "--adjust", "g", "--by", "unit", "--prior", "gamma"],
    ],
)
def test_fits_on_a_scheduler(options, cluster):
    command, *rest = options
    found = table_of(command, "many", *rest, "--scheduler", cluster.scheduler_address)
    wanted = table_of(command, "one.parquet", *rest)
    assert set(wanted) - set(found) <= {"q_value"}
    pd.testing.assert_frame_equal(found, wanted[list(found)], rtol=1e-8)


def test_predictions_are_written_as_a_folder_or_a_file(cluster):
    run("regress", "many", "y ~ x + g", "--exposure", "t", "--method", "laplace", "--save", "m.cb")
    wanted = table_of("predict", "m.cb", "one.parquet", "--id", "name")
    score = ("predict", "m.cb", "many", "--id", "name", "--scheduler", cluster.scheduler_address)
    assert "... and more rows" in run(*score, "--out", "scores").stdout
    run(*score, "--out", "scores.csv")
    for found in (cb.read_table("scores").compute(), pd.read_csv("scores.csv")):
        assert list(found["name"]) == list(wanted["name"])
        np.testing.assert_allclose(found.drop(columns="name"), wanted.drop(columns="name"))
    assert "it exists" in run(*score, "--out", "scores", status=2).stderr


def test_sub_folders_become_columns_and_long_files_are_cut(rows, monkeypatch):
    monkeypatch.setattr(folder, "_PARTITION_ROWS", 500)
    rows.to_parquet("by_g", partition_cols=["g"], row_group_size=250)
    found = cb.read_table("by_g")
    assert found.npartitions > 8
    totals = found.groupby("g")["y"].sum().compute().to_dict()
    assert totals == rows.groupby("g")["y"].sum().to_dict()


@pytest.mark.parametrize("formula", ["y ~ dose + price", "y ~ C(day)", "y ~ risk"])
def test_keys_and_parquet_types_fit_as_from_one_file(rows, formula, cluster):
    table = pl.from_pandas(rows[:120]).select(
        "y",
        dose=pl.col("k") / 2,
        price=pl.col("t").cast(pl.Decimal(9, 2)),
        day=(19_000 + pl.col("w")).cast(pl.Date),
        risk=pl.Series(["mid", "high", "low"] * 40, dtype=pl.Enum(["low", "mid", "high"])),
    )
    table.write_parquet("typed.parquet")
    pq.write_to_dataset(pq.read_table("typed.parquet"), "typed", partition_cols=["dose", "day"])
    model = (formula, "--family", "poisson", "--method", "mle")
    found = table_of("regress", "typed", *model, "--scheduler", cluster.scheduler_address)
    pd.testing.assert_frame_equal(found, table_of("regress", "typed.parquet", *model), rtol=1e-8)
    assert len(found) <= 4


def test_bad_input_leaves_nothing_behind(tmp_path, monkeypatch):
    def error(*arguments):
        return run(*arguments, status=2).stderr

    monkeypatch.setattr(connection, "_PATIENCE", 0.2)
    shrink = ("shrink", "many", "--count", "y")
    with socket.socket() as reserved:  # bound, so that nothing else listens there
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert "Cannot reach" in error(*shrink, "--scheduler", address)
    assert "is no folder" in error("shrink", "one.parquet", "--count", "y", "--scheduler", "a")
    assert "inside the input folder" in error(*shrink, "--out", "many/rates.parquet")
    assert "Did you mean 'year'" in error(*shrink, "--exposure", "years")
    run("regress", "one.parquet", "y ~ g", "--method", "mle", "--save", "m.cb")
    pd.DataFrame({"g": ["new"]}).to_parquet("many/part.99.parquet")
    assert "'new' in row 1201" in error("predict", "m.cb", "many", "--out", "scores")
    assert {path.name for path in tmp_path.iterdir()} == {"many", "one.parquet", "m.cb"}
    (tmp_path / "many" / "notes.txt").write_text("not a table")
    assert "notes.txt" in error(*shrink)
    (tmp_path / "empty").mkdir()
    assert "holds no rows" in error("shrink", "empty", "--count", "y")


def test_the_index_that_dask_stored_is_no_covariate(rows):
    dd.from_pandas(rows[["y", "x"]][:200], 2).to_parquet("indexed")
    found = table_of("regress", "indexed", "y ~ .", "--family", "poisson", "--method", "mle")
    assert list(found["parameter"]) == ["Intercept", "x"]


def test_booleans_with_a_gap_in_one_file(rows):
    table = rows[:200].assign(b=lambda t: (t["x"] > 0).astype("boolean").mask(t.index == 150))
    dd.from_pandas(table, 2).to_parquet("gap")
    found = table_of("regress", "gap", "y ~ b", "--family", "poisson", "--method", "mle")
    wanted = cb.regress("y ~ b", table.dropna(), family="poisson", method="mle").summary()
    np.testing.assert_allclose(found["estimate"], wanted["estimate"], rtol=1e-8)


@pytest.mark.parametrize("dtype", ["Int64", "float64"])
def test_a_gap_in_one_file_does_not_split_the_units(dtype, rows):
    table = rows[:200].assign(k=lambda t: t["k"].astype(dtype).mask(t.index == 150))
    dd.from_pandas(table, 2).to_parquet("gap")
    found = table_of("shrink", "gap", "--count", "y", "--by", "k", "--prior", "gamma")
    assert list(found["k"]) == [0, 1, 2]


def test_a_gap_in_one_file_does_not_rename_the_levels(rows):
    table = rows[:200].assign(k=lambda t: t["k"].astype("Int64").mask(t.index == 150))
    dd.from_pandas(table, 2).to_parquet("gap")
    found = table_of("regress", "gap", "y ~ C(k)", "--family", "poisson", "--method", "mle")
    assert list(found["parameter"]) == ["Intercept", "C(k)[T.1]", "C(k)[T.2]"]


def test_long_ids_keep_their_digits_beside_a_gap():
    ids = pd.array([2**60 + 1, None, 2**60 + 2, 2**60 + 3], "Int64")
    dd.from_pandas(pd.DataFrame({"id": ids, "y": [1, 5, 0, 9]}), 2).to_parquet("long")
    printed = run("shrink", "long", "--count", "y", "--id", "id", "--prior", "gamma").stdout
    assert str(2**60 + 1) in printed
