"""`errors=` with effects, where the rows of a group are never independent."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.numerics import Array
from countbayes.regression.data.dependence import Clustered, Serial
from countbayes.regression.data.design import membership
from countbayes.regression.methods import scores, stretch
from countbayes.regression.model.marginal import Marginal, Mode
from countbayes.regression.model.nesting import Nesting
from countbayes.regression.results.errors import Sandwich
from countbayes.regression.terms.grouped import Grouped

# Without groups, the rows are dealt into at most this many clusters, which bounds their sums' size.
_MOST_CLUSTERS = 20_000


class GroupedSandwich(Sandwich):
    """It never narrows, since the effects' prior already answers for part of the dependence."""

    def _robust(self, doubt: float) -> Array:
        if (codes := self._outermost()) is not None:
            clusters, apart = self._cells(codes)
        else:
            codes = np.arange(len(self._mode.predictors[0])) % _MOST_CLUSTERS
            clusters, apart = self._cells(codes, are_repeats_alike=False)
        meat = scores.between_clusters(clusters) + apart
        # The chance variance of a Wishart matrix's column.
        noise = (len(self._white.data) + 1) / len(clusters) * self._white.data
        return stretch.widened(self._white.form(meat) - self._white.data, noise, doubt)

    def _dependent(self, errors: Clustered | Serial) -> tuple[Array, float, str]:
        codes, labels = scores.cell_codes(list(self.problem.observed.keys.values()))
        cells, apart = self._cells(codes)
        meat, df, description = scores.dependent_meat(errors, pd.DataFrame(cells, labels))
        excess = self._white.form(meat + apart) - self._white.data
        return stretch.widened(excess, 0 * excess), df, description

    def _outermost(self) -> Array | None:
        """The codes of the coarsest group round the largest one, if the model has groups."""
        system = self._mode.marginal.system
        layout = system.layout
        pairs = [
            (t, own)
            for t, own in zip(layout.terms, layout.term_layers, strict=True)
            if isinstance(t, Grouped)
        ]
        if not pairs:
            return None
        layers = tuple(system.layers[number] for _, numbers in pairs for number in numbers)
        nesting = Nesting(layers, replace(layout, terms=tuple(term for term, _ in pairs)))
        return layers[nesting.chains[0][-1]].codes

    @cached_property
    def _mode(self) -> Mode:
        marginal = Marginal(self.rows.only().pinned(), self.problem.layout, is_exact=False)
        return marginal.mode(self._point)

    def _data_curvature(self) -> Array:
        return np.asarray(self._mode.direct - self._mode.absorbed @ self._mode.cross)

    def _cells(self, codes: Array, *, are_repeats_alike: bool = True) -> tuple[Array, Array]:
        """The marginal likelihood's score by cell, and the variance from effects that span cells.

        The part of a column that the effects can absorb belongs to their prior, not to the rows.
        """
        mode = self._mode
        system = self._mode.marginal.system
        count = codes.max() + 1
        likelihood = mode.marginal.likelihood.shifted(system.times(mode.effects))
        multipliers = np.ones(len(codes))
        if not (are_repeats_alike or self.problem.totals.fractional_weights):
            multipliers = likelihood.row_weights**-0.5  # independent repeats add their variances
        likelihood = replace(likelihood, weights=multipliers * likelihood.row_weights)
        cells = scores.cell_sums(likelihood, self._point[: mode.marginal.width], self._used, codes)
        absorbed = mode.absorbed.T
        for predictor in system.predictors:
            members = membership(codes, multipliers * mode.rows.scores[predictor], count)
            dense, coded, places = system.columns(predictor)
            cells -= members @ (dense.T @ absorbed[places[: len(dense)]]) if len(dense) else 0
            cells -= 0 if coded is None else members @ coded @ absorbed[places[len(dense) :]]
        layout = system.layout
        rows = membership(codes, np.ones(len(codes)), count)
        # The effects of other terms are not independent, so their part is the model's own.
        others = absorbed.copy()
        apart = np.zeros((absorbed.shape[1],) * 2)
        for term, numbers in zip(layout.terms, layout.term_layers, strict=True):
            for number in numbers if isinstance(term, Grouped) else ():
                layer = system.layers[number]
                at = system.places[number]
                owners = sparse.csc_array(rows @ layer._replace(values=None).matrix())
                is_inside = np.diff(owners.indptr) == 1
                effects = absorbed[at] * mode.prior_slopes[at, None]
                cells += owners[:, is_inside].sign() @ effects[is_inside]
                apart += effects[~is_inside].T @ effects[~is_inside]
                others[at] = 0
        return cells, apart + system.prior_times(mode.precisions, others.T) @ others
