"""OpenAI's Realtime protocol, for transcription and for conversation."""

import contextlib
import itertools
import re
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from antiphon.agents.mcp_servers import ToolResult
from antiphon.asr.live import events as live
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.config.server import SessionArgs
from antiphon.errors import RequestError
from antiphon.realtime.commands import (
    Clear,
    Commit,
    Event,
    Feed,
    KeepRecord,
    Outputs,
    PcmFormat,
    Progress,
    RecordSound,
    ToolProgress,
    ToolsListed,
    Transcribe,
    new_id,
)
from antiphon.realtime.dialect import Dialect
from antiphon.realtime.dialects.openai import schema
from antiphon.realtime.dialects.openai.agent import Agent
from antiphon.realtime.dialects.openai.call_log import CallLog
from antiphon.realtime.dialects.openai.conversation import Item, ItemHistory, ItemPart
from antiphon.realtime.dialects.openai.reference import EchoReference
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.openai.tool_lists import ToolLists
from antiphon.realtime.dialects.openai.transcripts import InputTranscript
from antiphon.realtime.dialects.shapes import decode_audio
from antiphon.runtime.waiting import ModelStatus
from antiphon.runtime.wire import describe, dumps, parse
from antiphon.translation.live import SourceText, StreamEvent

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
_MAX_RECORDED_GAP = 60.0  # seconds
_SHORT_FRAME = 1024  # characters
SILENCE = "(The user has not said anything for a while.)"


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
        self._utterances: defaultdict[int, InputTranscript] = defaultdict(InputTranscript)
        self._clips: dict[str, InputTranscript] = {}  # audio that came inside an item
        self._commit: Event | None = None  # the client's, until the listener has answered it
        self._serials = itertools.count(1)  # of the expectations that the client states
        self._input_seconds = 0.0
        self._quiet_seconds = 0.0
        self._handlers: dict[str, Callable[[Event], None]] = {
            "session.update": self._update,
            "input_audio_buffer.append": lambda e: self.append(decode_audio(e.get("audio"))),
            "input_audio_buffer.commit": self._commit_audio,
            "input_audio_buffer.clear": self._clear_audio,
            "conversation.item.create": self._create_item,
            "conversation.item.retrieve": self._retrieve_item,
            "conversation.item.delete": self._delete_item,
            "conversation.item.truncate": self._truncate_item,
            "response.create": self._create_response,
            "response.cancel": self._cancel_response,
            "antiphon.mark": self._echo_mark,
            "antiphon.expect": self._expect,
        }

    @property
    def _setup(self) -> Setup:
        return self.agent.setup

    @property
    def _listening(self) -> live.StreamConfig:
        config, expected = self._setup.stream_config, self.agent.expected
        return config if expected == config.expected else replace(config, expected=expected)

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
        elif records := self._setup.options.records:
            self._log = log = CallLog(self._setup, self.agent.playback)
            self._conversation.log = log.add
            self.agent.playback.recording = EchoReference() if records.audio else None
            ids = {"session_id": self._id, "call_id": self.call_id}
            self._out.tool_commands.append(KeepRecord(lambda: ids | log.record()))

    def _record_sound(self, audio: bytes, format: PcmFormat) -> None:
        if recording := self.agent.playback.recording:
            played = recording.advance(format.seconds(audio))
            self._out.tool_commands.append(RecordSound(audio, format, played))

    def _greet(self) -> None:
        greeting = (self._setup.settings.greeting or "").strip()
        if greeting and self._setup.converses and self.agent.waiting and not self._has_greeted:
            self._has_greeted = True
            if not any(item.role in ("user", "assistant") for item in self._conversation.items):
                self._start_pending()  # so that the lists of tools come before it
                self.agent.say(greeting)

    def _start_pending(self) -> None:
        self.agent.start_pending()
        self._lists.ask(self.agent.setups)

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
        self._time_out_if_quiet()
        config, playback = self._listening, self.agent.playback
        if config.turns and self._setup.converses:
            config = replace(config, turns=self._with_reply_state(config.turns))
        format = format or self._setup.settings.audio.input.format.raw
        seconds = format.seconds(audio)
        played = playback.reference.advance(seconds) if self._setup.cancels_echo else None
        self._out.asr_commands.append(Feed(audio, format, config, played))
        self._record_sound(audio, format)
        self._input_seconds += seconds
        self._quiet_seconds = self._quiet_seconds + seconds if self.agent.waiting else 0.0
        playback.advance(seconds)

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
        self._check_size(len(dumps(setup.chosen)), "session")
        if setup.cancels_echo != self._setup.cancels_echo:
            self.agent.playback.reference = EchoReference()
        self.agent.setup = setup
        self._keep_record()
        if not setup.vad:
            self.agent.speech_ended(answer=False)
        self._out.emit("session.updated", session=setup.describe(self._id))
        if "tools" in event["session"]:  # a server that failed is asked again
            for server in [each for each, tools in setup.listings.items() if tools is None]:
                del setup.listings[server]
        self._greet()
        self.agent.warm()

    def _commit_audio(self, event: Event) -> None:
        self._commit = event
        self._out.asr_commands.append(Commit())

    def _clear_audio(self, _: Event) -> None:
        self._out.asr_commands.append(Clear())
        self._out.emit("input_audio_buffer.cleared")

    def _create_item(self, event: Event) -> None:
        request = parse(schema.ItemCreate, event)
        new, after, conversation = request.item, request.previous_item_id, self._conversation
        if new.id and (new.id == "root" or conversation.find(new.id)):
            message = f"The conversation already has an item {new.id!r}."
            raise RequestError(message, code="item_create_duplicate_item_id", param="item.id")
        if after not in (None, "root"):
            conversation.require(str(after), "invalid_value", "previous_item_id")
        calls = [item.call_id for item in conversation.items if item.type == "function_call"]
        if new.type == "function_call_output" and new.call_id not in calls:
            message = f"The conversation has no function call {new.call_id!r}."
            raise RequestError(message, code="invalid_tool_call_id", param="item.call_id")
        if new.type == "mcp_approval_response":
            id, request_id = new.id or new_id("item"), str(new.approval_request_id)
            self.agent.tools.answer(id, request_id, approve=bool(new.approve), reason=new.reason)
            return
        item, clips = self._item_of(new)
        conversation.add(item, after)
        self._transcribe(clips, shown=True)

    def _retrieve_item(self, event: Event) -> None:
        id = parse(schema.ItemNamed, event).item_id
        item = self._conversation.require(id, "item_retrieve_invalid_item_id")
        self._out.emit("conversation.item.retrieved", item=item.describe())

    def _delete_item(self, event: Event) -> None:
        id = parse(schema.ItemNamed, event).item_id
        self._conversation.items.remove(
            self._conversation.require(id, "item_delete_invalid_item_id")
        )
        self._out.emit("conversation.item.deleted", item_id=id)

    def _truncate_item(self, event: Event) -> None:
        request = parse(schema.ItemTruncate, event)
        item = self._conversation.require(request.item_id, "item_truncate_invalid_item_id")
        if not item.parts or not (part := item.parts[0]).clauses:
            message = "Only an item that the assistant has spoken can be truncated."
            raise RequestError(message, code="unsupported_content_type", param="item_id")
        played = request.audio_end_ms / 1e3
        part.played = played if part.played is None else min(played, part.played)
        self._out.emit("conversation.item.truncated", **request.model_dump())
        self.agent.truncated(item)

    def _create_response(self, event: Event) -> None:
        if not self._setup.converses:
            message = "A transcription session makes no responses. Set its type to realtime."
            raise RequestError(message, code="invalid_value", param="type")
        given = event.get("response") or {}
        options = parse(schema.ResponseOptions, given)
        if options.conversation == "none" and given.get("tools") is None:
            # A response that the user knows nothing of must not act for them, unless it is told to.
            tools = self._setup.chosen.get("tools", [])
            given = given | {"tools": [tool for tool in tools if tool.get("type") != "mcp"]}
        setup = self._setup.overridden(given)
        setup.check_tool_choice()
        context, clips = [], []
        for new in options.input or ():
            if new.type == "item_reference":
                context.append(self._conversation.require(str(new.id), "invalid_value", "input"))
            else:
                item, more = self._item_of(new)
                context.append(item)
                clips += more
        size = sum(item.size for item in context) + len(dumps([setup.chosen, options.metadata]))
        self._check_size(size // 2, "response")  # it may hold a conversation and a session
        in_band, has_input = options.conversation == "auto", options.input is not None
        if in_band and not has_input:
            self.agent.request(setup, options.metadata)
        else:
            self.agent.respond(
                setup, context if has_input else None, options.metadata, in_band=in_band
            )
        self._transcribe(clips, shown=False)

    def _cancel_response(self, event: Event) -> None:
        self.agent.cancel(parse(schema.ResponseCancel, event).response_id)

    def _echo_mark(self, event: Event) -> None:
        """Events are handled in order, so the echo says that all audio before it is processed."""
        self._out.emit("antiphon.mark", name=parse(schema.Mark, event).name)

    def _expect(self, event: Event) -> None:
        if "answer" not in event:
            message = "answer is missing. It is digits, spelling, yes_no, any or null."
            raise RequestError(message, code="invalid_value", param="answer")
        self.agent.stated = parse(schema.Expect, event).stated(next(self._serials))

    def _use_up_expectation(self, outcome: StreamEvent) -> None:
        if isinstance(outcome, live.Final) and outcome.expected == self.agent.stated:
            self.agent.stated = None

    def _item_of(self, new: schema.NewItem) -> tuple[Item, list[tuple[InputTranscript, bytes]]]:
        """Return the new item, and the audio of its parts that must still be transcribed."""
        if new.type in ("item_reference", "mcp_approval_response"):
            place = "a response's input" if new.type == "item_reference" else "the conversation"
            message = f"An {new.type} belongs in {place}."
            raise RequestError(message, code="invalid_value", param="item.type")
        item, clips = Item(id=new.id or new_id("item"), type=new.type), []
        if new.type != "message":
            item.call_id, item.name = new.call_id or new_id("call"), new.name or ""
            item.payload = (new.arguments if new.type == "function_call" else new.output) or ""
        else:
            item.role = str(new.role)
            side = "output" if new.role == "assistant" else "input"
            for index, content in enumerate(new.content or ()):
                kind = "audio" if "audio" in content.type and new.role != "system" else "text"
                part = ItemPart(f"{side}_{kind}", content.text or content.transcript or "")
                item.parts.append(part)
                if content.audio and not part.text:
                    self._setup.capabilities.check_speech_model()
                    if self._setup.stream_config.to_language:
                        message = "to_language translates the input buffer, not an item's audio."
                        raise RequestError(message, code="unsupported_value", param="item.content")
                    part.text = None
                    clips.append(
                        (InputTranscript(item.id, part, index), decode_audio(content.audio))
                    )
        self._check_size(item.size, "item")
        return item, clips

    def _transcribe(self, clips: list[tuple[InputTranscript, bytes]], *, shown: bool) -> None:
        format = self._setup.settings.audio.input.format.raw
        config = replace(self._listening, turns=None, partials=False, sentences=False)
        for utterance, audio in clips:
            utterance.seconds, utterance.shown = format.seconds(audio), shown
            self._clips[id := new_id("clip")] = utterance
            self._out.asr_commands.append(Transcribe(id, Feed(audio, format, config)))

    def _check_size(self, characters: int, what: str) -> None:
        if characters > self._args.max_conversation_chars:
            message = f"The {what} is larger than --max-conversation-chars allows."
            raise RequestError(message, code="invalid_value", param=what)

    # From the models

    def on_model_status(self, status: ModelStatus) -> None:
        """Use one of OpenAI's events, since its Agents SDK takes any other for an error."""
        self._out.emit("rate_limits.updated", rate_limits=[], model_status=status._asdict())

    def on_asr_event(self, event: StreamEvent, channel: int = 0) -> None:
        self._use_up_expectation(event.event if isinstance(event, SourceText) else event)
        match event:
            case live.SpeechStarted(number, start):
                self._emit_about(number, "speech_started", audio_start_ms=_ms(start))
                self._quiet_seconds = 0.0
                self.agent.speech_started()
            case live.Paused(number, text):
                id, parts = self._utterances[number].item_id, [ItemPart("input_audio", text)]
                self.agent.speech_paused(Item(id=id, role="user", parts=parts))
            case live.Resumed():
                self.agent.drop_prepared()
            case live.SpeechStopped(number, end):
                self._emit_about(number, "speech_stopped", audio_end_ms=_ms(end))
            case live.Committed(number, start, end, by_sentence):
                utterance = self._utterances[number]
                utterance.seconds = end - start
                item = Item(id=utterance.item_id, role="user", parts=[utterance.part])
                item.started = time.time() - utterance.seconds
                self._add_audio(item)
                self.agent.speech_ended(answer=self._commit is None)
                self._commit = self._commit if by_sentence else None
            case live.NothingToCommit():
                message = "Error committing input audio buffer: it is empty."
                error = RequestError(message, code="input_audio_buffer_commit_empty")
                self._out.emit_error(error, self._commit)
                self._commit = None
            case live.Cleared(number):
                self._utterances.pop(number, None)
                self.agent.speech_ended(answer=False)
            case live.Partial(number) | SourceText(number):
                self._utterances[number].report(event, self._setup, self._out)
            case live.Final(number) | live.Failed(number):
                self._utterances[number].report(event, self._setup, self._out)
                del self._utterances[number]
        self.agent.start_pending()

    def on_clip_result(self, id: str, outcome: live.Final | live.Failed) -> None:
        self._use_up_expectation(outcome)
        self._clips.pop(id).report(outcome, self._setup, self._out)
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
        if self.agent.playback.recording:
            samples = round(min(seconds, _MAX_RECORDED_GAP) * SAMPLE_RATE)
            self._record_sound(bytes(2 * samples), PcmFormat(SAMPLE_RATE))

    def end(self, why: Exception) -> None:
        message = describe(why)[1]["message"]
        for utterance in (*self._utterances.values(), *self._clips.values()):
            utterance.report(live.Failed(0, message), self._setup, self._out)
        super().end(why)

    def _emit_about(self, number: int, name: str, **fields: Any) -> None:
        item_id = self._utterances[number].item_id
        self._out.emit(f"input_audio_buffer.{name}", item_id=item_id, **fields)

    def _add_audio(self, item: Item) -> None:
        last = self._conversation.items[-1].id if self._conversation.items else None
        self._out.emit("input_audio_buffer.committed", item_id=item.id, previous_item_id=last)
        self._conversation.add(item)

    def _time_out_if_quiet(self) -> None:
        vad = self._setup.vad
        limit = vad.idle_timeout_ms if isinstance(vad, schema.ServerVad) else None
        if not (limit and self._setup.converses and _ms(self._quiet_seconds) >= limit):
            return
        item = Item(role="user", parts=[ItemPart("input_audio")], placeholder=SILENCE)
        self._out.emit(
            "input_audio_buffer.timeout_triggered",
            item_id=item.id,
            audio_start_ms=_ms(self._input_seconds - self._quiet_seconds),
            audio_end_ms=_ms(self._input_seconds),
        )
        self._quiet_seconds = 0.0
        self._add_audio(item)
        self.agent.speech_ended(answer=True)


def _ms(seconds: float) -> int:
    return round(seconds * 1e3)
