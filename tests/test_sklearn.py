"""The scikit-learn estimator."""

import numpy as np
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import countbayes as cb
from countbayes.sklearn import CountRegressor

MLE = {"family": "poisson", "method": "mle"}


@pytest.fixture(scope="module")
def policies():
    return cb.simulate.claims(600, seed=1).sample(frac=1, random_state=0)


def test_it_passes_scikit_learns_checks():
    check_estimator(CountRegressor(), on_skip=None)


def test_a_pipeline_is_routed_its_exposure_and_weights(policies):
    def pipeline(last):
        coded = (OneHotEncoder(drop="first"), ["region"]), (StandardScaler(), ["age"])
        coded[1][0].set_fit_request(sample_weight=False)
        return make_pipeline(make_column_transformer(*coded), last)

    years, weights = policies["years"], 1 + np.arange(600) % 3
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (
            pipeline(last.set_fit_request(sample_weight=True).set_score_request(sample_weight=True))
            for last in (CountRegressor(**MLE), PoissonRegressor(alpha=0, tol=1e-10))
        )
        given = {"exposure": years, "sample_weight": weights}
        found = cross_val_score(ours, policies, policies["claims"], params=given)
        rates, given = policies["claims"] / years, {"sample_weight": weights * years}
        np.testing.assert_allclose(
            found, cross_val_score(theirs, policies, rates, params=given), 1e-4
        )


@pytest.mark.parametrize("formula", [None, "~ ."])
def test_a_named_exposure_travels_with_the_rows(formula, policies):
    model = CountRegressor(formula, exposure="years", **MLE)
    X = policies[["age", "years", "urban"]]
    found = cross_val_predict(model, X, policies["claims"], cv=KFold(2))
    fit = cb.regress("claims ~ age + urban", policies[:300], exposure="years", **MLE)
    np.testing.assert_allclose(found[300:], fit.expected(policies[300:])["estimate"])
    model.fit(X[:300], policies["claims"][:300])
    np.testing.assert_allclose([model.intercept_, *model.coef_], fit.summary()["estimate"])
    assert model.fit_.names == fit.names
    np.testing.assert_allclose(model.predict(X, exposure=1) * X["years"], model.predict(X))
    np.testing.assert_allclose(model.predict_distribution(X).mean(), model.predict(X), 0.05)


def test_an_exposure_cannot_be_forgotten(policies):
    model = CountRegressor().fit(policies[["age"]], policies["claims"], exposure=policies["years"])
    with pytest.raises(cb.InputError, match="exposure"):
        model.predict(policies[["age"]])
