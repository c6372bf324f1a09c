"""How many live streams the engine can hear in time, and which ones it is hearing.

Partials thin out under load, but finals and spoken replies must all be computed. So a stream's
cost is the engine's time on such urgent work for each second of its audio. It is first guessed from
a trial pass, since a crowd can arrive before anyone has finished a sentence, and then learned.
"""

import math
from collections.abc import Hashable

import numpy as np

from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.engine.messages import Sampling, Urgency
from antiphon.speech.recognizer import Decoding, Recognizer

_URGENT_SHARE = 0.6  # of the engine's time; nearer to all of it, finals queue behind each other
_FEWEST = 4  # streams that are let in whatever was measured, which a busy moment can distort
_QUIET_SECONDS = 30.0  # after which a stream in which nobody speaks gives up its place
_MEMORY_SECONDS = 300.0  # of audio, over which an old cost is forgotten
_TRIAL_SECONDS, _TRIAL_TOKENS = 6, 20  # a sentence
_TRIAL_REPEATS = 2  # a sentence is decoded again after each pause within it


async def try_a_sentence(recognizer: Recognizer) -> float:
    """A first guess at a stream's cost, from an engine that has nothing else to do."""
    sampling = Sampling(max_tokens=_TRIAL_TOKENS, min_tokens=_TRIAL_TOKENS)
    samples = np.zeros(_TRIAL_SECONDS * SAMPLE_RATE, np.float32)
    took = []
    for _ in range(2):  # the first may have to wait for its memory
        before = recognizer.engine.load.urgent_seconds
        with recognizer.clip(samples, Urgency.FINAL) as clip:
            await clip.decode(Decoding(language="en", sampling=sampling))
        took.append(recognizer.engine.load.urgent_seconds - before)
    return _TRIAL_REPEATS * min(took) / _TRIAL_SECONDS


class LiveStreams:
    """It reads no clock. `urgent` is the engine's count of its seconds on urgent work."""

    def __init__(self, cost: float = 0.0, limit: int | None = None) -> None:
        self._cost = cost
        self._limit = limit
        self._urgent = 0.0  # when the cost was last learned
        self._spoke_at: dict[Hashable, float] = {}

    @property
    def capacity(self) -> int:
        return self._limit or max(_FEWEST, int(_URGENT_SHARE / max(self._cost, 1e-4)))

    def count(self, now: float) -> int:
        return sum(now - at < _QUIET_SECONDS for at in self._spoke_at.values())

    def join(self, stream: Hashable, now: float, urgent: float) -> None:
        if not self.count(now):  # whatever was done meanwhile was not for a stream
            self._urgent = urgent
        self.spoke(stream, now)

    def spoke(self, stream: Hashable, now: float) -> None:
        """A stream that was let in once always gets its place back."""
        self._spoke_at[stream] = now

    def leave(self, stream: Hashable) -> None:
        self._spoke_at.pop(stream, None)

    def learn(self, audio_seconds: float, urgent: float) -> None:
        """This much more audio has had all its urgent work done."""
        if audio_seconds > 0:
            audio_seconds = min(audio_seconds, _MEMORY_SECONDS)
            weight = -math.expm1(-audio_seconds / _MEMORY_SECONDS)
            self._cost += weight * ((urgent - self._urgent) / audio_seconds - self._cost)
            self._urgent = urgent
