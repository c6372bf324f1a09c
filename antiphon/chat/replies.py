"""The narrow interface through which a conversation gets its replies."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from antiphon.engine.messages import Urgency

NO_RESULT = "(no result yet)"  # stands for the result of a call that is still running
REPEATED_CALL = "_2"  # ends the id of a call that a conversation shows a second time


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplyRequest:
    """Messages, tools and the tool choice are shaped as in OpenAI's chat completions."""

    messages: Sequence[Mapping[str, Any]]
    tools: Sequence[Mapping[str, Any]] = ()
    tool_choice: str | Mapping[str, Any] = "auto"
    parallel_tool_calls: bool = True
    max_tokens: int | None = None  # None: as many as the context holds
    temperature: float | None = None  # None: the backend's default
    reasoning_effort: str | None = None  # None: as little as the backend can be sure to allow
    continues: bool = False  # the last message is the assistant's, and goes on
    urgency: Urgency = Urgency.CHAT


@dataclass(frozen=True, slots=True)
class TextDelta:
    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    text: str


@dataclass(frozen=True, slots=True)
class CallStarted:
    id: str
    name: str


@dataclass(frozen=True, slots=True)
class ArgumentsDelta:
    """More JSON for the call that started last."""

    text: str


@dataclass(frozen=True, slots=True)
class ReplyEnded:
    finish_reason: str  # stop, length, tool_calls or abort
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0


ReplyEvent = TextDelta | ReasoningDelta | CallStarted | ArgumentsDelta | ReplyEnded


class ReplyBackend(Protocol):
    def reply(self, request: ReplyRequest) -> AsyncGenerator[ReplyEvent, None]:
        """Stream a reply, `ReplyEnded` last. Closing the stream frees the work."""

    async def warm(self, request: ReplyRequest) -> None:
        """Reads the prompt ahead of its reply, if that costs nothing but time."""

    async def remaining_tokens(self, request: ReplyRequest) -> int:
        """Returns the tokens left for the reply, which is negative if the prompt overflows."""
