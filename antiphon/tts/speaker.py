"""Says the clauses of one text in turn."""

import contextlib
import functools
import logging
import time
from collections.abc import AsyncGenerator

import numpy as np

from antiphon.audio.leaky_bucket import LeakyBucket
from antiphon.audio.pcm import Samples
from antiphon.engine.messages import Urgency
from antiphon.tts.clauses import pause_after
from antiphon.tts.normalization.verbalize import verbalize
from antiphon.tts.synthesizer import Say
from antiphon.tts.voices import Voices

logger = logging.getLogger(__name__)

_SAFE_LEAD_SECONDS = 2.0  # of audio not yet played, beyond which a clause can wait for others
_MAX_KEPT = 500  # characters from which the language is told
_YIELDING = {Urgency.VOICE: Urgency.CHAT}  # any other falls to the last place


class Speaker:
    """It lets others go first while it is well ahead."""

    def __init__(
        self, voices: Voices, name: str | None, speed: float, rate: int, urgency: Urgency
    ) -> None:
        self._voices, self._name, self._speed, self._rate = voices, name, speed, rate
        self._voice, self.urgency = voices.find(name), urgency
        self.warning: str | None = None
        self._text = ""
        self._unplayed = LeakyBucket(rate=1.0)

    def read_ahead(self, text: str) -> None:
        """Choose the voice by more of the text."""
        if len(self._text) < _MAX_KEPT:
            self._text += text
            self._voice, self.warning = self._voices.for_text(self._name, self._text)
            if self.warning:
                _warn_once(self.warning)

    async def say(self, clause: str) -> AsyncGenerator[Samples, None]:
        """The clause, and the pause that its punctuation asks for."""
        voice, urgency = self._voice, self.urgency
        if self._unplayed.level_at(time.monotonic()) > _SAFE_LEAD_SECONDS:
            urgency = _YIELDING.get(urgency, Urgency.BULK)
        self._voices.count(len(clause))
        text = verbalize(clause, voice.locale)
        # A comma keeps the voice from ending a sentence that goes on.
        task = Say(text + "," * text[-1:].isalnum(), voice.name, self._speed, self._rate)
        async with contextlib.aclosing(voice.synthesizer.synthesize(task, urgency)) as sounds:
            async for samples in sounds:
                yield self._queued(samples)
        pause = round(pause_after(clause) * self._rate / self._speed)
        yield self._queued(np.zeros(pause, np.float32))

    def _queued(self, samples: Samples) -> Samples:
        self._unplayed.add(len(samples) / self._rate, time.monotonic())
        return samples


@functools.lru_cache(64)
def _warn_once(warning: str) -> None:
    logger.warning(warning)
