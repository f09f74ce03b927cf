"""A Dask frame's partitions as shards. Dask is imported only once a user has brought it."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from countbayes.errors import InputError
from countbayes.numerics.shards import Shard, Shards, Value
from countbayes.numerics.threads import numerical, on_one_thread
from countbayes.tables.frames import is_dask

# Results are merged this many at a time, in a fixed tree, so they round alike on any cluster.
_FAN_IN = 16
# Dask starts to spill at 60% of a worker's limit, and a pass needs room to work.
_KEPT_SHARE = 0.35

Step = Callable[[Any, int], Any]
"""Takes a shard and its partition's number."""


class _Refusal(NamedTuple):
    """Bad input travels as a result, so that the first partition's wins and no worker logs it."""

    message: str


class _Kept(NamedTuple):
    parts: list[Any]
    steps: int


@dataclass(frozen=True, eq=False)
class Partitions(Shards[Shard]):
    """Each partition of `source`, taken through `steps` afresh in every pass unless it is kept."""

    source: Any
    blocks: list[Any]
    """The partitions, as `Delayed`."""
    steps: tuple[Step, ...] = ()
    held: _Kept | None = None
    is_local = False

    def __getstate__(self) -> bytes:
        import cloudpickle  # comes with Dask; plain pickle refuses the steps, which are closures

        return bytes(cloudpickle.dumps((self.source, self.blocks, self.steps)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(zip(("source", "blocks", "steps"), pickle.loads(state), strict=True))

    def only(self, purpose: str = "This") -> Shard:
        """Refused, since the rows may not fit in one process."""
        raise InputError(
            f"{purpose} needs all the rows in one process, so it cannot run on Dask partitions. "
            "Use data.compute(), or a sample that fits: data.sample(frac=0.01).compute()."
        )

    def _then(self, step: Step) -> "Partitions[Any]":
        return replace(self, steps=(*self.steps, step))

    def derive(self, function: Callable[..., Value], *arguments: Any) -> "Partitions[Value]":
        """With one more step, which runs in each later pass."""
        return self._then(lambda shard, _: function(shard, *arguments))

    def paired(self, values: Sequence[Value]) -> "Partitions[tuple[Shard, Value]]":
        """Each partition with its own entry of `values`."""
        # Dask may regroup and renumber the partitions of a lazy table, so none can rely on these.
        return self._then(lambda shard, number: (shard, values[number % len(values)]))

    def numbered(self) -> "Partitions[tuple[Shard, int]]":
        """Each partition with its number."""
        return self._then(lambda shard, number: (shard, number))

    def _tasks(self) -> list[Any]:
        from dask import delayed

        parts, done = self.held or (self.blocks, 0)
        # As a key of their own, the steps' arguments reach each worker once, not once a task.
        steps = delayed(_Steps(self.steps[done:]), traverse=False)
        run = delayed(_run, name="countbayes-pass")
        return [run(part, number, steps) for number, part in enumerate(parts)]

    def reduce(
        self, function: Callable[..., Value], merge: Callable[[list[Value]], Value], *arguments: Any
    ) -> Value:
        """One pass on the workers, whose results are merged in a fixed tree."""
        from dask import delayed

        tasks = self.derive(function, *arguments)._tasks()
        while len(tasks) > 1:
            starts = range(0, len(tasks), _FAN_IN)
            tasks = [delayed(_merge)(merge, *tasks[i : i + _FAN_IN]) for i in starts]
        result: Value = tasks[0].compute(optimize_graph=False)
        if isinstance(result, _Refusal):
            raise InputError(result.message)
        return result

    @cached_property
    def empty(self) -> Shard:
        """A shard of no rows, made here: it shows a result's form, and refuses bad options now."""
        shard: Shard = _Steps(self.steps)(self.source._meta, 0)
        return shard

    def table(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A lazy stack of the tables that `function` gives."""
        last = self.derive(function, *arguments)
        # Dask can see that this shares the source's partitions, so `assign` needs no shuffle.
        return self.source.map_partitions(
            _Steps(last.steps).on_partition, meta=last.empty, enforce_metadata=False
        )

    def kept(self, size: float) -> "Partitions[Shard]":
        """Held on the workers between passes, if they have room for `size` bytes."""
        import dask

        if size > _KEPT_SHARE * _memory():
            return self
        parts = dask.persist(*self._tasks(), optimize_graph=False)
        return replace(self, held=_Kept(list(parts), len(self.steps)))

    @classmethod
    def spilled(cls, source: Any) -> "Partitions[Any]":
        """Held until `released`, on disk if need be: for a source that is dear to make again."""
        return cls(source, source.to_delayed(), held=_Kept(source.persist().to_delayed(), 0))

    def released(self) -> "Partitions[Shard]":
        """Without the claim on the workers' memory."""
        return replace(self, held=None)


class _Steps:
    def __init__(self, steps: tuple[Step, ...]) -> None:
        self.steps = steps

    @numerical
    def __call__(self, shard: Any, number: int) -> Any:
        with on_one_thread():  # Dask has its own threads
            for step in self.steps:
                shard = step(shard, number)
        return shard

    def on_partition(self, frame: pd.DataFrame, partition_info: Any = None) -> Any:
        return self(frame, partition_info["number"])


def _run(part: Any, number: int, steps: _Steps) -> Any:
    try:
        return part if isinstance(part, _Refusal) else steps(part, number)
    except InputError as error:
        return _Refusal(f"In partition {number}: {error}")


@numerical
def _merge(merge: Callable[[list[Any]], Any], *results: Any) -> Any:
    refusal = next((result for result in results if isinstance(result, _Refusal)), None)
    try:
        return merge(list(results)) if refusal is None else refusal
    except InputError as error:
        return _Refusal(str(error))


def _memory() -> float:
    """The limit of the current client's workers together, or else of this machine."""
    from distributed import default_client, system

    try:
        workers = default_client().scheduler_info(n_workers=-1)["workers"]
    except ValueError:
        return float(system.MEMORY_LIMIT)
    return float(sum(worker["memory_limit"] or system.MEMORY_LIMIT for worker in workers.values()))


def by_partition(function: Callable[..., pd.DataFrame], *frames: Any) -> Any:
    """`function` of pandas frames; or, lazily, of the partitions of Dask frames of one origin."""
    if not is_dask(*frames):
        return function(*frames)
    meta = function(*(frame._meta for frame in frames))
    return frames[0].map_partitions(function, *frames[1:], meta=meta, enforce_metadata=False)


def stacked(parts: list[pd.Series]) -> pd.Series:
    """One column from the partitions' pieces, whose categories may differ."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) > 1 and all(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
        # Categories that each partition found for itself are sorted, as the whole table's would be.
        ascending = all(part.cat.categories.is_monotonic_increasing for part in parts)
        return pd.Series(pd.api.types.union_categoricals(parts, ascending, ignore_order=True))
    return pd.concat(parts, ignore_index=True)
