"""`shrink_columns`: one shrinkage problem for each column of a matrix."""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_choice, check_limit, listed, suggest, warn
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import numerical, slices, threaded_map
from countbayes.results import Result
from countbayes.shrinkage.data.rows import Collapsed, RateRows
from countbayes.shrinkage.data.sample import Sample
from countbayes.shrinkage.matrix.column_matrix import (
    annotated_matrix,
    check_entries,
    checked_exposure,
    checked_matrix,
    column_rows,
)
from countbayes.shrinkage.matrix.estimates import ColumnEstimates
from countbayes.shrinkage.matrix.lockstep import Chunk, Lockstep
from countbayes.shrinkage.matrix.shared.hierarchy import Evidence, merged
from countbayes.shrinkage.matrix.shared.priors import NAME as SHARED
from countbayes.shrinkage.matrix.shared.priors import Profiled
from countbayes.shrinkage.matrix.stores import ColumnStore, LazyColumnStore
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import map_posteriors
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.priors import NAMED, ExponentialMixture, Gamma, RatePrior, resolve
from countbayes.shrinkage.priors.base import PriorProblem
from countbayes.shrinkage.results.fit import ShrinkageFit
from countbayes.shrinkage.results.partitioned import PartitionedFit
from countbayes.shrinkage.shrink import whole
from countbayes.tables import columns as checked
from countbayes.tables.dask_input import column_blocks
from countbayes.tables.files.single_cell import is_annotated, read_annotated

_MOST_VALUES = 250_000_000
"""Two gigabytes."""
_BATCH = 64
"""Tasks between reports of progress."""
_MANY_COLUMNS = 100
"""Fewer are fitted before a progress bar would be seen."""


class _Task(NamedTuple):
    """The positions of some columns, and the work that fits them."""

    columns: Array
    fit: Callable[[], ColumnEstimates]


@dataclass(frozen=True, eq=False, repr=False)
class ColumnFits(Result):
    """The result of `cb.shrink_columns`: a fit for each column.

    `fits[j]` is the whole `ShrinkageFit` of the column at position j, or of that name unless the
    name is an integer. For a Dask array it is a `PartitionedFit`. `len(fits)` and iteration work
    too.

    Attributes
    ----------
    names : pandas.Index
        The columns' names.
    exposure : ndarray, shape (rows,) or (rows, columns)
        The exposure of each row, or of each entry.
    """

    names: pd.Index
    exposure: Array
    """For each row, or for each entry."""
    _labels: pd.Index | None
    _store: ColumnStore
    _empty: Array
    _family: str
    _estimates: ColumnEstimates

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[ShrinkageFit | PartitionedFit]:
        return (self[position] for position in range(len(self)))

    @cached_property
    def _positions(self) -> dict[Hashable, list[int]]:
        positions: dict[Hashable, list[int]] = {}
        for position, name in enumerate(self.names):
            positions.setdefault(name, []).append(position)
        return positions

    def _position(self, column: Any) -> int:
        if not isinstance(column, Integral):
            matches = self._positions.get(column, []) if isinstance(column, Hashable) else []
            if len(matches) != 1:
                raise InputError(f"No single column is {column!r}. {suggest(column, self.names)}")
            column = matches[0]
        if not -len(self) <= column < len(self):
            raise InputError(f"There is no column at position {column}, among {len(self):,}.")
        return int(column) % len(self)

    @numerical
    def __getitem__(self, column: Any) -> ShrinkageFit | PartitionedFit:
        column = self._position(column)
        found = self._estimates.estimate(column)
        units = self._store.units(column, self.exposure, self._labels)
        parts = units.derive(ShrinkageFit._of, self._family, found)
        fit: ShrinkageFit | PartitionedFit = whole(parts)
        return fit

    @numerical
    def posterior_means(self, columns: Any = None) -> pd.DataFrame:
        """Each row's posterior mean rate.

        Parameters
        ----------
        columns : names or positions, optional
            By default, all. The result is dense and in memory, with at most 250 million values.

        Returns
        -------
        DataFrame
            Of shape (rows, chosen columns), with NaN in a column that failed.
        """
        return self._posteriors(Gammas.mean, columns)

    @numerical
    def posterior_sds(self, columns: Any = None) -> pd.DataFrame:
        """Each row's posterior SD of the rate, in the form of `posterior_means`."""
        return self._posteriors(Gammas.std, columns)

    @numerical
    def posterior_mean_logs(self, columns: Any = None) -> pd.DataFrame:
        """Each row's posterior mean of the log rate, in the form of `posterior_means`."""
        return self._posteriors(Gammas.mean_log, columns)

    def _posteriors(self, statistic: Callable[[Gammas], Array], columns: Any) -> pd.DataFrame:
        columns = range(len(self)) if columns is None else columns
        several = isinstance(columns, Iterable) and not isinstance(columns, str)
        chosen = list(columns) if several else [columns]
        if any(isinstance(column, bool | np.bool_) for column in chosen):
            raise InputError("Give names or positions of columns; for a mask, fits.names[mask].")
        positions = [self._position(column) for column in chosen]
        values = len(self.exposure) * len(positions)
        check_limit("values (rows × columns)", values, _MOST_VALUES, "Choose fewer columns.")
        table = np.full((len(positions), len(self.exposure)), np.nan)

        def fill(place: int) -> None:
            position = positions[place]
            if np.isnan(self._estimates.mean[position]):
                return
            prior = self._estimates.estimate(position).prior
            counts, exposure, _ = self._store.rows(position, self.exposure)
            table[place] = map_posteriors(
                statistic, prior._as_gammas(), counts, exposure, prior.trend
            )

        self._store.for_each(fill, len(positions))
        return pd.DataFrame(table.T, self._labels, self.names[positions], copy=False)

    @property
    def converged(self) -> bool:
        """Whether the fit of every column converged."""
        return bool(self._estimates.converged.all())

    def summary(self) -> pd.DataFrame:
        """The prior of each column, and how its fit ended.

        Returns
        -------
        DataFrame
            For each column: the prior's `mean` and `sd`, the `log_likelihood`, whether it
            `converged`, and a `status` of "ok", "all_zero", "not_converged" or "failed".
        """
        frame = pd.DataFrame(self._estimates.summaries(), self.names)
        cases = [frame["mean"].isna(), ~frame["converged"], self._empty]
        return frame.assign(status=np.select(cases, ["failed", "not_converged", "all_zero"], "ok"))

    def heading(self) -> list[str]:
        """The lines that are printed above the summary."""
        troubled = np.count_nonzero(~self._estimates.converged)
        size = f"{len(self):,} columns of {len(self.exposure):,} rows"
        problems = [f"{troubled:,} columns did NOT CONVERGE."] * bool(troubled)
        return [f"Shrinkage of {size}, {self._family} prior", *problems]


