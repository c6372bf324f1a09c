"""A chat completion that the server at --chat-url writes."""

import contextlib
import time
from collections.abc import AsyncGenerator
from typing import Any

from antiphon.chat.conversation import Message
from antiphon.chat.remote.client import RemoteChat, tool_fields
from antiphon.errors import RequestError
from antiphon.runtime.wire import dumps
from antiphon.server.routes.chat.generation import Answer, Json, as_message
from antiphon.server.routes.chat.request import ChatRequest

_HANDLED_HERE = {"model", "request_id", "modalities", "audio", "include_reasoning", "stream"}
_REWRITTEN = {"messages", "tools", "tool_choice", "parallel_tool_calls", "response_format"}
_PLAIN_FIELDS = {"role", "name", "reasoning", "reasoning_content", "tool_call_id"}
_CONCATENATED = ("content", "refusal", "reasoning", "reasoning_content")  # and every list


async def relay(remote: RemoteChat, body: ChatRequest, id: str) -> Answer:
    """Relays a request. It always streams upstream, so a long reply is never taken for a stall."""
    if body.stream_options.continuous_usage_stats:
        message = "continuous_usage_stats is not offered for the model at --chat-url."
        raise RequestError(message, code="unsupported_value", param="stream_options")
    envelope = {"id": id, "created": int(time.time()), "model": remote.name}
    chunks = _forwarded(await remote.stream(_upstream_body(body)), body, envelope)
    if body.stream:
        return chunks
    whole: Json = {}
    choices: dict[int, Json] = {}
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            whole |= chunk
            for choice in chunk["choices"]:
                _extend(choices.setdefault(choice["index"], {}), choice)
    return whole | {
        "object": "chat.completion",
        "choices": [_finished(choices[index]) for index in sorted(choices)],
    }


def _upstream_body(body: ChatRequest) -> Json:
    """Returns the body to send, without defaults, as another server may not know a field."""
    fields = body.model_dump(exclude_defaults=True, exclude=_HANDLED_HERE | _REWRITTEN)
    if (form := body.response_format) and form.type != "text":
        fields["response_format"] = form.model_dump(by_alias=True, exclude_none=True)
    tools = [
        {"type": "function", "function": f.model_dump(exclude_unset=True)}
        for f in body.allowed_functions
    ]
    fields |= tool_fields(tools, required=body.must_call, parallel=body.may_call_many)
    return fields | {"messages": list(map(_message, body.messages))}


def _message(message: Message) -> Json:
    known = message.model_dump(include=_PLAIN_FIELDS)
    sent = {name: value for name, value in known.items() if value} | message.extras
    sent["content"] = message.text
    if any(part.type == "text" and part.extras for part in message.content):
        sent["content"] = [
            {**part.extras, "type": "text", "text": part.text or part.refusal or ""}
            for part in message.content
        ]
    for call in message.tool_calls:
        raw = call.function.arguments
        arguments = raw if isinstance(raw, str) else dumps(raw)
        function = call.function.extras | {"name": call.function.name, "arguments": arguments}
        sent.setdefault("tool_calls", []).append(
            call.extras | {"id": call.id, "type": "function", "function": function}
        )
    return sent


async def _forwarded(
    chunks: AsyncGenerator[Json, None], body: ChatRequest, envelope: Json
) -> AsyncGenerator[Json, None]:
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            for choice in () if body.include_reasoning else chunk["choices"]:
                choice["delta"] = {k: v for k, v in choice["delta"].items() if "reasoning" not in k}
            if chunk["choices"] or body.stream_options.include_usage or not body.stream:
                yield chunk | envelope | {"object": "chat.completion.chunk"}


def _extend(whole: Json, part: dict[str, Any]) -> None:
    for name, value in part.items():
        if isinstance(value, dict):
            _extend(whole.setdefault(name, {}), value)
        elif whole.get(name) and (name in _CONCATENATED or isinstance(whole[name], list)):
            whole[name] += value or whole[name][:0]
        else:
            whole[name] = value


def _finished(choice: Json) -> Json:
    message = as_message(choice.pop("delta"))
    return {"logprobs": None, **choice, "message": message}
