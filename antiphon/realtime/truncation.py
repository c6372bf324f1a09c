"""Fits a conversation to the model's context, by leaving out as little as will do for a while."""

import dataclasses
import itertools
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from antiphon.chat.conversation import LEFT_OUT
from antiphon.chat.replies import ReplyRequest
from antiphon.errors import RequestError
from antiphon.realtime.commands import ChatTurn, Message, ReplySpec

REPLY_TOKENS = 256  # kept free for the reply, or a quarter of a small context
NEXT_TURN = ChatTurn("", [{"role": "user", "content": ""}])

_EXCERPT = 200  # characters that stay of a message which is too long to keep

Room = Callable[[ReplyRequest], Awaitable[int]]


@dataclass(frozen=True)
class Truncation:
    """Names the turns that are left out. It holds from reply to reply, for the prefix cache."""

    first_turn: str | None = None  # of those that stay
    shortened: frozenset[str] = frozenset()  # turns that would crowd out all the others
    first_system: str | None = None  # of the system messages that outlive their turns

    def applied(self, spec: ReplySpec) -> ReplyRequest:
        *earlier, last = spec.turns or [NEXT_TURN]
        turns = [*(_shortened(t) if t.id in self.shortened else t for t in earlier), last]
        first = _index(turns, self.first_turn)
        kept = turns[first:] if spec.turns else []
        # The first system message is apt to be the rules, and later ones the news.
        notes = _system_turns(turns[:first])
        notes = notes[:1] + notes[1:][_index(_system_turns(turns)[1:], self.first_system) :]
        messages = messages_of([*notes, *kept])
        leading = (
            [messages.pop(0)["content"]] if messages and messages[0]["role"] == "system" else []
        )
        if instructions := "\n\n".join(filter(None, [spec.instructions, *leading])):
            messages.insert(0, {"role": "system", "content": instructions})
        return ReplyRequest(
            messages=messages or NEXT_TURN.messages,
            tools=spec.tools,
            tool_choice=spec.tool_choice,
            parallel_tool_calls=spec.parallel_tool_calls,
            max_tokens=spec.max_tokens,
            reasoning_effort=spec.reasoning_effort,
        )

    async def fit(self, spec: ReplySpec, room: Room, headroom: float) -> tuple["Truncation", bool]:
        """Return a truncation with room for `headroom` replies, and whether later ones keep it."""
        turns, retention = spec.turns, spec.retention or 0.0
        left = await room(self.applied(spec))
        if left >= headroom * REPLY_TOKENS and not spec.history_tokens:
            return self, True
        empty = await room(Truncation().applied(dataclasses.replace(spec, turns=[NEXT_TURN])))
        if empty <= 0:
            message = "The instructions and tools alone fill the model's context."
            raise RequestError(message, code="context_length_exceeded")
        budget = min(empty - headroom * min(REPLY_TOKENS, empty / 4), spec.history_tokens or empty)
        if empty - left <= budget or not turns:
            return self, True

        async def size(truncation: Truncation, turns: list[ChatTurn] = turns) -> int:
            return empty - await room(truncation.applied(dataclasses.replace(spec, turns=turns)))

        async def crowds_out(turn: ChatTurn) -> bool:
            is_long = turn != _shortened(turn) and turn not in rules
            return is_long and await size(Truncation(), [turn]) > budget / 2

        first = _index(turns, self.first_turn)
        rules = [turn for turn in turns if turn.messages[0]["role"] == "system"][:1]
        outlived = self.shortened & {note.id for note in _system_turns(turns[:first])}
        shortened = outlived | {turn.id for turn in turns[first:-1] if await crowds_out(turn)}
        found = dataclasses.replace(self, shortened=shortened)
        if shortened - self.shortened and await size(found) <= budget:
            return found, True

        if len(notes := _system_turns(turns[:-1])) > 2:
            later, alone = [note.id for note in notes[1:]], [*notes, NEXT_TURN]
            first_system = await _earliest(
                later[_index(notes[1:], self.first_system) :],
                lambda id: size(Truncation(NEXT_TURN.id, first_system=id), alone),
                await size(Truncation(), notes[:1]) + retention * budget / 2,
            )
            found = dataclasses.replace(found, first_system=first_system)
        # The turn that is yet to come has no id to be known by, and the last is never dropped.
        first_turn = await _earliest(
            [turn.id for turn in turns[first:] if turn.id],
            lambda id: size(dataclasses.replace(found, first_turn=id)),
            retention * budget,
        )
        # What gives way to one huge turn is there again once that has been shortened.
        return dataclasses.replace(found, first_turn=first_turn), not await crowds_out(turns[-1])


async def _earliest(
    ids: list[str], size: Callable[[str], Awaitable[int]], limit: float
) -> str | None:
    """Find by bisection the first id whose `size` is within the limit, or else the last."""
    low, high = 0, len(ids) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if await size(ids[middle]) <= limit else (middle + 1, high)
    return ids[low] if ids else None


def _index(turns: list[ChatTurn], id: str | None) -> int:
    return next((index for index, turn in enumerate(turns) if turn.id == id), 0)


def _system_turns(turns: list[ChatTurn]) -> list[ChatTurn]:
    return [ChatTurn(id, messages[:1]) for id, messages in turns if messages[0]["role"] == "system"]


def _shortened(turn: ChatTurn) -> ChatTurn:
    def excerpt(message: Message) -> Message:
        if len(text := message["content"]) > 2 * _EXCERPT:
            message = {**message, "content": text[:_EXCERPT] + LEFT_OUT}
        if calls := message.get("tool_calls"):
            message = {**message, "tool_calls": list(map(brief, calls))}
        return message

    def brief(call: Message) -> Message:
        if len(text := call["function"]["arguments"]) <= 2 * _EXCERPT:
            return call
        arguments = json.dumps({"excerpt": text[:_EXCERPT] + LEFT_OUT})
        return {**call, "function": {**call["function"], "arguments": arguments}}

    return ChatTurn(turn.id, list(map(excerpt, turn.messages)))


def messages_of(turns: Sequence[ChatTurn]) -> list[Message]:
    """Join user or system messages in a row, which some templates and servers refuse."""
    everything = (message for turn in turns for message in turn.messages)
    messages: list[Message] = []
    for role, run in itertools.groupby(everything, lambda message: message["role"]):
        if role in ("user", "system"):
            messages.append({"role": role, "content": "\n".join(m["content"] for m in run)})
        else:
            messages += run
    return messages
