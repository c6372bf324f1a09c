"""Answers one line of a batch, through the code that answers the same request over HTTP."""

import asyncio
import base64
import functools
import io
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pydantic

from antiphon.api import chat, completions, pooling, responses
from antiphon.api.http import refusal
from antiphon.api.responses_request import ResponseRequest
from antiphon.api.responses_store import ResponseStore
from antiphon.api.transcription_reply import TranscriptionReply
from antiphon.api.transcription_request import TranscriptionRequest
from antiphon.batch.lines import Line
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.services import Services

Body = TypeVar("Body", bound=pydantic.BaseModel)

_TRANSLATES = {"/v1/audio/transcriptions": False, "/v1/audio/translations": True}
_ANSWERS: dict[str, tuple[type[pydantic.BaseModel], Callable[..., Awaitable[Any]]]] = {
    "/v1/chat/completions": (chat.ChatRequest, chat.answer),
    "/v1/completions": (completions.CompletionRequest, completions.answer),
    "/v1/responses": (ResponseRequest, functools.partial(responses.answer, ResponseStore(0))),
    **pooling.ANSWERS,
}


class Answerer:
    """Recordings come as data URLs, or as files under `media`."""

    def __init__(self, services: Services, media: Path | None) -> None:
        self._services = services
        self._media = media and media.resolve()
        self._uploads = asyncio.Semaphore(services.settings.uploads.max_running_uploads)

    async def answer(self, line: Line) -> Any:
        if line.problem:
            raise RequestError(f"{line.problem}.", code="invalid_request")
        for name in ("stream", "background"):
            if line.body.get(name) not in (None, False):
                raise RequestError(f"A batch's request cannot set {name}.", param=name)
        if line.path in _TRANSLATES:
            return await self._transcribe(line.body, translate=_TRANSLATES[line.path])
        if line.path not in _ANSWERS:
            offered = ", ".join([*_ANSWERS, *_TRANSLATES])
            message = f"url cannot be {line.path[:100]!r}; choose from {offered}."
            raise RequestError(message, status=404, code="invalid_url", param="url")
        schema, answer = _ANSWERS[line.path]
        return await answer(self._services, _checked(schema, line.body), Urgency.BULK)

    async def _transcribe(self, body: dict[str, Any], *, translate: bool) -> Any:
        given = {name: value for name, value in body.items() if value is not None}
        source = given.pop("file_url", None) or given.pop("file", None)
        request = _checked(TranscriptionRequest, given)
        if not isinstance(source, str):
            raise RequestError("The body needs the recording in file_url.", param="file_url")
        async with self._uploads:
            with await asyncio.to_thread(self._open, source) as file:
                reply = TranscriptionReply(self._services, request, file, translate=translate)
                return await reply.whole()

    def _open(self, source: str) -> IO[bytes]:
        try:
            if source.startswith("data:"):
                encoded = "".join(source.partition(";base64,")[2].split())
                return io.BytesIO(base64.b64decode(encoded, validate=True))
            url = urlsplit(source)
            if url.netloc not in ("", "localhost") or url.scheme in ("http", "https"):
                raise ValueError("nothing is downloaded; give a data URL or a local file")
            if self._media is None:
                raise ValueError("name the folder of local files with --allowed-local-media-path")
            name = url2pathname(url.path) if url.scheme == "file" else source
            path = (self._media / name).resolve()
            if not path.is_relative_to(self._media):
                raise ValueError("it lies outside --allowed-local-media-path")
            if not path.is_file():
                raise ValueError(f"there is no file {path}")
            return path.open("rb")
        except (OSError, ValueError) as error:
            raise RequestError(f"file_url cannot be read: {error}.", param="file_url") from None


def _checked(schema: type[Body], body: dict[str, Any]) -> Body:
    try:
        return schema.model_validate_json(json.dumps(body))
    except pydantic.ValidationError as error:
        raise refusal(error) from None
