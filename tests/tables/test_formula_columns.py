"""Names, booleans, orders, dates and splines in formulas."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import countbayes as cb

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": rng.poisson(3, 240),
        "x": rng.uniform(1, 2, 240),
        "z": rng.uniform(1, 2, 240),
        "b": rng.random(240) < 0.5,
        "g": rng.choice(list("pqr"), 240),
        "month": np.arange(240) % 12 + 1,
    }
)


def mle(formula, table=TABLE, **options):
    return cb.regress(formula, table, family="poisson", method="mle", **options)


RISKS = pd.Categorical(np.repeat(["low", "mid", "high"], 2), ["low", "mid", "high"], ordered=True)


@pytest.mark.parametrize("library", [pd.DataFrame, pa.table])
@pytest.mark.parametrize("comparison", ["risk >= 'mid'", "'low' < risk"])
def test_a_comparison_follows_the_order_of_levels(library, comparison, tmp_path):
    table = library(pd.DataFrame({"y": [1, 2, 3, 10, 12, 20], "risk": RISKS}))
    fit = mle(f"y ~ I({comparison})", table)
    assert fit.summary()["estimate"].iloc[1] == pytest.approx(2.014903, abs=1e-6)
    cb.save(fit, tmp_path / "fit")
    as_text = cb.load(tmp_path / "fit").expected({"risk": ["high", "low"]})
    np.testing.assert_allclose(as_text["estimate"], [11.25, 1.5])
    with pytest.raises(cb.InputError, match="Did you mean 'mid'"):
        mle("y ~ I(risk >= 'Mid')", table)


@pytest.mark.parametrize(
    "name",
    [
        "Treatment",
        "Sum",
        "class",
        "lambda",
        "pi",
        "C",
        "log",
        "µg",
        "1",
        "a:b",
        "it's",
        "a`b",
        "x ~ (",
        "True",
        ".",
    ],
)
def test_any_column_name_works(name):
    table = TABLE[["y", "z"]].rename(columns={"z": name})
    quoted = "`" + name.replace("`", "\\`") + "`"
    wanted = mle("y ~ z + log(z) + C(z > 1.5)").log_likelihood
    for plain in (quoted, "."):
        fit = mle(f"y ~ {plain} + log({quoted}) + C({quoted} > 1.5)", table)
        assert fit.names[1] == name and fit.log_likelihood == pytest.approx(wanted)
        np.testing.assert_allclose(fit.expected(table), fit.expected())


@pytest.mark.parametrize("name", ["Intercept", "theta"])
def test_a_column_may_not_hide_a_parameter(name):
    table = TABLE.rename(columns={"z": name})
    fit = cb.regress(f"y ~ {name}", table, family="negative_binomial", method="laplace")
    assert fit.names == ["Intercept", f"`{name}`", "theta"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("I(x^2)", "I(x**2)"),
        ("I((x - 1)^2 + z)", "I((x - 1)**2 + z)"),
        ("sin(2 * pi * month / 12)", "sin(2 * np.pi * month / 12)"),
        ("C(g, Sum)", "C(g, contr.sum)"),
    ],
)
def test_rs_spellings(written, meant):
    np.testing.assert_allclose(mle(f"y ~ {written}").summary(), mle(f"y ~ {meant}").summary())


@pytest.mark.parametrize("terms", ["{}", "0 + {}", "{}:x", "{} * x", "{}:g", "x + {}:x"])
def test_a_boolean_is_a_factor(terms):
    fit, wanted = mle("y ~ " + terms.format("b")), mle("y ~ " + terms.format("C(b)"))
    np.testing.assert_allclose(fit.summary(), wanted.summary(), atol=1e-9)
    np.testing.assert_allclose(fit.expected(TABLE.astype({"b": int})), wanted.expected())


DAYS = pd.date_range("2020-01-01", periods=240)


@pytest.mark.parametrize("day", [DAYS, DAYS.date, DAYS.strftime("%Y-%m-%d"), DAYS.as_unit("s")])
def test_a_date_is_a_number_of_days(day):
    table = TABLE.assign(day=day, n=np.arange(240) + 18_262)
    fit = mle("y ~ day + I(day >= '2020-03-01')", table)
    np.testing.assert_allclose(fit.summary(), mle("y ~ n + I(n >= 18322)", table).summary())
    assert len(mle("y ~ C(day)", table[:5].assign(y=1)).names) == 5


@pytest.mark.parametrize(
    "terms",
    [
        "cr(x, df=5) + cr(z, df=4)",
        "cc(x, df=4) + g",
        "g * cr(x, df=3)",
        "0 + cr(x, df=4) + g",
        "bs(x, df=5, include_intercept=True)",
    ],
)
def test_no_spline_repeats_the_intercept(terms):
    fit = mle(f"y ~ {terms}")
    assert fit.summary()["sd"].max() < 2
    assert fit.expected()["estimate"].sum() == pytest.approx(TABLE["y"].sum())


@pytest.mark.parametrize(
    ("call", "period"), [("cc(month, df=6)", 12), ("cc(month, df=4, period=6.5)", 6.5)]
)
def test_a_cycle_has_its_period(call, period):
    fit = mle(f"y ~ {call}")
    first, again, last = fit.expected({"month": [1, 1 + period, 12]})["estimate"]
    assert again == pytest.approx(first) and last != pytest.approx(first)


def test_a_spline_goes_on_as_a_straight_line():
    fit, top = mle("y ~ bs(x, df=5)"), TABLE["x"].max()
    with pytest.warns(cb.FitWarning, match="2 of the rows. The first is row 2"):
        logs = np.log(fit.expected({"x": [top - 1e-4, top, top + 1, top + 2]})["estimate"])
    np.testing.assert_allclose(np.diff(logs) / [1e-4, 1, 1], logs[3] - logs[2], rtol=0.01)


def test_an_unseen_level_leaves_the_other_rows_scored():
    fit = mle("y ~ g + C(month)")
    new = pd.DataFrame({"g": ["p", "new", "q", None], "month": [1, 2, 13, 3]})
    with pytest.warns(cb.FitWarning) as caught:
        found = fit.expected(new)
    assert [
        "'new' in row 1" in str(caught[0].message),
        "13 in row 2" in str(caught[1].message),
    ] == [True] * 2
    np.testing.assert_allclose(found[:1], fit.expected(new[:1]))
    assert found[1:].isna().all(axis=None)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, dict])
def test_a_matrix_finds_named_columns_by_name(library):
    def columns(names):
        return library({name: TABLE[name].to_numpy() for name in names})

    fit = cb.regress_matrix(columns("xz"), TABLE["y"], family="poisson", method="mle")
    assert fit.names == ["x", "z"]
    np.testing.assert_allclose(fit.expected(columns("zyx")), fit.expected())


def test_only_the_used_columns_are_read():
    table = pl.DataFrame(TABLE[["y", "x"]]).with_columns(extra=pl.struct("y", "x")).lazy()
    fit = mle("y ~ x", table)
    np.testing.assert_allclose(fit.expected(table), mle("y ~ x").expected())
    assert fit.check().summary()["passed"].all()


def test_dates_in_another_spelling_do_not_become_a_factor():
    with pytest.raises(cb.InputError, match="to_datetime"):
        mle("y ~ day", TABLE.assign(day=DAYS.strftime("%d/%m/%Y")))
