"""What the client's loudspeaker is playing, as far as the server can tell."""

from collections import deque

ECHO_SECONDS = 0.8  # how long after its turn a sound may still come back
_SOUNDS = 4096  # hours of clauses


class Playback:
    """Its clock is the client's input audio, in which any echo lies."""

    def __init__(self) -> None:
        self._now = 0.0
        self._sounds: deque[tuple[float, float, float]] = deque(maxlen=_SOUNDS)  # start, end, RMS

    @property
    def playing(self) -> bool:
        return self._end > self._now

    @property
    def level(self) -> float:
        """The RMS of the loudest sound whose echo may be arriving."""
        return max((level for start, _, level in self._sounds if start <= self._now), default=0.0)

    def play(self, seconds: float, level: float) -> None:
        self._sounds.append((self._end, self._end + seconds, level))

    def advance(self, seconds: float) -> None:
        self._now += seconds
        while self._sounds and self._sounds[0][1] + ECHO_SECONDS < self._now:
            self._sounds.popleft()

    def stop(self) -> None:
        if self.playing:
            fading = self._now, self._now, self.level
            self._sounds.clear()
            self._sounds.append(fading)

    @property
    def _end(self) -> float:
        return max(self._now, self._sounds[-1][1]) if self._sounds else self._now
