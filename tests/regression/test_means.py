"""Means, contrasts, tests of terms and the rating table, against R and direct computation."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import countbayes as cb
from countbayes.regression.families import FAMILIES
from countbayes.regression.results import averaging
from countbayes.regression.results.scores import lift_table

FORMULA = "claims ~ age + urban * region"
MLE = {"exposure": "years", "family": "poisson", "method": "mle"}


@pytest.fixture(scope="module")
def policies():
    table = cb.simulate.claims(500, theta=2, seed=3)
    return table.assign(fleet=np.arange(500) % 20, repeats=np.arange(500) % 3)


@pytest.fixture(scope="module")
def mle(policies):
    return cb.regress(FORMULA, policies, **MLE)


@pytest.fixture(scope="module")
def chains(policies):
    return cb.regress(FORMULA, policies, exposure="years", method="mcmc", seed=1)


def design(rows):
    south, west = (1.0 * (rows["region"] == name) for name in ("south", "west"))
    urban = rows["urban"]
    return np.column_stack(
        [0 * urban + 1, rows["age"], urban, south, west, urban * south, urban * west]
    )


def test_quine_matches_emmeans_and_drop1(data):
    wanted = json.loads((data.parent / "reference/structured.json").read_text())
    wanted = wanted["quine_marginal_means"]
    fit = cb.regress(
        wanted["model"], pd.read_csv(data / "quine.csv"), family="poisson", method="mle"
    )
    means, theirs = fit.means("Age", over="levels"), pd.DataFrame(wanted["means"])
    assert list(means.index) == list(theirs["Age"])
    logs = np.log(means[["estimate", "lower", "upper"]])
    np.testing.assert_allclose(logs, theirs[["emmean", "asymp.LCL", "asymp.UCL"]], atol=1e-5)
    pairs, theirs = fit.contrasts("Age", over="levels"), pd.DataFrame(wanted["pairs"])
    assert list(pairs["against"] + " - " + pairs["level"]) == list(theirs["contrast"])
    np.testing.assert_allclose(-np.log(pairs["estimate"]), theirs["estimate"], atol=1e-7)
    np.testing.assert_allclose(pairs["sd"] / pairs["estimate"], theirs["SE"], rtol=1e-4)
    np.testing.assert_allclose(pairs["probability"], stats.norm.sf(theirs["z.ratio"]), atol=1e-5)
    test = fit.test("Age")
    assert test["statistic"] == pytest.approx(wanted["likelihood_ratio_of_age"]) and test["df"] == 3


def test_means_over_rows_follow_the_delta_method(mle, policies):
    beta, covariance = mle.summary()["estimate"].to_numpy(), mle.covariance.to_numpy()
    means, slopes = {}, {}
    for region in ("north", "south", "west"):
        x = design(policies.assign(region=region))
        means[region], slopes[region] = np.exp(x @ beta).mean(), np.exp(x @ beta) @ x / len(x)
    found = mle.means("region")
    np.testing.assert_allclose(found["estimate"], list(means.values()))
    np.testing.assert_allclose(
        found["sd"] ** 2, [g @ covariance @ g for g in slopes.values()], 1e-4
    )
    row = mle.contrasts("region", "north", "difference").iloc[0]
    gap = slopes["south"] - slopes["north"]
    assert row["estimate"] == pytest.approx(means["south"] - means["north"])
    assert row["sd"] == pytest.approx(np.sqrt(gap @ covariance @ gap), rel=1e-4)


def test_chains_average_each_draw_by_part_and_at_values(chains, policies):
    beta = chains.draws.reshape(-1, len(chains.names))[:, :7]
    found = chains.contrasts("region", "north", by="urban", at={"age": [30, 60]})
    assert len(found) == 8
    for row in found.itertuples():
        rows = policies[policies["urban"] == row.urban].assign(age=row.age)
        level, base = (np.exp(beta @ design(rows.assign(region=r)).T).mean(1) for r in row[3:5])
        ratio = level / base
        wanted = [ratio.mean(), *np.quantile(ratio, [0.025, 0.975]), (ratio > 1).mean()]
        np.testing.assert_allclose([row.estimate, row.lower, row.upper, row.probability], wanted)


def test_a_total_difference_is_the_attributable_count(chains, policies):
    towns = policies[policies["urban"] == 1]
    excess = (chains.expected_draws(towns) - chains.expected_draws(towns.assign(urban=0))).sum(1)
    row = chains.contrasts("urban", scale="difference", over=towns, total=True).iloc[0]
    np.testing.assert_allclose([row["estimate"], row["sd"]], [excess.mean(), excess.std(ddof=1)])
    np.testing.assert_allclose(
        chains.expected_draws(towns).mean(0), chains.expected(towns)["estimate"]
    )
    assert chains.expected_draws(towns, draws=50).shape == (50, len(towns))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_averages_its_mean_and_multiplies_out(family, policies):
    rows = policies.assign(claims=policies["claims"] + FAMILIES[family].least)
    zeros = "~ urban + region" if "zeros" in FAMILIES[family].predictors else None
    formula = "claims ~ cut(age, [40]) + urban + region"
    fit = cb.regress(formula, rows, exposure="years", family=family, zeros=zeros, method="laplace")
    wanted = [fit.expected(rows.assign(urban=u), exposure=1)["estimate"].mean() for u in (0, 1)]
    np.testing.assert_allclose(fit.means("urban")["estimate"], wanted)
    table = fit.rating_table().set_index(["factor", "level"])["relativity"]
    names = rows.astype(str).assign(age=np.where(rows["age"] > 40, "over 40", "up to 40"))
    rates = table["base rate", ""]
    for factor in table.index.unique("factor")[1:]:
        rates = rates * table[factor][names[factor.split(" × ")].agg(" × ".join, axis=1)].to_numpy()
    np.testing.assert_allclose(rates, fit.expected(exposure=1)["estimate"])


def test_groups_are_averaged_over_and_tested(policies):
    shifts = np.random.default_rng(0).normal(0, 0.6, 20)[policies["fleet"]]
    rows = policies.assign(years=policies["years"] * np.exp(shifts))
    fit = cb.regress("claims ~ urban + (1 | fleet)", rows, **MLE)
    intercept, slope, sd = fit.summary()["estimate"]
    typical = np.exp([intercept, intercept + slope])
    np.testing.assert_allclose(fit.means("urban", groups="typical")["estimate"], typical)
    np.testing.assert_allclose(fit.means("urban")["estimate"], typical * np.exp(sd**2 / 2))
    effects = np.exp(fit.group_effects("fleet")["estimate"])
    own = fit.means("fleet", at={"urban": 0})["estimate"]
    np.testing.assert_allclose(own, typical[0] * effects)
    np.testing.assert_allclose(fit.rating_table().query("factor == 'fleet'")["relativity"], effects)
    for term, rest in (("(1 | fleet)", "urban"), ("urban", "(1 | fleet)")):
        gain = fit.log_likelihood - cb.regress(f"claims ~ {rest}", rows, **MLE).log_likelihood
        test = fit.test(term)
        assert test["statistic"] == pytest.approx(2 * gain, rel=1e-5)
        boundary = 2 if "|" in term else 1
        assert test["p_value"] == pytest.approx(stats.chi2.sf(2 * gain, 1) / boundary, 1e-3, 0)


def test_a_sample_of_the_rows_gives_nearly_the_same_intervals(chains, monkeypatch):
    rows = cb.simulate.claims(1500, seed=5)
    rows["age"] += np.random.default_rng(0).random(1500)
    monkeypatch.setattr(averaging, "_BUDGET", 1e9)
    exact = chains.means("region", by="urban", over=rows)
    monkeypatch.setattr(averaging, "_BUDGET", 0)
    sampled = chains.means("region", by="urban", over=rows)
    gaps = (sampled - exact).div(exact["sd"], axis=0).abs().to_numpy()
    assert 0 < gaps.max() < 0.15


def test_weights_are_repeats(policies):
    weighted = cb.regress(FORMULA, policies, weights="repeats", **MLE)
    repeated = cb.regress(FORMULA, policies.loc[policies.index.repeat(policies["repeats"])], **MLE)
    for ask in (
        lambda fit: fit.means("age"),
        lambda fit: fit.means("region", over="levels"),
        lambda fit: fit.rating_table(),
        lambda fit: fit.test("region").to_frame(),
    ):
        pd.testing.assert_frame_equal(ask(weighted), ask(repeated), rtol=1e-5)


@pytest.mark.parametrize(
    ("term", "smaller", "df"),
    [
        ("region:urban", "bs(age, df=4) + urban + region", 2),
        ("region", "bs(age, df=4) + urban", 4),
        ("age", "urban * region", 4),
        (["bs(age,df=4)", "urban"], "region", 7),
    ],
)
def test_a_likelihood_ratio_is_that_of_two_fits(term, smaller, df, policies):
    options = MLE | {"family": "negative_binomial"}
    fit = cb.regress("claims ~ bs(age, df=4) + urban * region", policies, **options)
    gain = (
        fit.log_likelihood - cb.regress(f"claims ~ {smaller}", policies, **options).log_likelihood
    )
    np.testing.assert_allclose(fit.test(term), [2 * gain, df, stats.chi2.sf(2 * gain, df)], 1e-5)


def test_other_fits_get_walds_test(policies):
    options = MLE | {"family": "hurdle_poisson", "zeros": "~ region"}
    fit = cb.regress("claims ~ age", policies, errors=cb.Clustered("fleet"), **options)
    assert fit.test("age")["p_value"] == pytest.approx(fit.summary().at["age", "p_value"])
    names = ["zeros:region[T.south]", "zeros:region[T.west]"]
    values = fit.summary().loc[names, "estimate"]
    wanted = values @ np.linalg.solve(fit.covariance.loc[names, names], values)
    test = fit.test("zeros:region")
    assert test.name == "Wald" and test["statistic"] == pytest.approx(wanted)


def test_the_rating_table_has_plain_names_and_every_level(policies, tmp_path):
    rows = policies.replace({"region": {"west": "=1+1"}})
    formula = (
        "claims ~ cut(age, [30, 60]) + C(region, contr.treatment('south')) + offset(log(years))"
    )
    fit = cb.regress(formula, rows, family="poisson", method="mle")
    table = fit.rating_table(path=tmp_path / "tariff.xlsx")
    ages = ["up to 30", "over 30 to 60", "over 60"]
    assert list(table["level"]) == ["", *ages, "=1+1", "north", "south"]
    assert list(table.index[table["base"]]) == [0, 1, 6]
    ratios = fit.rate_ratios()[["estimate", "lower", "upper"]]
    np.testing.assert_allclose(table.loc[[0, 2, 3, 4, 5], "relativity":"upper"], ratios, 1e-5)
    totals = rows.groupby("region")[["years", "claims"]].sum()
    np.testing.assert_allclose(table.loc[4:, ["exposure", "events"]], totals)
    written = cb.read_table(tmp_path / "tariff.xlsx", text="level", keep_totals=True)
    assert "=1+1" in set(written["level"])
    np.testing.assert_allclose(written["relativity"], table["relativity"])
    moved = fit.rating_table(base={"age": "over 60"})["relativity"]
    np.testing.assert_allclose(moved[1:4], table["relativity"][1:4] / table.at[3, "relativity"])
    largest = fit.rating_table(base="largest")[1:]
    assert list(largest.index[largest["base"]]) == sorted(
        largest.groupby("factor")["exposure"].idxmax()
    )


def test_saved_and_pickled_fits_give_the_same_answers(policies, tmp_path):
    rows = policies.assign(region=pd.Categorical(policies["region"], ["west", "south", "north"]))
    fit = cb.regress("claims ~ cut(age, [30, 60]) + region", rows, **MLE)
    cb.save(fit, tmp_path / "rows.cb", rows=True)
    cb.save(fit, tmp_path / "bare.cb")
    bare = cb.load(tmp_path / "bare.cb")
    for other in (cb.load(tmp_path / "rows.cb"), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(other.means("region"), fit.means("region"))
        pd.testing.assert_frame_equal(other.rating_table(), fit.rating_table())
        pd.testing.assert_series_equal(other.test("age"), fit.test("age"))
    pd.testing.assert_frame_equal(bare.means("age", over=rows), fit.means("age"))
    pd.testing.assert_frame_equal(bare.rating_table(rows), fit.rating_table())
    pd.testing.assert_series_equal(bare.score(rows), fit.score(rows))
    with pytest.raises(cb.InputError, match="over="):
        bare.means("age")


def test_what_the_mle_cannot_know_has_no_interval(policies):
    rows = policies.assign(claims=policies["claims"] * (policies["region"] != "west"))
    with pytest.warns(cb.FitWarning):
        fit = cb.regress("claims ~ region", rows, **MLE)
    assert list(fit.contrasts("region", "north", "difference")["lower"].isna()) == [False, True]
    with pytest.warns(cb.FitWarning):
        fit = cb.regress(FORMULA, policies.query("urban == 0 or region != 'west'"), **MLE)
    with pytest.warns(cb.FitWarning, match="never saw"):
        assert list(fit.means("region")["estimate"].isna()) == [False, False, True]


@pytest.mark.parametrize(
    ("ask", "complaint"),
    [
        (lambda fit: fit.means("regoin"), "Did you mean 'region'"),
        (lambda fit: fit.means("age", at={"region": ["north", "east"]}), "no level 'east'"),
        (lambda fit: fit.means("age", by="age"), "cannot be in by"),
        (lambda fit: fit.means("age", over="levels", total=True), "total"),
        (lambda fit: fit.contrasts("region", "nort"), "Did you mean 'north'"),
        (lambda fit: fit.contrasts("age", at={"age": 30}), "two values"),
        (
            lambda fit: fit.contrasts(
                "age", at={"age": range(500)}, over={"urban": 1, "region": "west"}
            ),
            "against=",
        ),
        (lambda fit: fit.test("age:region"), "no term"),
        (lambda fit: fit.rating_table(path="tariff.doc"), "format"),
    ],
)
def test_mistakes_name_their_cure(ask, complaint, mle):
    with pytest.raises(cb.InputError, match=complaint):
        ask(mle)


def test_curves_and_series_keep_their_effects():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.integers(30, size=240), "t": np.arange(240) % 12})
    rows["arm"] = rng.choice(["a", "b"], 240)
    shape = np.sin(rows["x"] / 5) * np.where(rows["arm"] == "a", 1, -0.5)
    rows["y"] = rng.poisson(np.exp(2 + shape + 0.4 * np.sin(rows["t"] / 2)))
    options = {"family": "poisson", "method": "mle", "draws": 400}
    fit = cb.regress("y ~ s(x, k=6, by=arm) + ar1(t)", rows, **options)
    wanted = fit.expected(rows.assign(x=7), groups="average")["estimate"].mean()
    assert fit.means("x", at={"x": 7})["estimate"].item() == pytest.approx(wanted)
    table = fit.rating_table().set_index(["factor", "level"])["relativity"]
    cells = rows["arm"] + " × " + rows["x"].astype(str)
    factors = table["arm × x"][cells].to_numpy() * table["ar1(t)"][rows["t"].astype(str)].to_numpy()
    np.testing.assert_allclose(table["base rate", ""] * factors, fit.predict(plug_in=True).mean())
    gain = fit.log_likelihood - cb.regress("y ~ s(x, k=6, by=arm)", rows, **options).log_likelihood
    assert fit.test("ar1(t)")["statistic"] == pytest.approx(2 * gain, rel=1e-4)
    assert fit.test("s(x, k=6, by=arm)")["p_value"] < 1e-6
    flat = cb.regress("y ~ s(x)", rows.assign(y=rng.poisson(5, 240)), **options)
    assert flat.test("x")["p_value"] > 0.001


def test_the_range_of_a_lift_allows_for_the_fits_own_error():
    """With few fitted rows and many held out, that error is nearly all of the range."""
    rng, inside = np.random.default_rng(0), []
    for _ in range(30):
        x = rng.normal(size=1600)
        rows = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(1 + 0.5 * x))})
        fit = cb.regress("y ~ x", rows[:50], family="poisson", method="laplace", draws=400)
        table = lift_table(fit, rows[50:], 3, 0.95)
        inside += list(table["actual"].between(table["lower"], table["upper"]))
    assert np.mean(inside) > 0.8
