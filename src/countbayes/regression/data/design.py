"""A model matrix X that multiplies without being expanded: X B, X' R and X' W X.

X = [dense columns, sparse columns] · coding. Factors enter as indicators of their joint cells, and
the small `coding` matrix turns cells into contrasts, so each row costs one entry for all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from countbayes.numerics import Array
from countbayes.numerics.ordering import pairs_within
from countbayes.numerics.threads import slices, threaded_map, threaded_sum
from countbayes.regression.data import borrowed
from countbayes.regression.data.borrowed import Borrowed
from countbayes.tables.formulas.encoding import Piece

BLOCK_ROWS = 16_384
_MAX_JOINT_CELLS = 4096
_MAX_PAIRED_CELLS = 300
_MOST_LAYERS = 3
# Up to this many columns, multiplying a row out is quicker than pairing its entries.
_NARROW = 100
_MAX_PAIRED_RAW = 6000
# NumPy's `@` keeps the lock for a result of up to this many values.
_LOCKED_RESULT = 500


@dataclass(frozen=True)
class Design:
    """The matrix [dense', cells] · coding."""

    dense: Any
    """Shaped (column, row), so that each column is contiguous: an array, or `Borrowed`."""
    cells: Any
    """A CSR matrix with a row for each row, or None."""
    coding: Any

    @property
    def rows(self) -> int:
        """Their number."""
        return int(self.dense.shape[1])

    @property
    def width(self) -> int:
        """The number of coefficients."""
        return int(self.coding.shape[1])

    def take(self, rows: Any) -> "Design":
        """Some of the rows."""
        cells = None if self.cells is None else self.cells[rows]
        return Design(self.dense[:, rows], cells, self.coding)

    def recode(self, matrix: Any) -> "Design":
        """The design X · matrix."""
        return Design(self.dense, self.cells, self.coding @ matrix)

    def select(self, columns: Array) -> "Design":
        """Some of the columns."""
        return Design(self.dense, self.cells, self.coding[:, columns])

    def with_columns(self, positions: Array, values: Array) -> "Design":
        """With the columns at `positions` replaced by the rows of `values`."""
        kept = np.ones(self.width)
        kept[positions] = 0
        coding = sparse.csr_array(self.coding) @ sparse.diags_array(kept)
        added = sparse.eye_array(self.width, format="csr")[positions]
        first_cell = len(self.dense)
        coding = sparse.vstack([coding[:first_cell], added, coding[first_cell:]])
        dense = self.dense.extended(values) if self.is_borrowed else np.vstack([self.dense, values])
        return Design(dense, self.cells, compact(coding))

    @property
    def is_borrowed(self) -> bool:
        """Whether its dense columns stay in the user's table."""
        return isinstance(self.dense, Borrowed)

    def is_constant(self) -> bool:
        """Whether every row is the same."""
        first = self.dense[:, :1]
        return self.cells is None and all(np.all(self.dense[:, b] == first) for b in self.blocks)

    @property
    def blocks(self) -> list[slice]:
        """Its rows, in the parts in which passes read them."""
        return slices(self.rows, BLOCK_ROWS)

    def block(self, rows: slice) -> "Design":
        """One of `blocks`. It is kept for the next pass, unless that would copy the design."""
        if self.is_borrowed:
            return self.take(rows)
        if rows.start not in self._kept and rows.stop - rows.start < self.rows:
            self._kept[rows.start] = self.take(rows)
        return self._kept.get(rows.start, self)

    @cached_property
    def _kept(self) -> dict[int, "Design"]:
        return {}

    @cached_property
    def _cells_transposed(self) -> Any:
        return self.cells.T

    # The raw products leave the coding out, so that a sum over blocks applies it once.

    # NumPy's `@` holds the interpreter's lock if its result is small, however long its sums are,
    # and `dot` holds it while it clears a large result. So each has its use.

    def raw_times(self, raw: Array) -> Array:
        """The raw columns times `raw`, which is the coding times some coefficients."""
        multiply: Any = np.matmul if len(self.dense) > 1 else np.dot  # `@` is slow on one column
        product: Array = multiply(self.dense.T, raw[: len(self.dense)])
        if self.cells is not None and self._layers is None:
            product += self.cells @ raw[len(self.dense) :]
        elif self.cells is not None:
            for columns, entries in self._layers:
                taken = raw[len(self.dense) :].take(columns, axis=0)
                product += taken if entries is None else (taken.T * entries).T
        return product

    def raw_transpose_times(self, values: Array) -> Array:
        """The raw columns' products with `values`."""
        sums = row_sums(self.dense, values)
        return (
            sums if self.cells is None else np.concatenate([sums, self._cells_transposed @ values])
        )

    def raw_gram(self, weights: Array, other: "Design") -> list[Any]:
        """The four dense and sparse quarters of X' W Y."""
        if other is self and self.cells is None:
            return [weighted_square(self.dense, weights), 0, 0, 0]
        weighted = self.dense * weights
        quarters: list[Any] = [row_sums(weighted, other.dense.T), 0, 0, 0]
        if other.cells is not None:
            quarters[1] = other._cells_transposed @ weighted.T
        if self.cells is None:
            return quarters
        if other is not self:
            quarters[2] = self._cells_transposed @ (other.dense * weights).T
        if other is self and self._one_entry_a_row:
            squares = weights * self.cells.data**2
            quarters[3] = np.bincount(self.cells.indices, squares, self.cells.shape[1])
        elif other is self and self._pairs is not None:
            half = (self._pairs @ weights).reshape(self.cells.shape[1], -1)
            quarters[3] = half + half.T - np.diag(half.diagonal())
        elif other.cells is not None:
            quarters[3] = self._cells_transposed @ (sparse.diags_array(weights) @ other.cells)
        return quarters

    @cached_property
    def _pairs(self) -> Any:
        """The products of each row's entries, so that half of X' W X is this matrix times W.

        That is faster than a product of sparse matrices at each step. None where it would be large.
        """
        cells = self.cells
        lengths = np.diff(self.cells.indptr).astype(np.intp)
        sizes = lengths * (lengths + 1) // 2
        width = cells.shape[1]
        if (
            width > _MAX_PAIRED_CELLS
            or sizes.sum() > 5 * cells.nnz
            or not cells.has_canonical_format
        ):
            return None
        left, right = pairs_within(lengths)
        places = (cells.indices[left] * width + cells.indices[right]).astype(np.int32)
        layout = (
            cells.data[left] * cells.data[right],
            places,
            np.r_[0, sizes.cumsum()].astype(np.int32),
        )
        return sparse.csc_array(layout, shape=(width * width, self.rows))

    @cached_property
    def _one_entry_a_row(self) -> bool:
        return bool(np.all(np.diff(self.cells.indptr) == 1))

    @cached_property
    def _layers(self) -> Any:
        """Each row's first column and entry, its second, and so on; None for entries of 1.

        If all rows have the same few entries, gathering those beats a sparse product. Else None.
        """
        lengths = np.diff(self.cells.indptr)
        if not (len(lengths) and 0 < lengths.min() == lengths.max() <= _MOST_LAYERS):
            return None
        columns = self.cells.indices.reshape(self.rows, -1).T.astype(np.intp, order="C")
        entries = self.cells.data.reshape(self.rows, -1).T
        kept = [None if np.all(values == 1) else values.copy() for values in entries]
        return list(zip(columns, kept, strict=True))

    def code_gram(self, quarters: list[Any], other: "Design") -> Array:
        """X' W Y, from the total of `raw_gram`'s quarters."""
        both_dense, dense_cells, cells_dense, both_cells = quarters
        if self.cells is None and other.cells is None:
            return np.asarray(self.coding.T @ both_dense @ other.coding)
        left = len(self.dense)
        right = len(other.dense)
        top = both_dense @ other.coding[:right]
        if other.cells is not None:
            top = top + dense_cells.T @ other.coding[right:]
        gram = self.coding[:left].T @ top
        if self.cells is not None:
            coding = self.coding[left:].T
            gram += (coding @ (dense_cells if other is self else cells_dense)) @ other.coding[
                :right
            ]
            if other.cells is not None:
                middle = sparse.diags_array(both_cells) if both_cells.ndim == 1 else both_cells
                inner = coding @ (middle @ other.coding[right:])
                gram += full(inner)
        return np.asarray(gram)

    def times(self, coefficients: Array) -> Array:
        """X B."""
        raw = self.coding @ coefficients
        if self.is_borrowed:
            return np.concatenate(threaded_map(lambda b: self.block(b).raw_times(raw), self.blocks))
        return self.raw_times(raw)

    def transpose_times(self, values: Array) -> Array:
        """X' R."""

        def product(rows: slice) -> list[Array]:
            return [self.block(rows).raw_transpose_times(values[rows])]

        if self.is_borrowed:
            return np.asarray(self.coding.T @ threaded_sum(product, self.blocks)[0])
        return np.asarray(self.coding.T @ self.raw_transpose_times(values))

    def left_product(self, matrix: Any) -> Array:
        """A sparse matrix times X."""
        parts = [matrix @ self.dense.T]
        if self.cells is None:
            return np.asarray(parts[0] @ self.coding)
        coded = sparse.csr_array(matrix @ self.cells) @ sparse.csr_array(
            self.coding[len(self.dense) :]
        )
        return np.asarray(parts[0] @ self.coding[: len(self.dense)] + coded.toarray())

    def gram(self, weights: Array, other: "Design | None" = None) -> Array:
        """X' W Y, where Y is `other` or X."""
        right = self if other is None else other

        def quarters(rows: slice) -> list[Any]:
            left = self.block(rows)
            return left.raw_gram(weights[rows], left if right is self else right.block(rows))

        return self.code_gram(threaded_sum(quarters, self.blocks), right)

    def variances(self, root: Array) -> Callable[["Design"], Array]:
        """A function that gives, for a block of this design, each row's |x' root|²."""
        raw = self.coding @ root
        if self.cells is None or root.shape[1] <= _NARROW or len(raw) > _MAX_PAIRED_RAW:
            return lambda block: _row_squares(block.raw_times(raw))
        return partial(_paired_variances, raw @ raw.T)

    def absolute(self) -> "Design":
        """A design that bounds the size of each term of this one's products."""
        cells = None if self.cells is None else abs(self.cells)
        return Design(np.abs(self.dense), cells, abs(self.coding))

    def to_sparse(self) -> Any:
        """X itself."""
        parts = [sparse.csr_array(self.dense.T), *([] if self.cells is None else [self.cells])]
        return sparse.hstack(parts, format="csr") @ sparse.csr_array(self.coding)


def row_sums(columns: Array, values: Array) -> Array:
    """`columns @ values`, for a sum over many rows, without holding the interpreter's lock."""
    is_small = len(columns) * (values.size // max(len(values), 1)) <= _LOCKED_RESULT
    found: Array = np.dot(columns, values) if is_small else columns @ values
    return found


def weighted_square(columns: Array, weights: Array) -> Array:
    """Columns · diag(weights) · columns'. If the weights share a sign, half the work will do."""
    if weights.min(initial=0) < 0 < weights.max(initial=0):
        return row_sums(columns * weights, columns.T)
    scaled = columns * np.sqrt(np.abs(weights))
    square: Array = np.dot(scaled, scaled.T)
    return -square if weights.min(initial=0) < 0 else square


def _row_squares(values: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", values, values))


def _paired_variances(covariance: Array, block: Design) -> Array:
    """X' C x from the few entries of each row, where `covariance` is that of the raw columns."""
    dense = block.dense
    cells = block.cells
    size = len(block.dense)
    shared = dense.T @ covariance[:size, :size] + 2 * (cells @ covariance[size:, :size])
    left, right = pairs_within(np.diff(cells.indptr))
    products = covariance[size + cells.indices[left], size + cells.indices[right]]
    products *= cells.data[left] * cells.data[right] * (2 - (left == right))
    owners = np.repeat(np.arange(block.rows), np.diff(cells.indptr))[left]
    return np.asarray(np.vecdot(shared, dense.T) + np.bincount(owners, products, block.rows))


def from_pieces(
    pieces: list[Piece], rows: int, width: int, all_rows: int | None = None, lender: Any = None
) -> Design:
    """`all_rows` is the length of the table of which these rows are a part.

    A large design borrows its numbers if the table that they come from is given as `lender`.
    """
    if width <= 32 and (all_rows or rows) * width <= 200_000:
        # At this size a sparse product's overhead exceeds the whole dense one.
        pieces = [column for piece in pieces for column in expanded(piece)]
    numbers = [piece for piece in pieces if piece.codes is None]
    columns: list[Any] = [piece.values for piece in numbers]
    large = lender is not None and rows * len(columns) >= borrowed.LARGE_DESIGN
    dense = Borrowed.of(columns, lender) if large else stacked(columns, rows)
    placement = np.zeros((len(numbers), width))
    placement[np.arange(len(numbers)), [piece.positions[0] for piece in numbers]] = 1
    coded = _join_factors([_placed(piece, width) for piece in pieces if piece.codes is not None])
    if not coded:
        return Design(dense, None, placement)
    starts = np.cumsum([0, *(piece.coding.shape[0] for piece in coded)])
    indices = np.column_stack([start + p.codes for start, p in zip(starts, coded, strict=False)])
    values = np.column_stack([np.ones(rows) if p.values is None else p.values for p in coded])
    layout = (values.ravel(), indices.ravel(), len(coded) * np.arange(rows + 1))
    coding = sparse.vstack([sparse.csr_array(placement), *(p.coding for p in coded)], format="csr")
    return Design(dense, sparse.csr_array(layout, shape=(rows, starts[-1])), compact(coding))


def stacked(columns: list[Array], rows: int) -> Array:
    """As one array, shaped (column, row)."""
    dense = np.empty((len(columns), rows))

    def fill(index: int) -> None:
        dense[index] = columns[index]

    # Threads pay only on long columns.
    list((threaded_map if dense.size > 200_000 else map)(fill, range(len(dense))))
    return dense


def from_matrix(matrix: Any) -> Design:
    """The design of a user's dense or sparse matrix."""
    rows, width = matrix.shape
    if not sparse.issparse(matrix):
        return from_pieces([Piece(np.array([j]), matrix[:, j]) for j in range(width)], rows, width)
    columns = sparse.csc_array(matrix, dtype=float)
    # Mostly full columns are faster dense, and only dense columns can be centred.
    filled = np.diff(columns.indptr) > rows / 2
    order = np.concatenate([np.flatnonzero(filled), np.flatnonzero(~filled)])
    cells = None if filled.all() else columns[:, ~filled].tocsr()
    coding = compact(sparse.eye_array(width, format="csr")[order])
    return Design(np.ascontiguousarray(columns[:, filled].toarray().T), cells, coding)


def coefficient_slices(designs: list[Design]) -> list[slice]:
    """Where each design's coefficients lie, when all stand end to end."""
    ends = np.cumsum([design.width for design in designs])
    return [slice(end - design.width, end) for end, design in zip(ends, designs, strict=True)]


def compact(matrix: Any) -> Any:
    """Dense while small, as sparse products carry a fixed cost."""
    size = matrix.shape[0] * matrix.shape[1]
    # Products of well-filled sparse matrices take many times as long as those of dense ones.
    if size > 20_000 and (matrix != 0).sum() < size / 4:
        return sparse.csr_array(matrix)
    return full(matrix)


def full(matrix: Any) -> Array:
    """As a dense array."""
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def membership(codes: Array, values: Array, count: int) -> Any:
    """A sparse (code, row) matrix of `count` codes, with each row's value under its code."""
    return sparse.csc_array((values, codes, np.arange(len(codes) + 1)), (count, len(codes)))


def expanded(piece: Piece) -> list[Piece]:
    """One dense piece for each of its columns."""
    if piece.codes is None:
        return [piece]
    table = piece.coding.toarray().T[:, piece.codes] * (1 if piece.values is None else piece.values)
    return [Piece(*column) for column in zip(piece.positions[:, None], table, strict=True)]


def _placed(piece: Piece, width: int) -> Piece:
    coding = piece.coding
    layout = (coding.data, piece.positions[coding.indices], coding.indptr)
    return piece._replace(coding=sparse.csr_array(layout, shape=(coding.shape[0], width)))


def _join_factors(pieces: list[Piece]) -> list[Piece]:
    joined = [piece for piece in pieces if piece.values is not None]
    last: Any = None
    for piece in (piece for piece in pieces if piece.values is None):
        size = piece.coding.shape[0]
        if last is not None and last.coding.shape[0] * size <= _MAX_JOINT_CELLS:
            outer, inner = np.divmod(np.arange(last.coding.shape[0] * size), size)
            coding = joined.pop().coding[outer] + piece.coding[inner]
            piece = Piece(piece.positions, None, last.codes * size + piece.codes, coding)
        joined.append(last := piece)
    return joined
