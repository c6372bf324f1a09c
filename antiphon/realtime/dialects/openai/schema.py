"""The shapes of a session's settings in OpenAI's dialect. Unknown fields are ignored."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import BeforeValidator, Field, Tag

from antiphon.asr.live.events import Noise, TurnDetection
from antiphon.audio.pcm import Encoding
from antiphon.realtime.commands import PcmFormat
from antiphon.realtime.dialects.openai.tools.schema import AnyTool, NamedServer, NamedTool
from antiphon.realtime.dialects.shapes import Id, Shape, TranscriptionHints, by_type
from antiphon.runtime.wire import VoiceName

LOGPROBS = "item.input_audio_transcription.logprobs"
CAPTIONS = "antiphon.captions"
WORD_TIMES = "antiphon.word_times"
DEFAULT_INSTRUCTIONS = "You are a helpful voice assistant. Answer in one or two short sentences."

_ENCODINGS: dict[str, Encoding] = {"audio/pcm": "pcm", "audio/pcmu": "pcmu", "audio/pcma": "pcma"}
# Where the fields of the retired beta protocol have gone.
_MOVED = {
    "input_audio_format": "audio.input.format",
    "input_audio_noise_reduction": "audio.input.noise_reduction",
    "input_audio_transcription": "audio.input.transcription",
    "max_response_output_tokens": "max_output_tokens",
    "modalities": "output_modalities",
    "output_audio_format": "audio.output.format",
    "speed": "audio.output.speed",
    "turn_detection": "audio.input.turn_detection",
    "voice": "audio.output.voice",
}
_TRANSLATING = dict.fromkeys(
    ["to_language", "translate"], "use audio.input.transcription.to_language"
)
NOT_IN_A_SESSION = {
    **{old: f"it is the retired beta protocol's name for {new}" for old, new in _MOVED.items()},
    "language": "use audio.input.transcription.language",
    "temperature": "it was retired with the beta protocol",
    **_TRANSLATING,
}


Milliseconds = Annotated[int, Field(ge=0, le=10_000)]
Modalities = Annotated[list[Literal["text", "audio"]], Field(min_length=1, max_length=1)]
MaxTokens = Annotated[int, Field(ge=1, le=2**31)] | Literal["inf"]


class AudioFormat(Shape):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: Literal[8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 96000] = 24000

    @property
    def raw(self) -> PcmFormat:
        encoding = _ENCODINGS[self.type]
        return PcmFormat(self.rate if encoding == "pcm" else 8000, encoding)

    @pydantic.model_serializer
    def _on_the_wire(self) -> dict[str, Any]:
        return {"type": self.type} | ({"rate": self.rate} if self.type == "audio/pcm" else {})


class Vad(Shape):
    create_response: bool = True
    interrupt_response: bool = True


class ServerVad(Vad):
    type: Literal["server_vad"] = "server_vad"
    threshold: float = Field(default=0.5, ge=0, le=1)
    prefix_padding_ms: Milliseconds = 300
    silence_duration_ms: Milliseconds = 500
    idle_timeout_ms: int | None = Field(default=None, ge=100, le=3_600_000)


class SemanticVad(Vad):
    type: Literal["semantic_vad"]
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"


AnyVad = Annotated[
    Annotated[ServerVad, Tag("Server")] | Annotated[SemanticVad, Tag("Semantic")],
    by_type("semantic_vad", "Semantic", otherwise="Server"),
]


class NoiseReduction(Shape):
    type: Noise = "near_field"
    strength: float = Field(default=1.0, ge=0)

    def applied(self, turns: TurnDetection) -> TurnDetection:
        return replace(turns, noise=self.type, noise_strength=self.strength)


class AudioInput(Shape):
    unsupported: ClassVar = _TRANSLATING

    format: AudioFormat = AudioFormat()
    transcription: TranscriptionHints | None = None
    turn_detection: AnyVad | None = ServerVad()
    noise_reduction: NoiseReduction | None = None
    echo_cancellation: bool | None = None  # Antiphon's own; None leaves it to --cancel-echo


class AudioOutput(Shape):
    unsupported: ClassVar = {"language": "use the socket at /v1/realtime/translations"}

    format: AudioFormat = AudioFormat()
    voice: VoiceName | None = None
    speed: float = Field(default=1.0, ge=0.25, le=1.5)


class SessionAudio(Shape):
    input: AudioInput = AudioInput()
    output: AudioOutput = AudioOutput()


def _text_of(value: Any) -> Any:
    is_part = isinstance(value, dict) and value.get("type") == "input_text"
    return value.get("text") if is_part else str(value) if type(value) is int else value


class StoredPrompt(Shape):
    unsupported: ClassVar = {"version": "an agent has only the one in its file"}

    id: Id
    variables: dict[Id, Annotated[str, Field(max_length=2000), BeforeValidator(_text_of)]] = Field(
        default_factory=dict, max_length=64
    )


class PromptChoice(Shape):
    prompt: Annotated[StoredPrompt | None, BeforeValidator(lambda given: given or None)] = None


class TokenLimits(Shape):
    post_instructions: int | None = Field(default=None, ge=1, le=2**31)


class Retention(Shape):
    type: Literal["retention_ratio"]
    retention_ratio: float = Field(ge=0, le=1)
    token_limits: TokenLimits | None = None


class SessionReasoning(Shape):
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None


class SessionSettings(PromptChoice):
    unsupported: ClassVar = NOT_IN_A_SESSION

    type: Literal["realtime", "transcription"] = "realtime"
    model: str | None = None
    include: list[str] | None = None
    audio: SessionAudio = SessionAudio()
    instructions: str = ""
    greeting: str | None = None  # Antiphon's own
    output_modalities: Modalities | None = None  # None: audio if the server has a voice
    tools: list[AnyTool] = Field(default_factory=list, max_length=128)
    tool_choice: Literal["auto", "none", "required"] | NamedTool | NamedServer = "auto"
    parallel_tool_calls: bool = True
    max_output_tokens: MaxTokens = "inf"
    reasoning: SessionReasoning | None = None
    truncation: Literal["auto", "disabled"] | Retention = "auto"
