"""A session's share of the event loop, so that one which floods it slows only itself."""

_SHARE = 0.1  # enough for audio in 20 ms frames at some thirty times speaking pace
_BURST_SECONDS = 0.5  # of work that may be done at once


class TokenBucket:
    """A token bucket of seconds."""

    def __init__(self) -> None:
        self._paid_off = 0.0  # when all that was spent will have been earned

    def spend(self, seconds: float, now: float) -> float:
        """Returns how long to rest. Rests are few and long, as each costs a turn of the loop."""
        self._paid_off = max(self._paid_off, now) + seconds / _SHARE
        rest = self._paid_off - now - _BURST_SECONDS / _SHARE
        return rest if rest > 0.05 else 0.0
