"""A session's settings: how updates merge, and what the result means for hearing and replying."""

from dataclasses import dataclass
from typing import Any, Self

from antiphon.asr.live.events import StreamConfig, TurnDetection
from antiphon.errors import RequestError
from antiphon.realtime.capabilities import Capabilities
from antiphon.realtime.commands import ChatTurn, Event, Message, ReplySpec, SpeechOutput
from antiphon.realtime.dialects.openai.schema import (
    CAPTIONS,
    DEFAULT_INSTRUCTIONS,
    LOGPROBS,
    WORD_TIMES,
    NamedTool,
    Retention,
    SemanticVad,
    SessionSettings,
    Vad,
)
from antiphon.realtime.dialects.shapes import TranscriptionHints
from antiphon.runtime.catalog import diarizes
from antiphon.runtime.wire import parse

MAX_SILENCE = {"low": 8.0, "medium": 4.0, "auto": 4.0, "high": 2.0}  # seconds, by eagerness
EAGERNESS = {"low": -0.7, "medium": 0.0, "auto": 0.0, "high": 0.5}  # log odds
STABLE_AFTER = {"minimal": 0.5, "low": 1.0, "medium": 1.5, "high": 2.5, "xhigh": 4.0}  # by delay

# Dropping many turns at once lets the prefix cache serve for many turns afterwards.
_AUTO_RETENTION = 0.5
_MERGED = {"audio", "input", "output", "format", "transcription", "turn_detection"}
_MERGED_ACROSS_TYPES = {"noise_reduction"}  # all its types have the same fields
_RESPONSE_OVERRIDES = {"instructions", "output_modalities", "audio", "max_output_tokens"}
_RESPONSE_OVERRIDES |= {"tools", "tool_choice", "parallel_tool_calls", "reasoning"}
# OpenAI has no turn detection for these, so their clients commit without turning it off.
_CLIENT_COMMITS = ("gpt-realtime-whisper", "gpt-live-transcribe")


