"""Allocates a cache's blocks, and finds cached prefixes by the hashes of their blocks."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

BlockHash = bytes  # stands for a block's tokens and all that came before them


class Context(NamedTuple):
    """Where an encoder's or a stream's state lies in its model's cache."""

    blocks: Sequence[int]
    length: int
    state: dict[str, Any] | None = None  # whatever else the worker keeps, freed with the blocks


class BlockPool:
    """Hands out the blocks that were used most recently, so that few are ever backed by memory.

    Once `prefix_blocks` are in use or cached, a cached one is evicted before an empty one is taken.
    """

    def __init__(self, count: int, block_size: int, prefix_blocks: int | None = None) -> None:
        self.count = count
        self.block_size = block_size
        self._prefix_blocks = min(prefix_blocks or count, count)
        self._ref_counts = [0] * count
        self._empty = list(reversed(range(count)))
        self._evictable: OrderedDict[int, None] = OrderedDict()  # cached but unused, oldest first
        self._block_of: dict[BlockHash, int] = {}
        self._hash_of: dict[int, BlockHash] = {}

    @property
    def free(self) -> int:
        return len(self._empty) + len(self._evictable)

    @property
    def used(self) -> int:
        return self.count - self.free

    def blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.block_size)

    def allocate(self, count: int) -> list[int]:
        blocks = [self._take() for _ in range(count)]
        for block in blocks:
            self._ref_counts[block] = 1
        return blocks

    def take_cached(self, block_hashes: Iterable[BlockHash]) -> list[int]:
        """Takes a reference to each cached block, in order, up to the first miss."""
        blocks = []
        for block_hash in block_hashes:
            if (block := self._block_of.get(block_hash)) is None:
                break
            self._ref_counts[block] += 1
            self._evictable.pop(block, None)
            blocks.append(block)
        return blocks

    def release(self, blocks: Sequence[int]) -> None:
        for block in reversed(blocks):  # so that a prefix outlives what follows it
            self._ref_counts[block] -= 1
            if self._ref_counts[block]:
                continue
            if block in self._hash_of:
                self._evictable[block] = None
            else:
                self._empty.append(block)

    def cache_block(self, block: int, block_hash: BlockHash) -> None:
        """Let later requests find a block that is full."""
        if block_hash not in self._block_of:
            self._block_of[block_hash], self._hash_of[block] = block, block_hash

    def reset_prefix_cache(self) -> None:
        """Forgets every block's hash. Blocks that are in use stay with their requests."""
        self._empty += self._evictable
        self._evictable.clear()
        self._block_of.clear()
        self._hash_of.clear()

    def _take(self) -> int:
        if not self._evictable or self.count - len(self._empty) < self._prefix_blocks:
            return self._empty.pop()
        block, _ = self._evictable.popitem(last=False)
        del self._block_of[self._hash_of.pop(block)]
        return block
