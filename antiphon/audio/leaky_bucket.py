"""The one measure of how far audio, or work, has run ahead of the clock."""

import math


class LeakyBucket:
    """It fills with seconds, up to `capacity`, and drains `rate` of them in each second."""

    def __init__(self, rate: float, capacity: float = math.inf) -> None:
        self.level, self.added_at = 0.0, -math.inf  # as of the last `add`
        self._rate, self._capacity = rate, capacity

    def add(self, seconds: float, now: float) -> None:
        self.level, self.added_at = min(self.level_at(now) + seconds, self._capacity), now

    def level_at(self, now: float) -> float:
        return max(0.0, self.level - (now - self.added_at) * self._rate)
