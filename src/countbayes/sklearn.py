"""A scikit-learn estimator. It needs the extra `sklearn`."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.predictive import CountDistribution
from countbayes.regression.api import regress, regress_matrix
from countbayes.regression.data.rows import is_table, numbered
from countbayes.tables.columns import weights_column
from countbayes.tables.frames import as_frame, column

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.metrics import d2_tweedie_score
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("This needs scikit-learn: pip install 'countbayes[sklearn]'") from error

__all__ = ["CountRegressor"]

_RESPONSE = "_count_"


class CountRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Count regression with a log link, for pipelines, searches and cross-validation.

    Parameters
    ----------
    formula : str, optional
        The right side of a formula, such as "~ cut(age, [30, 60]) + (1 | fleet)", which reads the
        columns of a table X. Without one, X holds numbers, and each column has a slope.
    exposure : str, optional
        The column of X that holds each row's exposure. It then travels with the rows, so every
        scorer and `cross_val_predict` see it. Otherwise pass `exposure` to the methods.
    family, zeros, dispersion, prior, errors
        As in `cb.regress`; `zeros` and `dispersion` need a `formula`. Under family="auto", a y that
        is not whole gets the Poisson MLE.
    method : str
        As in `cb.regress`. The default is quick and uses no random numbers.
    fit_intercept : bool
        Whether a constant is added to X, if there is no formula.
    random_state : int or RandomState, optional
        The seed of any chains.

    Attributes
    ----------
    fit_ : RegressionFit
        The fit itself, for intervals, checks and plots.
    coef_ : ndarray, shape (columns,)
        The mean's coefficients, without the intercept.
    intercept_ : float
        The mean's intercept, or 0 without one.

    Examples
    --------
    >>> import countbayes as cb
    >>> from countbayes.sklearn import CountRegressor
    >>> policies = cb.simulate.claims(500, seed=1)
    >>> model = CountRegressor("~ age + urban", exposure="years").fit(policies, policies["claims"])
    >>> model.predict(policies).shape
    (500,)
    """

    # Under metadata routing an exposure is asked for by default: leaving it out is never right.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"exposure": True}
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"exposure": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"exposure": True}

    def __init__(
        self,
        formula: str | None = None,
        *,
        exposure: str | None = None,
        family: str = "auto",
        zeros: str | None = None,
        dispersion: str | None = None,
        prior: Any = None,
        errors: Any = "auto",
        method: Any = "laplace",
        fit_intercept: bool = True,
        random_state: Any = None,
    ) -> None:
        self.formula = formula
        self.exposure = exposure
        self.family = family
        self.zeros = zeros
        self.dispersion = dispersion
        self.prior = prior
        self.errors = errors
        self.method = method
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        tags.input_tags.sparse = self.formula is None
        tags.input_tags.string = tags.input_tags.categorical = self.formula is not None
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> Self:
        """Fit to the counts. All the arguments are matched by position.

        Parameters
        ----------
        X : table or matrix of shape (rows, columns)
            A table for the formula, or else numbers, dense or sparse.
        y : array of shape (rows,)
            The counts.
        sample_weight : array of shape (rows,), optional
            Whole weights count repeated rows.
        exposure : float or array of shape (rows,), optional
            Each row's exposure, unless it is a column of X.

        Returns
        -------
        CountRegressor
            This estimator.
        """
        if y is None:
            raise InputError("CountRegressor requires y to be passed, but the target y is None.")
        table, exposure = self._read(X, exposure, is_fitting=True)
        counts = check_array(column_or_1d(y, warn=True), ensure_2d=False, input_name="y")
        options = self._options(counts) | {"exposure": exposure}
        if sample_weight is not None:
            weights = options["weights"] = weights_column(np.asarray(sample_weight), table.shape[0])
            if not weights.any():
                raise InputError("Every sample weight is zero. Give some rows a weight.")
        if self.formula is not None:
            formula = f"{_RESPONSE} ~ {self.formula.strip().removeprefix('~')}"
            if self.exposure is not None:
                options["exposure"] = self.exposure  # by name, so that "." leaves it out
            options |= {"zeros": self.zeros, "dispersion": self.dispersion}
            self.fit_ = regress(formula, table.assign(**{_RESPONSE: counts}), **options)
        elif self.zeros is not None or self.dispersion is not None:
            raise InputError("zeros and dispersion need a formula. For all columns, use '~ .'.")
        else:
            self.fit_ = regress_matrix(table, counts, **options)
        estimates = self.fit_.summary()["estimate"].to_numpy()
        slopes = estimates[self.fit_._estimate.layout.predictors["mean"]]
        has_one = self.fit_intercept if self.formula is None else self.fit_.names[0] == "Intercept"
        self.intercept_ = float(slopes[0]) if has_one else 0.0
        self.coef_ = slopes[int(has_one) :]
        return self

    def predict(self, X: Any, exposure: Any = None) -> Array:
        """Predict each row's mean count.

        Parameters
        ----------
        X : table or matrix of shape (rows, columns)
            A table for the formula, or else numbers, dense or sparse.
        exposure : float or array of shape (rows,), optional
            Each row's exposure, unless it is a column of X. An exposure of 1 gives the rate.

        Returns
        -------
        ndarray of shape (rows,)
            The means.
        """
        check_is_fitted(self)
        table, exposure = self._read(X, exposure)
        return np.array(self.fit_.expected(table, exposure=exposure)["estimate"])

    def predict_distribution(self, X: Any, exposure: Any = None) -> CountDistribution:
        """Predict the distribution of each row's count, for intervals and probabilities.

        Parameters
        ----------
        X : table or matrix of shape (rows, columns)
            A table for the formula, or else numbers, dense or sparse.
        exposure : float or array of shape (rows,), optional
            Each row's exposure, unless it is a column of X.

        Returns
        -------
        CountDistribution
            One distribution for each row.
        """
        check_is_fitted(self)
        table, exposure = self._read(X, exposure)
        distribution = self.fit_.predict(table, exposure=exposure)
        assert isinstance(distribution, CountDistribution)
        return distribution

    def score(self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> float:
        """Give D², the share of the Poisson deviance that is explained.

        Parameters
        ----------
        X : table or matrix of shape (rows, columns)
            A table for the formula, or else numbers, dense or sparse.
        y : array of shape (rows,)
            The counts.
        sample_weight : array of shape (rows,), optional
            Whole weights count repeated rows.
        exposure : float or array of shape (rows,), optional
            Each row's exposure, unless it is a column of X.

        Returns
        -------
        float
            It is 1 for a perfect fit, and 0 for one no better than a single rate for all rows.
        """
        means = self.predict(X, exposure)
        exposure = self._read(X, exposure)[1]
        sizes = np.broadcast_to(1.0 if exposure is None else exposure, len(means))
        weights = sizes * (1 if sample_weight is None else np.asarray(sample_weight))
        used = weights > 0
        rates, predicted = (x[used] / sizes[used] for x in (column_or_1d(y), means))
        return float(d2_tweedie_score(rates, predicted, sample_weight=weights[used], power=1))

    def _options(self, counts: Array) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("family", "prior", "errors", "method")}
        if self.family == "auto" and self.prior is None and np.any(counts % 1):
            errors = "robust" if self.errors == "auto" else self.errors
            options |= {"family": "poisson", "method": "mle", "errors": errors}
        if self.random_state is not None:
            options["seed"] = int(check_random_state(self.random_state).randint(2**31))
        return options

    def _read(self, X: Any, exposure: Any, *, is_fitting: bool = False) -> tuple[Any, Any]:
        """The table for the formula or else the design, and the exposure as an array."""
        if self.formula is not None or self.exposure is not None:
            if not is_table(X):
                raise InputError(
                    "A formula or a named exposure needs X as a table. In a pipeline, call "
                    "set_output(transform='pandas')."
                )
            X = as_frame(X)
        if self.exposure is not None:
            if exposure is not None and is_fitting:
                raise InputError("The exposure is a column of X already, so pass no other.")
            exposure = column(X, self.exposure) if exposure is None else exposure
        exposure = None if exposure is None else np.asarray(exposure)
        if self.formula is not None:
            if is_fitting:
                validate_data(self, X, skip_check_array=True)
            return X, exposure
        X = X if self.exposure is None else X.drop(columns=self.exposure, errors="ignore")
        return self._design(X, is_fitting), exposure

    def _design(self, X: Any, is_fitting: bool) -> Any:
        """With any constant first. A dense one is a table, so that the fit knows the names."""
        matrix = validate_data(self, X, reset=is_fitting, accept_sparse="csr", dtype=float)
        constant = np.ones((matrix.shape[0], int(self.fit_intercept)))
        if sparse.issparse(matrix):
            return sparse.hstack([constant, matrix], format="csr")
        names = list(getattr(self, "feature_names_in_", numbered(matrix.shape[1])))
        design = np.hstack([constant, matrix])
        if not is_fitting:
            return design
        return pd.DataFrame(design, columns=["Intercept"] * self.fit_intercept + names, copy=False)