def merge(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """What is omitted stays. A group of settings that changes its `type` starts afresh."""
    merged = old | new
    for name in (_MERGED | _MERGED_ACROSS_TYPES) & old.keys() & new.keys():
        before, after = old[name], new[name]
        if isinstance(before, dict) and isinstance(after, dict):
            same_type = "type" not in before or after.get("type") in (None, before["type"])
            keeps = same_type or name in _MERGED_ACROSS_TYPES
            merged[name] = merge(before, after) if keeps else after
    return merged


@dataclass(frozen=True)
class Setup:
    """Settings that the server can honour. An update makes a new one, or fails as a whole."""

    capabilities: Capabilities
    settings: SessionSettings
    stream_config: StreamConfig
    voice: SpeechOutput | None

    @classmethod
    def initial(cls, capabilities: Capabilities, given: dict[str, Any]) -> Self:
        return cls._of(capabilities, {"instructions": DEFAULT_INSTRUCTIONS} | given)

    def updated(self, update: Any) -> Self:
        if not isinstance(update, dict):
            raise RequestError(
                "`session` must be an object.", code="invalid_value", param="session"
            )
        chosen = self.chosen
        setup = self._of(self.capabilities, merge(chosen, update))
        if self.vad and _client_commits(setup.settings) and not _client_commits(self.settings):
            # What was chosen for another model is not what this one's clients expect.
            chosen.get("audio", {}).get("input", {}).pop("turn_detection", None)
            setup = self._of(self.capabilities, merge(chosen, update))
        return setup

    def overridden(self, response: dict[str, Any]) -> Self:
        """For one response, whose nulls change nothing."""
        overrides = {k: response[k] for k in _RESPONSE_OVERRIDES if response.get(k) is not None}
        return self.updated(overrides) if overrides else self

    @property
    def chosen(self) -> dict[str, Any]:
        """What the client has set, without the defaults."""
        return self.settings.model_dump(exclude_unset=True)

    @property
    def converses(self) -> bool:
        return self.settings.type == "realtime"

    @property
    def transcribes(self) -> bool:
        return _transcribes(self.settings)

    @property
    def vad(self) -> Vad | None:
        return _vad(self.settings)

    @property
    def cancels_echo(self) -> bool:
        wanted = self.settings.audio.input.echo_cancellation
        return self.converses and (self.capabilities.cancels_echo if wanted is None else wanted)

    @property
    def captions(self) -> bool:
        return _captions(self.settings)

    @property
    def logprobs(self) -> bool:
        return LOGPROBS in (self.settings.include or ())

    def spec(self, turns: list[ChatTurn]) -> ReplySpec:
        settings = self.settings
        truncation, choice = settings.truncation, settings.tool_choice
        retention, limits = None, None
        if isinstance(truncation, Retention):
            retention, limits = truncation.retention_ratio, truncation.token_limits
        elif truncation == "auto":
            retention = _AUTO_RETENTION
        return ReplySpec(
            instructions=settings.instructions,
            turns=turns,
            tools=[_as_in_chat(tool.model_dump(exclude_none=True)) for tool in settings.tools],
            tool_choice=choice if isinstance(choice, str) else _as_in_chat(choice.model_dump()),
            parallel_tool_calls=settings.parallel_tool_calls,
            max_tokens=None if settings.max_output_tokens == "inf" else settings.max_output_tokens,
            reasoning_effort=settings.reasoning.effort if settings.reasoning else None,
            retention=retention,
            history_tokens=limits.post_instructions if limits else None,
            voice=self.voice,
        )

    def check_tool_choice(self) -> None:
        choice, names = self.settings.tool_choice, [tool.name for tool in self.settings.tools]
        if (choice == "required" and not names) or (
            isinstance(choice, NamedTool) and choice.name not in names
        ):
            message = "tool_choice asks for a tool that is not among `tools`."
            raise RequestError(message, code="invalid_value", param="tool_choice")

    def describe(self, id: str) -> Event:
        """The whole session, as the client is shown it."""
        session = self.settings.model_dump(exclude_none=True)
        audio_input = session["audio"]["input"]
        audio_input["turn_detection"] = self.vad and self.vad.model_dump(exclude_none=True)
        model = {"model": self.stream_config.model or "none"}
        audio_input["transcription"] = (
            model | audio_input.get("transcription", {}) if self.transcribes else None
        )
        audio_input.setdefault("noise_reduction", None)
        if not self.converses:
            return {
                "type": "transcription",
                "object": "realtime.transcription_session",
                "id": id,
                "audio": {"input": audio_input},
                "include": self.settings.include,
            }
        if self.voice:
            session["audio"]["output"].setdefault("voice", self.capabilities.voice(None))
        if self.capabilities.chat_model:
            session.setdefault("model", self.capabilities.chat_model)
        modalities = ["audio" if self.voice else "text"]
        return session | {"object": "realtime.session", "id": id, "output_modalities": modalities}

    @classmethod
    def _of(cls, capabilities: Capabilities, given: dict[str, Any]) -> Self:
        settings = parse(SessionSettings, given)
        if settings.model:
            capabilities.check_model(settings.model)
        return cls(
            capabilities,
            settings,
            _stream_config(settings, capabilities),
            _voice(settings, capabilities),
        )


def _as_in_chat(tool: dict[str, Any]) -> Message:
    return {"type": tool.pop("type"), "function": tool}


def _transcribes(settings: SessionSettings) -> bool:
    return settings.type == "transcription" or settings.audio.input.transcription is not None


def _captions(settings: SessionSettings) -> bool:
    return not {CAPTIONS, WORD_TIMES}.isdisjoint(settings.include or ())


def _client_commits(settings: SessionSettings) -> bool:
    hints = settings.audio.input.transcription
    model = (hints and hints.model) or settings.model
    return settings.type == "transcription" and model in _CLIENT_COMMITS


def _vad(settings: SessionSettings) -> Vad | None:
    audio_input = settings.audio.input
    by_default = "turn_detection" not in audio_input.model_fields_set
    return None if by_default and _client_commits(settings) else audio_input.turn_detection


def _turns(settings: SessionSettings) -> TurnDetection | None:
    vad = settings.audio.input.turn_detection
    if vad is None or _vad(settings) is None:
        return None
    if isinstance(vad, SemanticVad):
        turns = TurnDetection(
            max_silence=MAX_SILENCE[vad.eagerness], eagerness=EAGERNESS[vad.eagerness]
        )
    else:
        padding, silence = vad.prefix_padding_ms / 1e3, vad.silence_duration_ms / 1e3
        turns = TurnDetection(vad.threshold, padding, silence)
    reduction = settings.audio.input.noise_reduction
    return reduction.applied(turns) if reduction else turns


def _stream_config(settings: SessionSettings, capabilities: Capabilities) -> StreamConfig:
    hints = settings.audio.input.transcription or TranscriptionHints()
    if hints.model:
        capabilities.check_speech_model(hints.model)
    model = capabilities.speech_model_for(hints.model or settings.model)
    known = capabilities.languages(model, needed=bool(hints.language or hints.languages))
    diarize = diarizes(hints.model or settings.model) if hints.diarize is None else hints.diarize
    if diarize:
        capabilities.check_diarization()
    config = StreamConfig(
        diarize=diarize,
        model=model,
        turns=_turns(settings),
        stable_after=STABLE_AFTER[hints.delay or "low"],
        partials=_transcribes(settings) or _captions(settings),
        word_times=WORD_TIMES in (settings.include or ()),
    )
    config = hints.applied(config, known)
    if config.sentences and settings.type != "transcription":
        param = "to_language" if hints.to_language else "sentences"
        message = (
            f"{param} needs a session of the type transcription, since an agent answers turns."
        )
        raise RequestError(message, code="unsupported_value", param=param)
    if config.to_language and LOGPROBS in (settings.include or ()):
        message = "include: A translation has no logprobs."
        raise RequestError(message, code="unsupported_value", param="include")
    capabilities.check_translation(config)
    return config


def _voice(settings: SessionSettings, capabilities: Capabilities) -> SpeechOutput | None:
    modalities, output = settings.output_modalities, settings.audio.output
    if settings.type == "realtime" and (
        modalities == ["audio"] if modalities else capabilities.has_voice
    ):
        capabilities.voice(output.voice)
        return SpeechOutput(output.voice, output.speed, capabilities.track or output.format.raw)
    return None
