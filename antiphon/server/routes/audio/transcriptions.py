"""POST /v1/audio/transcriptions and /v1/audio/translations."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from antiphon.errors import RequestError
from antiphon.server.http import JsonResponse, event_stream, runtime_of, while_connected
from antiphon.server.routes.audio.spool import UploadSpool
from antiphon.server.routes.audio.transcription_reply import TranscriptionReply
from antiphon.server.routes.audio.transcription_request import TranscriptionRequest


@dataclass(frozen=True)
class Upload:
    """An ASGI application rather than a handler, so that the file lasts as long as the response."""

    translate: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = Request(scope, receive)
        spool = _spool_of(http)
        async with spool.receive(http) as form:
            if not isinstance(file := form.get("file"), UploadFile):
                raise RequestError(
                    "The form needs the recording in a part named `file` that has a filename.",
                    code="missing_required_parameter",
                    param="file",
                )
            request = TranscriptionRequest.from_form(
                (name, value) for name, value in form.multi_items() if isinstance(value, str)
            )
            runtime = runtime_of(http)
            reply = TranscriptionReply(runtime, request, file.file, translate=self.translate)
            if request.stream:
                response: Response = event_stream(_frames(reply, spool))
            else:
                response = await while_connected(receive, _whole(reply, request, spool))
            await response(scope, receive, send)


async def _whole(
    reply: TranscriptionReply, request: TranscriptionRequest, spool: UploadSpool
) -> Response:
    async with spool.turn:
        body = await reply.whole()
    if not isinstance(body, str):
        return JsonResponse(body)
    media_type = "text/vtt" if request.response_format == "vtt" else "text/plain"
    return Response(body, media_type=media_type, headers={"x-content-type-options": "nosniff"})


async def _frames(reply: TranscriptionReply, spool: UploadSpool) -> AsyncGenerator[Any, None]:
    async with spool.turn, contextlib.aclosing(reply.frames()) as frames:
        async for frame in frames:
            yield frame


def _spool_of(request: Request) -> UploadSpool:
    state = request.app.state
    if not hasattr(state, "spool"):
        settings = runtime_of(request).settings
        state.spool = UploadSpool(settings.uploads, settings.serving.max_requests)
    return state.spool


routes = [
    Route("/v1/audio/transcriptions", Upload(translate=False), methods=["POST"]),
    Route("/v1/audio/translations", Upload(translate=True), methods=["POST"]),
]
