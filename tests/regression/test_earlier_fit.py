"""`prior=earlier_fit`: two updates are one fit to all the rows, or else a clear error."""

import numpy as np
import pandas as pd
import pytest

import countbayes as cb

AGREEMENT = 0.1


def table(rows, seed=0, theta=None):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "age": rng.uniform(20, 70, rows),
            "a": rng.choice(list("pqr"), rows),
            "b": rng.choice(list("uv"), rows),
            "t": rng.uniform(0.5, 2, rows),
        }
    )
    mean = data.t * np.exp(0.3 + 0.3 * data.x + 0.01 * data.age + 0.2 * (data.a == "q"))
    return data.assign(y=rng.poisson(mean if theta is None else rng.gamma(theta, mean / theta)))


def halves(data):
    return data.iloc[: len(data) // 2], data.iloc[len(data) // 2 :]


def assert_agrees(updated, whole, within=AGREEMENT):
    ours, theirs = updated.summary(), whole.summary().loc[updated.names]
    assert len(ours) == len(whole.names)
    assert np.max(np.abs(ours["estimate"] - theirs["estimate"]) / theirs["sd"]) < within
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=within)


@pytest.mark.parametrize(
    ("theta", "options"),
    [
        (None, {}),
        (2.0, {}),
        (1.0, {"family": "poisson", "errors": "robust"}),
        (2.0, {"family": "hurdle_negative_binomial", "zeros": "~ x + a"}),
        (2.0, {"family": "negative_binomial", "dispersion": "~ b"}),
    ],
)
@pytest.mark.parametrize(
    ("formula", "reordered"),
    [
        ("y ~ x + age + a * b", "y ~ b * a + age + x"),
        ("y ~ 0 + a + b + x:b", "y ~ b:x + b + a - 1"),
    ],
)
def test_two_updates_are_one_fit_in_any_order(theta, options, formula, reordered):
    data = table(30_000, theta=theta)
    first, second = halves(data)
    options = options | {"exposure": "t", "method": "laplace"}
    earlier = cb.regress(formula, first, **options)
    updated = cb.regress(reordered, second, prior=earlier, **options)
    assert_agrees(updated, cb.regress(formula, data, **options))
    assert "earlier fit" in " ".join(updated.heading())


@pytest.mark.parametrize("options", [{"method": "mcmc", "draws": 8000}, {"method": "mle"}])
def test_chains_and_the_mle_are_priors_too_from_a_file(options, tmp_path):
    data = table(6000, theta=2.0)
    first, second = halves(data)
    family = "negative_binomial"
    cb.save(cb.regress("y ~ x + a", first, family=family, seed=1, **options), tmp_path / "first.cb")
    updated = cb.regress(
        "y ~ a + x", second, prior=cb.load(tmp_path / "first.cb"), method="laplace"
    )
    assert updated.family == family
    assert_agrees(updated, cb.regress("y ~ x + a", data, method="laplace"), 0.15)
    cb.save(updated, tmp_path / "second.cb")
    loaded = cb.load(tmp_path / "second.cb")
    pd.testing.assert_frame_equal(loaded.summary(priors=True), updated.summary(priors=True))
    assert loaded.heading() == updated.heading()


def test_the_evidence_and_the_prior_prediction_follow_the_earlier_fit():
    data = table(10_000)
    first, second = halves(data)
    options = {"family": "poisson", "exposure": "t"}
    prior = cb.priors.Normal(sd=1.0)
    earlier, whole = (cb.regress("y ~ x + age", d, prior=prior, **options) for d in (first, data))
    updated = cb.regress("y ~ x + age", second, prior=earlier, **options)
    assert earlier.log_evidence + updated.log_evidence == pytest.approx(whole.log_evidence, abs=0.1)
    before, again = earlier.predict(second[:5]), updated.prior_predict(second[:5])
    np.testing.assert_allclose(again.mean(), before.mean(), rtol=0.005)


def test_robust_errors_are_not_lost_under_the_models_own():
    first, second = halves(table(4000, theta=0.5))
    earlier = cb.regress("y ~ x", first, family="poisson", errors="robust")
    updated = cb.regress("y ~ x", second[:3], family="poisson", prior=earlier)
    np.testing.assert_allclose(updated.summary()["sd"], earlier.summary()["sd"], rtol=0.05)


def test_levels_may_come_and_go_the_reference_too():
    first, second = halves(table(30_000))
    second = second.assign(a=second.a.replace("p", "new"))
    options = {"family": "poisson", "exposure": "t"}
    updated = cb.regress(
        "y ~ a * x + age", second, prior=cb.regress("y ~ a * x + age", first, **options), **options
    )
    data = pd.concat([first, second])
    data["a"] = pd.Categorical(data.a, ["p", "q", "r", "new"])
    assert_agrees(updated, cb.regress("y ~ a * x + age", data, **options))


