"""POST /v1/audio/speech, which streams a file as it is synthesised, and GET /v1/audio/voices."""

import contextlib
import functools
from collections.abc import AsyncGenerator
from typing import Any, Literal
from urllib.parse import quote

import numpy as np
from pydantic import BaseModel, Field

from antiphon.audio.encode import MEDIA_TYPES, FileFormat, encoder
from antiphon.audio.pcm import NO_SAMPLES, base64_pieces
from antiphon.engine.messages import Urgency
from antiphon.engine.threads import on_thread
from antiphon.runtime.models import Models
from antiphon.runtime.wire import VoiceName
from antiphon.server.endpoint import Endpoint, Nothing
from antiphon.server.http import StreamedResponse, event_stream
from antiphon.tts.speaker import Speaker, Speech
from antiphon.tts.voices import OPENAI_VOICES

RATE = 24_000  # Hz, which clients assume of headerless PCM
_OPENING = 60  # characters; the text is all there, so the first clause need not be hurried as much


class SpeechRequest(BaseModel):
    model: str | None = None
    input: str = Field(min_length=1, max_length=4096)
    voice: VoiceName | None = None
    speed: float | None = Field(None, ge=0.25, le=4)
    response_format: FileFormat | None = None
    stream_format: Literal["audio", "sse"] | None = None


async def create_speech(models: Models, body: SpeechRequest) -> StreamedResponse:
    voices, format = await models.voices(body.model), body.response_format or "mp3"
    speaker = Speaker(voices, body.voice, body.speed or 1.0, RATE, Urgency.CHAT, _OPENING)
    chunks = audio_file(speaker.speak(body.input, flush=True), format, speaker.urgency)
    if body.stream_format == "sse":
        response = event_stream(_events(body.input, chunks))
    else:
        response = StreamedResponse(chunks, MEDIA_TYPES[format])
    if speaker.warning:
        response.headers["x-antiphon-warning"] = quote(speaker.warning, safe=" ,;:")
    return response


async def list_voices(models: Models, _: Nothing) -> dict[str, Any]:
    voices = await models.voices()
    data = [
        {
            "id": name,
            "object": "audio.voice",
            "model": voice.synthesizer.name,
            "language": voice.locale.replace("_", "-"),
            "default": voice == voices.find(None),
            "aliases": [alias for alias in sorted(OPENAI_VOICES) if voices.find(alias) == voice],
        }
        for name, voice in voices.all.items()
    ]
    return {"object": "list", "data": data}


async def audio_file(
    speech: Speech, format: FileFormat, urgency: Urgency
) -> AsyncGenerator[bytes, None]:
    # With nothing to say, a moment of silence still makes a file that plays.
    file, silence = encoder(format, RATE), np.zeros(RATE // 10, np.float32)
    async with contextlib.aclosing(speech):
        async for _, samples, _ in speech:
            silence = NO_SAMPLES
            if data := await on_thread(urgency, functools.partial(file.push, samples)):
                yield data
    if data := await on_thread(urgency, lambda: file.push(silence) + file.finish()):
        yield data


async def _events(text: str, chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[Any, None]:
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            for audio in base64_pieces(chunk, RATE):
                yield {"type": "speech.audio.delta", "audio": audio}
    # A voice reads characters, not tokens.
    usage = {"input_tokens": len(text), "output_tokens": 0, "total_tokens": len(text)}
    yield {"type": "speech.audio.done", "usage": usage}


_VOICE: dict[str, Any] = {"id": str, "object": str, "model": str, "language": str}
_VOICE |= {"default": bool, "aliases": [str]}

routes = [
    Endpoint("POST /v1/audio/speech", create_speech, SpeechRequest, bytes),
    Endpoint("GET /v1/audio/voices", list_voices, reply={"object": str, "data": [_VOICE]}),
]
