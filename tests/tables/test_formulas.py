import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import countbayes as cb
from countbayes.regression.data.design import from_pieces
from countbayes.tables.formulas.encoding import Encoder
from countbayes.tables.formulas.formula import parse

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": rng.poisson(3, 200),
        "x": rng.normal(size=200),
        "z": rng.uniform(1, 2, 200),
        "a": rng.choice(["p", "q", "r"], 200),
        "b": pd.Categorical(rng.choice(["low", "high"], 200), ["low", "high"]),
        "k": rng.integers(0, 40, 200),
    }
)
FACTORS = [
    "x",
    "a",
    "b",
    "log(z)",
    "C(k)",
    "poly(z, 2)",
    "bs(x, df=4)",
    "cr(z, df=3)",
    "scale(z)",
    "I(x ** 2)",
    "C(a, contr.sum)",
    "C(a, contr.treatment('q'))",
]


def mle(formula, table):
    return cb.regress(formula, table, family="poisson", method="mle")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from(FACTORS), min_size=1, max_size=3, unique=True),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(":*"),
    st.sampled_from("01"),
)
def test_columns_match_formulaic(terms, operator, intercept):
    text = f"y ~ {intercept} + " + " + ".join(map(operator.join, terms))
    wanted = formulaic.model_matrix(text, TABLE).rhs
    names, pieces = Encoder(parse(text, list(TABLE), response=True)).encode(TABLE)
    assert names == list(wanted.columns)
    np.testing.assert_allclose(
        from_pieces(pieces, 200, len(names)).times(np.eye(len(names))), wanted, atol=1e-12
    )


def test_any_subset_of_new_rows_predicts_the_same():
    fit = mle("y ~ bs(x, df=4) * b + poly(z, 2) + a", TABLE)
    subset = TABLE[TABLE["a"] == "r"][::-1].astype({"b": str})
    np.testing.assert_allclose(fit.expected(subset), fit.expected().loc[subset.index])


def test_an_unseen_level_is_named():
    with pytest.raises(cb.InputError, match="'zzz' in row 0"):
        mle("y ~ a", TABLE).predict({"a": ["zzz"]})


@pytest.mark.parametrize("name", ["site type", "site.type", "2nd", "a-b"])
def test_awkward_names_work_back_quoted(name):
    table = TABLE.rename(columns={"z": name})
    assert (
        mle(f"y ~ `{name}` + log(`{name}`)", table).log_likelihood
        == mle("y ~ z + log(z)", TABLE).log_likelihood
    )
    if name in ("site type", "a-b"):  # the others are unambiguous without quotes
        with pytest.raises(cb.InputError, match=f"`{name}`"):
            mle(f"y ~ {name}", table)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ rng", "no column 'rng'"),
        ("y ~ X", "Did you mean 'x'"),
        ("y ~ print(x)", "cannot call 'print'"),
        ("y ~ np.save('f', x)", "cannot call"),
        ("y ~ I(x.sum())", "cannot call"),
        ("y ~ I(x[0])", "cannot use"),
        ("y ~ log(x, z)", "number of arguments"),
        ("y ~ log(k)", "-inf in row"),
        ("y ~ x | z", "zeros="),
        ("~ x", "count ~"),
        ("y + x ~ z", "one column"),
        ("y ~ (x", "Cannot read"),
        ("y ~ (x + z + a)**30", "limit"),
        ("y ~ poly(x, 100000)", "limit"),
    ],
)
def test_bad_formulas_are_refused(formula, message):
    with pytest.raises(cb.InputError, match=message):
        mle(formula, TABLE)


def test_one_dirty_cell_does_not_turn_a_number_into_a_factor():
    table = TABLE.astype({"z": str})
    table.loc[5, "z"] = "1.2x"
    with pytest.raises(cb.InputError, match=r"'z' has '1.2x' in row 5"):
        mle("y ~ z", table)


def test_the_dot_leaves_out_exposure_and_offsets():
    assert cb.regress(
        "y ~ . + offset(x)",
        TABLE[["y", "x", "z", "k"]],
        exposure="z",
        family="poisson",
        method="mle",
    ).names == ["Intercept", "k"]


@pytest.mark.parametrize("library", [dict, pl.DataFrame, pa.table])
def test_other_tables_give_the_same_fit(library):
    columns = {name: TABLE[name].tolist() for name in "yxa"}
    pd.testing.assert_frame_equal(
        mle("y ~ x + a", library(columns)).summary(), mle("y ~ x + a", TABLE).summary()
    )
