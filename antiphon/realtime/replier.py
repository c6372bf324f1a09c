"""Makes replies: fits the prompt to the context, writes, and speaks."""

import contextlib
import dataclasses
from collections.abc import AsyncGenerator, Awaitable, Callable

import numpy as np

from antiphon.audio import pcm
from antiphon.chat.replies import (
    CallStarted,
    ReasoningDelta,
    ReplyBackend,
    ReplyEnded,
    ReplyRequest,
    TextDelta,
)
from antiphon.engine.messages import Urgency
from antiphon.realtime.commands import Progress, ReplySpec, Spoken
from antiphon.realtime.truncation import NEXT_TURN, Truncation
from antiphon.tts.clauses import Clauses
from antiphon.tts.synthesizer import Synthesizer


class Replier:
    """Serves one session. The models are asked for late, so that a missing one fails one reply."""

    def __init__(
        self, backend: Callable[[], ReplyBackend], synthesizer: Callable[[], Synthesizer]
    ) -> None:
        self._backend = backend
        self._synthesizer = synthesizer
        self._truncation = Truncation()

    async def reply(self, spec: ReplySpec, urgency: Urgency) -> AsyncGenerator[Progress, None]:
        request = await self._fit(spec, urgency)
        if not (voice := spec.voice):
            async with contextlib.aclosing(self._backend().reply(request)) as events:
                async for event in events:
                    yield event
            return
        rate, encoding = voice.format
        speaker = self._synthesizer().speaker(voice.name, voice.speed, rate, urgency)
        cutter = Clauses()
        # The backend writes on while a clause is synthesised.
        async with contextlib.aclosing(self._backend().reply(request)) as events:
            async for event in events:
                clauses = cutter.push(event.text) if isinstance(event, TextDelta) else []
                if isinstance(event, CallStarted | ReplyEnded):
                    clauses = cutter.flush()
                for clause in clauses:
                    # Whole, as an interruption finds the words that were heard by its length.
                    samples = np.concatenate([part async for part in speaker.say(clause)])
                    level = float(samples.std()) if len(samples) else 0.0
                    yield Spoken(clause, pcm.encode(samples, encoding), len(samples) / rate, level)
                if not isinstance(event, TextDelta | ReasoningDelta):
                    yield event

    async def warm(self, spec: ReplySpec) -> None:
        """Any dropping of turns happens here too, when nobody is waiting for it."""
        turns = spec.turns
        if not turns or turns[-1].messages[-1]["role"] != "user":
            turns = [*turns, NEXT_TURN]
        request = await self._fit(dataclasses.replace(spec, turns=turns), Urgency.CHAT, 1.5)
        request = dataclasses.replace(request, max_tokens=1)
        async with contextlib.aclosing(self._backend().reply(request)) as events:
            async for _ in events:
                pass

    async def _fit(self, spec: ReplySpec, urgency: Urgency, spare: float = 1.0) -> ReplyRequest:
        def room(request: ReplyRequest) -> Awaitable[int]:
            return self._backend().room(dataclasses.replace(request, urgency=urgency))

        truncation = Truncation()
        if spec.retention is not None:
            truncation, lasts = await self._truncation.fitted(spec, room, spare)
            if lasts and spec.lasting:
                self._truncation = truncation
        return dataclasses.replace(truncation.applied(spec), urgency=urgency)
