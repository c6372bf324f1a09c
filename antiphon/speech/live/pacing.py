"""When a stream's next partial pass may start."""

import math

_REST = 1.3  # times a pass's duration, after it: one stream takes under half of the engine
# A caller races once it is this many seconds ahead of this many times speaking pace.
_RACING_LEAD, _RACING_SPEED = 0.75, 5
_STALL = 0.2  # seconds without audio after which a race is over


class Pacing:
    """A pass that waited in a queue is followed by a longer rest, so partials thin under load.

    A caller who sends a recording as fast as it can gets none: they would only slow it down.
    """

    def __init__(self) -> None:
        self._rested = -math.inf
        self._heard = -math.inf
        self._lead = 0.0

    def heard(self, seconds: float, now: float) -> None:
        drained = max(0.0, self._lead - (now - self._heard) * _RACING_SPEED)
        self._lead, self._heard = min(drained + seconds, 2 * _RACING_LEAD), now

    def passed(self, started: float, now: float) -> None:
        self._rested = now + (now - started) * _REST

    def delay(self, now: float) -> float:
        racing = self._lead > _RACING_LEAD
        return max(self._rested, self._heard + _STALL if racing else -math.inf) - now
