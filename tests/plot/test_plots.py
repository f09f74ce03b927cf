import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import countbayes as cb

LABELS = ["$a$", "$\\nonsense{$", "<b>x</b>", "d", "e", "f"]
COUNTS, EXPOSURE = np.array([0, 3, 9, 2, 60, 5]), np.array([1, 2, 4, 4, 5, 2.5])
MEANS = (COUNTS + 2) / (EXPOSURE + 1)


@pytest.fixture(scope="module")
def policies():
    return cb.simulate.claims(300, seed=1)


@pytest.fixture(scope="module")
def fits(policies):
    options = {"exposure": "years", "family": "poisson", "seed": 1}
    return {m: cb.regress("claims ~ age", policies, method=m, **options) for m in ("mle", "mcmc")}


@pytest.fixture(scope="module")
def shrunk():
    prior = cb.GammaMixture(weights=[1], shapes=[2], rates=[1])
    return cb.shrink(pd.Series(COUNTS, LABELS), exposure=EXPOSURE, prior=prior)


def drawn(figure):
    """The first panel, once the figure has been rendered as a notebook would."""
    assert figure._repr_png_().startswith(b"\x89PNG")
    axes = figure.axes[0]
    assert axes.get_xlabel() or figure.get_supxlabel()
    assert axes.get_ylabel() or figure.get_supylabel()
    return axes


def test_densities_have_the_fits_centre_and_unit_area(fits):
    axes = drawn(cb.plot.densities(fits, names="age"))
    for line, fit in zip(axes.lines, fits.values(), strict=True):
        x, y = line.get_data()
        assert np.trapezoid(y, x) == pytest.approx(1, abs=0.01)
        assert np.trapezoid(x * y, x) == pytest.approx(fit.summary()["estimate"]["age"], rel=0.02)


def test_intervals_and_chains_show_the_fit(fits):
    fit = fits["mcmc"]
    segments = drawn(cb.plot.coefficients(fit)).collections[0].get_segments()
    np.testing.assert_allclose(np.array(segments)[:, :, 0], fit.summary()[["lower", "upper"]])
    trace = drawn(cb.plot.traces(fit, names="age")).lines[1]
    np.testing.assert_array_equal(trace.get_ydata(), fit.draws[1, :, 1])
    stems = np.array(drawn(cb.plot.autocorrelation(fit, lags=5)).collections[0].get_segments())
    assert stems[0, 1, 1] == 1
    assert abs(stems[5, 1, 1]) < 0.2


@pytest.mark.parametrize("years", [5, 1e4])
def test_predictive_bars_are_the_distribution(fits, years):
    distribution = fits["mle"].predict({"age": [70, 20], "years": [1, years]})
    bars = drawn(cb.plot.predictive(distribution, row=1)).patches
    centres, heights = np.array([(bar.get_center()[0], bar.get_height()) for bar in bars]).T
    assert len(bars) <= 80
    assert heights.sum() == pytest.approx(1, abs=0.002)
    assert centres @ heights == pytest.approx(distribution.mean()[1], rel=0.01)


def test_checks_show_the_data(fits, policies):
    fit = fits["mle"]
    zeros = drawn(cb.plot.rootogram(fit)).patches[0]
    assert zeros.get_height() ** 2 == pytest.approx((policies["claims"] == 0).sum())
    assert sum(bar.get_height() for bar in drawn(cb.plot.pit(fit)).containers[0]) == 300
    age, mean = drawn(cb.plot.effect(fit, "age")).lines[0].get_data()
    intercept, slope = fit.summary()["estimate"]
    np.testing.assert_allclose(mean, np.exp(intercept + slope * age))


def test_rates_are_drawn_where_they_belong(shrunk):
    points = drawn(cb.plot.shrinkage(shrunk)).lines[0].get_data()
    np.testing.assert_allclose(points, [COUNTS / EXPOSURE, MEANS])
    points = drawn(cb.plot.shrinkage(shrunk, true_rates=range(6))).lines[1].get_data()
    np.testing.assert_allclose(points, [range(6), MEANS])
    points = drawn(cb.plot.compare_means({"a": shrunk, "b": shrunk})).lines[0].get_data()
    np.testing.assert_allclose(points, [MEANS, MEANS])
    flagged = drawn(cb.plot.funnel(shrunk, above=5)).lines[1]
    assert flagged.get_xydata().tolist() == [[5, 12]]


def test_ranked_labels_stay_text(shrunk):
    labels = drawn(cb.plot.ranked_intervals(shrunk, most=4)).get_yticklabels()
    assert [label.get_text() for label in labels] == ["e", "<b>x</b>", r"\$a\$", "d"]
    assert len(drawn(cb.plot.ranked_intervals(shrunk)).get_yticklabels()) == 6


def test_priors_are_drawn_beside_the_truth(shrunk):
    truth = cb.GammaMixture(weights=[0.7], shapes=[6], rates=[2], atoms=[0], atom_weights=[0.3])
    fitted, true = drawn(cb.plot.prior_density(shrunk, truth=truth)).lines
    x = fitted.get_xdata()
    np.testing.assert_allclose(fitted.get_ydata(), stats.gamma.pdf(x, 2))
    np.testing.assert_allclose(true.get_ydata(), 0.7 * stats.gamma.pdf(x, 6, scale=0.5))
    heads = drawn(cb.plot.prior_weights(truth)).lines[0]
    np.testing.assert_allclose(heads.get_xydata(), [[3, 0.7], [0, 0.3]])


def test_global_settings_are_untouched(shrunk):
    before = repr(matplotlib.rcParams)
    drawn(cb.plot.funnel(shrunk))
    assert repr(matplotlib.rcParams) == before


def test_the_wrong_input_is_explained(fits, shrunk):
    with pytest.raises(cb.InputError, match="has no chains"):
        cb.plot.traces(fits["mle"])
    with pytest.raises(cb.InputError, match="Did you mean 'age'"):
        cb.plot.densities(fits, names="agee")
    with pytest.raises(cb.InputError, match=r"needs a fit from cb\.regress"):
        cb.plot.rootogram(shrunk)
