"""`errors=` with group effects, where the rows of a group are never independent."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.numerics import Array
from countbayes.regression.data.dependence import Clustered, Serial
from countbayes.regression.data.design import membership
from countbayes.regression.methods import scores, stretch
from countbayes.regression.model.marginal import Marginal, Mode
from countbayes.regression.results.errors import Sandwich


class GroupedSandwich(Sandwich):
    """It never narrows, since the effects' prior already answers for part of the dependence."""

    def _robust(self, doubt: float) -> Array:
        nesting = self._mode.marginal.nesting
        clusters, apart = self._cells(nesting.layers[nesting.chains[0][-1]].codes)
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

    @cached_property
    def _mode(self) -> Mode:
        marginal = Marginal(self.rows.only().pinned(), self.problem.layout, is_exact=False)
        return marginal.mode(self._point)

    def _data_curvature(self) -> Array:
        return np.asarray(self._mode.direct - self._mode.absorbed @ self._mode.cross)

    def _cells(self, codes: Array) -> tuple[Array, Array]:
        """The marginal likelihood's score in parts: by cell, and by effect that spans cells.

        The part of a column that the effects can absorb belongs to their prior, not to the rows.
        """
        mode, nesting, count = self._mode, self._mode.marginal.nesting, codes.max() + 1
        likelihood = mode.marginal.likelihood.shifted(nesting.times(mode.effects))
        cells = scores.cell_sums(likelihood, self._point[: mode.marginal.width], self._used, codes)
        absorbed = mode.absorbed.T
        for layer, at in zip(nesting.layers, nesting.places, strict=True):
            members = membership(codes, mode.rows.scores[layer.predictor], count)
            cells -= members @ layer.matrix() @ absorbed[at]
        rows = membership(codes, np.ones(len(codes)), count)
        touched = [rows @ layer._replace(values=None).matrix() for layer in nesting.layers]
        owners = sparse.hstack(touched, format="csc")
        is_inside = np.diff(owners.indptr) == 1
        effects = absorbed * mode.prior_slopes[:, None]
        return cells + owners[:, is_inside].sign() @ effects[is_inside], effects[~is_inside]
