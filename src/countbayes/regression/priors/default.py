"""The default prior of one linear predictor, which is weak however its columns were made.

It is a normal prior on the predictor's mean over the rows, and independent of that, on:

- the levels of each factor, which are exchangeable, so that no level is special as the reference;
- the gap of each two-valued column, however rare one of its values is;
- the part of the other numbers that those columns leave unexplained, as Zellner's g-prior. That
  is the same for year and year − 2000, also inside powers and products;
- the slopes within a factor's levels, in the units of the numbers over all rows.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg

from countbayes.numerics import Array
from countbayes.regression.data.collinearity import null_space
from countbayes.regression.data.design import full
from countbayes.regression.data.scaling import Predictor
from countbayes.regression.data.structure import FactorBlock
from countbayes.tables.formulas.encoding import Contrast

# A large change in a number is two of its SDs, which matches the gap of a balanced binary column.
_LARGE_CHANGE = 2.0
# Among more numbers than this, with under two rows for each, correlations are mostly chance.
_FEW_NUMBERS = 20
_ROWS_A_NUMBER = 2
# Small enough to change no projection, and large enough to share one among collinear columns.
_RIDGE = 1e-10


class Evidence(NamedTuple):
    """What the rows show of a predictor's standardised columns."""

    gram: Array
    """X' W X over the total weight."""
    rows: float
    undetermined: Array
    """Columns that span the directions about which the counts say nothing."""


def precision(predictor: Predictor, evidence: Evidence, sd: float) -> Array:
    """The prior precision of the coefficients, which says nothing of their constant direction.

    `sd` is that of the effect of a large change.
    """
    matrix = _unit_precision(predictor, evidence)
    constant = predictor.constant
    # Columns that repeat each other share their effect, as under independent priors.
    matrix = matrix + _along(np.diag(predictor.units**2), null_space(matrix))
    if constant @ matrix @ constant > 0:
        matrix = matrix - _along(matrix, constant[:, None])
    # Where the counts say nothing, the prior is the whole answer. At an SD of 2.5 its tail would
    # multiply a mean count by exp(2.5² / 2) = 23, so there it gets an SD of 1.
    matrix = matrix + (sd**2 - 1) * _along(matrix, evidence.undetermined)
    return matrix / sd**2


def _unit_precision(predictor: Predictor, evidence: Evidence) -> Array:
    width = predictor.width
    gram = evidence.gram
    slopes = predictor.structure.columns(width, with_numbers=True)
    discrete = predictor.is_discrete
    numbers = ~discrete & ~slopes
    is_wide = numbers.sum() > max(_FEW_NUMBERS, evidence.rows / _ROWS_A_NUMBER)
    if is_wide:  # each number then has a prior of its own
        discrete = discrete | numbers
        numbers = np.zeros(width, dtype=bool)
    levels = _level_precision(predictor, discrete)
    # Each other column, less its projection on the discrete ones.
    explained = projection(gram[np.ix_(discrete, discrete)], gram[np.ix_(discrete, ~discrete)])
    matrix = np.zeros((width, width))
    shared = levels @ explained
    matrix[np.ix_(discrete, discrete)] = levels
    matrix[np.ix_(discrete, ~discrete)] = shared
    matrix[np.ix_(~discrete, discrete)] = shared.T
    matrix[np.ix_(~discrete, ~discrete)] = explained.T @ shared
    residuals = np.zeros((width, numbers.sum()))
    residuals[numbers] = np.eye(numbers.sum())
    residuals[discrete] = -explained[:, numbers[~discrete]]
    matrix[np.ix_(numbers, numbers)] += _LARGE_CHANGE**2 * (residuals.T @ gram @ residuals)
    for block in predictor.structure.blocks:
        if block.triangle is not None:
            root = _slope_root(block) @ predictor.to_user[block.positions.ravel()]
            matrix += root.T @ root
    return matrix


def _level_precision(predictor: Predictor, discrete: Array) -> Array:
    """Among the `discrete` columns, in their standardised units."""
    matrix = np.diag(predictor.units**2)
    if np.count_nonzero(predictor.constant) == 1:
        matrix[predictor.constant != 0] = 0
    scales = predictor.to_user.diagonal()
    for block in predictor.structure.blocks:
        if block.triangle is None:
            (at,) = block.positions
            matrix[np.ix_(at, at)] = _exchangeable(block.contrasts) * np.outer(
                scales[at], scales[at]
            )
    return np.asarray(matrix[np.ix_(discrete, discrete)])


def _exchangeable(contrasts: tuple[Contrast, ...]) -> Array:
    """The precision under which a level's difference from the others' mean has variance 1.

    With several factors, their cells take the place of levels.
    """

    def spread(contrast: Contrast) -> Array:
        coding = contrast.matrix
        totals = contrast.matrix.sum(axis=0)
        mean_square = np.outer(totals, totals) / coding.shape[0] if contrast.reduced else 0
        return np.asarray(full(coding.T @ coding) - mean_square)

    cells = math.prod(contrast.matrix.shape[0] for contrast in contrasts)
    return np.asarray(cells / max(cells - 1, 1) * reduce(np.kron, map(spread, contrasts[::-1])))


def _slope_root(block: FactorBlock) -> Array:
    """A root of the precision of a block's slopes, in the user's units."""
    assert block.triangle is not None
    centred = block.triangle[1:, 1:] / abs(block.triangle[0, 0])
    sizes, axes = np.linalg.eigh(_exchangeable(block.contrasts))
    return np.kron(_LARGE_CHANGE * centred, (axes * np.sqrt(sizes.clip(0))).T)


def projection(gram: Array, products: Array) -> Array:
    """Least-squares coefficients, which do not depend on the order of collinear columns."""
    if not products.size:
        return products
    sizes = np.where(np.diag(gram) > 0, np.diag(gram), 1)
    factor = linalg.cho_factor(gram + _RIDGE * np.diag(sizes), check_finite=False)
    first = linalg.cho_solve(factor, products, check_finite=False)
    return np.asarray(first + linalg.cho_solve(factor, products - gram @ first, check_finite=False))


def _along(matrix: Array, directions: Array) -> Array:
    """The part of a precision that restrains `directions` when all else is held fixed."""
    products = matrix @ directions
    return np.asarray(products @ projection(directions.T @ products, products.T))
