"""Replies from any server that speaks OpenAI's chat completions."""

import contextlib
import copy
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from typing import Any, Self

import httpx
import pydantic

from antiphon.chat.chunks import ChunkReader, Json, RemoteChunk
from antiphon.chat.replies import (
    ArgumentsDelta,
    CallStarted,
    ReasoningDelta,
    ReplyEnded,
    ReplyEvent,
    ReplyRequest,
    TextDelta,
    TokenCounter,
    uncounted,
)
from antiphon.config.models import RemoteChatArgs
from antiphon.errors import RequestError

_TIMEOUT = httpx.Timeout(120, connect=10)  # seconds without a byte
# Admission bounds the callers, and one must not wait for another's connection.
_POOL = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=2)
_LINE_BYTES, _REPLY_BYTES, _COMPLAINT_BYTES = 2**22, 2**28, 2**16
_BYTES_A_TOKEN = 3  # on the safe side, for want of the model's tokenizer
_BAD_GATEWAY, _GATEWAY_TIMEOUT = 502, 504
_PASSED_ON = (400, 404, 413, 422, 429, 503)  # statuses that a caller can act on
# Servers have no common way to continue a message.
_GO_ON = {"role": "user", "content": "(Go on from exactly where you stopped. Repeat nothing.)"}


class RemoteChat:
    """A `ReplyBackend`. Closing a reply hangs up, which tells the other server to stop."""

    def __init__(self, args: RemoteChatArgs) -> None:
        self.name = args.chat_url_model or "remote"
        self._args = args
        self._count: TokenCounter = uncounted
        self._client = httpx.AsyncClient(
            base_url=str(args.chat_url).rstrip("/").removesuffix("/chat/completions"),
            headers={"authorization": f"Bearer {args.chat_url_key}"} if args.chat_url_key else {},
            timeout=_TIMEOUT,
            limits=_POOL,
        )

    def counting(self, count: TokenCounter) -> Self:
        """The same server, for a caller whose tokens are counted."""
        view = copy.copy(self)
        view._count = count
        return view

    async def aclose(self) -> None:
        await self._client.aclose()

    async def stream(self, body: Json) -> AsyncGenerator[Json, None]:
        """Returns once the request is accepted. The last chunk has the usage, and no choice."""
        chunks = self._chunks(body)
        await anext(chunks)
        return chunks

    async def room(self, request: ReplyRequest) -> int:
        prompt = json.dumps([request.messages, request.tools], ensure_ascii=False)
        return self._args.chat_url_context - len(prompt.encode()) // _BYTES_A_TOKEN

    async def reply(self, request: ReplyRequest) -> AsyncGenerator[ReplyEvent, None]:
        reason = ""
        async with contextlib.aclosing(await self.stream(_body(request))) as chunks:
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

    async def _chunks(self, body: Json) -> AsyncGenerator[Json, None]:
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        body = body | streamed | {"model": self._args.chat_url_model}
        body = {name: value for name, value in body.items() if value is not None}
        most = body.get("max_completion_tokens") or body.get("max_tokens")
        reader = ChunkReader(most, body.get("n", 1))
        try:
            async with self._client.stream("POST", "chat/completions", json=body) as response:
                if response.status_code != 200:
                    raise await self._refusal(response)
                yield {}
                async for chunk in _parsed(response):
                    if chunk.error:
                        raise self._passed_on(_innermost(chunk.error))
                    if choices := reader.read(chunk):
                        yield chunk.extras | {"choices": choices}
                    if reader.has_enough:
                        break
        except httpx.HTTPError as error:
            if isinstance(error, httpx.TimeoutException):
                raise self._failure("it did not answer in time", _GATEWAY_TIMEOUT) from None
            if isinstance(error, httpx.ConnectError):
                raise self._failure(f"it cannot be reached ({error})") from None
            raise self._failure("the connection to it broke off") from None
        except pydantic.ValidationError:
            raise self._failure("what it sent is not a chat completion") from None
        finally:
            self._count(reader.usage["prompt_tokens"], reader.usage["completion_tokens"])
        if not reader.finished:
            raise self._failure("its stream ended before the reply did")
        yield {"choices": [], "usage": reader.usage}

    async def _refusal(self, response: httpx.Response) -> RequestError:
        status = response.status_code
        if status in (401, 403):  # such a body may quote part of the key
            return self._failure(f"status {status}; check --chat-url-key")
        error: Json = {"message": response.reason_phrase}
        with contextlib.suppress(ValueError):
            error = _innermost(json.loads(await anext(response.aiter_bytes(_COMPLAINT_BYTES), b"")))
        error["message"] = f"status {status}: {error['message']}"
        return self._passed_on(error, status if status in _PASSED_ON else _BAD_GATEWAY)

    def _passed_on(self, error: Json, status: int = _BAD_GATEWAY) -> RequestError:
        failure = self._failure(error["message"], status)
        if isinstance(code := error.get("code"), str):
            failure.code = self._without_key(code)
        if isinstance(param := error.get("param"), str):
            failure.param = self._without_key(param)
        return failure

    def _failure(self, cause: str, status: int = _BAD_GATEWAY) -> RequestError:
        message = f"The server at --chat-url failed: {self._without_key(cause)}"
        return RequestError(message, status=status, code="upstream_error")

    def _without_key(self, text: str) -> str:
        key = self._args.chat_url_key
        return (text.replace(key, "…") if key else text).strip()[:500]


def offer(tools: Sequence[Mapping[str, Any]], *, required: bool, parallel: bool) -> Json:
    """The fields that offer just these tools.

    llama.cpp cannot be told which tool to call, and Ollama ignores any choice. So they are shown
    only those that may be called.
    """
    fields = {"tools": tools, "tool_choice": "required" if required else "auto"}
    return (fields if parallel else fields | {"parallel_tool_calls": False}) if tools else {}


def _body(request: ReplyRequest) -> Json:
    tools, choice = request.tools, request.tool_choice
    if not isinstance(choice, str):
        tools = [tool for tool in tools if tool["function"]["name"] == choice["function"]["name"]]
    return {
        "messages": [*request.messages, *[_GO_ON] * request.continues],
        "max_completion_tokens": request.max_tokens,
        "temperature": request.temperature,
        "reasoning_effort": request.reasoning_effort,
        **offer(
            () if choice == "none" else tools,
            required=choice != "auto",
            parallel=request.parallel_tool_calls,
        ),
    }


async def _parsed(response: httpx.Response) -> AsyncIterator[RemoteChunk]:
    async for line in _lines(response):
        field, _, data = line.partition(b":")
        if field == b"data" and data.strip() not in (b"", b"[DONE]"):
            yield RemoteChunk.model_validate_json(data)


async def _lines(response: httpx.Response) -> AsyncIterator[bytes]:
    """httpx's own would also break a line at separators that JSON allows inside a string."""
    rest = b""
    async for data in response.aiter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        if len(rest) > _LINE_BYTES or response.num_bytes_downloaded > _REPLY_BYTES:
            raise httpx.DecodingError("in a reply that does not end")
        for line in lines:
            yield line
    yield rest


def _innermost(error: Any) -> Json:
    """The object that has the message, however a server wraps it."""
    while isinstance(error, dict) and error.get("error"):
        error = error["error"]
    is_object = isinstance(error, dict) and isinstance(error.get("message"), str)
    return error if is_object else {"message": str(error)}
