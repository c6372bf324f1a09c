"""A session without I/O: frames, heard events and replies in, `Outputs` out.

It greets in a way that both dialects understand, and keeps to the one that the client's first
telling event belongs to.
"""

import logging

import pydantic_core

from antiphon.asr.live.events import Failed, Final, Heard
from antiphon.config.server import SessionArgs
from antiphon.errors import AntiphonError, RequestError
from antiphon.realtime.commands import Event, Outputs, Progress, new_id
from antiphon.realtime.dialects.openai.dialect import OpenAIDialect
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.vllm import VllmDialect
from antiphon.runtime.wire import check_values, describe

logger = logging.getLogger(__name__)

_ONLY_OPENAI = ("conversation.", "response.", "input_audio_buffer.clear", "output_audio_buffer.")


class Session:
    def __init__(self, setup: Setup, args: SessionArgs, *, created: int, hinted: bool) -> None:
        """`hinted` says that the handshake was that of an OpenAI client."""
        self.out = Outputs()
        id = new_id("sess")
        self._args = args
        self._openai = OpenAIDialect(self.out, id, setup, args)
        self._vllm = VllmDialect(self.out, setup.capabilities, args)
        self._dialect: OpenAIDialect | VllmDialect = self._openai if hinted else self._vllm
        self._decided = False
        self._held = bytearray()  # audio whose rate depends on the dialect
        self.out.emit("session.created", id=id, created=created, session=setup.describe(id))

    @property
    def stamp(self) -> str:
        """Taken as a frame arrives, it tells `receive` what has begun while the frame waited."""
        return self._openai.agent.unasked_id

    def receive(self, frame: str | bytes, stamp: str) -> None:
        """Whatever is wrong with the frame, the client is told and the session goes on."""
        self._openai.agent.crossed = stamp != self.stamp
        event: Event = {}
        try:
            event = _json_object(frame)
            if not isinstance(event.get("type"), str):
                code = "unknown_event" if self._dialect is self._vllm else "invalid_event"
                raise RequestError("The event has no `type`.", code=code, param="type")
            if self._decided:
                self._dialect.receive(event)
            else:
                self._receive_undecided(event)
        except Exception as error:
            if not isinstance(error, AntiphonError):
                logger.exception("A realtime event failed")
            self._dialect.refuse(error, event)

    def end(self, why: Exception) -> None:
        """Whatever is still to be transcribed never will be."""
        self._openai.fail_transcripts(describe(why)[1]["message"])
        self._dialect.refuse(why, {})

    def hear(self, heard: Heard) -> None:
        self._dialect.hear(heard)

    def transcribed(self, id: str, outcome: Final | Failed) -> None:
        self._openai.transcribed(id, outcome)

    def advance(self, reply_id: str, progress: Progress) -> None:
        self._openai.agent.advance(reply_id, progress)
        self._openai.agent.settle()

    def lapse(self, seconds: float) -> None:
        """Time has passed in which the client sent nothing, as one that mutes itself does."""
        self._openai.agent.playback.advance(seconds)

    def _receive_undecided(self, event: Event) -> None:
        if dialect := self._dialect_of(event):
            self._dialect, self._decided = dialect, True
            held, self._held = bytes(self._held), bytearray()
            # An update says how to read the audio; any other event acts on it.
            updates = event["type"] == "session.update"
            try:
                if updates:
                    dialect.receive(event)
            finally:
                if held:
                    dialect.append(held)
            if not updates:
                dialect.receive(event)
        elif event["type"] == "input_audio_buffer.append":
            audio = VllmDialect.audio_of(event)
            if len(self._held) + len(audio) > self._args.max_buffered_bytes:
                raise RequestError("Too much audio has come before any session.update.")
            self._held += audio
        else:
            self._dialect.receive(event)

    def _dialect_of(self, event: Event) -> OpenAIDialect | VllmDialect | None:
        updates = event["type"] == "session.update"
        commits = event["type"] == "input_audio_buffer.commit"
        if updates and isinstance(event.get("session"), dict):
            return self._openai
        if (updates and "model" in event) or (commits and "final" in event):
            return self._vllm
        if self._dialect is self._openai or event["type"].startswith(_ONLY_OPENAI):
            return self._openai
        return self._vllm if updates or commits else None


def _json_object(frame: str | bytes) -> Event:
    if isinstance(frame, bytes):
        message = "Binary frames are not read. Send JSON text, with the audio in base64."
        raise RequestError(message, code="invalid_json")
    check_values(frame)
    try:
        event = pydantic_core.from_json(frame, allow_inf_nan=False)
    except ValueError as error:
        raise RequestError(f"Invalid JSON: {error}.", code="invalid_json") from None
    if not isinstance(event, dict):
        raise RequestError("An event must be a JSON object.", code="invalid_json")
    return event