@numerical
def shrink_columns(
    matrix: Any,
    exposure: Any = None,
    *,
    layer: str | None = None,
    prior: str | RatePrior | GammaMixture = "shared",
    progress: bool | Callable[[int, int], None] | None = None,
) -> ColumnFits:
    """Shrink the rates in each column of a matrix.

    Parameters
    ----------
    matrix : array, frame, sparse matrix, AnnData or path
        Counts of shape (rows, columns). A path names an .h5ad file or a 10x folder. The columns
        of a Dask array are fitted on its workers.
    exposure : float, array or str, optional
        Of shape (rows,) or (rows, columns); for AnnData, also a column of `obs`. By default it is
        each cell's total count for AnnData and paths, and otherwise 1.
    layer : str, optional
        The layer of an AnnData object or file that holds the counts, if `X` does not.
    prior : str, RatePrior or GammaMixture
        With "shared", each column's rates follow a gamma, and the columns learn its shape
        together. Any other prior is fitted to each column alone, as by `shrink`.
    progress : bool or function, optional
        A function of (columns done, columns), or whether to draw a bar on standard error. By
        default a bar is drawn for 100 columns or more in a terminal.

    Returns
    -------
    ColumnFits
        The fit of each column.

    Examples
    --------
    >>> import countbayes as cb
    >>> fits = cb.shrink_columns([[0, 5], [1, 9], [0, 2], [3, 7]], prior="gamma")
    >>> fits.summary()["mean"].round(2).tolist()
    [1.0, 5.75]
    """
    family = _family(prior)
    if not is_annotated(matrix):
        exposure = 1 if exposure is None else exposure
        if layer is not None:
            raise InputError("Only an AnnData object or file has layers. Leave layer out.")
    blocks: Shards[Any] = column_blocks(matrix)
    if not blocks.is_local:
        store: ColumnStore = LazyColumnStore(matrix)
        names = pd.RangeIndex(matrix.shape[1])
        labels = None
        exposure = checked.exposure_column(exposure, matrix.shape[0], labels)
        blocks = blocks.derive(_checked_block, exposure)
    else:
        if is_annotated(matrix):
            source = read_annotated(matrix, layer)
            counts, names, labels, exposure = annotated_matrix(source, exposure)
        else:
            counts, names, labels = checked_matrix(matrix)
        exposure = checked_exposure(exposure, counts.shape, names, labels)
        check_entries(counts, exposure, names, labels)
        store = ColumnStore(counts)
        blocks = Shards(counts)
    with _reporter(progress, len(names)) as report:
        on_the_way = (lambda done: report(done, len(names))) if blocks.is_local else _unreported
        if family is None:
            profiled = blocks.derive(Profiled.of, exposure)
            evidence = profiled.reduce(Profiled.evidence, merged)
            fits, empty = profiled.sum(_fit_shared, evidence, on_the_way)
        else:
            fits, empty = blocks.sum(_fit_apart, exposure, family, on_the_way)
        if not blocks.is_local:
            report(len(names), len(names))
    estimates = ColumnEstimates.joined(fits)
    if not estimates.converged.all():
        troubled = names[~estimates.converged]
        warn(f"Columns {listed(troubled)} did not converge: see summary()['status'].")
    name = SHARED if family is None else family.name
    return ColumnFits(names, exposure, labels, store, np.concatenate(empty), name, estimates)


