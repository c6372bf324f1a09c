"""A stream's recent audio. Positions are in samples since the stream began."""

import numpy as np

from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.audio.vad import FRAME, Probabilities


def samples_in(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


class AudioBuffer:
    """The part of a stream that may still be read, and the voice activity of its frames."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._voice: list[float] = []
        self.start = self.end = 0

    def append(self, samples: Samples) -> None:
        self._data += samples.astype(np.float32, copy=False).tobytes()
        self.end += len(samples)

    def read(self, start: int, end: int) -> Samples:
        return np.frombuffer(self._data[self._byte(start) : self._byte(end)], np.float32)

    def mark(self, position: int, probability: float) -> None:
        """Record the voice probability of the frame that starts here, and drop any later ones."""
        self._voice[self._frame(position) :] = [probability]

    def voice(self, start: int, end: int) -> Probabilities:
        count = -((start - end) // FRAME)
        marked = self._voice[self._frame(start) :][:count]
        return np.pad(np.array(marked, np.float32), (0, count - len(marked)))

    def forget(self, before: int) -> None:
        before = max(before, self.start)
        del self._voice[: self._frame(before)]
        del self._data[: self._byte(before)]
        self.start = before

    def _frame(self, position: int) -> int:
        return position // FRAME - self.start // FRAME

    def _byte(self, position: int) -> int:
        assert position >= self.start
        return 4 * (position - self.start)
