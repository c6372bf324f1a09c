"""Carries out orders for replies: fits the prompt to the context, writes, and speaks."""

import contextlib
import dataclasses
from collections.abc import AsyncGenerator, Callable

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
from antiphon.errors import RequestError
from antiphon.realtime.commands import Order, Progress, Spoken, Turn
from antiphon.realtime.conversation import messages_of
from antiphon.speech.clauses import Clauses
from antiphon.speech.synthesizer import Synthesizer

REPLY_TOKENS = 256  # kept free for the reply, or a quarter of a small context
_NEXT_TURN = Turn("", [{"role": "user", "content": ""}])


class Replier:
    """Serves one session. The models are asked for late, so that a missing one fails one reply."""

    def __init__(
        self, backend: Callable[[], ReplyBackend], synthesizer: Callable[[], Synthesizer]
    ) -> None:
        self._backend = backend
        self._synthesizer = synthesizer
        self._first_turn: str | None = None  # of those that fit, once some have been dropped

    async def reply(self, order: Order, urgency: Urgency) -> AsyncGenerator[Progress, None]:
        request = await self._fit(order, urgency)
        if not (voice := order.voice):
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
                    samples = await speaker.say(clause)
                    level = float(samples.std()) if len(samples) else 0.0
                    yield Spoken(clause, pcm.encode(samples, encoding), len(samples) / rate, level)
                if not isinstance(event, TextDelta | ReasoningDelta):
                    yield event

    async def warm(self, order: Order) -> None:
        """Any dropping of turns happens here too, when nobody is waiting for it."""
        turns = order.turns
        if not turns or turns[-1].messages[-1]["role"] != "user":
            turns = [*turns, _NEXT_TURN]
        request = await self._fit(dataclasses.replace(order, turns=turns), Urgency.CHAT, 1.5)
        request = dataclasses.replace(request, max_tokens=1)
        async with contextlib.aclosing(self._backend().reply(request)) as events:
            async for _ in events:
                pass

    async def _fit(self, order: Order, urgency: Urgency, spare: float = 1.0) -> ReplyRequest:
        """The request, without as many of the oldest turns as it takes."""
        turns, room = order.turns, self._backend().room
        first = next((i for i, turn in enumerate(turns) if turn.id == self._first_turn), 0)
        if order.retention is None:
            return _request(order, 0, urgency)
        left = await room(_request(order, first, urgency))
        if left >= spare * REPLY_TOKENS and not order.history_tokens:
            return _request(order, first, urgency)

        empty = await room(_request(dataclasses.replace(order, turns=[_NEXT_TURN]), 0, urgency))
        if empty <= 0:
            message = "The instructions and tools alone fill the model's context."
            raise RequestError(message, code="context_length_exceeded")
        budget = min(empty - spare * min(REPLY_TOKENS, empty / 4), order.history_tokens or empty)
        if empty - left > budget and turns:
            last = len(turns) - 1  # which is never dropped
            while first < last:
                middle = (first + last) // 2
                if empty - await room(_request(order, middle, urgency)) <= order.retention * budget:
                    last = middle
                else:
                    first = middle + 1
            if order.lasting:  # the turn that is yet to come has no id to be known by
                self._first_turn = turns[first].id or turns[first - 1].id
        return _request(order, first, urgency)


def _request(order: Order, first: int, urgency: Urgency) -> ReplyRequest:
    """System messages outlive the turns around them, as part of the instructions."""
    dropped, kept = messages_of(order.turns[:first]), messages_of(order.turns[first:])
    while kept and kept[0]["role"] == "system":
        dropped.append(kept.pop(0))
    standing = [order.instructions, *(m["content"] for m in dropped if m["role"] == "system")]
    instructions = "\n\n".join(filter(None, standing))
    messages = [{"role": "system", "content": instructions}, *kept] if instructions else kept
    return ReplyRequest(
        messages=messages or _NEXT_TURN.messages,
        tools=order.tools,
        tool_choice=order.tool_choice,
        parallel_tool_calls=order.parallel_tool_calls,
        max_tokens=order.max_tokens,
        reasoning_effort=order.reasoning_effort,
        urgency=urgency,
    )
