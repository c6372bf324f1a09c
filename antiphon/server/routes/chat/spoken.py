"""A chat completion in sound, and the transcripts by which such replies come back."""

import base64
import contextlib
import secrets
import time
from collections.abc import AsyncGenerator, Iterable
from typing import NamedTuple

import numpy as np

from antiphon.audio import pcm
from antiphon.chat.store import TenantStore
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime
from antiphon.server.routes.audio.speech import RATE, audio_file
from antiphon.server.routes.chat.generation import Json
from antiphon.server.routes.chat.request import AudioOptions
from antiphon.tts.clauses import Clauses
from antiphon.tts.speaker import Speaker

KEPT_SECONDS = 3600
MAX_KEPT_BYTES = 16 * 2**20
MAX_WHOLE_CHARACTERS = 16_384  # about 20 minutes, all of which is held until the reply is sent
_PIECE_BYTES = 24_000  # some clients bound the length of a line
_ENTRY_BYTES = 400  # what a kept transcript weighs beside its text


class _Said(NamedTuple):
    transcript: str
    expires_at: int


class SpokenReply:
    """The constructor refuses what cannot be done. Then call either `whole` or `chunks`."""

    def __init__(self, runtime: Runtime, wanted: AudioOptions, urgency: Urgency) -> None:
        self._runtime, self._format = runtime, wanted.format
        self._speaker = Speaker(runtime.voices(), wanted.voice, 1.0, RATE, urgency)
        self._id, self._transcript = f"audio_{secrets.token_hex(16)}", ""
        self._unsent = pcm.NO_SAMPLES  # at most two

    async def whole(self, reply: Json) -> Json:
        [choice] = reply["choices"]
        text = choice["message"]["content"] or ""
        if not text.strip() and any(map(choice["message"].get, ("tool_calls", "refusal"))):
            return reply
        if len(text) > MAX_WHOLE_CHARACTERS:
            text, choice["finish_reason"] = text[:MAX_WHOLE_CHARACTERS], "length"
        clauses = (cutter := Clauses()).push(text) + cutter.flush()
        self._transcript = "".join(clauses)
        self._speaker.read_ahead(text)
        format = "pcm" if self._format == "pcm16" else self._format
        async with contextlib.aclosing(audio_file(clauses, self._speaker, format)) as parts:
            data = base64.b64encode(b"".join([part async for part in parts])).decode()
        audio = {"id": self._id, "data": data, **self._keep()._asdict()}
        choice["message"] |= {"content": None, "audio": audio}
        return reply

    async def chunks(self, written: AsyncGenerator[Json, None]) -> AsyncGenerator[Json, None]:
        """The text turns into sound a clause at a time, and all else passes in its order."""
        cutter, opening, is_mute = Clauses(), {"role": "assistant"}, False
        async with contextlib.aclosing(written):
            async for chunk in written:
                if not chunk["choices"]:
                    yield chunk
                    continue
                [choice] = chunk["choices"]
                delta, ends = choice["delta"], choice["finish_reason"]
                delta.pop("role", None)
                clauses = cutter.push(delta.pop("content", ""))
                clauses += cutter.flush() if ends or "tool_calls" in delta else []
                is_mute |= "tool_calls" in delta or "refusal" in delta
                if ends and not (clauses or self._transcript or is_mute):
                    delta["audio"] = {"id": self._id, "data": "", **self._keep()._asdict()}
                async with contextlib.aclosing(self._sounds(clauses, last=bool(ends))) as sounds:
                    async for audio in sounds:
                        news = {"index": 0, "delta": opening | {"audio": audio}}
                        yield chunk | {"choices": [news | {"finish_reason": None}]}
                        opening = {}
                if delta or ends or choice.get("logprobs") or choice.get("token_ids"):
                    yield chunk | {"choices": [choice | {"delta": opening | delta}]}
                    opening = {}

    async def _sounds(self, clauses: Iterable[str], *, last: bool) -> AsyncGenerator[Json, None]:
        for clause in clauses:
            named = {} if self._transcript else {"id": self._id}  # SDKs join all that repeats
            self._transcript += clause
            self._keep()  # a caller who interrupts can refer to what it was sent
            yield named | {"transcript": clause}
            self._speaker.read_ahead(clause)
            async with contextlib.aclosing(self._speaker.say(clause)) as sounds:
                async for samples in sounds:
                    # SDKs join the pieces as text, so no piece may end in base64's padding.
                    data = pcm.encode(samples := np.concatenate([self._unsent, samples]))
                    self._unsent = samples[(whole := len(samples) // 3 * 3) :]
                    for at in range(0, 2 * whole, _PIECE_BYTES):
                        piece = data[at : min(at + _PIECE_BYTES, 2 * whole)]
                        yield {"data": base64.b64encode(piece).decode()}
        if last and self._transcript:
            yield {"expires_at": self._keep().expires_at}

    def _keep(self) -> _Said:
        said = _Said(self._transcript, int(time.time()) + KEPT_SECONDS)
        size = len(said.transcript.encode()) + _ENTRY_BYTES
        self._runtime.shared(_store).put(self._runtime.tenant, self._id, said, size)
        return said


async def recall(runtime: Runtime, id: str) -> str:
    """The transcript of one of this caller's spoken replies."""
    found = [await _kept_by(runtime, runtime.tenant, id)]
    if found == [None]:
        found = await runtime.on_each_replica(_kept_by, runtime.tenant, id)
    if (said := next(filter(None, found), None)) and time.time() < said.expires_at:
        return said.transcript
    raise RequestError(
        f"The audio {id[:100]!r} has expired, or was not made for this key. A spoken reply is kept "
        "for an hour, unless the server stops or newer ones need the room. Send its transcript as "
        "the message's content instead.",
        code="audio_not_found",
        param="messages",
    )


async def _kept_by(runtime: Runtime, tenant: str, id: str) -> _Said | None:
    return runtime.shared(_store).get(tenant, id)


def _store(_: Runtime) -> TenantStore[_Said]:
    return TenantStore(MAX_KEPT_BYTES)
