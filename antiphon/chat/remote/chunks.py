"""Makes another server's chat completion chunks as regular as this server's. It does no I/O."""

import secrets
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import pydantic

from antiphon.chat.parser import END_THINK, THINK, ReplyFormat, ReplyParser
from antiphon.chat.replies import ReasoningDelta, TextDelta

Json = dict[str, Any]


class _ExtraFields(pydantic.BaseModel):
    """A model that keeps the fields that are one server's own."""

    model_config = pydantic.ConfigDict(extra="allow")

    @property
    def extras(self) -> Json:
        return {name: v for name, v in (self.model_extra or {}).items() if v is not None}


class _Function(_ExtraFields):
    name: str | None = None
    arguments: str | None = None


class _Call(_ExtraFields):
    index: int | None = None
    id: str | None = None
    function: _Function = _Function()


class _Delta(_ExtraFields):
    role: str | None = None
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning_details: list[Any] | None = None


class _Choice(_ExtraFields):
    index: int = 0
    delta: _Delta = _Delta()
    finish_reason: str | None = None


class _PromptDetails(_ExtraFields):
    cached_tokens: int | None = None


class _Usage(_ExtraFields):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: _PromptDetails | None = None


class RemoteChunk(_ExtraFields):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


@dataclass
class _ChoiceState:
    # A server that parses no reasoning leaves it in the text.
    parser: ReplyParser = field(default_factory=lambda: ReplyParser(ReplyFormat()))
    calls: list[_Call] = field(default_factory=list)
    held: str | None = None  # text that is thought if a closing tag follows
    pieces: int = 0  # each piece of text has a token or more
    opened: bool = False
    finished: bool = False


class ChunkReader:
    """Makes each choice open with its role, and end with its whole calls and a reason."""

    def __init__(
        self, max_tokens: int | None, count: int = 1, *, in_reasoning: bool = False
    ) -> None:
        """`in_reasoning` means that the prompt is likely to end with the tag that opens it."""
        self._overran = False  # Ollama ignores the limit
        self._max_tokens, self._count = max_tokens, count
        self._choices: defaultdict[int, _ChoiceState] = defaultdict(
            lambda: _ChoiceState(held="" if in_reasoning else None)
        )
        self._usage: _Usage | None = None

    @property
    def finished(self) -> bool:
        return bool(self._choices) and all(each.finished for each in self._choices.values())

    @property
    def past_limit(self) -> bool:
        """Returns whether the server is only writing on past the limit."""
        return self._overran and self.finished and len(self._choices) >= self._count

    @property
    def usage(self) -> Json:
        """Returns the usage that the server reported, or else a count of the pieces of text."""
        pieces = sum(each.pieces for each in self._choices.values())
        usage = self._usage or _Usage(completion_tokens=pieces)
        details = usage.prompt_tokens_details or _PromptDetails()
        return usage.extras | {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": details.extras | {"cached_tokens": details.cached_tokens or 0},
        }

    def read(self, chunk: RemoteChunk) -> list[Json]:
        self._usage = chunk.usage or self._usage
        return [self._read(c) for c in chunk.choices or () if not self._choices[c.index].finished]

    def _read(self, choice: _Choice) -> Json:
        state, incoming, reason = self._choices[choice.index], choice.delta, choice.finish_reason
        text = incoming.content or ""
        if text and state.pieces == self._max_tokens:
            text, reason, self._overran = "", "length", True
        state.pieces += bool(text)
        for piece in incoming.tool_calls or ():
            _merge_call(state.calls, piece)

        reasoning = incoming.reasoning or incoming.reasoning_content or ""
        if state.held is not None:
            text, state.held = _release(state.held, text, reason, is_parsed=bool(reasoning))
        pieces = state.parser.read(text, last=bool(reason))
        reasoning += "".join(piece.text for piece in pieces if isinstance(piece, ReasoningDelta))
        fields = {
            "role": not state.opened and "assistant",
            "content": "".join(piece.text for piece in pieces if isinstance(piece, TextDelta)),
            "reasoning": reasoning,
            "reasoning_content": reasoning,
            "reasoning_details": incoming.reasoning_details,
            # The pieces of several calls may come mixed, and none can be run before it is whole.
            "tool_calls": reason and [_complete_call(*each) for each in enumerate(state.calls)],
        }
        state.opened, state.finished = True, bool(reason)
        delta = incoming.extras | {name: value for name, value in fields.items() if value}
        return choice.extras | {"index": choice.index, "delta": delta, "finish_reason": reason}


def _release(held: str, new: str, reason: str | None, *, is_parsed: bool) -> tuple[str, str | None]:
    """Returns the text to read now, with any thought's opening tag, and the text to hold on to."""
    text = held + new
    if END_THINK in text[-len(new + END_THINK) :] or reason == "length":
        return THINK + text.lstrip().removeprefix(THINK), None
    return (text, None) if reason or is_parsed else ("", text)


def _merge_call(calls: list[_Call], piece: _Call) -> None:
    """Adds a fragment to its call. Some servers tell calls apart by index, others only by id."""
    for call in reversed(calls):
        if call.index == piece.index and (not piece.id or piece.id == call.id):
            known, more = call.function, piece.function
            for whole, part in ((call, piece), (known, more)):
                whole.__pydantic_extra__ = whole.extras | part.extras
            known.name = known.name or more.name
            known.arguments = (known.arguments or "") + (more.arguments or "")
            return
    calls.append(piece)


def _complete_call(index: int, call: _Call) -> Json:
    return call.extras | {
        "index": index,
        "id": call.id or f"call_{secrets.token_hex(12)}",
        "type": "function",
        "function": {
            **call.function.extras,
            "name": call.function.name or "",
            "arguments": call.function.arguments or "{}",
        },
    }
