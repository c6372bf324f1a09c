"""POST /v1/audio/speech: text in, an audio file out, streamed as it is spoken."""

import base64
import contextlib
import functools
from collections.abc import AsyncGenerator
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from antiphon.audio.encode import MEDIA_TYPES, FileFormat, encoder
from antiphon.engine.messages import Urgency
from antiphon.engine.threads import on_thread
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.wire import VoiceName
from antiphon.server.endpoint import Endpoint
from antiphon.server.http import StreamedResponse, event_stream
from antiphon.tts.clauses import Clauses
from antiphon.tts.synthesizer import Speaker

RATE = 24_000  # Hz, which clients assume of headerless PCM
_OPENING = 60  # characters; the text is all there, so the first clause need not be hurried as much


class SpeechRequest(BaseModel):
    model: str | None = None
    input: str = Field(min_length=1, max_length=4096)
    voice: VoiceName | None = None
    speed: float | None = Field(None, ge=0.25, le=4)
    response_format: FileFormat | None = None
    stream_format: Literal["audio", "sse"] | None = None


async def create_speech(runtime: Runtime, body: SpeechRequest) -> StreamedResponse:
    synthesizer = runtime.synthesizer(body.model)
    speaker = synthesizer.speaker(body.voice, body.speed or 1.0, RATE, Urgency.PARTIAL)
    format = body.response_format or "mp3"
    chunks = _file(body.input, speaker, format)
    if body.stream_format == "sse":
        return event_stream(_events(body.input, chunks))
    return StreamedResponse(chunks, MEDIA_TYPES[format])


async def _file(text: str, speaker: Speaker, format: FileFormat) -> AsyncGenerator[bytes, None]:
    cutter, file = Clauses(_OPENING), encoder(format, RATE)
    clauses = cutter.push(text) + cutter.flush()
    for clause in clauses:
        async with contextlib.aclosing(speaker.say(clause)) as sounds:
            async for samples in sounds:
                if data := await on_thread(speaker.urgency, functools.partial(file.push, samples)):
                    yield data
    # With nothing to say, a moment of silence still makes a file that plays.
    silence = np.zeros(0 if clauses else RATE // 10, np.float32)
    if data := await on_thread(speaker.urgency, lambda: file.push(silence) + file.finish()):
        yield data


async def _events(text: str, chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[Any, None]:
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            for start in range(0, len(chunk), RATE):  # some clients bound the length of a line
                audio = base64.b64encode(chunk[start : start + RATE]).decode()
                yield {"type": "speech.audio.delta", "audio": audio}
    # Piper has no tokens: it reads characters.
    usage = {"input_tokens": len(text), "output_tokens": 0, "total_tokens": len(text)}
    yield {"type": "speech.audio.done", "usage": usage}


routes = [Endpoint("POST /v1/audio/speech", create_speech, SpeechRequest, bytes)]
