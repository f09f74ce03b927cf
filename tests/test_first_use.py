"""What a new user tries first either works, or says what to do instead."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import countbayes as cb

CLAIMS = cb.simulate.claims(2000, seed=1)
FORMULA = "claims ~ age + urban + region"


def regress(formula=FORMULA, data=CLAIMS, **options):
    defaults = {"exposure": "years", "family": "poisson", "method": "mle", "seed": 1}
    return cb.regress(formula, data, **defaults | options)


@pytest.fixture(scope="module")
def adjusted():
    return cb.shrink_adjusted(FORMULA, CLAIMS, exposure="years", prior="gamma")


def test_a_theta_without_a_mean_shows_its_median_and_an_infinite_sd():
    fit = regress(family="negative_binomial", method="mcmc")
    theta = fit.summary().loc["theta"]
    assert theta["estimate"] == pytest.approx(np.median(fit.draws[..., -1]))
    assert theta["sd"] == np.inf
    assert "theta is its median" in repr(fit)
    assert cb.plot.densities(fit, names=["theta"]).axes[0].lines


def test_a_well_known_theta_shows_its_mean_and_sd():
    data = cb.simulate.claims(2000, theta=1, seed=1)
    fit = regress(data=data, family="negative_binomial", method="mcmc")
    assert fit.summary().at["theta", "sd"] == pytest.approx(fit.draws[..., -1].std(ddof=1))
    assert "median" not in repr(fit)


def test_headings_name_groups_and_leave_out_a_missing_deviance():
    assert "Group effects: region (3 levels)" in regress("claims ~ age + (1 | region)").heading()
    assert "deviance" in repr(regress())
    assert "deviance" not in repr(regress(family="hurdle_poisson"))


@pytest.mark.parametrize(
    ("family", "advice"),
    [
        ("quasipoisson", "'negative_binomial'.*robust=True"),
        ("Quasi-Poisson", "robust=True"),
        ("nb", "mean 'negative_binomial'"),
        ("negbin", "mean 'negative_binomial'"),
        ("ZIP", "mean 'zero_inflated_poisson'"),
        ("zinb", "mean 'zero_inflated_negative_binomial'"),
        ("poison", "mean 'poisson'"),
    ],
)
def test_another_librarys_family_points_to_ours(family, advice):
    with pytest.raises(cb.InputError, match=advice):
        regress(family=family)


@pytest.mark.parametrize("method", ["mle", "laplace"])
@pytest.mark.parametrize("formula", [FORMULA, "claims ~ (1 | region)"])
def test_too_many_gaussian_draws_are_not_sent_to_laplace(formula, method):
    with pytest.raises(cb.InputError, match=r"Ask for fewer draws\.$"):
        regress(formula, method=method, draws=10**8)


@pytest.mark.parametrize("exposure", [1, CLAIMS["years"].to_numpy()[::-1]], ids=["one", "each"])
@pytest.mark.parametrize("formula", [FORMULA, "claims ~ age + (1 | region)"])
def test_the_fitted_rows_at_another_exposure(formula, exposure):
    fit = regress(formula)
    right = fit.expected(CLAIMS, exposure=exposure)
    pd.testing.assert_frame_equal(fit.expected(exposure=exposure), right)
    right = fit.predict(CLAIMS, exposure=exposure).pmf(1)
    np.testing.assert_allclose(fit.predict(exposure=exposure).pmf(1), right)


def test_a_row_fitted_without_exposure_is_not_predicted_as_zero_at_another():
    fit = cb.regress("y ~ 1", {"y": [0, 2, 4]}, exposure=[0, 1, 2], method="mle")
    np.testing.assert_allclose(fit.expected(exposure=1)["estimate"], [np.nan, 2, 2])


def test_another_exposure_needs_the_data_in_a_model_with_an_offset():
    with pytest.raises(cb.InputError, match="pass the data"):
        regress("claims ~ age + offset(urban)").predict(exposure=1)


def test_checks_say_which_passed():
    table = regress(data=cb.simulate.claims(2000, theta=0.5, seed=1)).check().summary()
    assert table["passed"].equals(table["p_value"] >= 0.01)
    assert not table.at["dispersion", "passed"]


def test_the_effect_plot_takes_a_level():
    fit = regress()
    axes = cb.plot.effect(fit, "age", level=0.5).axes[0]
    top = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(fit.effect("age", level=0.5)["upper"].max())
    assert "50%" in axes.get_ylabel()


def test_a_repeated_formula_follows_the_columns_of_its_data():
    for name in ("age", "urban"):
        fit = regress("claims ~ .", CLAIMS[["claims", "years", name]])
        assert fit.names == ["Intercept", name]


def test_adjusted_rate_ratios(adjusted):
    columns = ["estimate", "lower", "upper"]
    logs, ratios = adjusted.coefficients(level=0.8), adjusted.rate_ratios(level=0.8)
    pd.testing.assert_frame_equal(ratios[columns], np.exp(logs[columns]))
    np.testing.assert_allclose(ratios["sd"], ratios["estimate"] * logs["sd"])


def test_units_need_new_rows(adjusted):
    with pytest.raises(cb.InputError, match="units labels new rows"):
        adjusted.predict(units=[0])


def test_every_prior_offered_for_truncated_counts_works():
    counts = np.random.default_rng(0).negative_binomial(3, 0.4, 500)
    with pytest.raises(cb.InputError, match="without the zeros") as refusal:
        cb.shrink(counts[counts > 0], truncated=True, prior="npmle")
    offered = [name for name in cb.rate_priors.NAMED if repr(name) in str(refusal.value)]
    assert offered
    for name in offered:
        cb.shrink(counts[counts > 0], truncated=True, prior=name)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("claims", CLAIMS), "not as the name 'claims'"),
        ((CLAIMS["claims"], "years"), "not as the name 'years'"),
        ((sparse.eye_array(1000, format="csc"),), "shrink_columns"),
        ((np.eye(3),), "shrink_columns"),
        ((sparse.csc_array(np.ones((3, 1))),), "toarray"),
    ],
)
def test_shrink_given_the_arguments_of_another_function(arguments, advice):
    with pytest.raises(cb.InputError, match=advice):
        cb.shrink(*arguments)


def test_posterior_means_of_chosen_columns():
    counts, _ = cb.simulate.cells(60, 8, seed=1)
    fits = cb.shrink_columns(counts, counts.sum(axis=1))
    names = counts.columns[[3, 0]]
    right = pd.DataFrame({name: fits[name].summary()["estimate"] for name in names})
    pd.testing.assert_frame_equal(fits.posterior_means(names), right, check_names=False)
    assert fits.posterior_means([3, 0]).equals(fits.posterior_means()[names])
    assert fits.posterior_means(names[0]).shape == (60, 1)
    with pytest.raises(cb.InputError, match="mask"):
        fits.posterior_means(counts.sum() > 5)


def test_the_same_on_dask(adjusted):
    dask, frames, arrays = map(pytest.importorskip, ["dask", "dask.dataframe", "dask.array"])
    counts = cb.simulate.cells(60, 4, seed=1)[0].to_numpy()
    with dask.config.set(scheduler="synchronous"):
        lazy = frames.from_pandas(CLAIMS, npartitions=3)
        ratios = cb.shrink_adjusted(FORMULA, lazy, exposure="years", prior="gamma").rate_ratios()
        fit = regress(data=lazy)
        rates = fit.expected(exposure=1).compute()
        means = cb.shrink_columns(arrays.from_array(counts, (30, 2))).posterior_means([2])
        with pytest.raises(cb.InputError, match="Dask"):
            fit.expected(exposure=np.ones(len(CLAIMS)))
    np.testing.assert_allclose(ratios["estimate"], adjusted.rate_ratios()["estimate"], rtol=1e-4)
    np.testing.assert_allclose(rates, regress().expected(exposure=1), rtol=1e-6)
    np.testing.assert_allclose(means, cb.shrink_columns(counts).posterior_means([2]), rtol=1e-6)


def test_results_show_as_tables_in_a_notebook():
    rows = cb.simulate.claims(300, seed=0).rename(columns={"age": "<age>"})
    fit, rates = cb.regress("claims ~ `<age>`", rows, method="mle"), cb.shrink(rows["claims"])
    for result in (fit, fit.check(), rates, rates.prior):
        page = result._repr_html_()
        assert "<table" in page and "<age>" not in page and page.count("<tr") < 101
    assert "&lt;age&gt;" in fit._repr_html_()


def test_arrow_columns_give_the_plain_frames_fit():
    rows = cb.simulate.claims(300, seed=0).astype({"region": str})
    fits = [
        cb.regress("claims ~ age + region", table, exposure="years", method="mle").summary()
        for table in (rows.convert_dtypes(dtype_backend="pyarrow"), rows)
    ]
    assert fits[0].equals(fits[1])
