"""vLLM's realtime protocol: transcription alone, in runs that the client starts and ends."""

import math
from dataclasses import dataclass

from antiphon.asr.live import events as live
from antiphon.asr.recognizer import TOKENS_PER_SECOND
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.config.server import SessionArgs
from antiphon.errors import RequestError
from antiphon.realtime.capabilities import Capabilities
from antiphon.realtime.commands import Commit, Event, Feed, Outputs, PcmFormat
from antiphon.realtime.dialect import Dialect
from antiphon.realtime.dialects.shapes import TranscriptionHints, decode_audio
from antiphon.runtime.catalog import is_diarization_model
from antiphon.runtime.waiting import ModelStatus
from antiphon.runtime.wire import describe, parse
from antiphon.translation.live import SourceText, StreamEvent
from antiphon.translation.timing import spaced

_FORMAT = PcmFormat(SAMPLE_RATE)
# An event of these types is vLLM's if it has this field.
_DISTINCTIVE = {"session.update": "model", "input_audio_buffer.commit": "final"}


@dataclass
class _Run:
    """The transcript of one run, which is one utterance unless its sentences are translated."""

    text: str = ""
    seconds: float = 0.0
    tokens: int = 0
    model: str | None = None

    def continued(self, text: str) -> str:
        return spaced(text) if self.text else text

    def count(self, final: live.Final) -> None:
        self.tokens += sum(len(word.pieces) for word in final.words)
        self.model = final.model or self.model


class VllmDialect(Dialect):
    def __init__(self, out: Outputs, capabilities: Capabilities, args: SessionArgs) -> None:
        self._out = out
        self._capabilities = capabilities
        self._args = args
        self._config = live.StreamConfig(revise=False)
        self._validated = False
        self._running = False
        self._buffered = bytearray()  # audio that has come before its run
        self._ending: live.Committed | None = None  # a run whose `done` is still to come
        self._run = _Run()
        self._deferred: list[StreamEvent] = []  # of the runs after that one

    @property
    def to_language(self) -> str | None:
        return self._config.to_language

    def refuse(self, error: Exception, _: Event) -> None:
        body = describe(error)[1]
        code = body["code"] or "processing_error"
        self._out.events.append({"type": "error", "error": body["message"], "code": code})

    def claims(self, event: Event) -> bool:
        return _DISTINCTIVE.get(event["type"]) in event

    def defers_choice(self, event: Event) -> bool:
        return event["type"] not in _DISTINCTIVE

    def take_buffered_audio(self) -> bytes:
        buffered, self._buffered = bytes(self._buffered), bytearray()
        return buffered

    def receive(self, event: Event) -> None:
        match event.get("type"):
            case "session.update":
                self._update(event)
            case "input_audio_buffer.append":
                self.append(self._audio_of(event))
            case "input_audio_buffer.commit":
                self._start()
                if event.get("final"):
                    self._running = False
                    self._out.asr_commands.append(Commit())
            case str(unknown):
                raise RequestError(f"Unknown event type: {unknown[:100]}", code="unknown_event")
            case _:
                raise RequestError("The event has no `type`.", code="unknown_event")

    def _update(self, event: Event) -> None:
        if not isinstance(model := event.get("model"), str) or not model:
            raise RequestError("Missing required field: model", code="invalid_event")
        self._capabilities.check_speech_model()
        hints = parse(TranscriptionHints, event)
        if hints.diarize or hints.knows_speakers or is_diarization_model(model):
            message = "diarize: vLLM's events have no place for speakers; use OpenAI's protocol."
            raise RequestError(message, code="unsupported_value")
        if hints.sentences and not hints.to_language:
            message = "sentences: vLLM's protocol has one final for each run; use OpenAI's."
            raise RequestError(message, code="unsupported_value")
        config = hints.applied(self._config, self._capabilities)
        if (self._running or self._ending) and config.to_language != self.to_language:
            raise RequestError("to_language can change only once a run is done.")
        self._config, self._validated = config, True

    @staticmethod
    def _audio_of(event: Event) -> bytes:
        try:
            if audio := decode_audio(event.get("audio")):
                return audio
            problem = "`audio` is empty."
        except RequestError as error:
            problem = str(error)
        raise RequestError(problem, code="invalid_audio")

    def append(self, audio: bytes) -> None:
        if not self._running and len(self._buffered) + len(audio) > self._args.max_buffered_bytes:
            if not self._validated:
                raise RequestError("Too much audio has come before any session.update.")
            self._start()  # rather than lose audio
        if self._running:
            self._out.asr_commands.append(Feed(audio, _FORMAT, self._config))
        else:
            self._buffered += audio

    def on_model_status(self, status: ModelStatus) -> None:
        self._out.events.append({"type": "antiphon.model_status", "model_status": status._asdict()})

    def on_asr_event(self, event: StreamEvent, channel: int = 0) -> None:
        # Nothing on the wire says which run an event belongs to, so runs must not overlap.
        run, last = self._run, self._ending.utterance if self._ending else math.inf
        if getattr(event, "utterance", math.inf) > last:
            self._deferred.append(event)
            return
        match event:
            case live.Partial(_, stable) if stable:
                delta = run.continued("".join(word.text for word in stable))
                self._out.events.append({"type": "transcription.delta", "delta": delta})
            case live.Committed(_, start, end, by_sentence):
                run.seconds += end - start
                self._ending = None if by_sentence else event
            case live.NothingToCommit():
                self._done()
            case SourceText(_, live.Final() as source):
                run.count(source)
            case live.Final(number):
                run.count(event)
                run.text += run.continued(event.text)
                if number == last:
                    self._done()
            case live.Failed(number, message):
                self.refuse(event.error or RequestError(message), {})
                if not self._config.sentences:
                    self._next_run()
                elif number == last:  # the run's other sentences still count
                    self._done()

    def _start(self) -> None:
        if not self._validated:
            message = "Model not validated. Send a session.update with the model first."
            raise RequestError(message, code="model_not_validated")
        self._running = True
        if buffered := self.take_buffered_audio():
            self.append(buffered)

    def _done(self) -> None:
        run = self._run
        prompt_tokens = round(run.seconds * TOKENS_PER_SECOND)
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": run.tokens,
            "total_tokens": prompt_tokens + run.tokens,
        }
        done = {"type": "transcription.done", "text": run.text, "usage": usage}
        self._out.events.append(done | {"model": run.model} if run.model else done)
        self._next_run()

    def _next_run(self) -> None:
        self._ending, deferred, self._deferred = None, self._deferred, []
        self._run = _Run()
        for event in deferred:
            self.on_asr_event(event)
