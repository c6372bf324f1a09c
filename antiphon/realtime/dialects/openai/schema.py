"""The shapes of what a client sends in OpenAI's dialect. Unknown fields are ignored."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from antiphon.agents.mcp_servers import ListedTool
from antiphon.asr.expectation import MAX_CODE, Expectation
from antiphon.asr.live.events import Noise, TurnDetection
from antiphon.audio.pcm import Encoding
from antiphon.errors import RequestError
from antiphon.realtime.commands import PcmFormat
from antiphon.realtime.dialects.shapes import Shape, TranscriptionHints
from antiphon.runtime.wire import VoiceName, dumps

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
_NOT_IN_A_SESSION = {
    **{old: f"it is the retired beta protocol's name for {new}" for old, new in _MOVED.items()},
    "language": "use audio.input.transcription.language",
    "temperature": "it was retired with the beta protocol",
    **_TRANSLATING,
}


def _finite(value: Any) -> Any:
    dumps(value)  # refuses a number such as 1e999, which could never be sent back
    return value


JsonObject = Annotated[dict[str, Any], AfterValidator(_finite)]
Id = Annotated[str, Field(min_length=1, max_length=256)]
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


def _kind_of_vad(given: Any) -> str:
    type = given.get("type") if isinstance(given, dict) else getattr(given, "type", None)
    return "Semantic" if type == "semantic_vad" else "Server"


AnyVad = Annotated[
    Annotated[ServerVad, Tag("Server")] | Annotated[SemanticVad, Tag("Semantic")],
    Discriminator(_kind_of_vad),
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


class SessionTool(Shape):
    type: Literal["function"] = "function"
    name: Id
    description: str | None = None
    parameters: JsonObject | None = None


class ToolFilter(Shape):
    tool_names: list[Id] | None = None
    read_only: bool | None = None

    def matches(self, tool: ListedTool) -> bool:
        is_named = self.tool_names is None or tool.name in self.tool_names
        return is_named and self.read_only in (None, tool.read_only)


def _listed_as(name: str) -> BeforeValidator:
    """Read a bare list as an object with this one field."""
    return BeforeValidator(lambda given: {name: given} if isinstance(given, list) else given)


Tools = Annotated[ToolFilter, _listed_as("tool_names")]


class ApprovalFilter(Shape):
    always: Tools | None = None
    never: Tools | None = None


class McpTool(Shape):
    unsupported: ClassVar = {
        **dict.fromkeys(["connector_id", "tunnel_id"], "use server_url"),
        "allowed_callers": "the model calls each tool directly",
        "command": "only an agent's file can name one",
    }

    type: Literal["mcp"]
    server_label: Id
    server_url: str | None = None
    server_description: str | None = None
    authorization: str | None = None
    headers: dict[str, str] | None = Field(default=None, max_length=32)
    allowed_tools: Tools | None = None
    require_approval: Annotated[
        Literal["always", "never"] | ApprovalFilter | None, _listed_as("always")
    ] = None

    def allows(self, tool: ListedTool) -> bool:
        return not self.allowed_tools or self.allowed_tools.matches(tool)

    def needs_approval(self, tool: ListedTool, *, by_default: bool = False) -> bool:
        """A tool that no filter names needs it, unless the filter says which ones `always` do."""
        rule = self.require_approval
        if not isinstance(rule, ApprovalFilter):
            return rule == "always" if rule else by_default
        if rule.always:
            return rule.always.matches(tool)
        return not (rule.never and rule.never.matches(tool))


def _kind_of_tool(given: Any) -> str:
    type = given.get("type") if isinstance(given, dict) else getattr(given, "type", None)
    return "Mcp" if type == "mcp" else "Function"


AnyTool = Annotated[
    Annotated[SessionTool, Tag("Function")] | Annotated[McpTool, Tag("Mcp")],
    Discriminator(_kind_of_tool),
]


class NamedServer(Shape):
    type: Literal["mcp"]
    server_label: Id
    name: Id | None = None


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


class NamedTool(Shape):
    type: Literal["function"]
    name: Id


class TokenLimits(Shape):
    post_instructions: int | None = Field(default=None, ge=1, le=2**31)


class Retention(Shape):
    type: Literal["retention_ratio"]
    retention_ratio: float = Field(ge=0, le=1)
    token_limits: TokenLimits | None = None


class SessionReasoning(Shape):
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None


class SessionSettings(PromptChoice):
    unsupported: ClassVar = _NOT_IN_A_SESSION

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


class Content(Shape):
    type: Literal["input_text", "input_audio", "output_text", "output_audio", "text"]
    text: str | None = None
    audio: str | None = None
    transcript: str | None = None


class NewItem(Shape):
    type: Literal[
        "message",
        "function_call",
        "function_call_output",
        "item_reference",
        "mcp_approval_response",
    ] = "message"
    id: Id | None = None
    role: Literal["system", "user", "assistant"] | None = None
    content: list[Content] | None = Field(default=None, max_length=128)
    call_id: Id | None = None
    name: Id | None = None
    arguments: str | None = None
    output: str | None = None
    approval_request_id: Id | None = None
    approve: pydantic.StrictBool | None = None
    reason: str | None = Field(default=None, max_length=2000)

    @pydantic.model_validator(mode="after")
    def _whole(self) -> "NewItem":
        needs = {
            "message": ("role", "content"),
            "function_call": ("name", "arguments"),
            "function_call_output": ("call_id", "output"),
            "item_reference": ("id",),
            "mcp_approval_response": ("approval_request_id", "approve"),
        }
        if missing := [name for name in needs[self.type] if getattr(self, name) is None]:
            raise ValueError(f"an item of type {self.type} needs {' and '.join(missing)}")
        return self


class ItemCreate(Shape):
    item: NewItem
    previous_item_id: Id | None = None


class Mark(Shape):
    name: str = Field(max_length=256)


class Expect(Shape):
    answer: Literal["digits", "spelling", "yes_no", "any"] | None = None  # None takes one back
    length: list[Annotated[int, Field(ge=1, le=MAX_CODE, strict=True)]] = Field(
        default_factory=list, max_length=MAX_CODE
    )

    @pydantic.field_validator("length", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        return given if isinstance(given, list) else [given]

    def stated(self, serial: int) -> Expectation | None:
        expected = Expectation(self.answer or "any", self.answer != "any", tuple(self.length))
        if self.length and not expected.is_code:
            message = "length needs an answer of digits or spelling."
            raise RequestError(message, code="invalid_value", param="length")
        return replace(expected, serial=serial) if self.answer else None


class ItemNamed(Shape):
    item_id: Id


class ItemTruncate(ItemNamed):
    content_index: Literal[0] = 0
    audio_end_ms: int = Field(ge=0, le=2**31)


class ResponseOptions(Shape):
    """The fields that a response does not share with the session."""

    unsupported: ClassVar = _NOT_IN_A_SESSION | {"prompt": "choose an agent in session.update"}

    conversation: Literal["auto", "none"] = "auto"
    input: list[NewItem] | None = Field(default=None, max_length=2048)
    metadata: dict[str, str] | None = None


class ResponseCancel(Shape):
    response_id: Id | None = None
