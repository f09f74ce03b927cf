"""`errors=` with group effects, where the rows of a group are never independent."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from countbayes.numerics import Array
from countbayes.regression.data.dependence import Clustered, Serial
from countbayes.regression.groups.marginal import Marginal
from countbayes.regression.methods import scores, stretch
from countbayes.regression.results.errors import Sandwich


@dataclass(frozen=True)
class GroupedSandwich(Sandwich):
    """It stretches the mean's coefficients, and never narrows them."""

    marginal: Marginal

    def _robust(self, doubt: float) -> Array:
        structure = self.marginal.structure
        clusters, apart = self._cells(structure.codes[structure.nested[-1]])
        meat = scores.between_clusters(clusters) + apart.T @ apart
        # The chance variance of a Wishart matrix's column.
        noise = (len(self._white.data) + 1) / len(clusters) * self._white.data
        return stretch.widened(self._white.form(meat) - self._white.data, noise, doubt)

    def _dependent(self, errors: Clustered | Serial) -> tuple[Array, float, str]:
        codes, labels = scores.cell_codes(list(self.problem.observed.keys.values()))
        cells, apart = self._cells(codes)
        meat, df, description = scores.dependent_meat(errors, pd.DataFrame(cells, labels))
        excess = self._white.form(meat + apart.T @ apart) - self._white.data
        return stretch.widened(excess, 0 * excess), df, description

    def _data_curvature(self) -> Array:
        width = self.marginal.width
        return self.marginal.rough_curvature(self._point)[:width, :width]

    def _cells(self, codes: Array) -> tuple[Array, Array]:
        """The marginal likelihood's score in parts: by cell, and by effect that spans cells.

        The part of a column that the effects can absorb belongs to their prior, not to the rows.
        """
        marginal, indicators = self.marginal, self.marginal.structure.matrix
        at, _, cross = marginal.expansion(self._point)
        mean = marginal.likelihood.parts[0]
        absorbed = at.factor.solve(np.ascontiguousarray(cross[:, mean].T)).T
        members = scores.membership(codes, at.score)
        cells = (
            marginal.likelihood.designs[0].left_product(members) - members @ indicators @ absorbed
        )
        pulls = marginal.precisions(self._point[marginal.width :]) * at.effects
        effects = absorbed * pulls[:, None]
        touched = (scores.membership(codes, np.ones(len(codes))) @ indicators).tocsc()
        is_inside = np.diff(touched.indptr) == 1
        cells += touched[:, is_inside].sign() @ effects[is_inside]
        return cells, effects[~is_inside]

    @cached_property
    def _is_stretched(self) -> Array:
        return np.arange(len(self.parameters.names)) < self.problem.predictors["mean"].width
