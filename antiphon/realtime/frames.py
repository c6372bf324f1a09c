"""The frames that wait on their way into or out of a session."""

import asyncio
import contextlib
import pickle
import tempfile
import time
from collections import deque
from typing import IO, Generic, NamedTuple, TypeVar

from antiphon.runtime.uploads import FrameSpool

Frame = TypeVar("Frame", bound=str | bytes)

_FRAME_BYTES = 160  # what a queued frame weighs beside its content
_MIN_FILE, _FULL_FILE = 2**20, 4 * 2**20  # bytes; any file counts as the first, so they are few
_SHARES = 8  # of the spool, of which one session may take one


class _Spilled(NamedTuple):
    file: IO[bytes]
    size: int  # of its frames


class Frames(Generic[Frame]):
    """A queue that knows its size in bytes."""

    def __init__(self, spool: FrameSpool | None = None) -> None:
        self.size = 0
        self.arrived = 0.0  # when the frame that was last taken did
        self.added = self.taken = 0  # frames in all
        self._frames: deque[tuple[Frame, float] | _Spilled] = deque()
        self._changed = asyncio.Event()
        self._spool = spool or FrameSpool(0)
        self._spilled = 0  # of `size`

    def put(self, frame: Frame) -> None:
        self._frames.append((frame, time.monotonic()))
        self.added += 1
        self._resize(len(frame) + _FRAME_BYTES)

    async def get(self) -> Frame:
        while not self._frames:
            await self._changed.wait()
        while isinstance(first := self._frames.popleft(), _Spilled):
            first.file.seek(0)
            self._frames.extendleft(pickle.load(first.file))
            self._release(first)
        frame, self.arrived = first
        self.taken += 1
        self._resize(-len(frame) - _FRAME_BYTES)
        return frame

    def peek(self) -> Frame | None:
        """Return the next frame without taking it, if it is in memory."""
        first = self._frames[0] if self._frames else None
        return None if first is None or isinstance(first, _Spilled) else first[0]

    async def shrunk_to(self, size: int) -> None:
        while self.size > size:
            await self._changed.wait()

    async def fit_in_memory(self, size: int) -> None:
        """Move the newest frames to files, and wait only if the spool has no room for them."""
        while self.size - self._spilled > size:
            if not self._spill():
                await self._changed.wait()

    def close(self) -> None:
        while self._frames:
            if isinstance(entry := self._frames.pop(), _Spilled):
                self._release(entry)

    def _spill(self) -> bool:
        spool = self._spool
        room = min(spool.limit - spool.used, spool.limit // _SHARES - self._spilled)
        newest, size = [], 0
        for entry in reversed(self._frames if room >= _FULL_FILE else ()):
            if isinstance(entry, _Spilled) or size >= _FULL_FILE:
                break
            newest.append(entry)
            size += len(entry[0]) + _FRAME_BYTES
        if not newest:
            return False
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            pickle.dump(newest, file)
            file.flush()
            on_failure.pop_all()
            for _ in newest:
                self._frames.pop()
            self._frames.append(_Spilled(file, size))
            self._spilled += size
            spool.used += max(size, _MIN_FILE)
            return True
        return False

    def _release(self, spilled: _Spilled) -> None:
        spilled.file.close()
        self._spilled -= spilled.size
        self._spool.used -= max(spilled.size, _MIN_FILE)

    def _resize(self, change: int) -> None:
        self.size += change
        self._changed.set()
        self._changed.clear()
