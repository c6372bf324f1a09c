"""What every HTTP route shares: bodies, errors, event streams, and callers who hang up."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import pydantic
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from antiphon.caller import Caller
from antiphon.errors import AntiphonError, RequestError
from antiphon.runtime.accounts import ANONYMOUS
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.wire import check_values, describe, dumps, parse, validation_errors
from antiphon.server import logs

logger = logging.getLogger(__name__)

T = TypeVar("T")
Schema = TypeVar("Schema", bound=pydantic.BaseModel)

_SMALL_BODY = 2**16  # bytes; a larger one is validated off the event loop
LISTEN = "/v1/listen"
ASSEMBLYAI = ("/v2/upload", "/v2/transcript")  # how its paths start
CALLER_LEFT = 499  # nginx's status for it; nobody receives it


def path_of(scope: Scope) -> str:
    return scope["path"].removeprefix(scope.get("root_path", ""))


def runtime_of(connection: HTTPConnection) -> Runtime:
    """Return the server's runtime, bound to this connection's caller."""
    scope, runtime = connection.scope, connection.app.state.runtime
    account = runtime.accounts[scope.get("key_name", ANONYMOUS)]
    return runtime.for_caller(Caller(scope.get("tenant", ""), account, scope.get("minter")))


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return dumps(content).encode()


async def read_body(request: Request, *, is_small: bool = False) -> bytes:
    """Read a JSON body within the limits. A large one holds its budget until the request ends."""
    admission = runtime_of(request).admission
    limit, timeout = admission.args.max_body_bytes, admission.args.max_stall_seconds
    message = f"The body is larger than {limit} bytes (--max-body-bytes)."
    if is_small:  # as from a caller who is not yet known, and so must take none of that budget
        limit, message = _SMALL_BODY, f"The body is larger than {_SMALL_BODY} bytes."
    too_large = RequestError(message, status=413, code="body_too_large")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body, hold = bytearray(), request.scope["held"].enter_context(admission.body_budget())
    try:
        async with asyncio.timeout(timeout) as stall:
            async for chunk in request.stream():
                stall.reschedule(asyncio.get_running_loop().time() + timeout)
                body += chunk
                if len(body) > limit:
                    raise too_large
                if len(body) > _SMALL_BODY:
                    hold(len(chunk))
    except TimeoutError:
        message = f"The body stalled for {timeout:g} s (--max-stall-seconds)."
        raise RequestError(message, status=408) from None
    check_values(body)
    return bytes(body).removeprefix(b"\xef\xbb\xbf")


async def read_json(request: Request, schema: type[Schema]) -> Schema:
    """Read the body as `schema`. An empty body counts as an empty object."""
    body = await read_body(request) or b"{}"
    with validation_errors():
        if len(body) > _SMALL_BODY:
            return await asyncio.to_thread(schema.model_validate_json, body)
        return schema.model_validate_json(body)


async def read_query(request: Request, schema: type[Schema]) -> Schema:
    """Read the query and the path's parameters as `schema`."""
    return parse(schema, {**request.query_params, **request.path_params})


class ErrorResponse(JsonResponse):
    """An error in OpenAI's shape, or on another vendor's path in its, whichever layer refuses."""

    def __init__(self, error: Exception) -> None:
        status, self._error = describe(error)
        headers = {"retry-after": "1"} if status in (429, 503) else {}
        headers |= getattr(error, "headers", None) or {}
        super().__init__({"error": self._error}, status, headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if path_of(scope) == LISTEN:
            code, message = self._error["code"] or self._error["type"], self._error["message"]
            id = logs.request_id.get()
            self.body = self.render(
                {"err_code": code.upper(), "err_msg": message, "request_id": id}
            )
            self.headers["dg-error"] = quote(message[:500], safe=" ,;:'`()=")
        elif path_of(scope).startswith(ASSEMBLYAI):
            self.body = self.render({"error": self._error["message"], "code": self._error["code"]})
        self.headers["content-length"] = str(len(self.body))
        await super().__call__(scope, receive, send)


async def _on_error(_: Request, error: Exception) -> Response:
    return ErrorResponse(error)


async def _on_hang_up(_: Request, __: Exception) -> Response:
    return Response(status_code=CALLER_LEFT)


EXCEPTION_HANDLERS: Mapping[Any, Any] = {
    AntiphonError: _on_error,
    HTTPException: _on_error,
    ClientDisconnect: _on_hang_up,
}


async def while_connected(receive: Receive, work: Awaitable[T]) -> T:
    """Await `work`, and cancel it the moment the caller hangs up. Read the body first."""

    async def hang_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.ensure_future(work), asyncio.create_task(hang_up())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        if working.cancel():
            await asyncio.wait([working])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()


class StreamedResponse(StreamingResponse):
    """A streamed body whose generator is closed as soon as the caller hangs up.

    The headers wait for the first chunk, so a refusal raised before it keeps its status.
    """

    def __init__(self, chunks: AsyncGenerator[bytes, None], media_type: str) -> None:
        unbuffered = {"cache-control": "no-cache", "x-accel-buffering": "no"}
        super().__init__(chunks, headers=unbuffered, media_type=media_type)
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(ClientDisconnect):
            async with contextlib.aclosing(self._chunks):
                await while_connected(receive, self._send_all(send))

    async def _send_all(self, send: Send) -> None:
        chunk = await anext(self._chunks, None)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        while chunk is not None:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            chunk = await anext(self._chunks, None)
        await send({"type": "http.response.body", "body": b""})


def event_stream(events: AsyncGenerator[Any, None]) -> StreamedResponse:
    """Send events as SSE, one JSON object each, then `[DONE]`. A late failure is an error frame."""

    async def frames() -> AsyncGenerator[bytes, None]:
        started = False
        try:
            async with contextlib.aclosing(events):
                async for event in events:
                    started = True
                    yield f"data: {dumps(event)}\n\n".encode()
        except Exception as error:
            if not started:
                raise
            if not isinstance(error, AntiphonError):
                logger.exception("A stream failed")
            yield f"data: {dumps({'error': describe(error)[1]})}\n\n".encode()
        yield b"data: [DONE]\n\n"

    return StreamedResponse(frames(), "text/event-stream")
