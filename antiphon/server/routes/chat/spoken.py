"""Speaks a chat completion, and stores its transcript for later requests that refer to it."""

import base64
import contextlib
import secrets
import time
from collections.abc import AsyncGenerator
from typing import NamedTuple

import numpy as np

from antiphon.audio import pcm
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.server.routes.audio.speech import RATE, audio_file
from antiphon.server.routes.chat.generation import Json
from antiphon.server.routes.chat.request import AudioOptions
from antiphon.tts.speaker import Speaker, Speech
from antiphon.tts.voices import Voices

KEPT_SECONDS = 3600
MAX_WHOLE_CHARACTERS = 16_384  # about 20 minutes, all of which is held until the reply is sent
_PIECE_BYTES = 24_000
_ENTRY_BYTES = 400  # what a kept transcript weighs beside its text


class _Stored(NamedTuple):
    transcript: str
    expires_at: int


class SpokenReply:
    """Adds audio to a reply, `whole` or in `chunks`. The constructor refuses a bad voice."""

    def __init__(
        self, runtime: Runtime, voices: Voices, wanted: AudioOptions, urgency: Urgency
    ) -> None:
        self._runtime, self._format = runtime, wanted.format
        self._speaker = Speaker(voices, wanted.voice, 1.0, RATE, urgency)
        self._id, self._transcript = f"audio_{secrets.token_hex(16)}", ""
        self._unsent = pcm.NO_SAMPLES  # at most two

    async def whole(self, reply: Json) -> Json:
        [choice] = reply["choices"]
        text = choice["message"]["content"] or ""
        if not text.strip() and any(map(choice["message"].get, ("tool_calls", "refusal"))):
            return reply
        if len(text) > MAX_WHOLE_CHARACTERS:
            text, choice["finish_reason"] = text[:MAX_WHOLE_CHARACTERS], "length"
        format = "pcm" if self._format == "pcm16" else self._format
        parts = audio_file(self._speak(text, flush=True), format, self._speaker.urgency)
        async with contextlib.aclosing(parts):
            data = base64.b64encode(b"".join([part async for part in parts])).decode()
        audio = {"id": self._id, "data": data, **self._keep()._asdict()}
        choice["message"] |= {"content": None, "audio": audio}
        return reply

    async def chunks(self, written: AsyncGenerator[Json, None]) -> AsyncGenerator[Json, None]:
        """Replace the text with audio, a clause at a time, and pass all else on in order."""
        opening, is_mute = {"role": "assistant"}, False
        async with contextlib.aclosing(written):
            async for chunk in written:
                if not chunk["choices"]:
                    yield chunk
                    continue
                [choice] = chunk["choices"]
                delta, ends = choice["delta"], choice["finish_reason"]
                delta.pop("role", None)
                is_mute |= "tool_calls" in delta or "refusal" in delta
                speech = self._speak(delta.pop("content", ""), flush=ends or "tool_calls" in delta)
                async with contextlib.aclosing(self._deltas(speech, last=bool(ends))) as sounds:
                    async for audio in sounds:
                        news = {"index": 0, "delta": opening | {"audio": audio}}
                        yield chunk | {"choices": [news | {"finish_reason": None}]}
                        opening = {}
                if ends and not (self._transcript or is_mute):
                    delta["audio"] = {"id": self._id, "data": "", **self._keep()._asdict()}
                if delta or ends or choice.get("logprobs") or choice.get("token_ids"):
                    yield chunk | {"choices": [choice | {"delta": opening | delta}]}
                    opening = {}

    async def _speak(self, text: str, *, flush: bool) -> Speech:
        async with contextlib.aclosing(self._speaker.speak(text, flush=flush)) as speech:
            async for chunk in speech:
                self._transcript += chunk.text
                yield chunk

    async def _deltas(self, speech: Speech, *, last: bool) -> AsyncGenerator[Json, None]:
        async with contextlib.aclosing(speech):
            async for clause, samples, _ in speech:
                if clause:
                    self._keep()  # a caller who interrupts can refer to what it was sent
                    is_first = clause == self._transcript  # SDKs join all that repeats
                    yield ({"id": self._id} if is_first else {}) | {"transcript": clause}
                # SDKs join the pieces as text, so no piece may end in base64's padding.
                samples = np.concatenate([self._unsent, samples])
                whole, self._unsent = np.split(samples, [len(samples) // 3 * 3])
                for piece in pcm.base64_pieces(pcm.encode(whole), _PIECE_BYTES):
                    yield {"data": piece}
        if last and self._transcript:
            yield {"expires_at": self._keep().expires_at}

    def _keep(self) -> _Stored:
        stored = _Stored(self._transcript, int(time.time()) + KEPT_SECONDS)
        size = len(stored.transcript.encode()) + _ENTRY_BYTES
        self._runtime.spoken_replies.put(self._runtime.caller.tenant, self._id, stored, size)
        return stored


async def stored_transcript(runtime: Runtime, id: str) -> str:
    """Return the transcript of one of this caller's spoken replies."""
    found = [await _find_stored(runtime, runtime.caller.tenant, id)]
    if found == [None]:
        found = await runtime.on_each_replica(_find_stored, runtime.caller.tenant, id)
    if (stored := next(filter(None, found), None)) and time.time() < stored.expires_at:
        return stored.transcript
    raise RequestError(
        f"The audio {id[:100]!r} has expired, or was not made for this key. A spoken reply is kept "
        "for an hour, unless the server stops or newer ones need the room. Send its transcript as "
        "the message's content instead.",
        code="audio_not_found",
        param="messages",
    )


async def _find_stored(runtime: Runtime, tenant: str, id: str) -> _Stored | None:
    return runtime.spoken_replies.get(tenant, id)
