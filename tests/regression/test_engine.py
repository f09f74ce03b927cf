"""Derivatives, fast paths and priors against plain computations."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, sparse, stats
from zero_free import suited

import countbayes as cb
from countbayes.numerics.executor import Executor
from countbayes.numerics.threads import numerical
from countbayes.regression.data.design import from_matrix
from countbayes.regression.data.observations import observe_table
from countbayes.regression.families import FAMILIES
from countbayes.regression.families.fast.negative_binomial import NegativeBinomialKernel
from countbayes.regression.families.fast.poisson import PoissonKernel
from countbayes.regression.model.likelihood import Likelihood
from countbayes.regression.model.prior import resolve
from countbayes.regression.model.problem import Problem


def table(rows, levels=40):
    rng = np.random.default_rng(rows)
    x, g = rng.normal(size=rows), rng.integers(levels, size=rows)
    y = rng.poisson(np.exp(0.5 + 0.3 * x) * rng.gamma(2, 0.5, rows))
    return pd.DataFrame(
        {
            "y": y,
            "x": x,
            "g": g.astype(str),
            "h": rng.choice(list("abc"), rows),
            "w": rng.integers(1, 4, rows),
        }
    ).astype({"g": "category"})


def problem_of(family, **formulas):
    observed = observe_table(
        suited(table(400), family), {"mean": "y ~ x * h + g", **formulas}, None, "w"
    )
    return Problem.of(observed).with_family(family)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("formulas", [{}, {"zeros": "~ x + g", "dispersion": "~ x + g"}])
@numerical
def test_derivatives_match_finite_differences(family, formulas):
    problem = problem_of(family, **formulas)
    named = {"x": cb.priors.StudentT(df=4, scale=1)}
    named |= (
        {"theta": cb.priors.Normal(mean=1, sd=2)} if problem.layout.names[-1] == "theta" else {}
    )
    point = np.random.default_rng(0).normal(0, 0.3, len(problem.layout.names))
    if "generalised" in family:  # below phi = 1, some of these counts could be impossible
        point[problem.layout.predictors["dispersion"].start] += 4
    steps = 1e-5 * np.eye(len(point))
    for part in (problem.likelihood, resolve(named, problem)):
        _, gradient, curvature = part.derivatives(point)
        ahead, behind = part.batch(point + steps, 1), part.batch(point - steps, 1)
        np.testing.assert_allclose((ahead[0] - behind[0]) / 2e-5, gradient, atol=1e-5)
        np.testing.assert_allclose((behind[1] - ahead[1]) / 2e-5, curvature, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_poisson_fast_path_matches_the_plain_one(dtype):
    likelihood = problem_of("poisson").likelihood
    points = np.random.default_rng(0).normal(0, 0.1, (300, likelihood.designs[0].width))
    values, gradients = likelihood.batch(points, 1)
    fast = PoissonKernel(likelihood, points[0], Executor(dtype)).batch(points, 1)
    np.testing.assert_allclose(fast[0], values - values[0], atol=1e-3)
    np.testing.assert_allclose(fast[1], gradients, atol=1e-3)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 2e-3), (np.float64, 1e-9)])
@pytest.mark.parametrize("reach", [0.05, 3.0])
@numerical
def test_the_negative_binomial_fast_path_matches_the_plain_one(dtype, error, reach):
    likelihood, rng = problem_of("negative_binomial").likelihood, np.random.default_rng(0)
    points = rng.normal(0, 0.1, (300, likelihood.parts[-1].stop))
    points[1:, -1] += rng.normal(0, reach / 2, 299)  # some of them beyond the reach
    values, gradients = likelihood.batch(points, 1)
    kernel = NegativeBinomialKernel(likelihood, points[0], reach, Executor(dtype))
    np.testing.assert_allclose(kernel.batch(points, 0)[0], values - values[0], atol=error)
    np.testing.assert_allclose(kernel.batch(points, 1)[1], gradients, rtol=error / 100, atol=error)


@pytest.mark.parametrize(("intercept", "move"), [(0, 100), (25, -30)])
@numerical
def test_the_negative_binomial_fast_path_reaches_past_single_precision(intercept, move):
    likelihood = problem_of("negative_binomial").likelihood
    points = np.zeros((2, likelihood.parts[-1].stop))
    points[:, 0] = intercept, intercept + move
    values, gradients = likelihood.batch(points, 1)
    fast = NegativeBinomialKernel(likelihood, points[0], 1.0, Executor(np.float32)).batch(points, 1)
    np.testing.assert_allclose(fast[0][1], values[1] - values[0])
    np.testing.assert_allclose(fast[1][1], gradients[1], atol=1e-9)


@pytest.mark.parametrize("density", [0.01, 0.1, 0.45])
def test_a_sparse_designs_gram_is_the_dense_ones(density):
    rng = np.random.default_rng(0)
    matrix, weights = (
        sparse.random_array((20_000, 40), density=density, rng=rng),
        rng.random(20_000),
    )
    dense = matrix.toarray()
    np.testing.assert_allclose(from_matrix(matrix).gram(weights), dense.T * weights @ dense)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.coo_matrix, pd.DataFrame])
def test_matrices_give_the_formulas_fit(form):
    rows = table(40_000)
    matrix = np.asarray(formulaic.model_matrix("x * h + g", rows))
    options = {"family": "negative_binomial", "method": "mle", "weights": rows["w"]}
    fit, wanted = (
        cb.regress_matrix(form(matrix), rows["y"], **options),
        cb.regress("y ~ x * h + g", rows, **options),
    )
    np.testing.assert_allclose(fit.summary(), wanted.summary(), rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(fit.expected(form(matrix[:5])), wanted.expected(rows[:5]), rtol=1e-6)


def test_sandwich_errors_match_the_textbook_formula():
    rows = table(500)
    fit = cb.regress("y ~ x + g", rows, family="poisson", method="mle")
    scores = (
        np.asarray(formulaic.model_matrix("x + g", rows))
        * (rows["y"] - fit.expected()["estimate"]).to_numpy()[:, None]
    )
    bread = fit.covariance.to_numpy()
    np.testing.assert_allclose(
        fit.summary(robust=True)["sd"] ** 2, np.diag(bread @ scores.T @ scores @ bread)
    )


def test_evidence_matches_quadrature_under_a_student_prior():
    counts, prior = np.array([0, 2, 1]), cb.priors.StudentT(df=3, scale=2)
    exact = integrate.quad(
        lambda b: stats.poisson.pmf(counts, np.exp(b)).prod() * stats.t.pdf(b, 3, scale=2), -30, 5
    )[0]
    fit = cb.regress("y ~ 1", {"y": counts}, family="poisson", prior=prior, draws=10_000, seed=1)
    assert fit.log_evidence == pytest.approx(np.log(exact), abs=0.03)


def test_a_prior_covers_the_uncentred_intercept():
    rows = table(200).assign(x=lambda t: t["x"] + 10)
    covariance = np.array([[1e-8, 1e-9], [1e-9, 1.0]])
    fit = cb.regress(
        "y ~ x", rows, prior=cb.priors.Normal(mean=[2, 0], cov=covariance), method="laplace"
    )
    assert fit.summary()["estimate"].iloc[0] == pytest.approx(2, abs=1e-4)
    assert list(fit.summary(priors=True)["prior"]) == [
        "normal(2, 0.0001)",
        "normal(0, 1)",
        "1/sqrt(theta) ~ exponential(1)",
    ]


def test_prior_predictive_mean_is_log_normal():
    fit = cb.regress(
        "y ~ 1",
        table(50),
        family="poisson",
        prior=cb.priors.Normal(mean=1, sd=0.5),
        method="laplace",
    )
    assert fit.prior_predict({"x": 0}, draws=20_000).mean()[0] == pytest.approx(
        np.exp(1.125), rel=0.02
    )


def test_auto_keeps_laplace_only_where_it_is_accurate():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"x": rng.normal(size=20_000), "y": rng.poisson(1, 20_000), "rare": np.arange(20_000) < 3}
    )
    assert cb.regress("y ~ x", rows, family="poisson").method == "laplace"
    assert cb.regress("y ~ x + rare", rows, family="poisson", seed=1).method == "mcmc"


def test_metropolis_recovers_from_a_distant_start():
    rows = table(200)
    fit = cb.regress("y ~ x", rows, family="poisson", method="metropolis", start=[4, -1], seed=1)
    mode = cb.regress("y ~ x", rows, family="poisson", method="laplace").summary()
    assert np.all(abs(fit.summary()["estimate"] - mode["estimate"]) < 0.25 * mode["sd"])


def test_checks_pass_on_a_true_model_and_count_every_row():
    checks = cb.regress("y ~ x", table(2000), method="laplace").check()
    assert (checks.summary()["p_value"] > 1e-3).all()
    np.testing.assert_allclose(checks.frequencies.sum(), 2000, rtol=0.01)


def test_effect_follows_the_coefficient():
    fit = cb.regress("y ~ x + h", table(500), method="mle")
    curve = fit.effect("x")
    np.testing.assert_allclose(
        np.diff(np.log(curve["estimate"])) / np.diff(curve["x"]), fit.summary().loc["x", "estimate"]
    )
    assert list(fit.effect("h")["h"]) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"method": "nuts"}, "Choose from"),
        ({"draws": 0}, "draws"),
        ({"draws": 10**10}, "limit"),
        ({"zeros": "~ x"}, "zero_inflated"),
        ({"prior": {"X": cb.priors.Flat()}}, "Did you mean 'x'"),
        ({"prior": cb.priors.Normal(sd=[1, 2, 3])}, "one for each"),
        ({"prior": cb.priors.Flat(), "method": "mle"}, "no prior"),
        ({"exposure": [1, 2]}, "2 values for 50 rows"),
        ({"start": [1, 2, 3, 4]}, "start"),
    ],
)
def test_bad_options_name_the_cure(options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.regress("y ~ x", table(50), **options)


def test_a_design_frame_is_matched_by_name():
    rows = table(50).assign(one=1.0)
    fit = cb.regress_matrix(rows[["one", "x"]], rows["y"], method="mle")
    np.testing.assert_allclose(fit.expected(rows[["x", "one"]]), fit.expected())
    with pytest.raises(cb.InputError, match="no column 'x'"):
        fit.expected(rows[["one", "w"]])


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:The chains did not converge")
def test_one_draw_has_no_sd():
    walk = {"method": "metropolis", "draws": 1, "chains": 1, "seed": 0}
    assert cb.regress("y ~ x", table(25), family="poisson", **walk).expected()["sd"].isna().all()


def test_the_frequencies_of_large_counts_are_binned():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    table = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(7 + 0.1 * x))})
    fit = cb.regress("y ~ x", table, family="poisson", method="mle", draws=200)
    found = fit.check().frequencies
    edges = np.append(found.index.left, found.index.right[-1])
    np.testing.assert_array_equal(found["observed"], np.histogram(table["y"], edges - 0.5)[0])
    assert found["observed"].sum() >= 0.98 * len(table)
    exact = np.diff(fit.predict().cdf(edges - 1).sum(0))
    np.testing.assert_allclose(found["expected"], exact, atol=0.2)


def test_a_wide_design_reaches_the_mode_with_one_curvature(monkeypatch):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(1500, 300))
    counts = rng.poisson(np.exp(design @ rng.normal(0, 0.04, 300)))
    points = []
    derivatives = Likelihood.derivatives
    monkeypatch.setattr(Likelihood, "derivatives", lambda *a: points.append(a) or derivatives(*a))
    prior = cb.priors.Normal(sd=1)
    fit = cb.regress_matrix(design, counts, family="poisson", prior=prior, method="laplace")
    assert len(points) == 1
    mode = fit.summary()["estimate"].to_numpy()
    np.testing.assert_allclose(design.T @ (counts - np.exp(design @ mode)), mode, atol=1e-6)
