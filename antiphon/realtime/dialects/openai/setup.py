"""A session's settings: how updates merge, and what they mean for recognition and replies."""

from typing import Any, Self

from antiphon.agents.file import AgentFile, AgentOptions, find_agent
from antiphon.asr.live.events import StreamConfig, TurnDetection
from antiphon.errors import RequestError
from antiphon.realtime.capabilities import Capabilities
from antiphon.realtime.commands import ChatTurn, Event, Message, ReplySpec, SpeechOutput
from antiphon.realtime.dialects.openai.schema import (
    CAPTIONS,
    DEFAULT_INSTRUCTIONS,
    LOGPROBS,
    WORD_TIMES,
    PromptChoice,
    Retention,
    SemanticVad,
    SessionSettings,
    StoredPrompt,
)
from antiphon.realtime.dialects.openai.tools.schema import NamedServer, NamedTool, SessionTool
from antiphon.realtime.dialects.openai.tools.toolset import Listings, Toolset
from antiphon.realtime.dialects.shapes import TranscriptionHints
from antiphon.realtime.vocabulary import phrases_of
from antiphon.runtime.catalog import is_diarization_model
from antiphon.runtime.wire import parse

# For each eagerness: the longest pause in seconds, and the log odds that are added to a turn's end.
_EAGERNESS = {"low": (8.0, -0.7), "medium": (4.0, 0.0), "auto": (4.0, 0.0), "high": (2.0, 0.5)}

# Dropping many turns at once lets the prefix cache serve for many turns afterwards.
_AUTO_RETENTION = 0.5
_DEFAULTS = {"instructions": DEFAULT_INSTRUCTIONS}
_MERGED = {"audio", "input", "output", "format", "transcription", "turn_detection"}
_MERGED_ACROSS_TYPES = {"noise_reduction"}  # all its types have the same fields
_RESPONSE_OVERRIDES = {"instructions", "output_modalities", "audio", "max_output_tokens"}
_RESPONSE_OVERRIDES |= {"tools", "tool_choice", "parallel_tool_calls", "reasoning"}
# OpenAI has no turn detection for these, so their clients commit without turning it off.
_CLIENT_COMMITS = ("gpt-realtime-whisper", "gpt-live-transcribe")


def merge(old: dict[str, Any], new: Any) -> dict[str, Any]:
    """Apply an update. Omitted settings stay, but a group whose `type` changes starts afresh."""
    if not isinstance(new, dict):
        raise RequestError("`session` must be an object.", code="invalid_value", param="session")
    merged = old | new
    for name in (_MERGED | _MERGED_ACROSS_TYPES) & old.keys() & new.keys():
        before, after = old[name], new[name]
        if isinstance(before, dict) and isinstance(after, dict):
            same_type = "type" not in before or after.get("type") in (None, before["type"])
            keeps = same_type or name in _MERGED_ACROSS_TYPES
            merged[name] = merge(before, after) if keeps else after
    return merged


def complete_input(shown: Event, config: StreamConfig, *, transcribes: bool) -> None:
    """Add to a session's `audio.input` the fields that clients expect even when they are unset."""
    hints = {"model": config.model or "none"} | shown.get("transcription", {})
    shown["transcription"] = hints if transcribes else None
    shown.setdefault("noise_reduction", None)


