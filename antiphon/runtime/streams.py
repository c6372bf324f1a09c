"""Estimates how many live streams the engine can transcribe in time, and tracks the open ones.

A stream's cost is the engine's time for each second of its audio: on its finals, and on the fewest
partials that still show words in time. It is first guessed from a trial pass, since many can
arrive before anyone has finished a sentence, and then learned. Spoken replies follow no rule of
audio, so the share of the engine that they have lately taken is set aside for them.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from antiphon.asr.recognizer import Recognizer
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.engine.messages import Load
from antiphon.models.device.machine import usable_cores

_LIVE_SHARE = 0.85  # of the engine's time; nearer to all of it, passes queue behind each other
_PARTIAL_SECONDS = 2.2  # of audio for each partial in a full server; a final follows the last
_MIN_STREAMS = 4  # are let in if they fitted at the start, as a busy moment distorts the measure
_MIN_COST = 1e-4
_QUIET_SECONDS = 30.0  # after which a stream in which nobody speaks gives up its place
_MEMORY_SECONDS = 300.0  # of audio, over which an old cost is forgotten
_MEMORY_PARTIALS = 150
_REPLY_MEMORY_SECONDS = 60.0  # on the clock
_TRIAL_SECONDS, _SENTENCE_SECONDS = 4, 6  # of audio in an average pass; from one final to the next
_FRAMES_COST = 0.015  # of a core, for a stream's frames, with the time that they stall the engine
_TRIAL_FACTOR = 1.1  # a trial has no words to search and no state to copy
_TRIALS = 4  # the first may have to wait for its memory, and any for the machine
_TRIALS_SECONDS = 1.5  # after which a long trial is steady enough
_SLOW = 0.4  # a stream's cost at which a final comes about a second after the speech
_NEARLY_FULL = 0.75  # of the capacity
_LATE_SECONDS, _RECENT_SECONDS = 1.0, 10.0  # a wait for a final; how long it says anything


async def measure_stream_cost(recognizer: Recognizer) -> float:
    """Estimate a stream's cost by timing a few passes on an idle engine."""
    samples = np.zeros(_TRIAL_SECONDS * SAMPLE_RATE, np.float32)
    took: list[float] = []
    while len(took) < _TRIALS and sum(took) < _TRIALS_SECONDS:
        before = _final_seconds(recognizer.engine.load, [recognizer.key])
        await recognizer.calibrate(samples)
        took.append(_final_seconds(recognizer.engine.load, [recognizer.key]) - before)
    passes = 1 / _PARTIAL_SECONDS + 1 / _SENTENCE_SECONDS
    return min(took) * _TRIAL_FACTOR * passes + _FRAMES_COST / usable_cores()


def slow_machine_warning(model: str, cost: float) -> str | None:
    """Return a warning for the operator, if even one speaker will have to wait."""
    if cost < _SLOW or model == "openai/whisper-tiny":
        return None
    smaller = "openai/whisper-tiny" if model == "openai/whisper-base" else "openai/whisper-base"
    return (
        f"This machine is slow for live speech with {model}: one speaker takes {cost:.0%} of it. "
        f"For quicker but less accurate text, start with --speech-model {smaller}."
    )


class LiveStreams:
    """Learns a stream's cost, and counts the streams. `keys` are those of the speech models."""

    def __init__(
        self, cost: float, limit: int | None = None, keys: Sequence[str] = ("speech",)
    ) -> None:
        self._keys = keys
        self._cost = self._guess = cost
        self._limit = limit
        self._finals = 0.0  # the engine's seconds on them, when the cost was last learned
        self._partials = 0.0, 0  # the same, and their number
        self._partial_cost = 0.0  # seconds
        self._replies, self._replies_at = 0.0, -math.inf  # its seconds, when their share was
        self._reply_share = 0.0
        self._spoke_at: dict[Hashable, float] = {}
        self._waits: dict[Hashable, tuple[float, float]] = {}  # each one's last, and when it ended

    def capacity(self, now: float, load: Load) -> int:
        if (passed := now - self._replies_at) > 0:
            replies = sum(load.urgent_seconds.values()) - _final_seconds(load, self._keys)
            share = (replies - self._replies) / passed
            self._reply_share = _moving_average(
                self._reply_share, share, passed / _REPLY_MEMORY_SECONDS
            )
            self._replies, self._replies_at = replies, now
        if self._limit:
            return self._limit
        most = int((_LIVE_SHARE - self._reply_share) / self._cost)
        return max(self._min_capacity, min(most, self.count(now)) if self._is_late(now) else most)

    @property
    def idle_capacity(self) -> int:
        """The capacity when no reply takes a share and no final is late."""
        return self._limit or max(self._min_capacity, int(_LIVE_SHARE / self._cost))

    def count(self, now: float) -> int:
        return sum(now - at < _QUIET_SECONDS for at in self._spoke_at.values())

    def join(self, stream: Hashable, now: float, load: Load) -> None:
        if not self.count(now):  # whatever was done meanwhile was not for a stream
            self._finals = _final_seconds(load, self._keys)
        self.spoke(stream, now)

    def spoke(self, stream: Hashable, now: float) -> None:
        """Record speech on a stream. One that was admitted once always gets its place back."""
        self._spoke_at[stream] = now

    def waited(self, stream: Hashable, seconds: float, now: float) -> None:
        """Record how long a stream waited for a final."""
        self._waits[stream] = seconds, now

    def leave(self, stream: Hashable) -> None:
        self._waits.pop(stream, None)
        self._spoke_at.pop(stream, None)

    def learn(self, audio_seconds: float, now: float, load: Load, partials: int = 0) -> None:
        """Update the cost, now that so much more audio has its finals. `partials` is their total.

        A stream costs less alone, so only a nearly full server may lower the first estimate.
        """
        if more := partials - self._partials[1]:
            seconds = sum(load.partial_seconds.get(key, 0.0) for key in self._keys)
            each, lifetimes = (seconds - self._partials[0]) / more, more / _MEMORY_PARTIALS
            self._partial_cost = _moving_average(self._partial_cost or each, each, lifetimes)
            self._partials = seconds, partials
        if audio_seconds > 0:
            seen = (_final_seconds(load, self._keys) - self._finals) / audio_seconds
            seen += self._partial_cost / _PARTIAL_SECONDS
            crowded = self.count(now) >= _NEARLY_FULL * self.capacity(now, load)
            least = _MIN_COST if crowded else min(self._cost, self._guess)
            self._cost = max(
                least, _moving_average(self._cost, seen, audio_seconds / _MEMORY_SECONDS)
            )
            self._finals = _final_seconds(load, self._keys)

    @property
    def _min_capacity(self) -> int:
        return min(_MIN_STREAMS, max(1, int(_LIVE_SHARE / self._guess)))

    def _is_late(self, now: float) -> bool:
        """Return whether most streams have just had to wait for a final, whatever the cause."""
        waits = self._waits.values()
        late = sum(wait > _LATE_SECONDS and now - at < _RECENT_SECONDS for wait, at in waits)
        return late > self.count(now) / 2


def _final_seconds(load: Load, keys: Sequence[str]) -> float:
    return sum(load.urgent_seconds.get(key, 0.0) for key in keys)


def _moving_average(mean: float, seen: float, lifetimes: float) -> float:
    """Return an exponential moving average after so many time constants."""
    return seen + (mean - seen) * math.exp(-lifetimes)
