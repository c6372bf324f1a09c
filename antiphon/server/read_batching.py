"""When the sockets of a crowd are read."""

import asyncio
from collections.abc import Callable

from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.audio.vad import FRAME

_SOCKETS_PER_FRAME = (
    6  # talking sockets, for each of which the beat grows by a frame of the voice detector
)
_FRAME_SECONDS = FRAME / SAMPLE_RATE
_MAX_FRAMES = 3


class ReadBatcher:
    """A crowd's sockets are all read at the same moments, and rest in between.

    Hearing several frames costs little more than hearing one, the voice detector gets all streams
    as one batch, and the engine is interrupted seldom.
    """

    def __init__(self) -> None:
        self._frames = 0  # between two beats; none without a crowd
        self._active: set[Callable[[], None]] = set()

    def should_pause(self, resume: Callable[[], None]) -> bool:
        """Whether a socket that has just been read is to rest. The next beat calls `resume`."""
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
