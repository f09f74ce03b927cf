"""Fits on worker processes against the same fits in memory."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from zero_free import suited

import countbayes as cb
from countbayes.regression.families import FAMILIES
from countbayes.tables import partitions

pytestmark = pytest.mark.usefixtures("workers")
FORMULA = "y ~ x + year + g"


def close(found, wanted):
    found = found.compute() if hasattr(found, "compute") else found
    if isinstance(wanted, pd.DataFrame):
        assert list(found.index) == list(wanted.index) and list(found) == list(wanted)
    np.testing.assert_allclose(
        np.asarray(found, float), np.asarray(wanted, float), rtol=1e-8, atol=1e-9
    )


def both(formula, table, lazy, **options):
    fits = [cb.regress(formula, data, **options) for data in (lazy, table)]
    assert (fits[0].family, fits[0].method) == (fits[1].family, fits[1].method)
    close(fits[0].summary(), fits[1].summary())
    close(fits[0].log_likelihood, fits[1].log_likelihood)
    return fits


@pytest.mark.parametrize("family", FAMILIES)
def test_the_mle_of_every_family(family, rows, split):
    zeros = "~ x + C(k)" if "zeros" in FAMILIES[family].predictors else None
    options = {"family": family, "zeros": zeros, "method": "mle", "exposure": "t", "weights": "w"}
    rows = suited(rows, family)
    fit, wanted = both(FORMULA, rows, split(rows), **options)
    close(fit.summary(robust=True), wanted.summary(robust=True))
    assert repr(fit) == repr(wanted)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "laplace", "dispersion": "~ g"},
        {"family": "poisson", "prior": cb.priors.Zellner(g=50)},
        {"family": "poisson", "prior": cb.priors.Flat()},
        {"method": "laplace"},
    ],
)
def test_laplace_and_the_automatic_choices(options, rows, split):
    fit, wanted = both(FORMULA, rows, split(rows), exposure="t", **options)
    assert fit.method == "laplace" and fit.heading() == wanted.heading()
    close(fit.log_evidence or 0, wanted.log_evidence or 0)


@pytest.mark.parametrize(
    "terms",
    [
        "bs(year, df=6) + bs(scale(x), df=3) + bs(k, df=2, degree=1)",
        "cr(year, df=4, constraints='center') + cc(floor(x * 3), df=3, constraints='center')",
        "poly(year, 3) + center(x) + scale(t, center=False) + offset(log(t))",
        "0 + g + x:C(k) + C(k, contr.sum)",
    ],
)
def test_levels_and_transforms_are_those_of_the_whole_table(terms, rows, split):
    fit, wanted = both(f"y ~ {terms}", rows, split(rows), family="poisson", method="laplace")
    close(fit.expected(rows[:9]), wanted.expected(rows[:9]))


def test_a_large_table_with_categories_found_by_each_partition(rows, split):
    large = pd.concat([rows] * 5, ignore_index=True).sort_values("g", ascending=False)
    lazy = split(large).astype({"g": "category"})
    both("y ~ x * g + C(k)", large, lazy, family="poisson", method="laplace")


def test_rows_that_are_not_kept_in_memory_give_the_same_fit(rows, split, monkeypatch):
    monkeypatch.setattr(partitions, "_KEPT_SHARE", 0)
    both(FORMULA, rows, split(rows), family="poisson", method="mle")


def test_separation_collinearity_and_infinite_theta(rows, split):
    rows = rows[::5]
    counts = np.random.default_rng(0).binomial(4, 0.4, len(rows)) * (rows["g"] != "c")
    table = rows.assign(y=counts, twice=2 * rows["x"])
    with pytest.warns(cb.FitWarning, match="No finite|collinear"):
        fit, wanted = both(
            "y ~ x + twice + g", table, split(table), family="negative_binomial", method="mle"
        )
    assert list(fit.summary()["estimate"][["g[T.c]", "theta"]]) == [-np.inf, np.inf]
    assert wanted.separated.any()
    close(fit.separated, wanted.separated)
    with pytest.raises(cb.InputError, match=r"improper.*g\[T.c\]"):
        cb.regress("y ~ g", split(table), family="poisson", prior=cb.priors.Flat())


def test_results_for_each_row_are_lazy(rows, split):
    table = rows[::10].copy()
    table.loc[table.index[120:330], "x"] = np.nan  # a whole partition
    table.loc[table.index[:5], ["t", "y"]] = 0
    lazy = split(table)
    with pytest.warns(cb.FitWarning, match="210 rows dropped.*'x'; the first is row 1200"):
        fit, wanted = both(
            "y ~ bs(x, df=4) + g", table, lazy, exposure="t", family="poisson", method="laplace"
        )
    assert isinstance(fit.expected(), dd.DataFrame)
    close(fit.expected(), wanted.expected())
    close(
        wanted.expected(lazy, exposure=2 * lazy["t"]),
        wanted.expected(table, exposure=2 * table["t"]),
    )
    close(fit.effect("x"), wanted.effect("x"))
    found, counts = fit.predict(lazy), wanted.predict(table)
    close(lazy.assign(mean=found.mean())["mean"], counts.mean())
    close(found.pmf([0, 2]), counts.pmf([0, 2]))
    close(found.interval()[1], counts.interval()[1])
    close(found.summary(), counts.summary().set_axis(table.index))
    with pytest.raises(cb.InputError, match="q must lie"):
        found.ppf(2)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_totals_and_draws_share_the_parameters_between_partitions(family, rows, split):
    fit = cb.regress("y ~ x", rows[:30], family=family, method="laplace")
    found, wanted = fit.predict(split(rows[:500])), fit.predict(rows[:500]).total()
    np.testing.assert_allclose(found.total().interval(), wanted.interval(), rtol=0.02)
    sums = found.rvs(2000, seed=0).compute().sum()
    assert sums.std() == pytest.approx(wanted.std()[0], rel=0.1)


def test_leave_one_out_and_saving(rows, split, tmp_path):
    table = rows[::10]
    fit, wanted = both(FORMULA, table, split(table), family="negative_binomial", method="laplace")
    loo = fit.loo()
    close(loo.summary(), wanted.loo().summary())
    close(loo.pointwise["elpd"], wanted.loo().pointwise["elpd"])
    cb.save(fit, tmp_path / "fit")
    close(cb.load(tmp_path / "fit").effect("g")["upper"], wanted.effect("g")["upper"])
    assert "Dask partitions" in cb.report(fit, tmp_path / "fit.html").read_text(encoding="utf-8")


def test_chains_run_where_laplace_is_not_accurate(rows):
    table = rows[:300].assign(rare=np.arange(300) < 2, y=np.r_[1, 2, rows["y"][2:300]])
    options = {"family": "poisson", "seed": 0}
    fit = cb.regress("y ~ rare", dd.from_pandas(table, 2), chains=40, draws=2000, **options)
    found, wanted = fit.summary(), cb.regress("y ~ rare", table, draws=50_000, **options).summary()
    assert fit.method == "mcmc"
    assert np.all(
        abs(found["estimate"] - wanted["estimate"]) < 5 * found["sd"] / found["ess"] ** 0.5
    )


def test_only_sums_come_back(rows, split, monkeypatch):
    sizes, reduce = [], partitions.Partitions.reduce

    def measured(*arguments):
        result = reduce(*arguments)
        sizes.append(len(pickle.dumps(result)))
        return result

    monkeypatch.setattr(partitions.Partitions, "reduce", measured)
    repr(cb.regress(FORMULA, split(rows), exposure="t", family="poisson"))
    assert 5 < len(sizes) < 30 and max(sizes) < len(rows)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: cb.regress("y ~ x + (1 | unit)", d), "Group effects.* cannot run on Dask"),
        (lambda d: cb.regress("y ~ x", d, method="metropolis"), "'metropolis' needs all the"),
        (lambda d: cb.regress_matrix(d[["x"]], d["y"]), "regress_matrix cannot run on Dask"),
        (
            lambda d: cb.regress("y ~ x", d, exposure=np.ones(6000)),
            "exposure must be a Dask series",
        ),
        (lambda d: cb.regress("y ~ x", d["y"]), "must be a DataFrame"),
        (lambda d: cb.regress("y ~ nothing", d), "no column 'nothing'"),
        (lambda d: cb.regress("y ~ x", d[d["t"] < 0]), "no rows to fit"),
        (lambda d: cb.regress("y ~ C(x)", d), r"levels of 'C\(x\)'.*\(1 \| id\)"),
        (
            lambda d: cb.regress("y ~ 1", d, exposure="x"),
            r"partition 1: Column 'x' has -.* in row 3",
        ),
        (lambda d: cb.regress("t ~ x", d), "partition 1: Column 't'.*must be whole"),
        (lambda d: cb.regress("y ~ x", d).check(), r"check\(\) needs all the rows"),
        (lambda d: cb.compare({"a": cb.regress("y ~ x", d)}), "cb.compare needs all the rows"),
        (lambda d: cb.save(cb.regress("y ~ x", d), "unwritten", rows=True), "rows=True needs all"),
    ],
)
def test_refusals_name_the_cause(call, message, rows, split):
    with pytest.raises(cb.InputError, match=message):
        call(split(rows))


@pytest.mark.parametrize(
    "errors", ["robust", cb.Clustered("unit"), cb.Clustered("unit", "g"), cb.Serial("unit")]
)
def test_errors_are_those_of_the_whole_table(errors, rows, split):
    options = {"exposure": "t", "weights": "w", "method": "laplace", "errors": errors}
    rows = rows[::5]
    fit, wanted = both("y ~ x * g + year + I(year**2)", rows, split(rows), **options)
    assert fit.heading() == wanted.heading()
    if errors == "robust":
        totals = fit.predict().total().mean(), wanted.predict().total().mean()
        assert totals[0] == pytest.approx(totals[1], rel=2e-3)
    close(fit.predict().mean(), wanted.predict().mean())


def test_booleans_orders_dates_and_cycles_are_those_of_the_whole_table(rows, split):
    table = rows.assign(
        big=rows["x"] > 0,
        risk=pd.Categorical(rows["g"], list("dbca"), ordered=True),
        day=pd.Timestamp("2020") + pd.to_timedelta(rows["unit"], "D"),
    )
    formula = "y ~ big:year + I(risk > 'b') + day + cc(k, df=3) + bs(x, df=4)"
    both(formula, table, split(table), weights="w", family="poisson", method="mle")
