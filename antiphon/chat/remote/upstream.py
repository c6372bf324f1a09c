"""The connection to the server at --chat-url, and its failures as errors for a caller."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from typing import Any, TypeVar

import httpx2
import pydantic

from antiphon.chat.remote.chunks import ChunkReader, Json, RemoteChunk
from antiphon.config.models import RemoteChatArgs
from antiphon.engine.client import EngineEnded
from antiphon.errors import RequestError

T = TypeVar("T")

_TIMEOUT = httpx2.Timeout(120, connect=10)  # seconds without a byte
# Admission bounds the callers, and one must not wait for another's connection. An idle one
# outlasts a speaker's turn, but not the four minutes after which some NATs forget it.
_POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=120)
_LINE_BYTES, _REPLY_BYTES, _ERROR_BYTES = 2**22, 2**28, 2**16
_BAD_GATEWAY, _GATEWAY_TIMEOUT = 502, 504
_FORWARDED_STATUSES = {*range(400, 500), 503} - {401, 407}  # these two blame --chat-url-key
_SECRET_LENGTH = 16  # a shorter key may be a word such as "ollama", whose ends are everywhere
_RETRY_HEADERS = ("retry-after", "retry-after-ms")


class UpstreamError(RequestError):
    upstream_status: int | None = None  # the other server's own, if it answered

    @property
    def may_blame_request(self) -> bool:
        """Returns whether the request may be at fault. llama.cpp's template errors are 500s."""
        return self.upstream_status in (400, 422, 500)


class Upstream:
    def __init__(self, args: RemoteChatArgs) -> None:
        self._args = args
        self._client = httpx2.AsyncClient(
            base_url=str(args.chat_url).rstrip("/").removesuffix("/chat/completions"),
            headers={"authorization": f"Bearer {args.chat_url_key}"} if args.chat_url_key else {},
            timeout=_TIMEOUT,
            limits=_POOL,
        )
        self._waits: set[asyncio.Timeout] = set()
        self._ended = ""

    def end(self, reason: str) -> None:
        """Fails every request, open or yet to come, as an engine that has ended does."""
        self._ended = reason
        while self._waits:
            self._waits.pop().reschedule(0)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def stream(self, body: Json, reader: ChunkReader) -> AsyncGenerator[Json, None]:
        """Returns once the request is accepted. Closing the stream hangs up."""
        chunks = self._chunks(body, reader)
        await anext(chunks)
        return chunks

    async def _chunks(self, body: Json, reader: ChunkReader) -> AsyncGenerator[Json, None]:
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        body = body | streamed | {"model": self._args.chat_url_model}
        body = {name: value for name, value in body.items() if value is not None}
        try:
            async with contextlib.aclosing(await self._until_ended(self._post(body))) as response:
                if response.status_code != 200:
                    raise await self._until_ended(self._refusal(response))
                yield {}
                chunks = _parsed(response)
                while not reader.past_limit and (
                    chunk := await self._until_ended(anext(chunks, None))
                ):
                    if chunk.error:
                        raise self._forwarded_error(_unwrap_error(chunk.error))
                    if choices := reader.read(chunk):
                        yield chunk.extras | {"choices": choices}
        except httpx2.HTTPError as error:
            if isinstance(error, httpx2.TimeoutException):
                raise self._failure("it did not answer in time", _GATEWAY_TIMEOUT) from None
            if isinstance(error, httpx2.ConnectError):
                raise self._failure(f"it cannot be reached ({error})") from None
            raise self._failure("the connection to it broke off") from None
        except pydantic.ValidationError:
            raise self._failure("what it sent is not a chat completion") from None
        if not reader.finished:
            raise self._failure("its stream ended before the reply did")

    async def _post(self, body: Json) -> httpx2.Response:
        """Tries twice, since a server may close an idle connection just as it is used again."""
        request = self._client.build_request("POST", "chat/completions", json=body)
        with contextlib.suppress(httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError):
            return await self._client.send(request, stream=True)
        return await self._client.send(request, stream=True)

    async def _until_ended(self, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(0 if self._ended else None) as wait:
                if not self._ended:
                    self._waits.add(wait)
                return await work
        except TimeoutError:
            raise EngineEnded(self._ended) from None
        finally:
            self._waits.discard(wait)

    async def _refusal(self, response: httpx2.Response) -> UpstreamError:
        error: Json = {"message": response.reason_phrase}
        with contextlib.suppress(ValueError):
            error = _unwrap_error(json.loads(await anext(response.aiter_bytes(_ERROR_BYTES), b"")))
        failure = self._forwarded_error(error, response.status_code)
        for name in _RETRY_HEADERS:
            if re.fullmatch(r"[ -~]{1,40}", value := response.headers.get(name, "")):
                failure.headers[name] = value
        return failure

    def _forwarded_error(self, error: Json, status: int | None = None) -> UpstreamError:
        """Returns the error for our caller. One within a stream may have a status as its code."""
        code, message, key = error.get("code"), error["message"], self._args.chat_url_key
        status = status or (code if isinstance(code, int) and 400 <= code < 600 else None)
        if status == 401:  # its message may quote part of the key
            failure = self._failure("status 401; check --chat-url-key")
            failure.headers["x-should-retry"] = "false"  # OpenAI's SDKs obey it
            return failure
        if key and (status == 403 or len(key) >= _SECRET_LENGTH):
            words = message.split(" ")  # a masked key still shows its ends
            message = " ".join("…" if key[:4] in w or key[-4:] in w else w for w in words)
        failure = self._failure(
            f"status {status}: {message}" if status else message,
            status if status and status in _FORWARDED_STATUSES else _BAD_GATEWAY,
        )
        failure.upstream_status = status
        if isinstance(code, str):
            failure.code = self._without_key(code)
        if isinstance(param := error.get("param"), str):
            failure.param = self._without_key(param)
        return failure

    def _failure(self, cause: str, status: int = _BAD_GATEWAY) -> UpstreamError:
        message = f"The server at --chat-url failed: {self._without_key(cause)}"
        return UpstreamError(message, status=status, code="upstream_error")

    def _without_key(self, text: str) -> str:
        key = self._args.chat_url_key
        return (text.replace(key, "…") if key else text).strip()[:500]


async def _parsed(response: httpx2.Response) -> AsyncIterator[RemoteChunk]:
    async for line in _lines(response):
        field, _, data = line.partition(b":")
        if field == b"data" and data.strip() not in (b"", b"[DONE]"):
            yield RemoteChunk.model_validate_json(data)


async def _lines(response: httpx2.Response) -> AsyncIterator[bytes]:
    """Yields the body's lines. httpx2 also splits at separators that a JSON string may hold."""
    rest = b""
    async for data in response.aiter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        if len(rest) > _LINE_BYTES or response.num_bytes_downloaded > _REPLY_BYTES:
            raise httpx2.DecodingError("in a reply that does not end")
        for line in lines:
            yield line
    yield rest


def _unwrap_error(error: Any) -> Json:
    """Returns the object that has the message, however a server wraps it."""
    error = error[0] if isinstance(error, list) and error else error  # as Gemini does
    while isinstance(error, dict) and error.get("error"):
        error = error["error"]
    is_object = isinstance(error, dict) and isinstance(error.get("message"), str)
    return error if is_object else {"message": str(error)}
