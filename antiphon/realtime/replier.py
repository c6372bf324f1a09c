"""Makes replies: fits the prompt to the context, writes, and speaks."""

import contextlib
import dataclasses
from collections.abc import AsyncGenerator, Awaitable, Callable

from antiphon.audio import pcm
from antiphon.chat.replies import (
    CallStarted,
    ReasoningDelta,
    ReplyBackend,
    ReplyEnded,
    ReplyEvent,
    ReplyRequest,
    TextDelta,
)
from antiphon.engine.messages import Urgency
from antiphon.realtime.commands import Progress, ReplySpec, SpeechOutput, Spoken
from antiphon.realtime.truncation import NEXT_TURN, Truncation
from antiphon.tts.speaker import Speaker
from antiphon.tts.voices import Voices

_Events = AsyncGenerator[ReplyEvent, None]


class Replier:
    """Serves one session. The models are asked for late, so that a missing one fails one reply."""

    def __init__(
        self,
        backend: Callable[[], Awaitable[ReplyBackend]],
        voices: Callable[[], Awaitable[Voices]],
    ) -> None:
        self._backend = backend
        self._voices = voices
        self._truncation = Truncation()

    def reply(self, spec: ReplySpec, urgency: Urgency) -> AsyncGenerator[Progress, None]:
        events = self._generate(spec, urgency)
        return self._speak(events, spec.voice, urgency) if spec.voice else events

    async def _speak(
        self, events: _Events, voice: SpeechOutput, urgency: Urgency
    ) -> AsyncGenerator[Progress, None]:
        """Replace the text with speech. The backend writes on while a clause is synthesised."""
        rate, encoding = voice.format
        urgency = Urgency.VOICE if urgency is Urgency.REPLY else urgency
        speaker = Speaker(await self._voices(), voice.name, voice.speed, rate, urgency)
        async with contextlib.aclosing(events):
            async for event in events:
                text = event.text if isinstance(event, TextDelta) else ""
                speech = speaker.speak(text, flush=isinstance(event, CallStarted | ReplyEnded))
                async with contextlib.aclosing(speech):
                    async for clause, sound, level in speech:
                        yield Spoken(clause, pcm.encode(sound, encoding), len(sound) / rate, level)
                if not isinstance(event, TextDelta | ReasoningDelta):
                    yield event

    async def _generate(self, spec: ReplySpec, urgency: Urgency) -> _Events:
        if rest := spec.resumes:
            yield TextDelta(rest.unplayed)
            if rest.complete:
                yield ReplyEnded("stop", 0, 0)
                return
        request = await self._fit(spec, urgency)
        if rest:
            begun = {"role": "assistant", "content": rest.text}
            request = dataclasses.replace(
                request, messages=[*request.messages, begun], continues=True
            )
        async with contextlib.aclosing((await self._backend()).reply(request)) as events:
            async for event in events:
                yield event

    async def warm(self, spec: ReplySpec) -> None:
        """Put the prompt in the prefix cache. Old turns are dropped now, while nobody waits."""
        turns = spec.turns
        if not turns or turns[-1].messages[-1]["role"] != "user":
            turns = [*turns, NEXT_TURN]
        request = await self._fit(dataclasses.replace(spec, turns=turns), Urgency.CHAT, 1.5)
        await (await self._backend()).warm(request)

    async def _fit(self, spec: ReplySpec, urgency: Urgency, headroom: float = 1.0) -> ReplyRequest:
        async def room(request: ReplyRequest) -> int:
            backend = await self._backend()
            return await backend.remaining_tokens(dataclasses.replace(request, urgency=urgency))

        truncation = Truncation()
        if spec.retention is not None:
            truncation, lasts = await self._truncation.fit(spec, room, headroom)
            if lasts and spec.keeps_truncation:
                self._truncation = truncation
        return dataclasses.replace(truncation.applied(spec), urgency=urgency)
