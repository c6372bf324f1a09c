"""Translates a session's sentences while its speaker goes on, and says them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from typing import Any

import soxr

from antiphon.asr.language.scripts import without_script
from antiphon.audio import pcm
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.engine.messages import Urgency
from antiphon.errors import AntiphonError, RequestError
from antiphon.realtime.commands import Interpreted, Translate, Translated, Unspoken
from antiphon.runtime.runtime import Runtime
from antiphon.translation.plan import is_in, name_of
from antiphon.translation.translator import Translator
from antiphon.tts.clauses import LONGEST
from antiphon.tts.speaker import Speaker

logger = logging.getLogger(__name__)

RATE = 24_000
_AT_ONCE = 4  # sentences, so that a model which has fallen behind catches up in a batch
_MAX_OPEN = 16  # sentences, beyond which hearing waits
# By how many seconds the voice may be behind before it speeds up, is at its fastest, and skips.
_AT_EASE, _HURRIED, MAX_BEHIND = 3.0, 10.0, 30.0
_FASTEST = 1.5

Report = Callable[[Translate, Interpreted], Awaitable[None]]


class Dubbing:
    """When translated speech plays, on the clock of the stream. It does no I/O."""

    def __init__(self) -> None:
        self._played_to = 0.0

    def begin(self, end: float, waited: float) -> float | None:
        """The speed for a sentence that ended so long ago; None if it is too late to say it."""
        start = max(self._played_to, end + waited)
        if start - end > MAX_BEHIND:
            return None
        self._played_to = start
        haste = (start - end - _AT_EASE) / (_HURRIED - _AT_EASE)
        return 1 + (_FASTEST - 1) * min(max(haste, 0), 1)

    def play(self, seconds: float) -> None:
        self._played_to += seconds


class Interpreter:
    def __init__(self, runtime: Runtime, report: Report) -> None:
        self._runtime, self._report = runtime, report
        self._translator: Translator | None = None
        self._dubbing = Dubbing()
        self._writing, self._speaking = asyncio.Semaphore(_AT_ONCE), asyncio.Lock()
        self._told: asyncio.Event | None = None  # of the last sentence's text
        self._open, self._closed_one = 0, asyncio.Event()
        self._voiceless: str | None = None  # the language of which the client knows that

    def interpret(self, order: Translate, *, live: bool, urgent: bool) -> Coroutine[Any, Any, None]:
        """The work for one sentence. Unless it is `live`, its speaker is ahead of the clock."""
        if not self._translator or self._translator.target != order.target:
            self._translator = Translator(self._runtime.ways(), order.target)
        translator, before, told = self._translator, self._told, asyncio.Event()
        self._told, self._open, ended = told, self._open + 1, time.monotonic()

        async def work() -> None:
            news = await self._translate(translator, order, urgent)
            if before:
                await before.wait()
            await self._report(order, news)
            told.set()
            if order.aloud and isinstance(news, Translated) and news.text:
                async with self._speaking:
                    await self._say(order, news.text, (time.monotonic() - ended) * live, urgent)
            self._open -= 1
            self._closed_one.set()

        return work()

    async def has_room(self) -> None:
        await self._shrunk_to(_MAX_OPEN)

    async def is_done(self) -> None:
        await self._shrunk_to(0)

    async def _shrunk_to(self, count: int) -> None:
        while self._open > count:
            self._closed_one.clear()
            await self._closed_one.wait()

    async def _translate(
        self, translator: Translator, order: Translate, urgent: bool
    ) -> Translated | Exception:
        heard, urgency = order.sentence, Urgency.REPLY if urgent else Urgency.BULK
        language = heard.language or order.target
        try:
            async with self._writing:
                return Translated(
                    await translator.translate(heard.text, language, urgency, heard.audio)
                )
        except Exception as error:
            if not isinstance(error, AntiphonError):
                logger.exception("A translation failed")
            return error

    async def _say(self, order: Translate, text: str, waited: float, urgent: bool) -> None:
        try:
            if (speed := self._dubbing.begin(order.end, waited)) is None:
                message = f"The voice is {MAX_BEHIND:g} s behind, so it leaves a sentence out."
                raise RequestError(message, status=503, code="speech_skipped")
            async with contextlib.aclosing(self._sounds(order, text, speed, urgent)) as sounds:
                async for samples in sounds:
                    self._dubbing.play(len(samples) / RATE)
                    await self._report(order, pcm.encode(samples))
        except AntiphonError as error:
            await self._report(order, Unspoken(error))

    async def _sounds(
        self, order: Translate, text: str, speed: float, urgent: bool
    ) -> AsyncGenerator[Samples, None]:
        heard = order.sentence
        if heard.audio and is_in(heard.language or "", order.target):
            yield soxr.resample(heard.audio.samples, SAMPLE_RATE, RATE)
            return
        voices = self._runtime.voices() if self._runtime.catalog.find(["voice"]) else None
        if voices and (voice := voices.for_language(without_script(order.target))):
            urgency = Urgency.REPLY if urgent else Urgency.BULK
            speaker = Speaker(voices, voice.name, speed, RATE, urgency, LONGEST // 2)
            async with contextlib.aclosing(speaker.speak(text, flush=True)) as speech:
                async for _, samples, _ in speech:
                    yield samples
        elif self._voiceless != order.target:
            self._voiceless = order.target
            raise RequestError(
                f"No loaded voice speaks {name_of(order.target)}, so the translation comes as text "
                "alone. Add a voice with --voice.",
                code="voice_not_found",
            )
