"""Streams text to speech, a clause at a time. Every route and session speaks through it."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import AsyncGenerator
from typing import NamedTuple

import numpy as np

from antiphon.audio.leaky_bucket import LeakyBucket
from antiphon.audio.pcm import Samples
from antiphon.engine.messages import Urgency
from antiphon.tts.clauses import OPENING, Clauses, pause_after
from antiphon.tts.normalization.verbalize import verbalize
from antiphon.tts.synthesizer import Say
from antiphon.tts.voices import Voices

logger = logging.getLogger(__name__)

_SAFE_LEAD_SECONDS = 2.0  # of audio not yet played, beyond which a clause can wait for others
_MAX_KEPT = 500  # characters from which the language is told
_YIELDING = {Urgency.VOICE: Urgency.CHAT}  # any other falls to the last place


class SpeechChunk(NamedTuple):
    text: str  # the clause that begins here; empty in its later chunks
    samples: Samples  # empty only if the voice has no sound for the clause
    level: float  # the RMS of the clause so far


Speech = AsyncGenerator[SpeechChunk, None]


class Speaker:
    """Speaks one text as it arrives. It lowers its priority while it is well ahead of playback."""

    def __init__(
        self,
        voices: Voices,
        name: str | None,
        speed: float,
        rate: int,
        urgency: Urgency,
        opening: int = OPENING,
    ) -> None:
        self._voices, self._name, self._speed, self._rate = voices, name, speed, rate
        self._voice, self.urgency = voices.find(name), urgency
        self.warning: str | None = None  # set if the voice does not speak the text's language
        self._clauses, self._text = Clauses(opening), ""
        self._unplayed = LeakyBucket(rate=1.0)
        self._energy, self._length = 0.0, 0  # of the present clause

    def speak(self, text: str = "", *, flush: bool = False) -> Speech:
        """Add text, and return the speech of the clauses that it completes, or with `flush` of all.

        The voice is chosen before this returns. Synthesis runs as the result is read.
        """
        clauses = self._clauses.push(text) + (self._clauses.flush() if flush else [])
        if clauses and len(self._text) < _MAX_KEPT:
            self._text += "".join(clauses)
            # Words that wait for their clause also tell the language, but a mere token does not.
            ahead = self._clauses.pending if " " in self._clauses.pending.strip() else ""
            self._voice, self.warning = self._voices.for_text(self._name, self._text + ahead)
            if self.warning:
                _warn_once(self.warning)
        return self._chunks(clauses)

    async def _chunks(self, clauses: list[str]) -> Speech:
        for clause in clauses:
            text, self._energy, self._length = clause, 0.0, 0
            async with contextlib.aclosing(self.synthesize(clause)) as sounds:
                async for samples in sounds:
                    if len(samples):
                        yield self._chunk(text, samples)
                        text = ""
            if (pause := round(pause_after(clause) * self._rate / self._speed)) or text:
                yield self._chunk(text, np.zeros(pause, np.float32))

    def synthesize(self, clause: str) -> AsyncGenerator[Samples, None]:
        """Return the sound of one clause, without its pause."""
        voice, urgency = self._voice, self.urgency
        if self._unplayed.level_at(time.monotonic()) > _SAFE_LEAD_SECONDS:
            urgency = _YIELDING.get(urgency, Urgency.BULK)
        self._voices.caller.usage.count_characters(len(clause))
        text = verbalize(clause, voice.locale)
        # A comma keeps the voice from ending a sentence that goes on.
        task = Say(text + "," * text[-1:].isalnum(), voice.name, self._speed, self._rate)
        return voice.synthesizer.synthesize(task, urgency)

    def _chunk(self, text: str, samples: Samples) -> SpeechChunk:
        self._unplayed.add(len(samples) / self._rate, time.monotonic())
        self._energy += float(np.square(samples).sum())
        self._length += len(samples)
        return SpeechChunk(text, samples, math.sqrt(self._energy / max(self._length, 1)))


@functools.lru_cache(64)
def _warn_once(warning: str) -> None:
    logger.warning(warning)
