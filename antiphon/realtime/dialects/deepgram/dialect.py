"""Deepgram's live protocol: binary audio in, and results for each channel out."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from antiphon.asr.live import events as live
from antiphon.asr.transcript import Word, Words
from antiphon.errors import RequestError
from antiphon.formatting.formatter import check_formatting
from antiphon.realtime.commands import Commit, End, Event, Feed, Outputs
from antiphon.realtime.dialect import Dialect
from antiphon.realtime.dialects.deepgram.formatter import ResultFormatter
from antiphon.realtime.dialects.deepgram.link import DecodingLink
from antiphon.realtime.dialects.deepgram.query import MAX_PAUSE, ListenQuery
from antiphon.runtime.waiting import ModelStatus
from antiphon.runtime.wire import describe, parse
from antiphon.translation.live import StreamEvent

_TYPES = "KeepAlive, Finalize, Configure, CloseStream"


class Configure(BaseModel):
    keyterms: list[str] | None = Field(None, max_length=1000)
    features: dict[str, bool] | None = None


@dataclasses.dataclass
class _Channel:
    """The state of one audio channel. Times are seconds of audio."""

    final_end: float = 0.0  # where the last final result ended
    committed: float = 0.0
    stable: Words = ()
    speaking: bool = False
    paused: bool = False  # whether a pause ends the present utterance, and not the client
    last_word_end: float = 0.0
    speech_final_due: bool = False
    utterance_end_due: bool = False


class DeepgramDialect(Dialect):
    def __init__(
        self, out: Outputs, query: ListenQuery, config: live.StreamConfig, link: DecodingLink
    ) -> None:
        self._out, self._query, self._config, self._link = out, query, config, link
        self.formatter = ResultFormatter(query, config.model or "")
        self._channels: defaultdict[int, _Channel] = defaultdict(_Channel)
        self._seconds = 0.0
        self._finalizing = False

    def is_audio(self, frame: str | bytes) -> bool:
        return isinstance(frame, bytes)

    def receive_binary(self, frame: bytes) -> None:
        format, samples = self._link.format, np.frombuffer(frame, "<i2")
        for channel, own in enumerate(samples.reshape(-1, self._link.channels).T):
            self._out.asr_commands.append(Feed(own.tobytes(), format, self._config, None, channel))
        self._seconds += format.seconds(frame) / self._link.channels

    def receive(self, event: Event) -> None:
        match event.get("type"):
            case "KeepAlive":
                pass
            case "Finalize":
                self._finalizing = True
                self._out.asr_commands.append(Commit())
            case "CloseStream":
                self._out.asr_commands += [Commit(), End()]
            case "Configure":
                self._configure(parse(Configure, event))
            case unknown:
                raise RequestError(f"Unknown message type {unknown!r:.100}. Known: {_TYPES}.")

    def _configure(self, request: Configure) -> None:
        features = request.features or {}
        numerals = features.pop("numerals", self._config.numerals)
        try:
            if others := [name for name, on in features.items() if on]:
                raise RequestError(f"This server does not offer {', '.join(others)[:200]}.")
            check_formatting(config := dataclasses.replace(self._config, numerals=numerals))
        except RequestError as error:
            about = {"code": "UNSUPPORTED_FEATURE", "description": str(error)}
            self._emit("ConfigureFailure", request_id=self.formatter.id, **about)
            return
        self._config = config
        if request.keyterms is not None:
            hotwords = ", ".join(request.keyterms)
            self._config = dataclasses.replace(self._config, hotwords=hotwords)
        self._emit("ConfigureSuccess", request_id=self.formatter.id, keyterms=request.keyterms)

    def refuse(self, error: Exception, event: Event) -> None:
        status, body = describe(error)
        variant = "SchemaError" if status < 500 else "ServerError"
        variant = "DataError" if body["code"] == "invalid_audio" else variant
        self._emit("Error", variant=variant, description=body["message"], code=body["code"])

    def close(self) -> None:
        link = self._link
        facts = self.formatter.metadata(link.hash.hexdigest(), self._seconds, link.channels)
        self._emit("Metadata", **facts)

    # From the listeners

    def on_model_status(self, status: ModelStatus) -> None:
        """Send an interim result, since Deepgram's SDKs misread a message of an unknown type."""
        state = self._channels[0]
        self._result(0, state.stable, state.final_end)
        self._out.events[-1]["model_status"] = status._asdict()

    def on_asr_event(self, event: StreamEvent, channel: int = 0) -> None:
        state = self._channels[channel]
        match event:
            case live.SpeechStarted(_, start):
                self._note_silence(channel, until=start + live.TurnDetection().prefix_padding)
                state.speaking = True
                if self._query.vad_events:
                    place = [channel, self._link.channels]
                    self._emit("SpeechStarted", channel=place, timestamp=round(start, 3))
            case live.Partial(_, stable, tentative) if self._query.interim_results:
                state.stable += stable
                if words := state.stable + tentative:
                    self._result(channel, words, words[-1].end or self._seconds)
            case live.SpeechStopped():
                state.paused = True
            case live.Committed(_, _, end):
                state.committed = end
            case live.NothingToCommit():
                self._finalize(channel, (), self._seconds)
            case live.Final(_, words, _, _, speaker_failure):
                if speaker_failure:
                    self.refuse(RequestError(speaker_failure, status=503), {})
                self._finalize(channel, words, state.committed)
            case live.Failed(_, message):
                self.refuse(RequestError(message, status=500), {})
                self._finalize(channel, (), state.committed)

    def on_caught_up(self) -> None:
        self._finalizing = False
        for channel in self._channels:
            self._note_silence(channel, until=self._seconds)

    def _finalize(self, channel: int, words: Words, end: float) -> None:
        state, pause = self._channels[channel], self._query.pause
        if words:
            state.last_word_end = words[-1].end or end
            state.utterance_end_due = self._query.utterance_end_ms is not None
        state.speech_final_due |= pause is not None and bool(words or state.speaking)
        is_over = state.speech_final_due and not (state.paused and (pause or 0) > MAX_PAUSE)
        asked = self._finalizing and not state.paused
        if words or state.speaking or asked:
            self._result(channel, words, end, final=True, speech_final=is_over, from_finalize=asked)
            state.final_end = end
            state.speech_final_due &= not is_over
        state.stable, state.speaking, state.paused = (), False, False

    def _note_silence(self, channel: int, until: float) -> None:
        """Emit the events that are due if the channel's silence lasts `until` this time."""
        state, query = self._channels[channel], self._query
        if state.speaking:
            return
        paused = until - state.committed + MAX_PAUSE
        if state.speech_final_due and paused >= (query.pause or 0):
            self._result(channel, (), state.final_end, final=True, speech_final=True)
            state.speech_final_due = False
        gap = (query.utterance_end_ms or 0) / 1e3
        if state.utterance_end_due and until - state.last_word_end >= gap:
            place, end = [channel, self._link.channels], round(state.last_word_end, 3)
            self._emit("UtteranceEnd", channel=place, last_word_end=end)
            state.utterance_end_due = False

    def _result(
        self,
        channel: int,
        words: Sequence[Word],
        end: float,
        *,
        final: bool = False,
        speech_final: bool = False,
        from_finalize: bool = False,
    ) -> None:
        state, formatter = self._channels[channel], self.formatter
        words = formatter.numbered(words) if final else formatter.unnumbered(words)
        guessed = not (final or self._config.language)
        self._emit(
            "Results",
            channel_index=[channel, self._link.channels],
            start=round(state.final_end, 3),
            duration=round(max(0.0, end - state.final_end), 3),
            is_final=final,
            speech_final=speech_final,
            from_finalize=from_finalize,
            channel={"alternatives": [formatter.alternative(words, guessed=guessed)]},
            metadata={
                "request_id": formatter.id,
                "model_info": formatter.model_info,
                "model_uuid": formatter.model_uuid,
            },
        )

    def _emit(self, type: str, **fields: object) -> None:
        self._out.events.append({"type": type, **fields})
