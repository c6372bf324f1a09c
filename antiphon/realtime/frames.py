"""The frames that wait on their way into or out of a session."""

import asyncio
import time
from collections import deque
from typing import Generic, TypeVar

Frame = TypeVar("Frame", bound=str | bytes)

_FRAME_BYTES = 160  # what a queued frame weighs beside its content


class Frames(Generic[Frame]):
    """A queue that knows its size in bytes."""

    def __init__(self) -> None:
        self.size = 0
        self.arrived, self.stamp = 0.0, ""  # of the frame that was last taken
        self._frames: deque[tuple[Frame, float, str]] = deque()
        self._changed = asyncio.Event()

    def put(self, frame: Frame, stamp: str = "") -> None:
        self._frames.append((frame, time.monotonic(), stamp))
        self._resize(len(frame) + _FRAME_BYTES)

    async def get(self) -> Frame:
        while not self._frames:
            await self._changed.wait()
        frame, self.arrived, self.stamp = self._frames.popleft()
        self._resize(-len(frame) - _FRAME_BYTES)
        return frame

    async def shrunk_to(self, size: int) -> None:
        while self.size > size:
            await self._changed.wait()

    def _resize(self, change: int) -> None:
        self.size += change
        self._changed.set()
        self._changed.clear()
