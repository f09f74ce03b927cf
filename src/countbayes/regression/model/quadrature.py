"""The likelihood with one layer of effects integrated out by adaptive Gauss–Hermite quadrature.

Laplace's method is its one-node case, and errs badly where a level has few events.
"""

import numpy as np
from scipy import special

from countbayes.numerics import Array
from countbayes.regression.model.marginal import Marginal, Mode

_NODE_COUNTS = (5, 9, 17, 33, 65, 129)
# More nodes must change the log-likelihood by less than this.
_TOLERANCE = 1e-7
# And this much more for each level, whose errors add up.
_TOLERANCE_A_LEVEL = 1e-9


class Quadrature(Marginal):
    """Each level's nodes follow its own mode and curvature (Liu and Pierce 1994)."""

    nodes = _NODE_COUNTS[0]
    _last: tuple[Mode, int, float, Array] | None = None

    def choose_nodes(self, point: Array) -> bool:
        """Take as many as the value at `point` needs, and say whether that is more than before."""
        mode = self.mode(point)
        before = self.nodes
        tolerance = _TOLERANCE + _TOLERANCE_A_LEVEL * len(mode.effects)
        tolerance += 1e-14 * abs(self.value_at(mode))
        for more in (count for count in _NODE_COUNTS if count > before):
            fewer = self.nodes
            value = self.value_at(mode)
            self.nodes = more
            if abs(self.value_at(mode) - value) < tolerance:
                self.nodes = fewer
                break
        return self.nodes > before

    def value_at(self, mode: Mode) -> float:
        """The log-likelihood, less its constants."""
        return self._integrals(mode)[0]

    def gradient_at(self, mode: Mode) -> Array:
        """In the coefficients and the log SD."""
        return self._integrals(mode)[1]

    def _integrals(self, mode: Mode) -> tuple[float, Array]:
        if self._last is None or self._last[0] is not mode or self._last[1] != self.nodes:
            self._last = mode, self.nodes, *self._integrate(mode)
        return self._last[2:]

    def _integrate(self, mode: Mode) -> tuple[float, Array]:
        """The gradient is the mean, over each level's posterior, of that at fixed effects."""
        (layer,) = self.system.layers
        precision = mode.precisions[0, 0]
        sds = mode.parts[0].scales[0][0]

        def jet(counts: Array, at: list[Array]) -> list[Array]:
            value, first, _ = self.likelihood.row_family.kernel(counts, at, 1)
            return [value, *first]

        def at_node(node: float) -> tuple[Array, Array, Array]:
            """Each level's effect and log density, and each row's scores."""
            effects = mode.effects + node * sds
            moved = list(mode.predictors)
            moved[layer.predictor] = moved[layer.predictor] + layer.scaled(node * sds[layer.codes])
            table = self.in_blocks(jet, moved)
            logs = np.bincount(layer.codes, table[0], layer.size) - precision * effects**2 / 2
            return effects, logs, table[1:]

        peaks = at_node(0.0)[1]
        masses, squares = np.zeros((2, layer.size))
        scores = np.zeros(mode.rows.scores.shape)
        for node, weight in zip(*special.roots_hermitenorm(self.nodes), strict=True):
            effects, logs, rows = at_node(node)
            mass = np.nan_to_num(np.exp(logs - peaks + node**2 / 2 + np.log(weight)))
            masses += mass
            squares += mass * effects**2
            scores += np.where(mass[layer.codes] > 0, mass[layer.codes] * rows, 0)
        value = np.sum(peaks + np.log(masses * sds * np.sqrt(precision / (2 * np.pi))))
        value += np.sum(self.likelihood.rest(mode.point[None, : self.width], 0)[0])
        coefficients = self.coefficient_gradient(mode.point, scores / masses[layer.codes])
        return float(value), np.append(coefficients, np.sum(precision * squares / masses - 1))