def _family(prior: Any) -> RatePrior | None:
    """None for the default, which is no family of one column's."""
    if isinstance(prior, str) and check_choice("prior", prior, [SHARED, *NAMED]) == SHARED:
        return None
    return resolve(prior)


def _checked_block(placed: tuple[Any, int], exposure: Array) -> Any:
    counts, names, _ = checked_matrix(placed[0])
    check_entries(counts, exposure, names + placed[1], None)
    return counts


def _unreported(done: int) -> None:
    """A Dask worker has nobody to tell."""


def _fit_shared(
    profiled: Profiled, evidence: Evidence, report: Callable[[int], None]
) -> list[list[Any]]:
    """The columns' estimates, and which are all zero; in lists, which adding blocks joins."""
    totals = np.concatenate([found.totals for _, found, _ in profiled.chunks])
    return [[profiled.fits(evidence, report)], [totals == 0]]


def _fit_apart(
    counts: Any, exposure: Array, family: RatePrior, report: Callable[[int], None]
) -> list[list[Any]]:
    """As `_fit_shared`, with a prior from `family` for each column alone."""
    tasks = _tasks(counts, exposure, family)
    parts: list[ColumnEstimates] = []
    done = 0
    for batch in slices(len(tasks), _BATCH):
        parts += threaded_map(lambda task: task.fit(), tasks[batch])
        done += sum(len(task.columns) for task in tasks[batch])
        report(done)
    order = np.argsort(np.concatenate([task.columns for task in tasks]))
    return [[ColumnEstimates.joined(parts).take(order)], [np.diff(counts.indptr) == 0]]


def _tasks(counts: Any, exposure: Array, family: RatePrior) -> list[_Task]:
    def one_by_one(columns: Array) -> ColumnEstimates:
        rows = (column_rows(counts, column, exposure) for column in columns)
        return ColumnEstimates.joined([_fit_alone(own, family) for own in rows])

    def apart(columns: Array) -> list[_Task]:
        return [_Task(column, partial(one_by_one, column)) for column in columns[:, None]]

    if exposure.ndim == 2:
        return apart(np.arange(counts.shape[1]))
    nonzeros = np.diff(counts.indptr)
    empty = np.flatnonzero(nonzeros == 0)
    tasks = []
    if len(empty):
        tasks.append(_Task(empty, lambda: one_by_one(empty[:1]).take(0 * empty)))
    if not isinstance(family, Gamma | ExponentialMixture):
        return tasks + apart(np.flatnonzero(nonzeros))
    lockstep = Lockstep.of(counts, exposure, family)

    def together(chunk: Chunk) -> ColumnEstimates:
        try:
            found = lockstep.fit(chunk)
        except (InputError, np.linalg.LinAlgError):
            return one_by_one(chunk.columns)
        unconverged = np.flatnonzero(~found.converged)
        if not len(unconverged):
            return found
        positions = np.arange(len(chunk.columns))
        positions[unconverged] = len(positions) + np.arange(len(unconverged))
        again = one_by_one(chunk.columns[unconverged])
        return ColumnEstimates.joined([found, again]).take(positions)

    return tasks + [_Task(chunk.columns, partial(together, chunk)) for chunk in lockstep.chunks()]


def _fit_alone(rows: RateRows, family: RatePrior) -> ColumnEstimates:
    try:
        units = Collapsed.of(rows)
        found = family.estimate(PriorProblem(Sample.of(Shards(units.informative()))))
        fit = ShrinkageFit._of(units, family.name, found)
    except (InputError, np.linalg.LinAlgError) as error:
        return ColumnEstimates.failed(str(error))
    return ColumnEstimates.single(found, fit.log_likelihood)


@contextmanager
def _reporter(progress: Any, columns: int) -> Iterator[Callable[[int, int], None]]:
    if progress is None:
        progress = columns >= _MANY_COLUMNS and sys.stderr is not None and sys.stderr.isatty()
    if callable(progress) or not progress:
        yield progress or (lambda done, total: None)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task("Columns", total=columns)
        yield lambda done, _: bar.update(task, completed=done)
