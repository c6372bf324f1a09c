"""POST /v1/audio/transcriptions and /v1/audio/translations."""

import contextlib
import functools
from collections.abc import AsyncGenerator
from pathlib import PurePath
from typing import IO, Any

from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import Response

from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.uploads import UploadSpool
from antiphon.server.endpoint import Endpoint
from antiphon.server.http import runtime_of
from antiphon.server.routes.audio.transcription_reply import TranscriptionReply
from antiphon.server.routes.audio.transcription_request import TranscriptionRequest

Upload = tuple[TranscriptionRequest, IO[bytes], str]  # with the recording's name


async def read_form(request: Request, part: str) -> tuple[UploadFile, list[tuple[str, str]]]:
    """Receive a form's fields and its file, which lasts until the response has been sent."""
    spool = runtime_of(request).uploads
    form = await request.scope["held"].enter_async_context(spool.receive(request, part))
    if not isinstance(file := form.get(part), UploadFile):
        raise RequestError(
            f"The form needs the recording in a part named `{part}` that has a filename.",
            code="missing_required_parameter",
            param=part,
        )
    return file, [(name, value) for name, value in form.multi_items() if isinstance(value, str)]


async def read_upload(request: Request, schema: type[TranscriptionRequest]) -> Upload:
    file, fields = await read_form(request, "file")
    return schema.from_form(fields), file.file, PurePath(file.filename or "").stem


async def transcribe(runtime: Runtime, upload: Upload, *, translate: bool = False) -> Any:
    reply, request = TranscriptionReply(runtime, *upload, translate=translate), upload[0]
    if request.stream:
        return _frames(reply, runtime.uploads)
    async with runtime.uploads.running:
        if not isinstance(body := await reply.whole(), str):
            return body
    media_type = "text/vtt" if request.response_format == "vtt" else "text/plain"
    headers = {"x-content-type-options": "nosniff", **reply.headers}
    return Response(body, media_type=media_type, headers=headers)


async def _frames(reply: TranscriptionReply, spool: UploadSpool) -> AsyncGenerator[Any, None]:
    async with spool.running, contextlib.aclosing(reply.frames()) as frames:
        async for frame in frames:
            yield frame


_TIMED = {"start": float, "end": float}
_TEXT = {
    "text": str,
    "model": str,
    "segments?": [_TIMED | {"text": str, "speaker?": str}],
    "words?": [_TIMED | {"word": str, "speaker?": str}],
    "untranscribed?": [_TIMED],
    "untranslated?": [_TIMED],
    "voice_prints?": dict,
}
_translate = functools.partial(transcribe, translate=True)
routes = [
    Endpoint("POST /v1/audio/transcriptions", transcribe, TranscriptionRequest, _TEXT, read_upload),
    Endpoint("POST /v1/audio/translations", _translate, TranscriptionRequest, _TEXT, read_upload),
]
