"""OpenAI's protocol for live translation: audio in, and its translation out in text and sound."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from antiphon.asr.live import events as live
from antiphon.audio import pcm
from antiphon.errors import RequestError
from antiphon.realtime.capabilities import Capabilities
from antiphon.realtime.commands import Commit, End, Event, Feed, Outputs, new_id
from antiphon.realtime.dialect import Dialect
from antiphon.realtime.dialects.openai.schema import AudioFormat, NoiseReduction
from antiphon.realtime.dialects.openai.setup import complete_input, merge
from antiphon.realtime.dialects.shapes import Shape, TranscriptionHints, decode_audio
from antiphon.runtime.catalog import is_translation_model
from antiphon.runtime.waiting import ModelStatus
from antiphon.runtime.wire import dumps, parse
from antiphon.translation import live as translated
from antiphon.translation.dubbing import RATE
from antiphon.translation.plan import ENGLISH, language_code
from antiphon.translation.timing import spaced

MODEL = "gpt-realtime-translate"
# A speaker who hesitates has not finished, and half a sentence translates badly.
_PAUSE, _UNFINISHED_PAUSE = 0.7, 1.4  # seconds
_FRAME_MS = 200  # on which OpenAI's `elapsed_ms` lies
_PIECE_BYTES = 2 * RATE
_MAX_SETTINGS = 2**16  # characters
_LANGUAGE = "audio.output.language"


class SourceHints(TranscriptionHints):
    unsupported: ClassVar = TranscriptionHints.unsupported | {
        "to_language": f"use {_LANGUAGE}",
        **dict.fromkeys(
            ["diarize", "known_speaker_names", "known_speaker_references"],
            "these events have no place for speakers",
        ),
    }

    sentences: Literal[True] | None = None


class SourceAudio(Shape):
    format: AudioFormat = AudioFormat()  # Antiphon's own
    transcription: SourceHints | None = None
    noise_reduction: NoiseReduction | None = None


class TargetAudio(Shape):
    unsupported: ClassVar = dict.fromkeys(["voice", "speed", "format"], "the server chooses it")

    language: str = ENGLISH


class TranslationAudio(Shape):
    input: SourceAudio = SourceAudio()
    output: TargetAudio = TargetAudio()


class TranslationSettings(Shape):
    unsupported: ClassVar = {
        "instructions": "a translation follows none",
        "language": f"use {_LANGUAGE} or audio.input.transcription.language",
        "to_language": f"use {_LANGUAGE}",
    }

    type: Literal["translation"] = "translation"
    model: str = Field(default=MODEL, max_length=256)
    audio: TranslationAudio = TranslationAudio()


class TranslationSetup:
    """Settings that the server can honour. An update makes a new one, or fails as a whole."""

    def __init__(self, capabilities: Capabilities, given: dict[str, Any]) -> None:
        self._capabilities = capabilities
        self.settings = settings = parse(TranslationSettings, given)
        if len(dumps(settings.model_dump())) > _MAX_SETTINGS:
            raise RequestError("The session is too large.", code="invalid_value", param="session")
        audio_input, target = settings.audio.input, settings.audio.output.language
        hints = audio_input.transcription or SourceHints()
        if not is_translation_model(settings.model):
            capabilities.check_model(settings.model)
        capabilities.check_speech_model()
        turns = live.TurnDetection(silence=_PAUSE, max_silence=_UNFINISHED_PAUSE)
        reduction = audio_input.noise_reduction
        config = live.StreamConfig(
            turns=reduction.applied(turns) if reduction else turns,
            model=settings.model,
            partials=bool(audio_input.transcription),
        )
        hints = hints.model_copy(update={"to_language": language_code(target, _LANGUAGE)})
        self.stream_config = hints.applied(config, capabilities, _LANGUAGE)

    def updated(self, update: Any) -> "TranslationSetup":
        given = merge(self.chosen, update)
        if given.get("model") not in (None, self.settings.model):
            message = "A translation session keeps the model that it began with."
            raise RequestError(message, code="invalid_value", param="model")
        return TranslationSetup(self._capabilities, given)

    @property
    def chosen(self) -> dict[str, Any]:
        return self.settings.model_dump(exclude_unset=True) | {"type": "translation"}

    def describe(self, id: str, expires_at: int) -> Event:
        session = self.settings.model_dump(exclude_none=True)
        config = self.stream_config
        complete_input(session["audio"]["input"], config, transcribes=config.partials)
        return session | {"id": id, "expires_at": expires_at}


class TranslationDialect(Dialect):
    dubs = True

    def __init__(self, out: Outputs, setup: TranslationSetup, expires_at: int) -> None:
        self._out, self._setup = out, setup
        self._id, self._expires_at = new_id("sess"), expires_at
        self._input_seconds = 0.0
        self._written: dict[str, int] = {}  # for each transcript, the sentence that it is at
        self._emit_session("session.created")

    @property
    def to_language(self) -> str | None:
        return self._setup.stream_config.to_language

    def receive(self, event: Event) -> None:
        match event.get("type"):
            case "session.input_audio_buffer.append":
                self.append(decode_audio(event.get("audio")))
            case "session.update":
                self._setup = self._setup.updated(event.get("session"))
                self._emit_session("session.updated")
            case "session.close":
                self._out.asr_commands += [Commit(), End()]
            case unknown:
                raise RequestError(
                    f"Unknown event type {unknown!r:.100}. Known: session.update, "
                    "session.input_audio_buffer.append, session.close.",
                    code="invalid_value",
                    param="type",
                )

    def append(self, audio: bytes) -> None:
        format = self._setup.settings.audio.input.format.raw
        self._input_seconds += format.seconds(audio)
        self._out.asr_commands.append(Feed(audio, format, self._setup.stream_config))

    def on_model_status(self, status: ModelStatus) -> None:
        self._emit_session("session.updated")
        self._out.events[-1]["model_status"] = status._asdict()

    def on_asr_event(self, event: translated.StreamEvent, channel: int = 0) -> None:
        match event:
            case translated.SourceText(number, live.Partial(_, stable)):
                if stable and self._setup.stream_config.partials:
                    text = "".join(word.text for word in stable)
                    self._emit_text("input", number, text, self._input_seconds)
            case translated.TranslatedFinal(number, words) if words:
                self._emit_text("output", number, event.text, event.end)
            case translated.DubbedAudio(samples, end):
                for delta in pcm.base64_pieces(pcm.encode(samples), _PIECE_BYTES):
                    format = {"format": "pcm16", "sample_rate": RATE, "channels": 1}
                    fields = {"delta": delta, **format, "elapsed_ms": _elapsed_ms(end)}
                    self._out.emit("session.output_audio.delta", **fields)
            case translated.DubbingFailed(error):
                self._out.emit_error(error)
            case translated.TranslationFailed(error=Exception() as error):
                self._out.emit_error(error)
                self._out.events[-1]["source_transcript"] = event.source
            case live.Failed(_, message):
                self._out.emit_error(RequestError(message, status=500, code="transcription_failed"))

    def refuse(self, error: Exception, event: Event) -> None:
        self._out.emit_error(error, event)

    def close(self) -> None:
        self._out.emit("session.closed")

    def _emit_session(self, type: str) -> None:
        self._out.emit(type, session=self._setup.describe(self._id, self._expires_at))

    def _emit_text(self, side: str, sentence: int, text: str, seconds: float) -> None:
        """Deltas are joined as they come, so each sentence after the first brings its space."""
        delta = text if self._written.get(side, sentence) == sentence else spaced(text)
        self._written[side] = sentence
        self._out.emit(
            f"session.{side}_transcript.delta", delta=delta, elapsed_ms=_elapsed_ms(seconds)
        )


def _elapsed_ms(seconds: float) -> int:
    return round(1e3 * seconds / _FRAME_MS) * _FRAME_MS
