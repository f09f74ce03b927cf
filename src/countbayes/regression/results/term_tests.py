"""Tests of a whole term. A method of the fit."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from countbayes.errors import InputError, listed, suggest, warn
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical
from countbayes.regression.data.design import compact, full
from countbayes.regression.data.observations import Observed
from countbayes.regression.data.scaling import Predictor
from countbayes.regression.methods.mle import LikelihoodEstimate, maximum_likelihood
from countbayes.regression.model.problem import Problem
from countbayes.tables.formulas import expressions, quoting
from countbayes.tables.formulas.encoding import Encoder
from countbayes.tables.formulas.formula import Factor

if TYPE_CHECKING:
    from countbayes.regression.results.fit import RegressionFit


class _Tested(NamedTuple):
    """Positions among the layout's coefficients, and among its terms with effects."""

    coefficients: list[int]
    terms: list[int]


@numerical
def test(fit: "RegressionFit", term: str | list[str]) -> pd.Series:
    """Test that a whole term has no effect, such as every level of a factor at once.

    Parameters
    ----------
    term : str or list of str
        A term as the formula writes it, which is tested together with the interactions that
        contain it; a column, for all the terms that read it; a coefficient; or a term with
        effects, such as "(1 | site)" or "s(x)". Put "zeros:" or "dispersion:" before one of those
        formulas' terms. A list is tested jointly.

    Returns
    -------
    Series
        The chi-squared `statistic`, its `df` and its `p_value`. Its name says which test was
        used: the likelihood ratio for the MLE under the model's own errors and for groups,
        series and maps, and otherwise Wald's, from the fit's covariance.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> fit.test("region").round(1)
    statistic    55.1
    df            2.0
    p_value       0.0
    Name: Wald, dtype: float64
    """
    names = list(term) if isinstance(term, list | tuple) else [term]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError("Give the term as text, such as 'region', or give a list of terms.")
    found = [_find(fit, name) for name in names]
    tested = _Tested(
        *(sorted({j for part in parts for j in part}) for parts in zip(*found, strict=True))
    )
    if any(fit._estimate.layout.terms[number].kind == "s" for number in tested.terms):
        return _wald_with_curves(fit, tested)
    if tested.terms or (fit.method == "mle" and fit._estimate.stretch is None):
        return _likelihood_ratio(fit, tested)
    return _wald(fit, tested.coefficients)


def _find(fit: "RegressionFit", text: str) -> _Tested:
    layout = fit._estimate.layout
    prefix, _, rest = text.partition(":")
    kind, name = (prefix, rest) if rest and prefix in ("zeros", "dispersion") else ("mean", text)
    known = layout.names[: layout.width]
    encoder = fit._model.reader.encoders.get(kind)
    if encoder is not None and kind in layout.predictors:
        if numbers := _matching_terms(encoder, name):
            start = layout.predictors[kind].start
            return _Tested([start + j for j in _columns(fit, encoder, numbers)], [])
        known = [":".join(f.name for f in term) for term in encoder.formula.terms if term]
    if text in layout.names and not layout.is_variance[layout.names.index(text)]:
        return _Tested([layout.names.index(text)], [])
    if numbers := _matching_effects(fit, kind, name):
        return _Tested([], numbers)
    known += [name for term in layout.terms for name in term.effect_names]
    raise InputError(f"The model has no term {text!r}. {suggest(text, known)}")


def _bare(text: str) -> str:
    """Without the spaces and quotes in which two spellings of one term may differ."""
    return re.sub(r"""[\s`'"]""", "", text)


def _matching_terms(encoder: Encoder, text: str) -> list[int]:
    """The numbers of the terms that hold every factor which `text` names."""
    factors = encoder.formula.factors
    parts = re.findall(rf"(?:{quoting.QUOTED}|[^:])+", text)
    wanted: list[set[Factor]] = []
    for part in [text] if text in encoder.formula.covariates else parts:
        name = quoting.unquote(part.strip())
        reading = {f for f in factors if name in expressions.variables(f.code)}
        wanted.append({f for f in factors if _bare(f.name) == _bare(part)} or reading)
    terms = enumerate(encoder.formula.terms)
    return [j for j, term in terms if wanted and all(some.intersection(term) for some in wanted)]


