"""Deepgram's /v1/listen: a socket for live audio, and a POST for a recording."""

import asyncio
import functools
import hashlib
from typing import IO, Any

import numpy as np
from starlette.requests import Request
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from antiphon.asr.live.events import StreamConfig
from antiphon.asr.recognizer import Options
from antiphon.audio.files import Audio, AudioArray, AudioFile, too_long
from antiphon.audio.headers import is_empty_wav
from antiphon.audio.parts import parts_of
from antiphon.audio.reading import read_with
from antiphon.audio.streams import SIGNATURES, RawFile
from antiphon.config.transcription import TranscriptionOptions
from antiphon.errors import RequestError
from antiphon.realtime.commands import Outputs
from antiphon.realtime.dialects.deepgram.dialect import DeepgramDialect
from antiphon.realtime.dialects.deepgram.formatter import ResultFormatter
from antiphon.realtime.dialects.deepgram.link import DecodingLink
from antiphon.realtime.dialects.deepgram.query import ListenQuery
from antiphon.realtime.dialects.deepgram.recording import RecordingReply
from antiphon.realtime.meter import check_channels
from antiphon.realtime.session import Session
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.transcription import transcribe
from antiphon.server.access import KEY_SCHEMES
from antiphon.server.endpoint import Endpoint
from antiphon.server.http import LISTEN, runtime_of
from antiphon.server.routes.realtime.handshake import Opening, serve_socket

Recorded = tuple[ListenQuery, StreamConfig, IO[bytes]]


async def listen(socket: WebSocket) -> None:
    def begin(runtime: Runtime) -> Opening:
        out, query = Outputs(), ListenQuery.from_pairs(socket.query_params.multi_items())
        link = DecodingLink(socket, query, functools.partial(check_channels, runtime))
        dialect = DeepgramDialect(out, query, query.stream_config(runtime), link)
        return link, Session(out, [], dialect), [(b"dg-request-id", dialect.formatter.id.encode())]

    scheme = next((each for each in socket.scope["subprotocols"] if each in KEY_SCHEMES), None)
    await serve_socket(socket, begin, scheme)


async def read_recording(request: Request, _: Any) -> Recorded:
    runtime, query = runtime_of(request), ListenQuery.from_pairs(request.query_params.multi_items())
    config = query.stream_config(runtime)  # refuses before the body is read
    if request.headers.get("content-type", "").lower().startswith("application/json"):
        message = "url: This server fetches nothing. Send the recording itself as the body."
        raise RequestError(message, code="unsupported_value", param="url")
    receiving = runtime.uploads.receive_bare(request)
    return query, config, await request.scope["held"].enter_async_context(receiving)


async def answer(runtime: Runtime, upload: Recorded) -> dict[str, Any]:
    query, config, file = upload
    given: dict[str, Any] = config.speech_options | {"language": config.language or "auto"}
    detection = "utterance" if query.language == "multi" else "recording"
    options = TranscriptionOptions(**given, language_detection=detection)
    async with runtime.uploads.running:
        digest = await read_with(hashlib.file_digest, file, "sha256")
        audio = await read_with(_audio_of, file, query, runtime.settings.uploads.max_upload_seconds)
        channels = await read_with(audio.channels) if query.multichannel else [audio]
        transcripts = [
            await transcribe(runtime, each, options, Options(times=True)).run() for each in channels
        ]
    formatter = ResultFormatter(query, transcripts[0].model or config.model or "")
    return await asyncio.to_thread(
        RecordingReply(query, formatter).of, transcripts, digest.hexdigest()
    )


def _audio_of(file: IO[bytes], query: ListenQuery, max_seconds: float) -> Audio:
    file.seek(0)
    opening = file.read(4)
    if not (opening and query.raw) or opening.startswith(SIGNATURES):
        recording = AudioFile(file, max_seconds)
        if all(map(is_empty_wav, parts_of(file))):  # Deepgram answers with no words
            return AudioArray(np.zeros((0, len(recording.channels()))))
        return recording
    audio = RawFile(file, query.raw)
    if (audio.seconds or 0) > max_seconds:
        raise too_long(max_seconds)
    return audio


_RESULTS = {"metadata": dict, "results": {"channels": [dict], "utterances?": [dict]}}
routes: list[Route | WebSocketRoute] = [
    WebSocketRoute(LISTEN, listen),
    Endpoint(f"POST {LISTEN}", answer, ListenQuery, _RESULTS, read_recording, takes=("audio/*",)),
]