class Setup:
    """Settings that the server can honour. An update makes a new one, or fails as a whole."""

    def __init__(
        self, capabilities: Capabilities, given: dict[str, Any], listings: Listings
    ) -> None:
        self.capabilities, self.listings = capabilities, listings  # both are the whole session's
        self.settings = settings = parse(SessionSettings, given)
        self.agent = agent = _agent_of(capabilities, settings.prompt) if settings.prompt else None
        self.options = agent.options if agent else AgentOptions()
        self.variables = settings.prompt.variables if settings.prompt else {}
        self.toolset = Toolset(settings.tools, agent, capabilities, listings)
        if settings.model:
            capabilities.check_model(settings.model)
        audio, include = settings.audio.input, settings.include or ()
        self.converses = settings.type == "realtime"
        self.transcribes = not self.converses or audio.transcription is not None
        self.captions = CAPTIONS in include or WORD_TIMES in include
        self.logprobs = LOGPROBS in include
        echo = audio.echo_cancellation
        self.cancels_echo = self.converses and (capabilities.cancels_echo if echo is None else echo)
        model = (audio.transcription and audio.transcription.model) or settings.model
        self._client_commits = not self.converses and model in _CLIENT_COMMITS
        is_vad_default = "turn_detection" not in audio.model_fields_set
        self.vad = None if is_vad_default and self._client_commits else audio.turn_detection
        self.stream_config, self.voice = self._stream_config(), self._voice()
        if (
            (kept := self.options.records)
            and kept.audio
            and (kept.redact or self.stream_config.redact)
        ):
            message = "Sound cannot be redacted, so redact does not go with a record's audio."
            raise RequestError(message, code="unsupported_value", param="redact")

    @classmethod
    def initial(cls, capabilities: Capabilities, given: dict[str, Any]) -> Self:
        chosen = _DEFAULTS | _from_agent(capabilities, parse(PromptChoice, given).prompt)
        return cls(capabilities, merge(chosen, _beside_prompt(given)), Listings())

    def updated(self, update: Any) -> "Setup":
        chosen = self.chosen
        if isinstance(update, dict) and "prompt" in update:
            prompt, update = parse(PromptChoice, update).prompt, _beside_prompt(update)
            if self.agent and self.options.records and (not prompt or prompt.id != self.agent.id):
                message = (
                    f"The agent {self.agent.id!r} keeps a record, so it stays for the session."
                )
                raise RequestError(message, code="invalid_value", param="prompt.id")
            if prompt != self.settings.prompt:
                own = _DEFAULTS | self.without_agent | {"prompt": None}
                chosen = merge(own, _from_agent(self.capabilities, prompt))
        setup = Setup(self.capabilities, merge(chosen, update), self.listings)
        if self.vad and setup._client_commits and not self._client_commits:
            # What was chosen for another model is not what this one's clients expect.
            chosen.get("audio", {}).get("input", {}).pop("turn_detection", None)
            setup = Setup(self.capabilities, merge(chosen, update), self.listings)
        return setup

    def overridden(self, response: dict[str, Any]) -> "Setup":
        """Return the setup for one response, with its own settings. Its nulls change nothing."""
        overrides = {k: response[k] for k in _RESPONSE_OVERRIDES if response.get(k) is not None}
        return self.updated(overrides) if overrides else self

    @property
    def chosen(self) -> dict[str, Any]:
        """What the client has set, without the defaults."""
        return self.settings.model_dump(exclude_unset=True)

    @property
    def without_agent(self) -> dict[str, Any]:
        """What the client has set, without what its agent has."""
        filed = parse(SessionSettings, _from_agent(self.capabilities, self.settings.prompt))
        return _without(self.chosen, filed.model_dump(exclude_unset=True))

    @property
    def functions(self) -> list[SessionTool]:
        """The tools as the model sees them, whether the client or the server runs them."""
        return self.toolset.functions

    @property
    def goes_on(self) -> bool:
        """Whether the server answers a tool's result without being asked to."""
        return bool(self.agent or (self.vad and self.vad.create_response))

    def spec(self, turns: list[ChatTurn]) -> ReplySpec:
        settings = self.settings
        truncation, (tools, choice) = settings.truncation, self._tools_and_choice()
        retention, limits = None, None
        if isinstance(truncation, Retention):
            retention, limits = truncation.retention_ratio, truncation.token_limits
        elif truncation == "auto":
            retention = _AUTO_RETENTION
        return ReplySpec(
            instructions=settings.instructions,
            turns=turns,
            tools=[_as_in_chat(tool.model_dump(exclude_none=True)) for tool in tools],
            tool_choice=choice,
            parallel_tool_calls=settings.parallel_tool_calls,
            max_tokens=None if settings.max_output_tokens == "inf" else settings.max_output_tokens,
            reasoning_effort=settings.reasoning.effort if settings.reasoning else None,
            retention=retention,
            history_tokens=limits.post_instructions if limits else None,
            voice=self.voice,
        )

    def check_tool_choice(self) -> None:
        is_forced = self.settings.tool_choice not in ("auto", "none")
        if is_forced and not self.toolset.unlisted and self._tools_and_choice()[1] == "auto":
            message = "tool_choice asks for a tool that is not among `tools`."
            raise RequestError(message, code="invalid_value", param="tool_choice")

    def _tools_and_choice(self) -> tuple[list[SessionTool], str | Message]:
        """Return the tools to offer, and the choice among them. A missing one is not forced."""
        tools, choice = self.functions, self.settings.tool_choice
        if isinstance(choice, NamedServer):
            names = [
                name
                for name, (server, listed, *_) in self.toolset.by_name.items()
                if server.label == choice.server_label and choice.name in (None, listed.name)
            ]
            return ([t for t in tools if t.name in names], "required") if names else (tools, "auto")
        if isinstance(choice, NamedTool):
            is_known = any(tool.name == choice.name for tool in tools)
            return tools, _as_in_chat(choice.model_dump()) if is_known else "auto"
        return tools, "auto" if choice == "required" and not tools else choice

    def describe(self, id: str) -> Event:
        """Return the whole session, as the client is shown it."""
        private = {"tools": {"__all__": {"headers", "authorization"}}}
        session = self.settings.model_dump(exclude_none=True, exclude=private)
        audio_input = session["audio"]["input"]
        audio_input["turn_detection"] = self.vad and self.vad.model_dump(exclude_none=True)
        complete_input(audio_input, self.stream_config, transcribes=self.transcribes)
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

    def _turns(self) -> TurnDetection | None:
        vad, reduction = self.vad, self.settings.audio.input.noise_reduction
        if vad is None:
            return None
        if isinstance(vad, SemanticVad):
            max_silence, eagerness = _EAGERNESS[vad.eagerness]
            turns = TurnDetection(max_silence=max_silence, eagerness=eagerness)
        else:
            padding, silence = vad.prefix_padding_ms / 1e3, vad.silence_duration_ms / 1e3
            turns = TurnDetection(vad.threshold, padding, silence)
        return reduction.applied(turns) if reduction else turns

    def _stream_config(self) -> StreamConfig:
        settings, capabilities = self.settings, self.capabilities
        hints = settings.audio.input.transcription or TranscriptionHints()
        if self.converses and (hints.to_language or hints.sentences):
            param = "to_language" if hints.to_language else "sentences"
            need = "needs a session of the type transcription, since an agent answers turns"
            raise RequestError(f"{param} {need}.", code="unsupported_value", param=param)
        if hints.to_language and self.logprobs:
            message = "include: A translation has no logprobs."
            raise RequestError(message, code="unsupported_value", param="include")
        name = hints.model or settings.model
        diarize = is_diarization_model(name) if hints.diarize is None else hints.diarize
        config = StreamConfig(
            diarize=diarize or hints.knows_speakers,
            model=name,
            turns=self._turns(),
            phrases=phrases_of(tool.parameters for tool in self.functions if self.converses),
            partials=self.transcribes or self.captions,
            word_times=WORD_TIMES in (settings.include or ()),
        )
        return hints.applied(config, capabilities)

    def _voice(self) -> SpeechOutput | None:
        capabilities, output = self.capabilities, self.settings.audio.output
        modalities = self.settings.output_modalities
        speaks = modalities == ["audio"] if modalities else capabilities.has_voice
        if not (self.converses and speaks):
            return None
        capabilities.voice(output.voice)
        return SpeechOutput(output.voice, output.speed, capabilities.track or output.format.raw)


def _agent_of(capabilities: Capabilities, prompt: StoredPrompt) -> AgentFile:
    return find_agent(capabilities.agents, prompt.id, param="prompt.id")


def _from_agent(capabilities: Capabilities, prompt: StoredPrompt | None) -> dict[str, Any]:
    return _agent_of(capabilities, prompt).session(prompt.variables) if prompt else {}


def _beside_prompt(update: dict[str, Any]) -> dict[str, Any]:
    """SDKs send empty instructions and tools with a prompt, which must not erase the agent's."""
    kept_by_agent = ("instructions", "tools") if update.get("prompt") else ()
    return {name: value for name, value in update.items() if value or name not in kept_by_agent}


def _without(chosen: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that differ from the `given` ones."""
    differing = {k: v for k, v in chosen.items() if k not in given or v != given[k]}
    for name in _MERGED & differing.keys() & given.keys():
        if isinstance(chosen[name], dict) and isinstance(given[name], dict):
            kind = {"type": chosen[name]["type"]} if "type" in chosen[name] else {}
            differing[name] = kind | _without(chosen[name], given[name])
    return differing


def _as_in_chat(tool: dict[str, Any]) -> Message:
    return {"type": tool.pop("type"), "function": tool}
