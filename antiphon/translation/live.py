"""The stage between a live stream's recognizer and its reader that translates each sentence.

A translation comes as an ordinary `Partial` and `Final`, so a reader needs to know nothing of it.
"""

import asyncio
import contextlib
import statistics
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

from antiphon.asr.live.events import AsrEvent, Committed, Failed, Final, Partial
from antiphon.asr.transcript import Word, Words
from antiphon.audio.pcm import Samples
from antiphon.engine.messages import Urgency
from antiphon.errors import AntiphonError, explained
from antiphon.translation.dubbing import Dubber
from antiphon.translation.plan import TranslationPlan
from antiphon.translation.translator import Translator

_MAX_CONCURRENT = 4  # sentences, so that a model which has fallen behind catches up in a batch
MAX_PENDING = 16  # sentences, beyond which recognition should wait


class SourceText(NamedTuple):
    """The words as they were spoken, in an utterance whose translation follows."""

    utterance: int
    event: Partial | Final


@dataclass(frozen=True, slots=True, kw_only=True)
class TranslatedFinal(Final):
    end: float  # where the source ended, in seconds of the stream


@dataclass(frozen=True, slots=True, kw_only=True)
class TranslationFailed(Failed):
    source: str


class DubbedAudio(NamedTuple):
    samples: Samples
    end: float  # as in its `TranslatedFinal`


class DubbingFailed(NamedTuple):
    error: AntiphonError


StreamEvent = AsrEvent | SourceText | DubbedAudio | DubbingFailed


class TranslationStage:
    """Translates in tasks from `spawn`, and gives `emit` the results in the sentences' order."""

    def __init__(
        self,
        plan: Callable[[], TranslationPlan],
        dubber: Dubber | None,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        emit: Callable[[StreamEvent], Awaitable[None]],
    ) -> None:
        self._plan, self._dubber, self._spawn, self._emit = plan, dubber, spawn, emit
        self._translator: Translator | None = None
        self._slots, self._dubbing = asyncio.Semaphore(_MAX_CONCURRENT), asyncio.Lock()
        self._pending: set[asyncio.Task[None]] = set()
        self._emitted: asyncio.Event | None = None  # set once the latest sentence's text is out
        self._untranslated: int | None = None  # an utterance that began so also ends so
        self._end = 0.0  # of the latest utterance

    def process(
        self, event: AsrEvent, target: str | None, *, live: bool, urgent: bool
    ) -> StreamEvent | None:
        """Return what to pass on at once. Audio that is not `live` is ahead of the clock."""
        match event:
            case Committed():
                self._end = event.end
            case Partial(number) if target and number != self._untranslated:
                return SourceText(number, event)
            case Partial(number, stable) if stable:
                self._untranslated = number
            case Final(number) | Failed(number) if target and number != self._untranslated:
                self._start(event, target, Urgency.REPLY if urgent else Urgency.BULK, live)
                return SourceText(number, event) if isinstance(event, Final) else None
        return event

    async def wait(self, max_pending: int = 0) -> None:
        """Wait until at most so many sentences are unfinished."""
        while len(self._pending) > max_pending:
            await asyncio.wait(self._pending, return_when=asyncio.FIRST_COMPLETED)

    def _start(self, source: Final | Failed, target: str, urgency: Urgency, live: bool) -> None:
        if not self._translator or self._translator.target != target:
            self._translator = Translator(self._plan(), target)
        translator, end, ended_at = self._translator, self._end, time.monotonic()
        previous, emitted = self._emitted, asyncio.Event()

        async def run() -> None:
            result = await self._translate(translator, source, end, urgency)
            if previous:
                await previous.wait()
            if isinstance(result, Final):
                await self._emit(Partial(result.utterance, result.words, ()))
            await self._emit(result)
            emitted.set()
            if self._dubber and isinstance(result, Final) and result.text:
                async with self._dubbing:
                    waited = (time.monotonic() - ended_at) * live
                    speech = self._dubber.dub(result, target, end, waited, urgency)
                    try:
                        async with contextlib.aclosing(speech):
                            async for samples in speech:
                                await self._emit(DubbedAudio(samples, end))
                    except AntiphonError as error:
                        await self._emit(DubbingFailed(error))

        self._emitted, task = emitted, self._spawn(run())
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)

    async def _translate(
        self, translator: Translator, source: Final | Failed, end: float, urgency: Urgency
    ) -> Final | Failed:
        if isinstance(source, Failed):
            return source
        number, language = source.utterance, source.language or translator.target
        try:
            async with self._slots:
                text = await translator.translate(source.text, language, urgency, source.audio)
        except Exception as failure:
            error = explained(failure, "A translation failed")
            return TranslationFailed(number, str(error), error, source=source.text)
        rest = source.language, source.model, source.speaker_failure, source.audio
        return TranslatedFinal(number, _spanning(source.words, text), *rest, end=end)


def _spanning(words: Words, text: str) -> Words:
    """Return the text as one word, which has the times and the main speaker of these."""
    if not words:
        return ()
    speaker = statistics.mode(word.speaker for word in words)
    return (Word(text, (), words[0].start, words[-1].end, speaker),)
