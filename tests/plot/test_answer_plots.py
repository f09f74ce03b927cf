"""The plots of means, contrasts, residuals and lift draw the numbers that they stand for."""

import numpy as np
import pandas as pd
import pytest

import countbayes as cb


@pytest.fixture(scope="module")
def rows():
    table = cb.simulate.claims(600, seed=1).replace({"region": {"west": "$a$"}})
    return table.assign(day=pd.date_range("2020", periods=600))


@pytest.fixture(scope="module")
def fit(rows):
    return cb.regress("claims ~ age + urban + region", rows, exposure="years", method="laplace")


def test_means_and_contrasts(fit):
    (axes,) = cb.plot.means(fit, "region").axes
    np.testing.assert_allclose(axes.lines[0].get_xdata(), fit.means("region")["estimate"])
    options = {"against": "north", "by": "urban"}
    (axes,) = cb.plot.contrasts(fit, "region", **options).axes
    wanted = fit.contrasts("region", **options)["estimate"]
    np.testing.assert_allclose(axes.lines[0].get_xdata(), wanted)
    assert axes.get_yticklabels()[0].get_text() == r"urban 0: \$a\$ against north"
    assert axes.get_xscale() == "log"


def test_residuals_against_means_numbers_dates_and_labels(fit, rows):
    places = {
        None: fit.expected()["estimate"],
        "age": rows["age"],
        "day": (rows["day"] - pd.Timestamp("1970")).dt.days,
        "region": pd.factorize(rows["region"], sort=True)[0],
    }
    for against, wanted in places.items():
        x, y = cb.plot.residuals(fit, against).axes[0].lines[0].get_data()
        np.testing.assert_allclose(y, fit.residuals())
        np.testing.assert_allclose(x, wanted, 0.02 * (against is None), 0.3 * (against == "region"))


def test_lift_has_the_halves_by_predicted_rate(fit, rows):
    rates = fit.expected(exposure=1)["estimate"]
    sizes = rows["years"].groupby(rates).sum()
    is_high = rates.map(sizes.cumsum() - sizes / 2 >= sizes.sum() / 2)
    halves = rows.assign(expected=rates * rows["years"]).groupby(is_high).sum(numeric_only=True)
    top, bottom = cb.plot.lift(fit, rows, bins=2).axes
    np.testing.assert_allclose(
        [bar.get_height() for bar in top.patches], halves.eval("claims / years")
    )
    np.testing.assert_allclose(bottom.lines[-1].get_ydata(), halves.eval("claims / expected"))
    widths = [bar.get_height() for bar in bottom.patches]
    # The fit saw as many rows as these, so its own error about doubles a Poisson's variance.
    np.testing.assert_allclose(widths, 3.92 * np.sqrt(2 / halves["expected"]), 0.05)
