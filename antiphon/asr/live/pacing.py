"""Decides when a stream's next partial pass may start."""

import math

from antiphon.audio.leaky_bucket import LeakyBucket

_COOLDOWN = 4.5  # times a pass's duration, after it: one stream takes a fifth of the engine
_MAX_COOLDOWN = 2.0  # seconds, unless the pass itself took longer
# A caller races once it is this many seconds ahead of this many times speaking pace.
_RACING_LEAD, _RACING_SPEED = 0.75, 5
_STALL = 0.2  # seconds without audio after which a race is over


class Pacing:
    """A pass that waited in a queue is followed by a longer cooldown, so partials thin under load.

    A caller who sends a recording as fast as it can gets none: they would only slow it down.
    """

    def __init__(self) -> None:
        self.lead = LeakyBucket(_RACING_SPEED, 2 * _RACING_LEAD)
        self._ready_at = -math.inf

    def record_pass(self, started: float, now: float) -> None:
        took = now - started
        self._ready_at = now + max(took, min(took * _COOLDOWN, _MAX_COOLDOWN))

    @property
    def is_racing(self) -> bool:
        return self.lead.level > _RACING_LEAD

    def delay(self, now: float) -> float:
        stalled = self.lead.added_at + _STALL if self.is_racing else -math.inf
        return max(self._ready_at, stalled) - now
