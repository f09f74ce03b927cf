"""The algebra of group effects against dense matrices and finite differences."""

import numpy as np
import pandas as pd
import pytest

from countbayes.numerics.threads import numerical
from countbayes.regression.data.observations import observe_table
from countbayes.regression.model.factor import Blockwise, Elimination
from countbayes.regression.model.marginal import Marginal
from countbayes.regression.model.problem import Problem
from countbayes.regression.model.quadrature import Quadrature

TERMS = [
    "(1 | a)",
    "(x | a) + (1 | upper)",
    "(x + z | upper) + (1 | a) + (x || b)",
    "(1 | a) + (1 | c)",
]


def problem_of(terms, family="poisson", **formulas):
    rng, rows = np.random.default_rng(0), 900
    table = pd.DataFrame({name: rng.normal(size=rows) for name in "xz"})
    table = table.assign(a=rng.integers(80, size=rows), b=rng.integers(6, size=rows))
    table = table.assign(c=rng.integers(70, size=rows), upper=table["a"] // 10)
    table["y"] = rng.poisson(rng.gamma(3, 1, rows))
    observed = observe_table(table, {"mean": f"y ~ x + {terms}", **formulas}, None, None)
    problem = Problem.of(observed).with_family(family)
    return problem, problem.start() + rng.normal(0, 0.2, problem.layout.size)


def dense_curvature(mode):
    return np.array([mode.times(unit) for unit in np.eye(len(mode.effects))])


@pytest.mark.parametrize("terms", TERMS)
@numerical
def test_elimination_matches_dense_algebra(terms):
    problem, point = problem_of(terms)
    marginal = Marginal(problem.likelihood, problem.layout)
    mode = marginal.mode(point)
    design = np.hstack([layer.matrix().toarray() for layer in marginal.system.layers])
    prior = np.array(
        [marginal.system.prior_times(mode.precisions, e[None])[0] for e in np.eye(design.shape[1])]
    )
    dense = design.T * np.exp(mode.predictors[0]) @ design + prior
    np.testing.assert_allclose(dense_curvature(mode), dense, atol=1e-9)
    (factor,), inverse = mode.parts, np.linalg.inv(dense)
    np.testing.assert_allclose(factor.solve(np.eye(len(dense))), inverse, atol=1e-10)
    np.testing.assert_allclose(factor.log_determinant, np.linalg.slogdet(dense)[1])
    np.testing.assert_allclose(mode.row_covariances[0, 0], np.diag(design @ inverse @ design.T))


@numerical
def test_blockwise_whitening_is_a_factor_and_near_the_exact_one():
    problem, point = problem_of("(1 | a) + (1 | c)")
    marginal = Marginal(problem.likelihood, problem.layout, is_exact=False)
    mode = marginal.mode(point)
    parts = [mode.rows.curvature, mode.direct + np.eye(2), mode.cross]
    near = Blockwise(marginal.system.curvatures(*parts, whole=False), mode.precisions)
    exact = Elimination(marginal.system.curvatures(*parts, whole=True)[0], mode.precisions)
    identity = np.eye(2 + len(mode.effects))
    root = near.colour(identity)
    np.testing.assert_allclose(near.whiten(identity), root.T, atol=1e-10)
    np.testing.assert_allclose(near.log_determinant, -2 * np.linalg.slogdet(root)[1])
    ratios = np.linalg.eigvalsh(root @ np.linalg.inv(exact.solve(identity)) @ root.T)
    assert ratios.min() > 0.4
    assert ratios.max() < 1.6
    np.testing.assert_allclose(
        mode.solve(identity[2:5, 2:]), np.linalg.inv(dense_curvature(mode))[:3], atol=1e-7
    )


@pytest.mark.parametrize(
    ("terms", "family", "formulas"),
    [
        *((terms, "poisson", {}) for terms in TERMS),
        ("(x | a)", "negative_binomial", {}),
        ("(1 | a)", "negative_binomial_1", {"dispersion": "~ z + (1 | b)"}),
        ("(1 | upper)", "zero_inflated_negative_binomial", {"zeros": "~ z + (1 | upper)"}),
        ("(1 | b)", "hurdle_generalised_poisson", {"zeros": "~ (x | b)"}),
    ],
)
@numerical
def test_the_marginal_gradient_matches_finite_differences(terms, family, formulas):
    problem, point = problem_of(terms, family, **formulas)
    kinds = [Marginal, Quadrature] if len(problem.layout.layers) == 1 else [Marginal]
    for marginal in (kind(problem.likelihood, problem.layout) for kind in kinds):
        marginal.nodes = 17
        steps = 1e-4 * np.eye(len(point))
        changes = [marginal.value(point + step) - marginal.value(point - step) for step in steps]
        gradient = marginal.value_and_gradient(point)[1]
        np.testing.assert_allclose(np.divide(changes, 2e-4), gradient, atol=1e-3)
