"""From raw records to counts and expected counts, and openEBGM's model of them."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import countbayes as cb

STRATA = pd.DataFrame(
    {
        "town": list("aabbc"),
        "age": ["young", "old", "young", "old", "unborn"],
        "cases": [1, 8, 5, 2, 0],
        "people": [100, 100, 200, 25, 0],
    }
)
OPTIONS = {"count": "cases", "exposure": "people", "strata": "age", "by": "town"}
PAIR = {"report": "id", "first": "drug", "second": "event"}


def reports(seed):
    rng = np.random.default_rng(seed)
    ids = rng.integers(40, size=200)
    columns = {"drug": rng.choice(list("abcdefg"), 200), "event": rng.integers(9, size=200)}
    return pd.DataFrame({"id": ids, **columns, "sex": ids % 2, "year": ids % 3})


def test_expected_counts_by_hand():
    found = cb.expected_counts(STRATA, **OPTIONS)
    assert found["count"].to_dict() == {"a": 9, "b": 7, "c": 0}
    assert found["expected"].tolist() == approx([2 + 8, 4 + 2, 0])


def test_a_missing_stratum_is_one_of_its_own():
    with pytest.warns(cb.FitWarning, match="'age' lacks a value in 2 of its rows"):
        found = cb.expected_counts(STRATA.replace("old", None), **OPTIONS)
    pd.testing.assert_frame_equal(found, cb.expected_counts(STRATA, **OPTIONS))


def test_pennsylvania(data):
    lung = pd.read_csv(data / "pennsylvania_lung.csv")
    options = {"exposure": "population", "strata": ["race", "gender", "age"], "by": "county"}
    found = cb.expected_counts(lung, count="cases", **options)
    assert found.sum().tolist() == approx([10_279, 10_279])
    assert found.at["adams", "expected"] == approx(69.627, abs=5e-4)


@pytest.mark.parametrize("strata", [None, "sex", ["sex", "year"]])
def test_pairs_count_each_report_once(strata):
    table = reports(len(strata or ""))
    found = cb.pair_counts(table, **PAIR, strata=strata)
    assert found["count"].to_dict() == table.groupby(["drug", "event"])["id"].nunique().to_dict()
    expected = 0
    for _, rows in table.groupby(strata or np.zeros(len(table))):
        drugs, events = (
            rows.groupby(name)["id"].nunique().reindex(found.index.get_level_values(name))
            for name in ("drug", "event")
        )
        expected += np.nan_to_num(drugs.to_numpy() * events.to_numpy()) / rows["id"].nunique()
    assert found["expected"].to_numpy() == approx(expected)


def test_caers_from_its_reports_to_openebgms_scores(data, tmp_path):
    raw = pd.read_csv(data / "caers_reports.csv.gz")
    pairs = cb.pair_counts(raw, report="id", first="var1", second="var2")
    wanted = pd.read_csv(data / "caers_counts.csv.gz", index_col=["var1", "var2"])
    np.testing.assert_allclose(pairs.loc[wanted.index], wanted[["N", "E"]])
    assert len(pairs) == len(wanted)
    fit = cb.shrink(pairs["count"], pairs["expected"], prior="two_gamma", truncated="components")
    cb.save(fit, tmp_path / "fit")
    fit = cb.load(tmp_path / "fit")
    assert fit.log_likelihood == approx(-4162.456, abs=5e-4)
    assert fit.prior.shapes == approx([2.02612692, 3.25379356], rel=2e-3)
    scores = fit.ebgm()
    best = scores.loc["REUMOFAN PLUS", "WEIGHT INCREASED"]
    assert best.tolist() == approx([23.26, 15.68, 33.48], abs=0.01)
    assert (scores["EB05"] >= 2).sum() == 131


def test_truncated_components_are_recovered_and_pass_their_checks():
    rng = np.random.default_rng(0)
    truth = cb.GammaMixture([0.7, 0.3], [3, 6], [6, 1])
    exposure = rng.lognormal(0.5, 1, 1500)

    def component(prior, k):
        return stats.nbinom(prior.shapes[k], prior.rates[k] / (prior.rates[k] + exposure))

    def log_likelihood(prior):
        parts = (component(prior, k) for k in (0, 1))
        return np.log(prior.weights @ [part.pmf(counts) / part.sf(0) for part in parts]).sum()

    own = component(truth, (rng.random(1500) < 0.3).astype(int))
    counts = own.isf(own.sf(0) * rng.random(1500))
    fit = cb.shrink(counts, exposure, prior="two_gamma", truncated="components")
    assert fit.log_likelihood == approx(log_likelihood(fit.prior))
    assert 0 < 2 * (fit.log_likelihood - log_likelihood(truth)) < stats.chi2.isf(1e-4, 5)
    assert (fit.check()["p_value"] > 1e-4).all()
    with pytest.raises(cb.InputError, match="prior='two_gamma'"):
        cb.shrink(counts, exposure, truncated="components")


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (STRATA, {"strata": "Age"}, "Did you mean 'age'"),
        (STRATA, {"strata": ["age", "town"]}, "in both strata and by"),
        (STRATA, {"by": []}, "by must name a column"),
        (STRATA[:0], {}, "no rows"),
        (STRATA.replace("b", None), {}, "'town' has a missing value in row 2"),
        (STRATA.replace(25, 0), {}, "row 3. Its exposure is 0"),
        (STRATA.replace(8, -8), {}, "'cases' has -8 in row 1"),
    ],
)
def test_bad_strata_are_refused(table, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.expected_counts(table, **OPTIONS | options)


def test_a_report_in_two_strata_is_refused():
    table = {"id": [1, 2, 1], "drug": list("aab"), "event": list("xxx"), "sex": list("ffm")}
    with pytest.raises(cb.InputError, match=r"'id' has 1 in row 2. Its rows differ in 'sex'"):
        cb.pair_counts(table, **PAIR, strata="sex")
