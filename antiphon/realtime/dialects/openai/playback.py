"""Tracks what the client's loudspeaker is playing, as far as the server can tell."""

import re
from collections import deque

from antiphon.realtime.commands import Spoken
from antiphon.realtime.dialects.openai.reference import EchoReference

ECHO_SECONDS = 0.8  # how long after its turn a sound may still come back
_SOUNDS = 4096  # about an hour of speech
_RECENT = 4  # clauses whose words are kept once they have begun
_SENTENCES = re.compile(r"(?<=[.!?؟])\s+|(?<=[。！？])(?=.)")


class Playback:
    """Playback is timed by the client's input audio, since that is where any echo lies."""

    def __init__(self) -> None:
        self.reference = EchoReference()  # fed only in a session that cancels echo
        self.recording: EchoReference | None = None  # the same sound, for a record
        self._now = 0.0
        self._sounds: deque[tuple[float, float, float]] = deque(maxlen=_SOUNDS)  # start, end, RMS
        self._clauses: deque[tuple[float, str]] = deque(maxlen=_SOUNDS)  # each with its start

    @property
    def playing(self) -> bool:
        return self._end > self._now

    @property
    def remaining(self) -> float:
        return self._end - self._now

    @property
    def level(self) -> float:
        """The RMS of the loudest sound whose echo may be arriving."""
        return max((level for start, _, level in self._sounds if start <= self._now), default=0.0)

    @property
    def text(self) -> str:
        """The words of the clauses that have lately begun to play."""
        return " ".join(text for start, text in self._clauses if start <= self._now)

    @property
    def sentences(self) -> str:
        """The sentence that is playing, as far as it is known, and the one before it."""
        begun = _SENTENCES.split(self.text)[-2:]
        goes_on = not _SENTENCES.search(f"{begun[-1]} ")
        return " ".join(begun) + _SENTENCES.split(self._later)[0] * goes_on

    @property
    def unplayed(self) -> str:
        """The clause that is playing, and all after it."""
        begun = [text for start, text in self._clauses if start <= self._now]
        return "".join(begun[-1:]) + self._later if self.playing else ""

    def play(self, spoken: Spoken) -> None:
        if spoken.text:
            self._clauses.append((self._end, spoken.text))
        self._sounds.append((self._end, self._end + spoken.seconds, spoken.level))

    def advance(self, seconds: float) -> None:
        self._now += seconds
        while self._sounds and self._sounds[0][1] + ECHO_SECONDS < self._now:
            self._sounds.popleft()
        while len(self._clauses) > _RECENT and self._clauses[_RECENT][0] <= self._now:
            self._clauses.popleft()

    def stop(self) -> None:
        self.reference.stop()
        if self.recording:
            self.recording.stop()
        if self.playing:
            fading = self._now, self._now, self.level
            self._sounds.clear()
            self._sounds.append(fading)
            while self._clauses and self._clauses[-1][0] > self._now:
                self._clauses.pop()

    @property
    def _later(self) -> str:
        return "".join(text for start, text in self._clauses if start > self._now)

    @property
    def _end(self) -> float:
        return max(self._now, self._sounds[-1][1]) if self._sounds else self._now
