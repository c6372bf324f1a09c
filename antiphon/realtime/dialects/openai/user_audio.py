"""A session's input audio: what recognition is asked to do, and the turns that it finds."""

import itertools
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

from antiphon.asr.live import events as live
from antiphon.errors import RequestError
from antiphon.realtime.commands import (
    Clear,
    Commit,
    Event,
    Feed,
    Outputs,
    PcmFormat,
    Transcribe,
    new_id,
)
from antiphon.realtime.dialects.openai import client_events, schema
from antiphon.realtime.dialects.openai.agent import Agent
from antiphon.realtime.dialects.openai.conversation import Item, ItemHistory, ItemPart
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.dialects.openai.transcripts import InputTranscript
from antiphon.runtime.wire import parse
from antiphon.translation.live import SourceText, StreamEvent

SILENCE = "(The user has not said anything for a while.)"


class UserAudio:
    def __init__(self, out: Outputs, conversation: ItemHistory, agent: Agent) -> None:
        self._out, self._conversation, self._agent = out, conversation, agent
        self._utterances: defaultdict[int, InputTranscript] = defaultdict(InputTranscript)
        self._clips: dict[str, InputTranscript] = {}  # audio that came inside an item
        self._commit: Event | None = None  # the client's, until the listener has answered it
        self._serials = itertools.count(1)  # of the expectations that the client states
        self._input_seconds = 0.0
        self._quiet_seconds = 0.0

    @property
    def _setup(self) -> Setup:
        return self._agent.setup

    @property
    def config(self) -> live.StreamConfig:
        config, expected = self._setup.stream_config, self._agent.expected
        return config if expected == config.expected else replace(config, expected=expected)

    def feed(self, audio: bytes, format: PcmFormat, config: live.StreamConfig) -> None:
        seconds, reference = format.seconds(audio), self._agent.playback.reference
        played = reference.advance(seconds) if self._setup.cancels_echo else None
        self._out.asr_commands.append(Feed(audio, format, config, played))
        self._input_seconds += seconds
        self._quiet_seconds = self._quiet_seconds + seconds if self._agent.waiting else 0.0

    def commit(self, event: Event) -> None:
        self._commit = event
        self._out.asr_commands.append(Commit())

    def clear(self, _: Event) -> None:
        self._out.asr_commands.append(Clear())
        self._out.emit("input_audio_buffer.cleared")

    def expect(self, event: Event) -> None:
        if "answer" not in event:
            message = "answer is missing. It is digits, spelling, yes_no, any or null."
            raise RequestError(message, code="invalid_value", param="answer")
        self._agent.stated = parse(client_events.Expect, event).stated(next(self._serials))

    def _use_up_expectation(self, outcome: StreamEvent) -> None:
        if isinstance(outcome, live.Final) and outcome.expected == self._agent.stated:
            self._agent.stated = None

    def transcribe(self, clips: list[tuple[InputTranscript, bytes]], *, shown: bool) -> None:
        format = self._setup.settings.audio.input.format.raw
        config = replace(self.config, turns=None, partials=False, sentences=False)
        for utterance, audio in clips:
            utterance.seconds, utterance.shown = format.seconds(audio), shown
            self._clips[id := new_id("clip")] = utterance
            self._out.asr_commands.append(Transcribe(id, Feed(audio, format, config)))

    def on_event(self, event: StreamEvent) -> None:
        self._use_up_expectation(event.event if isinstance(event, SourceText) else event)
        match event:
            case live.SpeechStarted(number, start):
                self._emit_about(number, "speech_started", audio_start_ms=_ms(start))
                self._quiet_seconds = 0.0
                self._agent.speech_started()
            case live.Paused(number, text):
                id, parts = self._utterances[number].item_id, [ItemPart("input_audio", text)]
                self._agent.speech_paused(Item(id=id, role="user", parts=parts))
            case live.Resumed():
                self._agent.replies.drop_prepared()
            case live.SpeechStopped(number, end):
                self._emit_about(number, "speech_stopped", audio_end_ms=_ms(end))
            case live.Committed(number, start, end, by_sentence):
                utterance = self._utterances[number]
                utterance.seconds = end - start
                item = Item(id=utterance.item_id, role="user", parts=[utterance.part])
                item.started = time.time() - utterance.seconds
                self._add_audio(item)
                self._agent.speech_ended(answer=self._commit is None)
                self._commit = self._commit if by_sentence else None
            case live.NothingToCommit():
                message = "Error committing input audio buffer: it is empty."
                error = RequestError(message, code="input_audio_buffer_commit_empty")
                self._out.emit_error(error, self._commit)
                self._commit = None
            case live.Cleared(number):
                self._utterances.pop(number, None)
                self._agent.speech_ended(answer=False)
            case live.Partial(number) | SourceText(number):
                self._utterances[number].report(event, self._setup, self._out)
            case live.Final(number) | live.Failed(number):
                self._utterances[number].report(event, self._setup, self._out)
                del self._utterances[number]

    def on_clip_result(self, id: str, outcome: live.Final | live.Failed) -> None:
        self._use_up_expectation(outcome)
        self._clips.pop(id).report(outcome, self._setup, self._out)

    def fail(self, message: str) -> None:
        """Tell the client that the transcripts under way will not come."""
        for utterance in (*self._utterances.values(), *self._clips.values()):
            utterance.report(live.Failed(0, message), self._setup, self._out)

    def _emit_about(self, number: int, name: str, **fields: Any) -> None:
        item_id = self._utterances[number].item_id
        self._out.emit(f"input_audio_buffer.{name}", item_id=item_id, **fields)

    def _add_audio(self, item: Item) -> None:
        last = self._conversation.items[-1].id if self._conversation.items else None
        self._out.emit("input_audio_buffer.committed", item_id=item.id, previous_item_id=last)
        self._conversation.add(item)

    def time_out_if_quiet(self) -> None:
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
        self._agent.speech_ended(answer=True)


def _ms(seconds: float) -> int:
    return round(seconds * 1e3)
