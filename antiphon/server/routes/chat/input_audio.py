"""Transcribes the audio in a conversation's messages."""

import asyncio
import base64
import io

from antiphon.asr.recognizer import Options
from antiphon.audio.files import AudioFile
from antiphon.chat.conversation import Conversation, Part
from antiphon.config.transcription import TranscriptionOptions
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.transcription import transcribe
from antiphon.server.routes.chat.spoken import stored_transcript


async def transcribe_input_audio(
    runtime: Runtime, conversation: Conversation, urgency: Urgency = Urgency.CHAT
) -> None:
    """Replace all audio with its text. The `input_audio` parts together count as one upload."""
    limit, seconds = runtime.settings.uploads.max_upload_seconds, 0.0
    for message in conversation.messages:
        if message.audio:
            message.content = [Part(text=await stored_transcript(runtime, message.audio.id))]
            message.audio = None
        for index, part in enumerate(message.content):
            if part.type == "input_audio" and part.input_audio:
                data = await asyncio.to_thread(_decoded, part.input_audio.data)
                audio = AudioFile(
                    io.BytesIO(data),
                    limit,
                    seconds,
                    track=part.input_audio.audio_track,
                    allow_damaged=part.input_audio.allow_damaged,
                )
                work = transcribe(runtime, audio, TranscriptionOptions(), Options(urgency=urgency))
                transcript = await work.run()
                seconds += transcript.duration
                message.content[index] = Part(text=transcript.text)


def _decoded(data: str) -> bytes:
    encoded = data.partition(",")[2] if data.startswith("data:") else data
    try:
        return base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise RequestError("input_audio.data is not base64.", param="messages") from None
