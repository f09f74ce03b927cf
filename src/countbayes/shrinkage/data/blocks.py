"""Rows in this process, cut into blocks so that threads can share each pass over them."""

from collections.abc import Callable
from typing import Any

from countbayes.numerics.shards import Shard, Shards, Value
from countbayes.numerics.threads import slices, threaded_map
from countbayes.shrinkage.data.rows import BLOCK_ROWS, RateRows


class _Blocks(Shards[Shard]):
    """It serves `derive` and the passes, and its results do not depend on the threads."""

    def __init__(self, blocks: list[Shard]) -> None:
        super().__init__(blocks[0])
        self._blocks = blocks

    def only(self, purpose: str = "This") -> Shard:
        raise NotImplementedError("Blocks are never joined again.")

    def derive(self, function: Callable[..., Value], *arguments: Any) -> "_Blocks[Value]":
        return _Blocks(threaded_map(lambda block: function(block, *arguments), self._blocks))

    def reduce(
        self, function: Callable[..., Value], merge: Callable[[list[Value]], Value], *arguments: Any
    ) -> Value:
        return merge(self.derive(function, *arguments)._blocks)


def in_blocks(shards: Shards[RateRows]) -> Shards[RateRows]:
    """Many rows in this process, as blocks. Few rows, or partitions, stay as they are."""
    if not shards.is_local or shards.only().size <= BLOCK_ROWS:
        return shards
    rows = shards.only()
    return _Blocks([rows.take(part) for part in slices(rows.size, BLOCK_ROWS)])
