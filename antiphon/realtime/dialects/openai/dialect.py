"""OpenAI's Realtime protocol, for transcription and for conversation."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import replace

from antiphon.agents.mcp_servers import ToolResult
from antiphon.asr.live import events as live
from antiphon.config.server import SessionArgs
from antiphon.errors import RequestError
from antiphon.realtime.commands import (
    Event,
    Outputs,
    PcmFormat,
    Progress,
    ToolProgress,
    ToolsListed,
)
from antiphon.realtime.dialect import Dialect
from antiphon.realtime.dialects.openai import client_events
from antiphon.realtime.dialects.openai.agent import Agent
from antiphon.realtime.dialects.openai.call_log import CallLog
from antiphon.realtime.dialects.openai.conversation import ItemHistory
from antiphon.realtime.dialects.openai.reference import EchoReference
from antiphon.realtime.dialects.openai.requests import ClientRequests
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.openai.tools.lists import ToolLists
from antiphon.realtime.dialects.openai.user_audio import UserAudio
from antiphon.realtime.dialects.shapes import decode_audio
from antiphon.runtime.waiting import ModelStatus
from antiphon.runtime.wire import describe, dumps, parse
from antiphon.translation.live import StreamEvent

_DISTINCTIVE = (
    "conversation.",
    "response.",
    "input_audio_buffer.clear",
    "output_audio_buffer.",
    "antiphon.expect",
)
_INTERRUPT = re.compile(
    r'"type"\s*:\s*"(response\.cancel|conversation\.item\.truncate|output_audio_buffer\.clear)"'
)
_SHORT_FRAME = 1024  # characters


class OpenAIDialect(Dialect):
    def __init__(self, out: Outputs, id: str, setup: Setup, args: SessionArgs) -> None:
        self._out = out
        self._id = id
        self._args = args
        self._conversation = ItemHistory(out, args.max_conversation_chars)
        self.agent = Agent(out, self._conversation, setup, lambda: self.has_played)
        self.call_id: str | None = None
        self._lists = ToolLists(out, self._conversation)
        self._log: CallLog | None = None
        self._has_greeted = self._is_closed = False
        self._input = UserAudio(out, self._conversation, self.agent)
        self._requests = requests = ClientRequests(
            out, self._conversation, self.agent, self._input, args.max_conversation_chars
        )
        self._handlers: dict[str, Callable[[Event], None]] = {
            "session.update": self._update,
            "input_audio_buffer.append": lambda e: self.append(decode_audio(e.get("audio"))),
            "input_audio_buffer.commit": self._input.commit,
            "input_audio_buffer.clear": self._input.clear,
            "conversation.item.create": requests.create_item,
            "conversation.item.retrieve": requests.retrieve_item,
            "conversation.item.delete": requests.delete_item,
            "conversation.item.truncate": requests.truncate_item,
            "response.create": requests.create_response,
            "response.cancel": requests.cancel_response,
            "antiphon.mark": self._echo_mark,
            "antiphon.expect": self._input.expect,
        }

    @property
    def _setup(self) -> Setup:
        return self.agent.setup

    @property
    def to_language(self) -> str | None:
        return self._setup.stream_config.to_language

    @property
    def has_played(self) -> bool:
        """Whether the user has heard all that was said."""
        return not self.agent.playback.playing

    def on_open(self) -> None:
        self._keep_record()
        self._greet()
        self._start_pending()

    def close(self) -> None:
        self._is_closed = True
        self.agent.tools.close()
        if self._log:
            self._log.close()

    def _keep_record(self) -> None:
        if self._log:
            self._log.follow(self._setup)
        elif self._setup.options.records:
            ids = {"session_id": self._id, "call_id": self.call_id}
            self._log = CallLog(self._out, self._setup, self.agent.playback, ids)
            self._conversation.log = self._log.add

    def _greet(self) -> None:
        greeting = (self._setup.settings.greeting or "").strip()
        if greeting and self._setup.converses and self.agent.waiting and not self._has_greeted:
            self._has_greeted = True
            if not any(item.role in ("user", "assistant") for item in self._conversation.items):
                self._start_pending()  # so that the lists of tools come before it
                self.agent.say(greeting)

    def _start_pending(self) -> None:
        self.agent.start_pending()
        self._lists.ask(self.agent.setups, self._setup.listings)

    def refuse(self, error: Exception, event: Event) -> None:
        self._out.emit_error(error, event)

    # From the client

    def is_interrupt(self, frame: str | bytes, *, reply_pending: bool) -> bool:
        found = isinstance(frame, str) and len(frame) < _SHORT_FRAME and _INTERRUPT.search(frame)
        # A cancel may be meant for the response that is yet to be created.
        return bool(found and not (reply_pending and found[1] == "response.cancel"))

    def asks_for_reply(self, frame: str | bytes) -> bool:
        return isinstance(frame, str) and not self.is_audio(frame) and "response.create" in frame

    def claims(self, event: Event) -> bool:
        updates = event["type"] == "session.update" and isinstance(event.get("session"), dict)
        return updates or event["type"].startswith(_DISTINCTIVE)

    def receive(self, event: Event) -> None:
        if not isinstance(event.get("type"), str):
            raise RequestError("The event has no `type`.", code="invalid_event", param="type")
        if not (handler := self._handlers.get(event["type"])):
            raise RequestError(
                f"Unknown event type {event['type'][:100]!r}. Known: {', '.join(self._handlers)}.",
                code="invalid_value",
                param="type",
            )
        handler(event)
        self._start_pending()

    def append(self, audio: bytes, format: PcmFormat | None = None) -> None:
        self._setup.capabilities.check_speech_model()
        self._input.time_out_if_quiet()
        config, playback = self._input.config, self.agent.playback
        if config.turns and self._setup.converses:
            config = replace(config, turns=self._with_reply_state(config.turns))
        format = format or self._setup.settings.audio.input.format.raw
        self._input.feed(audio, format, config)
        if self._log:
            self._log.add_sound(audio, format)
        playback.advance(format.seconds(audio))

    def _with_reply_state(self, turns: live.TurnDetection) -> live.TurnDetection:
        """Tell turn detection what the reply is saying, so that it can judge echo and barge-in."""
        agent, playback = self.agent, self.agent.playback
        on_words = agent.speaking and self._args.interrupt_on == "words"
        turns = replace(turns, interrupt_on_words=on_words)
        if self._args.ignore_echo and not self._setup.cancels_echo:
            return replace(turns, echo_level=playback.level, echo_text=playback.text)
        return turns

    def _update(self, event: Event) -> None:
        setup = self._setup.updated(event.get("session"))
        self._requests.check_size(len(dumps(setup.chosen)), "session")
        if setup.cancels_echo != self._setup.cancels_echo:
            self.agent.playback.reference = EchoReference()
        self.agent.setup = setup
        self._keep_record()
        if not setup.vad:
            self.agent.speech_ended(answer=False)
        self._out.emit("session.updated", session=setup.describe(self._id))
        if "tools" in event["session"]:  # a server that failed is asked again
            setup.listings.forget_failures()
        self._greet()
        self.agent.warm()

    def _echo_mark(self, event: Event) -> None:
        """Events are handled in order, so the echo says that all audio before it is processed."""
        self._out.emit("antiphon.mark", name=parse(client_events.Mark, event).name)

    # From the models

    def on_model_status(self, status: ModelStatus) -> None:
        """Use one of OpenAI's events, since its Agents SDK takes any other for an error."""
        self._out.emit("rate_limits.updated", rate_limits=[], model_status=status._asdict())

    def on_asr_event(self, event: StreamEvent, channel: int = 0) -> None:
        self._input.on_event(event)
        self.agent.start_pending()

    def on_clip_result(self, id: str, outcome: live.Final | live.Failed) -> None:
        self._input.on_clip_result(id, outcome)
        self.agent.start_pending()

    def on_reply_progress(self, reply_id: str, progress: Progress) -> None:
        self.agent.advance(reply_id, progress)
        self.agent.start_pending()

    def on_tool_progress(self, id: str, progress: ToolProgress) -> None:
        if isinstance(progress, ToolsListed):
            self._lists.take(progress, self._setup)
            with contextlib.suppress(RequestError):  # so that recognition expects the tools' words
                self.agent.setup = self._setup.updated({})
            self.agent.warm()
        elif isinstance(progress, ToolResult):
            self.agent.tools.on_result(progress)
        else:
            self.agent.tools.on_timer(id)
        if not self._is_closed:
            self._start_pending()

    def on_caught_up(self) -> None:
        if self.agent.tools.running:  # it may wait for words to be played
            self.agent.start_pending()

    def on_input_gap(self, seconds: float) -> None:
        self.agent.playback.advance(seconds)
        self.agent.playback.reference.skip(seconds)
        if self._log:
            self._log.add_silence(seconds)

    def end(self, why: Exception) -> None:
        self._input.fail(describe(why)[1]["message"])
        super().end(why)
