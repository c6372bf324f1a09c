"""Gets replies from any server that speaks OpenAI's chat completions."""

import contextlib
import hmac
import json
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from antiphon.caller import PerCaller
from antiphon.chat.ordering import in_strict_order
from antiphon.chat.remote.chunks import ChunkReader, Json
from antiphon.chat.remote.probes import Probes
from antiphon.chat.remote.signatures import Signatures
from antiphon.chat.remote.upstream import Upstream, UpstreamError
from antiphon.chat.replies import (
    ArgumentsDelta,
    CallStarted,
    ReasoningDelta,
    ReplyEnded,
    ReplyEvent,
    ReplyRequest,
    TextDelta,
)
from antiphon.config.models import RemoteChatArgs

_BYTES_PER_TOKEN = 3  # on the safe side, for want of the model's tokenizer
# Servers differ over a last message of the assistant's: they continue it, answer it or refuse it.
_CONTINUE = {"role": "user", "content": "(Go on from exactly where you stopped. Repeat nothing.)"}
_GO_ON = {"role": "user", "content": "(Go on.)"}
_FIELDS_WITHOUT_REASONING = ("response_format", "structured_outputs", "continue_final_message")


class RemoteChat(PerCaller):
    """A `ReplyBackend`. Closing a reply hangs up, which tells the other server to stop."""

    def __init__(self, args: RemoteChatArgs) -> None:
        self.name = args.chat_url_model or "remote"
        self._args = args
        self._upstream = Upstream(args)
        self._probes = Probes(self._upstream)
        self._signatures = Signatures()

    def end(self, reason: str) -> None:
        self._upstream.end(reason)

    async def aclose(self) -> None:
        self.end("The connection to --chat-url is closed.")
        await self._probes.wait()
        await self._upstream.aclose()

    async def stream(self, body: Json) -> AsyncGenerator[Json, None]:
        """Returns once the request is accepted. The last chunk has the usage, and no choice."""
        return await self._open(body, minimal_reasoning=False)

    async def warm(self, request: ReplyRequest) -> None:
        """Does nothing, since the other server may charge for it."""

    async def remaining_tokens(self, request: ReplyRequest) -> int:
        prompt = json.dumps([request.messages, request.tools], ensure_ascii=False)
        return self._args.chat_url_context - len(prompt.encode()) // _BYTES_PER_TOKEN

    async def reply(self, request: ReplyRequest) -> AsyncGenerator[ReplyEvent, None]:
        # Someone is waiting, so a model thinks only if it is told to.
        minimal_reasoning = request.reasoning_effort in (None, "minimal")
        body = _body(request)
        body |= {} if minimal_reasoning else {"reasoning_effort": request.reasoning_effort}
        reason = ""
        async with contextlib.aclosing(await self._open(body, minimal_reasoning)) as chunks:
            async for chunk in chunks:
                for choice in chunk["choices"]:
                    reason, delta = choice["finish_reason"], choice["delta"]
                    if "reasoning" in delta:
                        yield ReasoningDelta(delta["reasoning"])
                    if "content" in delta:
                        yield TextDelta(delta["content"])
                    for call in delta.get("tool_calls", ()):
                        yield CallStarted(call["id"], call["function"]["name"])
                        yield ArgumentsDelta(call["function"]["arguments"])
        usage = chunk["usage"]
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        yield ReplyEnded(reason, usage["prompt_tokens"], usage["completion_tokens"], cached)

    async def _open(self, body: Json, minimal_reasoning: bool) -> AsyncGenerator[Json, None]:
        chunks = self._chunks(body, minimal_reasoning)
        await anext(chunks)
        return chunks

    async def _chunks(self, body: Json, minimal_reasoning: bool) -> AsyncGenerator[Json, None]:
        messages = [
            self._signatures.restored(self.caller.tenant, each) for each in body["messages"]
        ]
        body = body | {"messages": messages}
        optional = dict(await self._probes.minimal_reasoning()) if minimal_reasoning else {}
        if self.caller.tenant and "cache_salt" in body:
            body["cache_salt"] = self._salt(body["cache_salt"])
        elif self.caller.tenant and await self._probes.takes_salt():
            optional["cache_salt"] = self._salt("")
        reader, stream = await self._accepted(body, optional)
        details: defaultdict[int, list[Any]] = defaultdict(list)
        try:
            async with contextlib.aclosing(stream):
                yield {}
                async for chunk in stream:
                    for choice in chunk["choices"]:
                        delta, so_far = choice["delta"], details[choice["index"]]
                        so_far += delta.get("reasoning_details", ())
                        self._signatures.keep(
                            self.caller.tenant, delta.get("tool_calls", ()), so_far
                        )
                    yield chunk
        finally:
            self.caller.usage.count_tokens(
                reader.usage["prompt_tokens"], reader.usage["completion_tokens"]
            )
        yield {"choices": [], "usage": reader.usage}

    async def _accepted(
        self, body: Json, optional: Json
    ) -> tuple[ChunkReader, AsyncGenerator[Json, None]]:
        """Sends a refused request again in a strict order, or without an optional field."""
        while True:
            sent = body | optional
            reader = ChunkReader(
                sent.get("max_completion_tokens") or sent.get("max_tokens"),
                sent.get("n", 1),
                in_reasoning=not any(map(sent.get, _FIELDS_WITHOUT_REASONING))
                and await self._probes.starts_in_reasoning(sent),
            )
            try:
                return reader, await self._upstream.stream(sent, reader)
            except UpstreamError as error:
                if error.upstream_status is None:  # another server may come in its place
                    self._probes.forget()
                if not error.may_blame_request:
                    raise
                named = [name for name in optional if name in f"{error} {error.param}"]
                if (ordered := in_strict_order(body["messages"])) != body["messages"]:
                    body = body | {"messages": ordered}
                elif named:  # it passed the probe, but may be refused together with tools, say
                    del optional[named[0]]
                else:
                    raise

    def _salt(self, callers: str) -> str:
        """Returns a keyed hash of tenant and salt, as a key's hash must not leave this server."""
        named = json.dumps([self.caller.tenant, callers]).encode()
        return hmac.new(self._args.salt_secret.encode(), named, "sha256").hexdigest()


def tool_fields(tools: Sequence[Mapping[str, Any]], *, required: bool, parallel: bool) -> Json:
    """Returns the fields that offer just these tools.

    llama.cpp cannot be told which tool to call, and Ollama ignores any choice. So they are shown
    only those that may be called.
    """
    fields = {"tools": tools, "tool_choice": "required" if required else "auto"}
    return (fields if parallel else fields | {"parallel_tool_calls": False}) if tools else {}


def _body(request: ReplyRequest) -> Json:
    tools, choice = request.tools, request.tool_choice
    if not isinstance(choice, str):
        tools = [tool for tool in tools if tool["function"]["name"] == choice["function"]["name"]]
    # Some templates drop what is out of their order without a word, so no refusal is waited for.
    messages = in_strict_order(request.messages)
    if messages[-1]["role"] == "assistant":
        messages.append(_CONTINUE if request.continues else _GO_ON)
    return {
        "messages": messages,
        "max_completion_tokens": request.max_tokens,
        "temperature": request.temperature,
        **tool_fields(
            () if choice == "none" else tools,
            required=choice != "auto",
            parallel=request.parallel_tool_calls,
        ),
    }
