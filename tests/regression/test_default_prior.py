"""The default prior is weak, and the same, however the columns were made."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import countbayes as cb


def table(rows=150, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "z": rng.integers(0, 3, rows),
            "d": rng.integers(0, 2, rows),
            "g": rng.choice(list("abc"), rows, p=[0.6, 0.3, 0.1]),
        }
    )
    rate = np.exp(0.5 + 0.4 * frame["x"] - 0.2 * frame["x"] ** 2 + 0.3 * frame["d"] * frame["x"])
    return frame.assign(y=rng.poisson(rate * rng.gamma(3, 1 / 3, rows)))


def means(formula, rows, **options):
    return cb.regress(formula, rows, method="laplace", **options).expected().to_numpy()


HIERARCHICAL = [
    "x * z",
    "x * d",
    "x * g",
    "d * z * x",
    "d * g",
    "g + g:x",
    "0 + g + g:x",
    "x + I(x**2) + z + I(z**2)",
    "x + I(x**2) + I(x**3)",
    "(x + I(x**2)) * g",
    "x * z * g",
    "x + d + I(x * d)",
]
SHIFTS = st.sampled_from([0, -1, 7.5, 2000])
SCALES = st.sampled_from([1, -1, 1e-3, 365])


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.sampled_from(HIERARCHICAL),
    st.sampled_from("xzd"),
    SHIFTS,
    SCALES,
    st.sampled_from([150, 9000]),
)
def test_shifting_or_rescaling_a_column_leaves_the_means_unchanged(terms, name, shift, scale, rows):
    frame = table(rows)
    moved = frame.assign(**{name: (frame[name] + shift) * scale})
    np.testing.assert_allclose(
        means(f"y ~ {terms}", moved), means(f"y ~ {terms}", frame), rtol=2e-4
    )


@pytest.mark.parametrize(
    "options",
    [
        {"family": "zero_inflated_poisson", "zeros": "~ x * d"},
        {"family": "hurdle_poisson", "zeros": "~ x + I(x**2)"},
        {"dispersion": "~ x * g"},
    ],
)
def test_so_does_the_prior_of_the_zeros_and_the_dispersion(options):
    frame = table()
    moved = frame.assign(x=frame["x"] + 2000)
    np.testing.assert_allclose(
        means("y ~ x", moved, **options), means("y ~ x", frame, **options), rtol=1e-5
    )


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, sparse.csr_array])
def test_a_product_made_by_hand_is_as_good_as_the_formulas(form):
    frame = table().assign(d=lambda t: t["d"] * (t["z"] > 0))
    year = frame["x"] + 2000
    design = pd.DataFrame({"one": 1, "year": year, "d": frame["d"], "both": year * frame["d"]})
    fit = cb.regress_matrix(form(design), frame["y"], method="laplace")
    np.testing.assert_allclose(fit.expected(), means("y ~ x * d", frame), rtol=1e-5)


def test_neither_the_order_of_terms_nor_the_reference_level_matters():
    frame = table(40)
    wanted = means("y ~ x + z + g + x:z", frame)
    for terms in ("z:x + g + z + x", "x * z + C(g, contr.treatment('c'))", "0 + g + x * z"):
        np.testing.assert_allclose(means(f"y ~ {terms}", frame), wanted, rtol=1e-6)
    np.testing.assert_allclose(means("y ~ x * z + C(g, contr.sum)", frame), wanted, rtol=1e-6)


def test_a_trend_that_differs_by_group_is_kept(data):
    fit = cb.regress("docvis ~ year * female", pd.read_csv(data / "rwm5yr.csv.gz"), errors="model")
    row = fit.summary().loc["year:female", ["estimate", "lower", "upper"]]
    np.testing.assert_allclose(row, [-0.049, -0.080, -0.017], atol=0.001)


@pytest.mark.parametrize("method", ["auto", "mle"])
@pytest.mark.parametrize("cube", ["", " + I(year**3)"])
def test_a_curve_in_calendar_years_is_kept(method, cube):
    rng = np.random.default_rng(1)
    year = rng.integers(2000, 2021, 2000)
    rows = {"year": year, "y": rng.poisson(np.exp(1 - 0.005 * (year - 2010) ** 2))}
    fit = cb.regress("y ~ year + I(year**2)" + cube, rows, method=method, seed=1)
    assert fit.family == "poisson"
    wanted = cb.regress(f"y ~ poly(year, {2 + bool(cube)})", rows, family="poisson", method="mle")
    np.testing.assert_allclose(fit.expected()["estimate"], wanted.expected()["estimate"], rtol=2e-3)
    if not cube:
        assert fit.summary().loc["I(year ** 2)", "estimate"] == pytest.approx(-0.005, abs=0.0015)


def test_a_rare_level_without_events_keeps_a_plausible_rate():
    rows = pd.DataFrame({"y": np.arange(5000) % 3, "rare": np.arange(5000) == 0})
    for terms in ("rare", "C(rare)"):
        row = cb.regress(f"y ~ {terms}", rows, family="poisson", seed=1).summary().iloc[1]
        assert -3 < row["estimate"] < -1 and row["sd"] < 2.5


def test_more_columns_than_rows_still_predict_sanely():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(60, 30))).add_prefix("x").assign(y=rng.poisson(3, 60))
    fit = cb.regress("y ~ .", rows[:30], family="poisson", method="laplace")
    assert np.median(np.abs(np.log(fit.expected(rows[30:])["estimate"] / 3))) < 3


@pytest.mark.parametrize("family", ["hurdle_poisson", "zero_inflated_poisson"])
@pytest.mark.parametrize("seed", [1, 2])
def test_the_priors_tail_does_not_drive_a_mean(family, seed):
    counts = [0, 0, 2, 3, 1, 4, 2, 5, *[0] * 8, 0, 3, 6, 2, 0, 4, 7, 0]
    rows = {"y": counts, "g": np.repeat(list("abc"), 8)}
    fit = cb.regress("y ~ g", rows, family=family, zeros="~ g", seed=seed)
    assert fit.expected({"g": ["b"]})["estimate"].iloc[0] < 1.1
    assert fit.predict({"g": ["b"]}).mean()[0] < 1.1


def test_a_labelled_prior_is_read_by_label():
    frame = table()
    first = cb.regress("y ~ x + d", frame, method="laplace")
    prior = cb.priors.Normal(mean=first.summary().estimate, cov=first.covariance)
    same, reordered = (
        cb.regress(f"y ~ {terms}", frame, family="poisson", prior=prior, method="laplace").summary()
        for terms in ("x + d", "d + x")
    )
    np.testing.assert_allclose(reordered.loc[same.index], same)
    with pytest.raises(cb.InputError, match="lacks 'z'"):
        cb.regress("y ~ x + z", frame, prior=prior)
