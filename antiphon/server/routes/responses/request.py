"""A request to the Responses API, and the chat completion that it stands for."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import ConfigDict, Field, field_validator, model_validator

from antiphon.chat.conversation import MAX_MESSAGES, MAX_TOOLS, Function, Message, Schema
from antiphon.errors import RequestError
from antiphon.runtime.wire import validation_errors
from antiphon.server.routes.chat.generation import Json
from antiphon.server.routes.chat.request import ChatRequest

# The fields that an item of each type must have.
_ITEMS = {
    "message": ("role",),
    "reasoning": (),
    "function_call": ("call_id", "name"),
    "function_call_output": ("call_id", "output"),
    "item_reference": ("id",),
}
_LOGPROBS = "message.output_text.logprobs"
_NOT_ECHOED = {"model", "input", "include", "chat_template_kwargs", "n", "stream", "request_id"}
_SAME_IN_CHAT = {"model", "request_id", "chat_template_kwargs", "parallel_tool_calls"}
_SAME_IN_CHAT |= {"temperature", "top_p", "top_logprobs"}


class InputItem(Schema):
    type: str = "message"
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[Json] | None = None
    summary: list[Json] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    output: str | list[Json] | None = None
    extra_content: Json | None = None  # of a call, in which Gemini keeps its thought signature

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        if self.model_fields_set == {"id"}:
            self.type = "item_reference"
        if self.type not in _ITEMS:
            raise ValueError(
                f"{self.type[:50]!r} items are not supported; send {', '.join(_ITEMS)}"
            )
        if missing := [name for name in _ITEMS[self.type] if getattr(self, name) is None]:
            raise ValueError(f"an item of type {self.type} needs the field {missing[0]}")
        if self.type != "reasoning":
            try:
                Message.model_validate({"role": "user", "content": self.content or self.output})
            except pydantic.ValidationError as error:
                raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return self

    def stored(self) -> Json:
        """Returns the item in the shape in which the API lists it."""
        item = self.model_dump(exclude_none=True) | {"status": "completed"}
        if isinstance(self.content, str):
            is_reply = self.role == "assistant"
            part = (
                {"type": "output_text", "annotations": []} if is_reply else {"type": "input_text"}
            )
            item["content"] = [{**part, "text": self.content}]
        return item


class FunctionTool(Function):
    unsupported: ClassVar = {
        "async": "a reply ends at its calls",
        "defer_loading": "there is no search for tools",
    }

    type: Literal["function"] = "function"
    allowed_callers: list[Literal["direct"]] = Field(default=[], exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _is_not_hosted(cls, tool: Any) -> Any:
        if isinstance(tool, dict) and (kind := tool.get("type", "function")) != "function":
            raise ValueError(
                f"{kind!r:.50} tools are not supported, as this server hosts none; "
                "offer a function and run it in the client"
            )
        return tool


class TextFormat(Schema):
    model_config = ConfigDict(extra="allow")

    type: Literal["text", "json_object", "json_schema"] = "text"

    @model_validator(mode="after")
    def _has_schema(self) -> Self:
        if self.type == "json_schema" and "schema" not in (self.model_extra or {}):
            raise ValueError("the type json_schema needs a schema")
        return self


class TextOptions(Schema):
    format: TextFormat = TextFormat()
    verbosity: Literal["low", "medium", "high"] = "medium"


class Reasoning(Schema):
    unsupported: ClassVar = {"experimental": "use effort"}

    effort: str | None = None
    context: Literal["auto"] = Field(default="auto", exclude=True)  # the template decides
    mode: Literal["standard"] = Field(default="standard", exclude=True)


class CacheOptions(Schema):
    unsupported: ClassVar = {"prewarm": "any request fills the cache, so ask for one token"}


class ResponseRequest(Schema):
    """A request for a response. Other fields, such as vLLM's, mean what they mean in a chat."""

    model_config = ConfigDict(extra="allow")
    unsupported: ClassVar = {
        "audio": "use /v1/chat/completions for a spoken reply",
        "context_management": "use truncation",
        "conversation": "use previous_response_id",
        "enable_response_messages": "it belongs to the Harmony format",
        "logprobs": "use top_logprobs",
        "max_completion_tokens": "use max_output_tokens",
        "max_tokens": "use max_output_tokens",
        "messages": "send input, or use /v1/chat/completions",
        "moderation": "nothing here moderates",
        "personality": "describe it in instructions",
        "previous_input_messages": "it belongs to the Harmony format",
        "prompt": "send instructions",
        "reasoning_effort": "use reasoning.effort",
        "response_format": "use text.format",
        "verbosity": "use text.verbosity",
    }

    model: str | None = None
    input: Annotated[list[InputItem], Field(max_length=MAX_MESSAGES)] = Field(default=[])
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: Annotated[list[FunctionTool], Field(max_length=MAX_TOOLS)] = Field(default=[])
    tool_choice: str | Json = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    max_output_tokens: Annotated[int, Field(ge=1)] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_logprobs: int = 0
    include: list[str] = Field(default=[])
    truncation: Literal["auto", "disabled"] = "disabled"
    metadata: Annotated[dict[str, str], Field(max_length=16)] = Field(default={})
    chat_template_kwargs: Json = Field(default={})
    prompt_cache_options: CacheOptions = Field(default=CacheOptions(), exclude=True)
    n: Literal[1] = 1
    stream: bool = False
    store: bool = True
    background: bool = False
    request_id: str | None = None

    @field_validator("input", mode="before")
    @classmethod
    def _as_items(cls, value: Any) -> Any:
        return [{"role": "user", "content": value}] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_supported(self) -> Self:
        if not self.input and not self.previous_response_id:
            raise ValueError("input is required")
        referred = [item.id for item in self.input if item.type == "item_reference"]
        if len(set(referred)) < len(referred):
            raise ValueError("input refers to one item twice")
        if self.background and not self.store:
            raise ValueError("background needs store to be true")
        return self

    def echo(self) -> Json:
        """Returns what a response repeats of its request."""
        return self.model_dump(include=type(self).model_fields.keys() - _NOT_ECHOED)

    def as_chat(self, items: Sequence[Json]) -> ChatRequest:
        """Returns the streamed chat request for `items`, which are the whole conversation."""
        opening = [{"role": "system", "content": self.instructions}] if self.instructions else []
        form = self.text.format
        schema = form.model_extra if form.type == "json_schema" else None
        fields = {
            **(self.model_extra or {}),
            **self.model_dump(include=_SAME_IN_CHAT),
            "messages": opening + _messages(items),
            "tools": [
                {"function": tool.model_dump(exclude_unset=True, exclude={"type"})}
                for tool in self.tools
            ],
            "tool_choice": _chat_choice(self.tool_choice),
            "response_format": {"type": form.type, "json_schema": schema},
            "verbosity": self.text.verbosity,
            "max_completion_tokens": self.max_output_tokens,
            "logprobs": _LOGPROBS in self.include or self.top_logprobs > 0,
            "reasoning_effort": self.reasoning.effort,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        with validation_errors():
            return ChatRequest.model_validate(fields)


def without_oldest(items: Sequence[Json]) -> list[Json] | None:
    """Drops the oldest quarter of the exchanges, but no instructions; None if only one is left."""
    starts = [index for index, item in enumerate(items) if item.get("role") == "user"]
    if len(starts) < 2:
        return None
    cut = starts[max(1, len(starts) // 4)]
    kept = [item for item in items[:cut] if item.get("role") in ("system", "developer")]
    return [*kept, *items[cut:]]


def _chat_choice(choice: Any) -> Any:
    match choice:
        case {"type": "function", "name": name}:
            return {"type": "function", "function": {"name": name}}
        case {"type": "allowed_tools", "mode": mode, "tools": list(tools)}:
            return {"allowed_tools": {"mode": mode, "tools": [_chat_choice(t) for t in tools]}}
    return choice


def _messages(items: Sequence[Json]) -> list[Json]:
    """Converts items to messages. A run of reasoning, text and calls is one assistant message."""

    def is_reply(item: Json) -> bool:
        return item["type"] in ("reasoning", "function_call") or item.get("role") == "assistant"

    messages: list[Json] = []
    calls: set[str] = set()
    for replying, run in itertools.groupby(items, is_reply):
        if replying:
            messages.append(_reply(list(run)))
            calls.update(call["id"] for call in messages[-1]["tool_calls"])
            continue
        for item in run:
            if item["type"] == "message":
                messages.append({"role": item["role"], "content": item.get("content")})
            elif (id := item["call_id"]) in calls:
                messages.append({"role": "tool", "tool_call_id": id, "content": item["output"]})
            else:
                raise RequestError(
                    f"No function call with the call_id {id[:100]!r} comes before its output.",
                    param="input",
                )
    return messages


def _reply(items: Sequence[Json]) -> Json:
    def parts(type: str) -> list[Json]:
        chosen = (item for item in items if item["type"] == type)
        return [part for item in chosen for part in item.get("content") or item.get("summary", ())]

    return {
        "role": "assistant",
        "content": parts("message"),
        "reasoning": "\n".join(str(part.get("text", "")) for part in parts("reasoning")),
        "tool_calls": [
            {
                "id": item["call_id"],
                "extra_content": item.get("extra_content"),
                "function": {"name": item["name"], "arguments": item.get("arguments")},
            }
            for item in items
            if item["type"] == "function_call"
        ],
    }
