"""The base of every route: it reads a body, runs a handler, and writes the reply."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from antiphon.runtime.runtime import Runtime
from antiphon.server.http import (
    JsonResponse,
    event_stream,
    read_json,
    read_query,
    runtime_of,
    while_connected,
)


class Nothing(BaseModel):
    pass


class Endpoint(Route):
    """A route whose `answer` gives JSON, text, nothing, a generator of events, or a `Response`.

    `reply` sketches that for /openapi.json, as `openapi.schema_of` reads it. A caller that hangs up
    cancels it, unless it has no body or `finishes`: a change to the server is not left half done.
    One that `takes` other media types than JSON has its `body` in the query.
    """

    def __init__(
        self,
        signature: str,
        answer: Callable[[Runtime, Any], Awaitable[Any]],
        body: type[BaseModel] = Nothing,
        reply: Any = None,
        read: Callable[[Request, Any], Awaitable[Any]] | None = None,
        finishes: bool = False,
        takes: tuple[str, ...] = (),
    ) -> None:
        *methods, path = signature.split()
        super().__init__(path, self._respond, methods=methods, name=path)
        self.answer, self.body, self.reply, self.takes = answer, body, reply, takes
        self.read = read or (read_json if methods == ["POST"] else read_query)
        self._finishes = finishes or self.read is read_query

    async def _respond(self, request: Request) -> Response:
        body = await self.read(request, self.body)
        work = self.answer(runtime_of(request), body)
        reply = await (work if self._finishes else while_connected(request.receive, work))
        if isinstance(reply, AsyncGenerator):
            reply = event_stream(reply)
        elif isinstance(reply, dict | list):
            reply = JsonResponse(reply)
        elif not isinstance(reply, Response):
            reply = PlainTextResponse(reply)
        if id := request.scope.get("request_id"):
            reply.headers["x-request-id"] = id
        return reply
