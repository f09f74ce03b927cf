"""Rows that are worked on where they lie, so that one algorithm serves memory and a cluster."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from countbayes.numerics.threads import add_entries

Shard = TypeVar("Shard")
Value = TypeVar("Value")


class Shards(Generic[Shard]):
    """Data in parts. This class has one part, in this process; `tables.partitions` has many.

    Each method calls `function(shard, *arguments)`. The function and its arguments may be sent to
    another machine and run more than once, so they must be small and must not change the shard.
    """

    is_local = True

    def __init__(self, only: Shard) -> None:
        self._only = only

    def only(self, purpose: str = "This") -> Shard:
        """The data whole, for a `purpose` that cannot be served part by part."""
        return self._only

    def derive(self, function: Callable[..., Value], *arguments: Any) -> "Shards[Value]":
        """The results as shards, which stay where they were made."""
        return Shards(function(self._only, *arguments))

    def paired(self, values: Sequence[Value]) -> "Shards[tuple[Shard, Value]]":
        """Each shard with its own entry of `values`, which is ordered like the result of `map`."""
        return Shards((self._only, values[0]))

    def numbered(self) -> "Shards[tuple[Shard, int]]":
        """Each shard with its position."""
        return self.paired([0])

    def reduce(
        self, function: Callable[..., Value], merge: Callable[[list[Value]], Value], *arguments: Any
    ) -> Value:
        """One pass. `merge` takes neighbouring results in order, and may be given its own."""
        return function(self._only, *arguments)

    def sum(self, function: Callable[..., Sequence[Any]], *arguments: Any) -> list[Any]:
        """One pass that adds up lists of arrays, entry by entry."""
        return self.reduce(lambda shard: list(function(shard, *arguments)), add_entries)

    def map(self, function: Callable[..., Value], *arguments: Any) -> list[Value]:
        """One pass that brings every result back."""
        return self.reduce(lambda shard: [function(shard, *arguments)], _joined)

    def table(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Results for each row: what `function` returns, or a lazy stack of those pandas tables."""
        return function(self._only, *arguments)

    def kept(self, size: float) -> "Shards[Shard]":
        """Held in memory between passes, if there is room for `size` bytes."""
        return self

    def released(self) -> "Shards[Shard]":
        """Without a claim on the memory that `kept` took."""
        return self


def _joined(lists: list[list[Value]]) -> list[Value]:
    return [item for part in lists for item in part]
