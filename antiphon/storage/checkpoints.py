"""Lets a transcription take up its work after a restart."""

import copy
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

T = TypeVar("T")


class Checkpoints:
    """Remembers what the models gave. This base remembers nothing, as suits an upload.

    A resumed transcription starts from the beginning, and recalls those results in the place of
    computing them. All other state then follows as it did before, so none needs to be saved.
    """

    prefix: tuple[object, ...] = ()

    def within(self, name: object) -> Self:
        """Return a handle whose keys are apart from those of other names."""
        handle = copy.copy(self)
        handle.prefix = (*self.prefix, name)
        return handle

    async def recall(self, key: object, seconds: float, compute: Callable[[], Awaitable[T]]) -> T:
        """Return what `compute` gives, or gave before, for so many seconds of the recording."""
        return await compute()


NO_CHECKPOINTS = Checkpoints()
