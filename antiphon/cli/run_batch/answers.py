"""Answers one line of a batch, through the code that answers the same request over HTTP."""

import asyncio
import functools
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from antiphon.cli.run_batch.lines import Line
from antiphon.cli.run_batch.recordings import open_recording
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.runtime.responses import ResponseStore
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.wire import validation_errors
from antiphon.server.routes.audio.transcription_reply import TranscriptionReply
from antiphon.server.routes.audio.transcription_request import TranscriptionRequest
from antiphon.server.routes.chat import chat, completions
from antiphon.server.routes.chat.request import ChatRequest
from antiphon.server.routes.pooling import pooling
from antiphon.server.routes.responses import responses
from antiphon.server.routes.responses.request import ResponseRequest

Body = TypeVar("Body", bound=pydantic.BaseModel)

_TRANSLATES = {"/v1/audio/transcriptions": False, "/v1/audio/translations": True}
_ANSWERS: dict[str, tuple[type[pydantic.BaseModel], Callable[..., Awaitable[Any]]]] = {
    "/v1/chat/completions": (ChatRequest, chat.answer),
    "/v1/completions": (completions.CompletionRequest, completions.answer),
    "/v1/responses": (ResponseRequest, functools.partial(responses.answer, ResponseStore(0))),
    **{path: (body, answer) for path, (body, answer, _) in pooling.ANSWERS.items()},
}


class Answerer:
    """Answers a batch's lines. Recordings come as data URLs, or as files under `media`."""

    def __init__(self, runtime: Runtime, media: Path | None) -> None:
        self._runtime = runtime
        self._media = media
        self._uploads = asyncio.Semaphore(runtime.settings.uploads.max_running_uploads)

    async def answer(self, line: Line) -> Any:
        if line.problem:
            raise RequestError(f"{line.problem}.", code="invalid_request")
        for name in ("stream", "background"):
            if line.body.get(name) not in (None, False):
                raise RequestError(f"A batch's request cannot set {name}.", param=name)
        if line.path in _TRANSLATES:
            return await self._transcribe(line, translate=_TRANSLATES[line.path])
        if line.path not in _ANSWERS:
            offered = ", ".join([*_ANSWERS, *_TRANSLATES])
            message = f"url cannot be {line.path[:100]!r}; choose from {offered}."
            raise RequestError(message, status=404, code="invalid_url", param="url")
        schema, answer = _ANSWERS[line.path]
        return await answer(self._runtime, _checked(schema, line.body), Urgency.BULK)

    async def _transcribe(self, line: Line, *, translate: bool) -> Any:
        body, recording = line.body, str(line.custom_id or "")
        given = {
            name: value
            for name, value in body.items()
            if value is not None and name not in ("file", "file_url")
        }
        request = _checked(TranscriptionRequest, given)
        async with self._uploads:
            with await asyncio.to_thread(open_recording, body, self._media) as file:
                reply = TranscriptionReply(
                    self._runtime, request, file, recording, translate=translate
                )
                return await reply.whole()


def _checked(schema: type[Body], body: dict[str, Any]) -> Body:
    with validation_errors():
        return schema.model_validate_json(json.dumps(body))
