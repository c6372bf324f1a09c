"""How far a stream's audio is ahead of the clock, and when its next partial pass may start."""

import math

_REST = 4.5  # times a pass's duration, after it: one stream takes a fifth of the engine
_LONGEST_REST = 2.0  # seconds, unless the pass itself took longer
# A caller races once it is this many seconds ahead of this many times speaking pace.
_RACING_LEAD, _RACING_SPEED = 0.75, 5
_STALL = 0.2  # seconds without audio after which a race is over


class Lead:
    """Seconds of audio beyond what `speed` times speaking pace would have brought.

    It counts up to `most`, so that a caller who slows down is soon forgiven.
    """

    def __init__(self, speed: float, most: float) -> None:
        self.seconds = 0.0
        self.heard_at = -math.inf
        self._speed, self._most = speed, most

    def heard(self, seconds: float, now: float) -> None:
        self.seconds, self.heard_at = min(self.left(now) + seconds, self._most), now

    def left(self, now: float) -> float:
        return max(0.0, self.seconds - (now - self.heard_at) * self._speed)


class Pacing:
    """A pass that waited in a queue is followed by a longer rest, so partials thin under load.

    A caller who sends a recording as fast as it can gets none: they would only slow it down.
    """

    def __init__(self) -> None:
        self.lead = Lead(_RACING_SPEED, most=2 * _RACING_LEAD)
        self._rested = -math.inf

    def passed(self, started: float, now: float) -> None:
        took = now - started
        self._rested = now + max(took, min(took * _REST, _LONGEST_REST))

    def delay(self, now: float) -> float:
        racing = self.lead.seconds > _RACING_LEAD
        stalled = self.lead.heard_at + _STALL if racing else -math.inf
        return max(self._rested, stalled) - now
