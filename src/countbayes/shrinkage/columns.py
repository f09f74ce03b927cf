"""`shrink_columns`: one shrinkage problem for each column of a matrix."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.errors import InputError, listed, suggest, warn
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical, slices, threaded_map
from countbayes.results import Result
from countbayes.shrinkage import lockstep
from countbayes.shrinkage.fit import ShrinkageFit
from countbayes.shrinkage.lockstep import ColumnFit
from countbayes.shrinkage.mixture import GammaMixture
from countbayes.shrinkage.priors import ExponentialMixture, Gamma, RatePrior, resolve
from countbayes.shrinkage.priors.base import Estimate, Problem
from countbayes.shrinkage.rows import Rows
from countbayes.shrinkage.shrink import assemble
from countbayes.tables import columns as checked


@dataclass(frozen=True, eq=False, repr=False)
class ColumnFits(Result):
    """`fits[j]` is the whole fit of the column at position j, or of that name."""

    names: pd.Index
    exposure: Array
    _labels: pd.Index | None
    _matrix: Any
    _family: RatePrior
    _fits: tuple[ColumnFit, ...]

    def __len__(self) -> int:
        return len(self._fits)

    def __iter__(self) -> Iterator[ShrinkageFit]:
        return (self[position] for position in range(len(self)))

    @numerical
    def __getitem__(self, column: Any) -> ShrinkageFit:
        if not isinstance(column, Integral):
            matches = [j for j, name in enumerate(self.names) if name == column]
            if len(matches) != 1:
                raise InputError(f"No single column is {column!r}. {suggest(column, self.names)}")
            column = matches[0]
        if not -len(self) <= column < len(self):
            raise InputError(f"There is no column at position {column}, among {len(self):,}.")
        rows = _column_rows(self._matrix, column % len(self), self.exposure)
        return assemble(rows, self._labels, self._family, lambda _: self._fits[column].estimate())

    @property
    def converged(self) -> bool:
        return all(fit.converged for fit in self._fits)

    def summary(self) -> pd.DataFrame:
        """The mean and SD of each prior. `status` is ok, all_zero, not_converged or failed."""
        fields = list(ColumnFit._fields[:4])
        frame = pd.DataFrame([fit[:4] for fit in self._fits], self.names, fields)
        cases = [frame["mean"].isna(), ~frame["converged"], np.diff(self._matrix.indptr) == 0]
        return frame.assign(status=np.select(cases, ["failed", "not_converged", "all_zero"], "ok"))

    def heading(self) -> list[str]:
        troubled = sum(not fit.converged for fit in self._fits)
        size = f"{len(self):,} columns of {len(self.exposure):,} rows"
        problems = [f"{troubled:,} columns did NOT CONVERGE."] * bool(troubled)
        return [f"Shrinkage of {size}, {self._family.name} prior", *problems]


@numerical
def shrink_columns(
    matrix: Any,
    exposure: Any = 1,
    *,
    prior: str | RatePrior | GammaMixture = "gamma",
    progress: bool | Callable[[int, int], None] | None = None,
) -> ColumnFits:
    """Run `shrink` on every column of a dense or sparse matrix of counts; rows share `exposure`.

    `progress` is a function of (columns done, columns), or says whether to draw a bar on standard
    error. By default a bar is drawn for many columns in a terminal.
    """
    family = resolve(prior)
    counts, names, labels = _checked_matrix(matrix)
    exposure = checked.exposure_column(exposure, counts.shape[0], labels)
    _check_entries(counts, exposure, names, labels)
    tasks = _tasks(counts, exposure, family)
    fits: dict[int, ColumnFit] = {}
    with _reporter(progress, len(names)) as report:
        for batch in slices(len(tasks), 64):
            for found in threaded_map(lambda task: task(), tasks[batch]):
                fits.update(found)
            report(len(fits), len(names))
    ordered = tuple(fits[position] for position in range(len(names)))
    if troubled := [position for position, fit in enumerate(ordered) if not fit.converged]:
        warn(f"Columns {listed(names[troubled])} did not converge: see summary()['status'].")
    return ColumnFits(names, exposure, labels, counts, family, ordered)


def _tasks(
    counts: Any, exposure: Array, family: RatePrior
) -> list[Callable[[], dict[int, ColumnFit]]]:
    def alone(column: int) -> ColumnFit:
        return _fit_alone(_column_rows(counts, column, exposure), family)

    def one_by_one(columns: Array) -> dict[int, ColumnFit]:
        return {column: alone(column) for column in columns}

    nonzeros = np.diff(counts.indptr)
    empty, filled = np.flatnonzero(nonzeros == 0), np.flatnonzero(nonzeros)
    tasks: list[Callable[[], dict[int, ColumnFit]]] = []
    if len(empty):
        tasks.append(lambda: dict.fromkeys(empty, alone(empty[0])))
    if not isinstance(family, Gamma | ExponentialMixture):
        return tasks + [partial(one_by_one, column) for column in filled[:, None]]
    order = np.argsort(-exposure)[: np.count_nonzero(exposure)]
    descending, zeros = exposure[order], lockstep.Zeros.of(exposure[order])
    ordered = counts.tocsr()[order].tocsc()

    def together(columns: Array) -> dict[int, ColumnFit]:
        rows, at_zero = lockstep.padded(ordered[:, columns], descending, zeros)
        try:
            if isinstance(family, ExponentialMixture):
                fits = lockstep.fit_exponentials(family, rows, at_zero)
            else:
                fits = lockstep.fit_gammas(rows)
        except (InputError, np.linalg.LinAlgError):
            return one_by_one(columns)
        pairs = zip(columns, fits, strict=True)
        return {column: fit if fit.converged else alone(column) for column, fit in pairs}

    size = lockstep.GAMMA_CHUNK if isinstance(family, Gamma) else lockstep.GRID_CHUNK
    groups = lockstep.chunks(nonzeros[filled], len(zeros.nodes), size)
    return tasks + [partial(together, filled[group]) for group in groups]


def _column_rows(matrix: Any, column: int, exposure: Array) -> Rows:
    counts, entries = np.zeros(len(exposure)), slice(*matrix.indptr[column : column + 2])
    counts[matrix.indices[entries]] = matrix.data[entries]
    return Rows(counts, exposure, np.ones(len(exposure)))


def _fit_alone(rows: Rows, family: RatePrior) -> ColumnFit:
    try:
        fit = assemble(
            rows, None, family, lambda informative: family.estimate(Problem(informative))
        )
    except (InputError, np.linalg.LinAlgError) as error:
        return ColumnFit(np.nan, np.nan, np.nan, False, partial(_failed, str(error)))
    estimate = partial(Estimate, *fit._estimate)
    return ColumnFit(fit.prior.mean(), fit.prior.std(), fit.log_likelihood, fit.converged, estimate)


def _failed(reason: str) -> Estimate:
    raise InputError(f"This column could not be fitted. {reason}")


def _checked_matrix(matrix: Any) -> tuple[Any, pd.Index, pd.Index | None]:
    """A private CSC copy with no stored zeros, the column names, and the row labels."""
    names = getattr(matrix, "column_names", getattr(matrix, "columns", None))
    labels = matrix.index if isinstance(matrix, pd.DataFrame) else None
    if isinstance(matrix, dict):
        try:
            frame = pd.DataFrame(matrix)
        except ValueError:
            raise InputError("The columns of 'matrix' must be sequences of one length.") from None
        return _checked_matrix(frame)
    stored_sparsely = labels is not None and matrix.size and hasattr(matrix, "sparse")
    if stored_sparsely and all(dtype.fill_value == 0 for dtype in matrix.dtypes):
        matrix = matrix.sparse.to_coo()
    is_sparse = bool(sparse.issparse(matrix))
    if not is_sparse:
        try:
            matrix = (
                np.ma.filled(matrix * 1.0, np.nan) if np.ma.isMA(matrix) else np.asarray(matrix)
            )
        except ValueError:
            raise InputError("The rows of 'matrix' differ in length.") from None
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(
            f"'matrix' must have rows and columns, not shape {matrix.shape}. "
            "For one column of counts, use shrink()."
        )
    names = pd.RangeIndex(matrix.shape[1]) if names is None else pd.Index(names)
    if matrix.dtype.kind not in "biuf" or matrix.dtype == np.float16:
        if is_sparse:
            raise InputError(f"'matrix' holds {matrix.dtype}. Convert it to plain numbers.")
        pairs = zip(matrix.T, names, strict=True)
        matrix = np.column_stack([checked.numeric_column(c, str(n), labels) for c, n in pairs])
    if is_sparse:
        matrix = matrix.astype(float)  # before duplicates are summed, which could wrap integers
    counts = sparse.csc_array(matrix, dtype=float)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return counts, names, labels


def _check_entries(counts: Any, exposure: Array, names: pd.Index, labels: pd.Index | None) -> None:
    if not exposure.any():
        raise InputError("No row has a positive exposure. Give one.")
    bad = ~((counts.data > 0) & (counts.data < np.inf)) | (exposure == 0)[counts.indices]
    if bad.any():
        column = int(np.searchsorted(counts.indptr, np.argmax(bad), side="right")) - 1
        values, name = _column_rows(counts, column, exposure).counts, str(names[column])
        checked.counts_column(values, name, labels)
        checked.check_zero_exposure(values, exposure, labels, name)


@contextmanager
def _reporter(progress: Any, columns: int) -> Iterator[Callable[[int, int], None]]:
    if progress is None:
        progress = columns >= 100 and sys.stderr is not None and sys.stderr.isatty()
    if callable(progress) or not progress:
        yield progress or (lambda done, total: None)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task("Columns", total=columns)
        yield lambda done, _: bar.update(task, completed=done)
