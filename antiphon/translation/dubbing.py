"""Speaks a live translation, and keeps it from falling ever further behind its source."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable

import soxr

from antiphon.asr.language.scripts import without_script
from antiphon.asr.live.events import Final
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.translation.plan import is_in, name_of
from antiphon.tts.clauses import LONGEST
from antiphon.tts.speaker import Speaker
from antiphon.tts.voices import Voices

RATE = 24_000
# By how many seconds the voice may be behind before it speeds up, is at its fastest, and skips.
_SPEED_UP_AT, _FASTEST_AT, MAX_BEHIND = 3.0, 10.0, 30.0
_MAX_SPEED = 1.5


class Dubber:
    """Speaks one sentence at a time. Times are seconds on the clock of the source."""

    def __init__(self, voices: Callable[[], Awaitable[Voices]] | None) -> None:
        self._voices = voices
        self.played_to = 0.0
        self._warned: str | None = None  # the language whose lack of a voice has been reported

    def schedule(self, end: float, waited: float) -> float | None:
        """Return the speed for a sentence that ended so long ago, or None if it is too late."""
        start = max(self.played_to, end + waited)
        if start - end > MAX_BEHIND:
            return None
        self.played_to = start
        haste = (start - end - _SPEED_UP_AT) / (_FASTEST_AT - _SPEED_UP_AT)
        return 1 + (_MAX_SPEED - 1) * min(max(haste, 0), 1)

    async def dub(
        self, sentence: Final, target: str, end: float, waited: float, urgency: Urgency
    ) -> AsyncGenerator[Samples, None]:
        """Speak a translated sentence. One that was in the `target` language keeps its audio."""
        if (speed := self.schedule(end, waited)) is None:
            message = f"The voice is {MAX_BEHIND:g} s behind, so it leaves a sentence out."
            raise RequestError(message, status=503, code="speech_skipped")
        if sentence.audio and is_in(sentence.language or "", target):
            self.played_to += sentence.audio.seconds
            yield soxr.resample(sentence.audio.samples, SAMPLE_RATE, RATE)
            return
        voices = await self._voices() if self._voices else None
        if voices and (voice := voices.for_language(without_script(target))):
            speaker = Speaker(voices, voice.name, speed, RATE, urgency, LONGEST // 2)
            async with contextlib.aclosing(speaker.speak(sentence.text, flush=True)) as speech:
                async for _, samples, _ in speech:
                    self.played_to += len(samples) / RATE
                    yield samples
        elif self._warned != target:
            self._warned = target
            raise RequestError(
                f"No loaded voice speaks {name_of(target)}, so the translation comes as text "
                "alone. Add a voice with --voice.",
                code="voice_not_found",
            )