def _columns(fit: "RegressionFit", encoder: Encoder, numbers: list[int]) -> Iterator[int]:
    """The positions of those terms' columns. A term's coding depends only on the earlier terms."""
    no_rows = pd.DataFrame({name: [value] for name, (value, _) in fit._profiles.items()})[:0]
    for number in numbers:
        before, after = (encoder.formula.terms[:end] for end in (number, number + 1))
        yield from range(*(len(encoder.encode(no_rows, terms)[0]) for terms in (before, after)))


def _matching_effects(fit: "RegressionFit", kind: str, text: str) -> list[int]:
    """The numbers of the terms with effects that `text` names, or else of those of its column."""
    terms = [
        (j, term) for j, term in enumerate(fit._estimate.layout.terms) if term.predictor == kind
    ]
    text = _bare(text)
    if "|" in text:  # named as in `group_effects`, by its last slope
        slopes, _, group = (
            text.removeprefix("(").removesuffix(")").replace("||", "|").partition("|")
        )
        slope = slopes.rpartition("+")[2]
        text = group if slope == "1" else f"{slope}|{group}"
    # A call's label has its options only where it needs them.
    spellings = [text, re.sub(r",k=\d+", "", text), re.sub(r",\w+=[^()]*\)$", ")", text)]
    for wanted in (*map(re.escape, spellings), rf"\w+\({re.escape(text)}(,.*)?\)"):
        found = [
            j
            for j, term in terms
            if any(re.fullmatch(term.prefix + wanted, _bare(name)) for name in term.effect_names)
        ]
        if found:
            return found
    return []


def _wald_with_curves(fit: "RegressionFit", tested: _Tested) -> pd.Series:
    """A curve enters along as many of its widest directions as it has degrees of freedom.

    The penalty has all but fixed the others, which would only dilute the test (Wood 2013).
    """
    effects = fit._effects
    draws = effects.draws
    columns = [draws.parameters[:, tested.coefficients]]
    for number in tested.terms:
        term = fit._estimate.layout.terms[number]
        if term.kind != "s":
            raise InputError(
                f"A curve cannot be tested with {term.effect_names[0]!r}. Test each alone."
            )
        curves = effects.of_layer(term.effect_names[0], draws)
        axes = np.linalg.svd(curves - curves.mean(0), full_matrices=False)[2]
        rank = np.clip(np.ceil(effects.degrees_of_freedom[number]), 1, term.width * term.size)
        columns.append(curves @ axes[: int(rank)].T)
    values = np.hstack(columns)
    return _chi_squared(values.mean(0), np.atleast_2d(np.cov(values.T)), np.inf)


def _wald(fit: "RegressionFit", coefficients: list[int]) -> pd.Series:
    estimate = fit._estimate
    names = estimate.layout.names
    values = estimate.linked(estimate.point)
    extremes = estimate.extremes if isinstance(estimate, LikelihoodEstimate) else {}
    # A collinear column has no variance, and adds nothing to the term.
    is_dropped = ~estimate.gaussian.root.any(1) & np.isnan(values)
    kept = [j for j in coefficients if not is_dropped[j]]
    if odd := [names[j] for j in kept if j in extremes]:
        raise InputError(
            f"There is no finite estimate of {listed(odd)} to test. Fit with method='auto', or "
            "with errors='model' for a likelihood ratio."
        )
    shown = np.argsort(estimate.layout.order)[kept]
    covariance = estimate.covariance()[np.ix_(shown, shown)]
    spare = np.inf if estimate.stretch is None else estimate.stretch.df
    return _chi_squared(values[kept], covariance, spare)


