"""Shrinkage on worker processes against the same fits in memory."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import countbayes as cb

pytestmark = pytest.mark.usefixtures("workers")


def close(found, wanted):
    found = found.compute() if hasattr(found, "compute") else found
    if isinstance(wanted, pd.DataFrame):
        found = found.loc[wanted.index, list(wanted)]
    np.testing.assert_allclose(
        np.asarray(found, float), np.asarray(wanted, float), rtol=1e-8, atol=1e-10
    )


def same_fit(fit, wanted):
    assert fit.converged and isinstance(fit.summary(), dd.DataFrame)
    close(fit.log_likelihood, wanted.log_likelihood)
    close(fit.summary(), wanted.summary())
    assert fit.heading()[0] == wanted.heading()[0]


@pytest.mark.parametrize("prior", cb.rate_priors.NAMED)
def test_every_prior_on_distinct_exposures(prior, rows, split):
    lazy = split(rows)
    fit = cb.shrink(lazy["y"], lazy["t"], weights=lazy["w"], prior=prior)
    same_fit(fit, cb.shrink(rows["y"], rows["t"], weights=rows["w"], prior=prior))


@pytest.mark.parametrize("prior", ["auto", "exponential_mixture"])
def test_few_distinct_rows_and_very_many_distinct_counts(prior, rows, split):
    table = rows.assign(huge=np.random.default_rng(0).poisson(rows["t"] * (rows["y"] + 1) ** 3))
    lazy = split(table)
    same_fit(cb.shrink(lazy["y"], 2, prior=prior), cb.shrink(table["y"], 2, prior=prior))
    fit, wanted = (cb.shrink(data["huge"], data["t"], prior=prior) for data in (lazy, table))
    same_fit(fit, wanted)


def test_truncated_counts_from_an_earlier_fit(rows, split):
    seen = rows[rows["y"] > 0]
    fits = []
    for data in (split(seen), seen):
        first = cb.shrink(data["y"], data["t"], prior="gamma", truncated=False)
        fits.append(cb.shrink(data["y"], data["t"], prior="gamma", truncated=True, start=first))
    same_fit(*fits)


def test_posteriors_and_predictions(rows, split, tmp_path):
    rows = rows[::4]
    lazy = split(rows)
    fit, wanted = (cb.shrink(d["y"], d["t"], weights=d["w"], prior="gamma") for d in (lazy, rows))
    close(fit.posterior.mean_log(), wanted.posterior.mean_log())
    close(fit.posterior.cdf([1, 2]), wanted.posterior.cdf([1, 2]))
    close(fit.predict(3).pmf(0), wanted.predict(3).pmf(0))
    close(fit.conditional_log_likelihood(), wanted.conditional_log_likelihood())
    np.testing.assert_allclose(
        fit.predict().total().ppf(0.9), wanted.predict().total().ppf(0.9), 2e-3
    )
    cb.save(fit.compute(), tmp_path / "fit")
    close(cb.load(tmp_path / "fit").ranks(), wanted.ranks())
    assert "1,500 Poisson rates" in repr(fit)


@pytest.mark.parametrize(
    "options", [{"above": 2}, {"below": 1, "fdr": 0.3}, {"above": 0}, {"above": 500}]
)
def test_flags(options, rows, split):
    lazy = split(rows)
    fit, wanted = (cb.shrink(d["y"], d["t"], weights=d["w"], prior="gamma") for d in (lazy, rows))
    flags = wanted.flag(**options)[["probability", "flagged"]]
    close(fit.flag(**options), flags)
    assert options != {"above": 2} or 0 < flags["flagged"].mean() < 0.5


def test_a_trend_with_its_flags_spread_and_reference(rows, split):
    table = rows.assign(y=np.random.default_rng(0).poisson(3 * rows["t"] ** 0.7))
    lazy = split(table)
    fit, wanted = (cb.shrink(data["y"], data["t"]) for data in (lazy, table))
    assert wanted.prior.trend.power == pytest.approx(-0.3, abs=0.05)
    same_fit(fit, wanted)
    close(fit.flag(above=3), wanted.flag(above=3)[["probability", "flagged"]])
    close(fit.spread(), wanted.spread())
    close(fit.reference, table["y"].sum() / table["t"].sum())
    given = cb.shrink(lazy["y"], lazy["t"], prior=wanted.prior, reference=2)
    assert given.reference == given.compute().reference == 2


def test_a_row_of_no_weight_is_flagged_only_as_in_memory():
    table = pd.DataFrame({"y": [0, 1, 5], "w": [1, 1, 0]})
    prior = cb.GammaMixture([1], [1], [1])
    found, wanted = (
        cb.shrink(data["y"], weights=data["w"], prior=prior).flag(above=2)
        for data in (dd.from_pandas(table, 2), table)
    )
    assert list(found["flagged"].compute()) == list(wanted["flagged"]) == [False] * 3


@pytest.mark.parametrize(("by", "prior"), [(None, "gamma"), ("unit", "gamma"), ("unit", "auto")])
def test_adjusted_rates(by, prior, rows, split):
    options = {"exposure": "t", "by": by, "prior": prior}
    fit, wanted = (cb.shrink_adjusted("y ~ x + g", d, **options) for d in (split(rows), rows))
    same_fit(fit, wanted)
    close(fit.coefficients(), wanted.coefficients())
    gathered = fit.compute()
    assert gathered.labels.equals(wanted.labels)
    close(gathered.log_likelihood, wanted.log_likelihood)
    close(gathered.predict(rows[:20]).mean(), wanted.predict(rows[:20]).mean())


@pytest.mark.parametrize("prior", ["gamma", "exponential_mixture", "auto"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_columns_of_an_array(prior, form):
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(0, 0.5, 300)
    counts = rng.poisson(sizes[:, None] * rng.gamma(0.5, 1, (300, 11)) * (np.arange(11) != 4))
    array = da.from_array(counts, chunks=(100, 6)).map_blocks(form)
    fits, wanted = (cb.shrink_columns(matrix, sizes, prior=prior) for matrix in (array, counts))
    close(fits.summary(), wanted.summary().drop(columns="status"))
    assert fits.summary()["status"].equals(wanted.summary()["status"])
    same_fit(fits[-2], wanted[-2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: cb.shrink(d["y"]).ranks(), r"ranks\(\) cannot run on Dask.*compute"),
        (lambda d: cb.shrink(d["y"]).check(), r"check\(\) cannot run on Dask.*compute"),
        (lambda d: cb.shrink(d["y"]).flag(), "one threshold"),
        (lambda d: cb.shrink(d["y"][d["y"] > 0]), "has no zeros"),
        (lambda d: cb.shrink(d["y"]).predict(np.ones(6000)), "cannot run on Dask"),
        (lambda d: cb.save(cb.shrink(d["y"]), "unwritten"), r"on Dask; pass its .compute"),
        (lambda d: cb.report(cb.shrink(d["y"]), "unwritten"), r"on Dask; pass its .compute"),
        (lambda d: cb.plot.funnel(cb.shrink(d["y"])), r"on Dask; pass its .compute"),
        (lambda d: cb.shrink(np.ones(6000), d["t"]), "counts must be a Dask series"),
        (lambda d: cb.shrink(d["y"], d["x"]), r"partition 1: Column 'x' has -.* in row 3"),
        (lambda d: cb.shrink(d["y"][d["t"] < 0]), "No row has"),
        (lambda d: cb.shrink_columns(d[["y"]]), "must be an array"),
        (
            lambda d: cb.shrink_columns(1 - da.eye(4, chunks=2)[:, ::-1] * np.arange(4)),
            "Column '2'",
        ),
    ],
)
def test_refusals_name_the_cause(call, message, rows, split):
    with pytest.raises(cb.InputError, match=message):
        call(split(rows))