@pytest.mark.parametrize("term", ["scale(age)", "poly(age, 3)", "bs(age, df=4)"])
def test_scalings_and_knots_are_the_earlier_ones(term):
    first, second = halves(table(30_000))
    second = second[second.age.between(40, 69)]
    options = {"family": "poisson", "exposure": "t"}
    earlier = cb.regress(f"y ~ {term} + x", first, **options)
    updated = cb.regress(f"y ~ x + {term}", second, prior=earlier, **options)
    # All three span the same curves wherever the knot lies, if that is the earlier one.
    fixed = term.replace("df=4", f"knots=[{first.age.median()}]")
    whole = cb.regress(f"y ~ {fixed} + x", pd.concat([first, second]), **options)
    ours, theirs = updated.expected(first[:50]), whole.expected(first[:50])
    assert np.max(np.abs(ours["estimate"] - theirs["estimate"]) / theirs["sd"]) < AGREEMENT


def test_a_matrix_is_matched_by_its_columns_names():
    data = table(20_000).assign(one=1.0, year=lambda d: 1980 + d.age)
    data["square"] = data.year**2
    first, second = halves(data)
    names = ["one", "x", "year", "square"]
    earlier = cb.regress_matrix(first[names], first.y, family="poisson")
    updated = cb.regress_matrix(second[names[::-1]], second.y, family="poisson", prior=earlier)
    assert_agrees(updated, cb.regress_matrix(data[names], data.y, family="poisson"))
    for columns, message in ((names[:3], "has 'square'"), ([*names, "t"], "lacks 't'")):
        with pytest.raises(cb.InputError, match=message):
            cb.regress_matrix(second[columns], second.y, prior=earlier)


def test_another_plain_family_takes_the_mean_alone():
    earlier = cb.regress("y ~ x + age + a", table(3000), exposure="t")
    updated = cb.regress("y ~ x + age + a", table(3000, 1, 1.0), exposure="t", prior=earlier)
    assert (earlier.family, updated.family) == ("poisson", "negative_binomial")
    priors = updated.summary(priors=True)["prior"]
    assert "earlier" in priors["x"] and "earlier" not in priors["theta"]


def grouped(seed=0, groups=1200):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), 8)
    x = rng.normal(1, 1, len(g))
    effects = rng.multivariate_normal([0, 0], [[0.25, 0.03], [0.03, 0.09]], groups)[g]
    y = rng.poisson(np.exp(1 + effects[:, 0] + (0.2 + effects[:, 1]) * x))
    return pd.DataFrame({"y": y, "x": x, "g": g})


@pytest.mark.parametrize("term", ["(1 | g)", "(x | g)"])
def test_new_groups_take_the_spread_of_the_earlier_ones(term):
    data, options = grouped(), {"family": "poisson", "method": "laplace"}
    first, second = halves(data)
    earlier = cb.regress(f"y ~ x + {term}", first, **options)
    updated = cb.regress(f"y ~ {term} + x", second, prior=earlier, **options)
    assert_agrees(updated, cb.regress(f"y ~ x + {term}", data, **options), 0.25)
    with pytest.raises(cb.InputError, match="'g' has 599 in both periods"):
        cb.regress(f"y ~ x + {term}", data[data.g >= 599], prior=earlier, **options)


@pytest.mark.parametrize(
    ("before", "now", "message"),
    [
        ({}, {"formula": "y ~ x"}, "has 'a' in the formula"),
        ({}, {"formula": "y ~ x + a + age"}, "lacks 'age'"),
        ({}, {"formula": "y ~ x + a + (1 | b)"}, r"lacks '\(1 \| b\)'"),
        ({"formula": "y ~ s(x)", "method": "laplace"}, {"formula": "y ~ s(x)"}, "cannot hand on"),
        ({}, {"exposure": "t"}, "exposure"),
        ({}, {"family": "hurdle_poisson"}, "earlier family"),
        ({}, {"method": "mle"}, "uses no prior"),
        ({"family": "hurdle_poisson"}, {"zeros": "~ x"}, "lacks 'zeros:x'"),
        ({"formula": "y ~ C(a, Sum)"}, {"formula": "y ~ C(a, Sum)"}, "has a new level"),
        ({"prior": cb.priors.Horseshoe(), "draws": 64}, {}, "under the horseshoe"),
        ({"formula": "y ~ x + I(2 * x)", "method": "mle"}, {}, "no finite estimate"),
        ({"formula": "y ~ x + I(y == 0)", "method": "mle"}, {}, "no finite estimate"),
        ({"method": "mcmc", "draws": 16}, {}, "did not converge"),
    ],
)
@pytest.mark.filterwarnings("ignore::countbayes.FitWarning")
def test_what_cannot_be_carried_is_refused(before, now, message):
    first, second = halves(table(200))
    usual = {"formula": "y ~ x + a", "seed": 0}
    earlier = cb.regress(data=first, **usual | {"family": "poisson"} | before)
    with pytest.raises(cb.InputError, match=message):
        cb.regress(data=second.replace({"a": {"r": "s"}}), prior=earlier, **usual | now)


def test_a_level_in_another_spelling_is_pointed_out():
    first, second = halves(table(400))
    with pytest.warns(cb.FitWarning, match="'a' has 'P'"):
        cb.regress("y ~ a", second.assign(a=second.a.str.upper()), prior=cb.regress("y ~ a", first))