def _chi_squared(values: Array, covariance: Array, spare: float) -> pd.Series:
    """Wald's test that the `values` are 0, where the covariance has `spare` degrees of freedom."""
    df = len(values)
    sds = np.sqrt(covariance.diagonal())
    z = values / sds
    statistic = z @ linalg.pinvh(covariance / np.outer(sds, sds)) @ z if df else 0.0
    if spare == np.inf:
        return _result("Wald", statistic, df, special.chdtrc(df, statistic))
    if spare < df:
        raise InputError(
            f"These errors have {spare:.3g} degrees of freedom, which is too few to test {df} "
            "coefficients at once. Test fewer, or use errors='robust'."
        )
    # Hotelling's distribution, which for one coefficient is the summary's t.
    left = spare - df + 1
    return _result("Wald", statistic, df, special.fdtrc(df, left, statistic * left / (spare * df)))


def _likelihood_ratio(fit: "RegressionFit", tested: _Tested) -> pd.Series:
    problem = fit._problem
    whole = fit if fit.method == "mle" else _maximised(fit, problem)
    reduced = _maximised(fit, _without(problem, tested))
    statistic = max(2 * (whole.log_likelihood - reduced.log_likelihood), 0.0)
    df = whole._estimate.rank - reduced._estimate.rank
    p_value = special.chdtrc(df, statistic)
    if tested.terms:
        # A variance cannot be negative, so half the time it gains nothing (Self and Liang 1987).
        p_value = (p_value + (special.chdtrc(df - 1, statistic) if df > 1 else statistic == 0)) / 2
    return _result("likelihood ratio", statistic, df, p_value)


def _maximised(fit: "RegressionFit", problem: Problem) -> "RegressionFit":
    """The MLE of another problem in the same rows. It serves only for its likelihood and rank."""
    if problem.layout.terms:
        problem.marginal(problem.likelihood).check_exact()
    estimate, limited = maximum_likelihood(problem, problem.start())
    if not estimate.converged:
        warn("The test may be wrong: one of the two likelihoods has no clear maximum.")
    return replace(fit, _estimate=estimate, _fitted_to=problem, _limited=limited)


def _without(problem: Problem, tested: _Tested) -> Problem:
    """With the tested coefficients held at 0, and the tested terms left out."""
    layout = problem.layout
    available = dict(problem.available)
    bases = {}
    for kind, part in layout.predictors.items():
        is_kept = ~np.isin(np.arange(part.start, part.stop), tested.coefficients)
        if not is_kept.any():
            raise InputError("The model would be empty without that term. Give it an intercept.")
        if not is_kept.all():
            available[kind], bases[kind] = _restricted(available[kind], is_kept)
    gone = [layout.terms[number] for number in tested.terms]
    is_left = [all(term is not other for other in gone) for term in problem.terms]
    return replace(
        problem,
        available=available,
        shards=problem.shards.derive(_recoded, bases, is_left),
        terms=tuple(term for term, stays in zip(problem.terms, is_left, strict=True) if stays),
        by_quadrature=problem.by_quadrature and not gone,
        _grams={},
    )


def _restricted(predictor: Predictor, is_kept: Array) -> tuple[Predictor, Any]:
    """The predictor in the kept columns, and those columns in the standardised design's terms."""
    columns = full(predictor.from_user)[:, is_kept]
    if columns[~is_kept].any():
        basis = np.linalg.qr(columns)[0]
    else:  # the kept columns were standardised among themselves
        basis = np.eye(len(is_kept))[:, is_kept]
    names = [name for name, stays in zip(predictor.names, is_kept, strict=True) if stays]
    same = np.eye(len(names))
    constant = predictor.constant @ basis
    centres = predictor.centres @ basis
    return Predictor(names, same, same, constant, centres, np.ones(len(names))), compact(basis)


def _recoded(observed: Observed, bases: dict[str, Any], is_left: list[bool]) -> Observed:
    rows = observed.rows
    designs = rows.designs | {kind: rows.designs[kind].recode(bases[kind]) for kind in bases}
    slopes = [part for part, stays in zip(rows.slopes, is_left, strict=False) if stays]
    return replace(observed, rows=replace(rows, designs=designs, slopes=slopes))


def _result(name: str, statistic: float, df: int, p_value: float) -> pd.Series:
    values = {"statistic": statistic, "df": df, "p_value": p_value if df else np.nan}
    return pd.Series(values, dtype=float, name=name)
