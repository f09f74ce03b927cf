"""Which of a design's columns belong to factors: what the default prior needs beyond numbers."""

from typing import NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.tables.formulas.encoding import Contrast, Piece


class FactorBlock(NamedTuple):
    """The columns of some factors' contrasts, alone or each times the same numbers."""

    contrasts: tuple[Contrast, ...]
    positions: Array
    """Shaped (number, contrast); the factors alone have one row."""
    triangle: Array | None
    """R of the QR factorisation of a constant and the numbers, over the weighted rows."""


class Structure(NamedTuple):
    """That of a matrix is empty, since its columns are just numbers."""

    blocks: tuple[FactorBlock, ...] = ()
    products: tuple[int, ...] = ()
    """Columns that the formula makes by multiplying numbers."""

    @classmethod
    def of(cls, pieces: list[Piece], weights: Array) -> "Structure":
        """That of one shard's rows."""
        alike: dict[object, list[Piece]] = {}
        for piece in (piece for piece in pieces if piece.contrasts):
            factors = tuple((part.factor, part.reduced) for part in piece.contrasts)
            alike.setdefault((factors, piece.values is None), []).append(piece)
        products = tuple(int(p.positions[0]) for p in pieces if p.is_product and not p.contrasts)
        return cls(tuple(_block(members, weights) for members in alike.values()), products)

    @classmethod
    def merge(cls, parts: "list[Structure]") -> "Structure":
        """That of all the shards' rows."""
        alike = zip(*(part.blocks for part in parts), strict=True)
        return parts[0]._replace(blocks=tuple(map(_merged, alike)))

    def columns(self, width: int, *, with_numbers: bool) -> Array:
        """A mask of the columns of factors alone, or of those of factors times numbers."""
        mask = np.zeros(width, dtype=bool)
        for block in self.blocks:
            mask[block.positions] = (block.triangle is not None) == with_numbers
        return mask


def _block(pieces: list[Piece], weights: Array) -> FactorBlock:
    positions = np.array([piece.positions for piece in pieces])
    if pieces[0].values is None:
        return FactorBlock(pieces[0].contrasts, positions, None)
    columns = np.array([np.ones(len(weights)), *(piece.values for piece in pieces)])
    triangle = _triangle((columns * np.sqrt(weights, dtype=float)).T)
    return FactorBlock(pieces[0].contrasts, positions, triangle)


def _merged(blocks: tuple[FactorBlock, ...]) -> FactorBlock:
    triangles = [block.triangle for block in blocks if block.triangle is not None]
    if not triangles:
        return blocks[0]
    return blocks[0]._replace(triangle=_triangle(np.vstack(triangles)))


def _triangle(matrix: Array) -> Array:
    """Square, even for fewer rows than columns."""
    triangle = np.asarray(np.linalg.qr(matrix, mode="r"))
    return np.pad(triangle, ((0, matrix.shape[1] - len(triangle)), (0, 0)))
