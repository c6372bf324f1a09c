"""How many live streams the engine can hear in time, and which ones it is hearing.

Partials thin out under load, but finals must all be computed. So a stream's cost is the engine's
time on finals for each second of its audio. It is first guessed from a trial pass, since a crowd
can arrive before anyone has finished a sentence, and then learned. Spoken replies follow no rule of
audio, so the share of the engine that they have lately taken is set aside for them.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from antiphon.asr.recognizer import Recognizer
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.engine.messages import Load
from antiphon.models.machine import usable_cores

_URGENT_SHARE = 0.6  # of the engine's time; nearer to all of it, finals queue behind each other
_FEWEST = 4  # streams that are let in if they fit at all, as a busy moment distorts the measure
_LEAST_COST = 1e-4
_QUIET_SECONDS = 30.0  # after which a stream in which nobody speaks gives up its place
_MEMORY_SECONDS = 300.0  # of audio, over which an old cost is forgotten
_REPLY_MEMORY_SECONDS = 60.0  # on the clock
_TRIAL_SECONDS = 6  # a sentence
_REAL_SPEECH = 1.2  # times the trial's cost: some sentences are longer, or are decoded twice
_FRAMES_COST = 0.035  # of a core, for a stream's 20 ms frames, which the engine then goes without
_TRIALS = 4  # the first may have to wait for its memory, and any for the machine
_TRIALS_SECONDS = 1.5  # after which a long trial is steady enough
_SLOW = 0.3  # a stream's cost at which a final comes about a second after the speech
_NEARLY_FULL = 0.75  # of the capacity


async def try_a_sentence(recognizer: Recognizer) -> float:
    """A first guess at a stream's cost, from an engine that has nothing else to do."""
    samples = np.zeros(_TRIAL_SECONDS * SAMPLE_RATE, np.float32)
    took: list[float] = []
    while len(took) < _TRIALS and sum(took) < _TRIALS_SECONDS:
        before = _on_finals(recognizer.engine.load, [recognizer.key])
        await recognizer.rehearse(samples)
        took.append(_on_finals(recognizer.engine.load, [recognizer.key]) - before)
    return _REAL_SPEECH * min(took) / _TRIAL_SECONDS + _FRAMES_COST / usable_cores()


def too_slow(model: str, cost: float) -> str | None:
    """What to tell the operator, if even one speaker will have to wait."""
    if cost < _SLOW or model == "openai/whisper-tiny":
        return None
    smaller = "openai/whisper-tiny" if model == "openai/whisper-base" else "openai/whisper-base"
    return (
        f"This machine is slow for live speech with {model}: one speaker takes {cost:.0%} of it. "
        f"For quicker but less accurate text, start with --speech-model {smaller}."
    )


class LiveStreams:
    """It reads no clock. `keys` are those of the speech models in the engine."""

    def __init__(
        self, cost: float, limit: int | None = None, keys: Sequence[str] = ("speech",)
    ) -> None:
        self._keys = keys
        self._cost = self._guess = cost
        self._limit = limit
        self._finals = 0.0  # the engine's seconds on them, when the cost was last learned
        self._replies, self._replies_at = 0.0, -math.inf  # the same, when their share was
        self._reply_share = 0.0
        self._spoke_at: dict[Hashable, float] = {}

    def capacity(self, now: float, load: Load) -> int:
        if (passed := now - self._replies_at) > 0:
            replies = sum(load.urgent_seconds.values()) - _on_finals(load, self._keys)
            share = (replies - self._replies) / passed
            self._reply_share = _towards(self._reply_share, share, passed / _REPLY_MEMORY_SECONDS)
            self._replies, self._replies_at = replies, now
        if self._limit:
            return self._limit
        fewest = min(_FEWEST, max(1, int(1 / self._guess)))
        return max(fewest, int((_URGENT_SHARE - self._reply_share) / self._cost))

    def count(self, now: float) -> int:
        return sum(now - at < _QUIET_SECONDS for at in self._spoke_at.values())

    def join(self, stream: Hashable, now: float, load: Load) -> None:
        if not self.count(now):  # whatever was done meanwhile was not for a stream
            self._finals = _on_finals(load, self._keys)
        self.spoke(stream, now)

    def spoke(self, stream: Hashable, now: float) -> None:
        """A stream that was let in once always gets its place back."""
        self._spoke_at[stream] = now

    def leave(self, stream: Hashable) -> None:
        self._spoke_at.pop(stream, None)

    def learn(self, audio_seconds: float, now: float, load: Load) -> None:
        """This much more audio has had all its finals.

        A stream costs less alone than in a crowd, so only a crowd can show the guess too cautious.
        """
        if audio_seconds > 0:
            seen = (_on_finals(load, self._keys) - self._finals) / audio_seconds
            crowded = self.count(now) >= _NEARLY_FULL * self.capacity(now, load)
            least = _LEAST_COST if crowded else min(self._cost, self._guess)
            self._cost = max(least, _towards(self._cost, seen, audio_seconds / _MEMORY_SECONDS))
            self._finals = _on_finals(load, self._keys)


def _on_finals(load: Load, keys: Sequence[str]) -> float:
    return sum(load.urgent_seconds.get(key, 0.0) for key in keys)


def _towards(mean: float, seen: float, lifetimes: float) -> float:
    """An exponential moving average."""
    return seen + (mean - seen) * math.exp(-lifetimes)
