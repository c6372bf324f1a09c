"""Batches the reads of many live sockets."""

import asyncio
from collections.abc import Callable

from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.audio.vad import FRAME

_SOCKETS_PER_FRAME = 6  # so many active sockets lengthen the pause by a voice detector frame
_FRAME_SECONDS = FRAME / SAMPLE_RATE
_MAX_FRAMES = 3


class ReadBatcher:
    """Pauses busy sockets between reads, and resumes them all at the same moments.

    Several frames cost little more to process than one, the voice detector gets all streams as one
    batch, and the engine is seldom interrupted.
    """

    def __init__(self) -> None:
        self._frames = 0  # the length of a pause; 0 while few sockets are active
        self._active: set[Callable[[], None]] = set()

    def should_pause(self, resume: Callable[[], None]) -> bool:
        """Return whether a socket that was just read should pause until `resume` is called."""
        if not self._active:
            delay = max(self._frames, 1) * _FRAME_SECONDS
            asyncio.get_running_loop().call_later(delay, self._resume_all)
        self._active.add(resume)
        return bool(self._frames)

    def _resume_all(self) -> None:
        active, self._active = self._active, set()
        self._frames = min(len(active) // _SOCKETS_PER_FRAME, _MAX_FRAMES)
        for resume in active:
            asyncio.get_running_loop().call_soon(resume)  # so that none can fail the others
