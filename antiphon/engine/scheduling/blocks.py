"""Who holds which block of a cache, and which blocks can be found again by their tokens."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

Key = bytes  # stands for a block's tokens and all that came before them


class Context(NamedTuple):
    """Where an encoder's or a stream's state lies in its model's cache."""

    blocks: Sequence[int]
    length: int
    state: dict[str, Any] | None = None  # whatever else the worker keeps, freed with the blocks


class BlockPool:
    """Hands out the blocks that were used most recently, so that few are ever backed by memory.

    Once `prefix_blocks` are in use or findable, a findable one is evicted before a blank is taken.
    """

    def __init__(self, count: int, block_size: int, prefix_blocks: int | None = None) -> None:
        self.count = count
        self.block_size = block_size
        self._prefix_blocks = min(prefix_blocks or count, count)
        self._holders = [0] * count
        self._blank = list(reversed(range(count)))
        self._resting: OrderedDict[int, None] = OrderedDict()  # findable but unheld, oldest first
        self._block_of: dict[Key, int] = {}
        self._key_of: dict[int, Key] = {}

    @property
    def free(self) -> int:
        return len(self._blank) + len(self._resting)

    @property
    def used(self) -> int:
        return self.count - self.free

    def blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.block_size)

    def allocate(self, count: int) -> list[int]:
        blocks = [self._take() for _ in range(count)]
        for block in blocks:
            self._holders[block] = 1
        return blocks

    def reuse(self, keys: Iterable[Key]) -> list[int]:
        """Hold the blocks of as many of `keys`, from the first on, as are cached."""
        blocks = []
        for key in keys:
            if (block := self._block_of.get(key)) is None:
                break
            self._holders[block] += 1
            self._resting.pop(block, None)
            blocks.append(block)
        return blocks

    def release(self, blocks: Sequence[int]) -> None:
        for block in reversed(blocks):  # so that a prefix outlives what follows it
            self._holders[block] -= 1
            if self._holders[block]:
                continue
            if block in self._key_of:
                self._resting[block] = None
            else:
                self._blank.append(block)

    def publish(self, block: int, key: Key) -> None:
        """Let later requests find a block that is full."""
        if key not in self._block_of:
            self._block_of[key], self._key_of[block] = block, key

    def forget(self) -> None:
        """Make every block unfindable. Those that are held stay with their holders."""
        self._blank += self._resting
        self._resting.clear()
        self._block_of.clear()
        self._key_of.clear()

    def _take(self) -> int:
        if not self._resting or self.count - len(self._blank) < self._prefix_blocks:
            return self._blank.pop()
        block, _ = self._resting.popitem(last=False)
        del self._block_of[self._key_of.pop(block)]
        return block
