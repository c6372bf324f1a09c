"""OpenAI's protocol in a call: sound travels on tracks, and the server does the playing."""

import re
import time
from collections.abc import Callable
from dataclasses import replace

from antiphon.asr.live import events as live
from antiphon.config.server import SessionArgs
from antiphon.errors import RequestError
from antiphon.realtime.commands import DTMF, Event, Outputs, PcmFormat, Progress, Spoken
from antiphon.realtime.dialects.openai import client_events
from antiphon.realtime.dialects.openai.conversation import Item, ItemPart
from antiphon.realtime.dialects.openai.dialect import OpenAIDialect
from antiphon.realtime.dialects.openai.output_buffer import OutputAudioBuffer
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.runtime.wire import parse
from antiphon.translation.live import StreamEvent

_KEY_GAP_SECONDS = 2.0  # without a further key, after which the keys so far are a turn
_MAX_KEYS = 64
_GRACE_SECONDS = 0.1  # in which a quick decode may yet find an "mm-hm", and spare the pause


class CallDialect(OpenAIDialect):
    """Reads binary frames as the caller's track, in the given `format`.

    `clear_line` drops what the line holds of a reply, and returns its size. With `pauses`, a reply
    pauses while a voice over it is judged, since its words may take a second to become clear.
    """

    def __init__(
        self,
        out: Outputs,
        id: str,
        setup: Setup,
        args: SessionArgs,
        format: PcmFormat,
        clear_line: Callable[[], int],
        pauses: bool = False,
    ) -> None:
        super().__init__(out, id, setup, args)
        assert setup.capabilities.track
        self.output = OutputAudioBuffer(out, setup.capabilities.track)
        self._format, self._clear_line, self._pauses = format, clear_line, pauses
        self._keys, self._keys_due = "", 0.0  # and the seconds of input until they are a turn
        self.turn_may_end = False  # whether the caller has paused, so that a reply awaits audio
        self._transcribes = bool(setup.stream_config.model)
        self._handlers["input_audio_buffer.append"] = _refuse_append
        self._handlers["output_audio_buffer.clear"] = lambda _: self._stop_playback()
        self._handlers["conversation.item.truncate"] = self._truncate_item
        self._handlers[DTMF] = self._press_key

    @property
    def session(self) -> Event:
        return self._setup.describe(self._id)

    @property
    def has_played(self) -> bool:
        return not self.output.responses

    def is_audio(self, frame: str | bytes) -> bool:
        return isinstance(frame, bytes)

    def receive_binary(self, frame: bytes) -> None:
        if self._transcribes:  # a browser sends its microphone even to a server that only speaks
            self.append(frame, self._format)
        else:
            self.on_input_gap(self._format.seconds(frame))
        self._keys_due -= self._format.seconds(frame)
        if self._keys and self._keys_due <= 0:
            self._commit_keys()

    def on_asr_event(self, event: StreamEvent, channel: int = 0) -> None:
        super().on_asr_event(event)
        vad = self._setup.vad
        if isinstance(event, live.Paused | live.Resumed | live.Committed | live.Cleared):
            self.turn_may_end = isinstance(event, live.Paused)
        if isinstance(event, live.SpeechStarted) and vad and vad.interrupt_response:
            self._stop_playback("turn_detected")
        elif event == live.ReplyOverlap(undecided=True):
            self.output.pause(_GRACE_SECONDS)
        elif isinstance(event, live.ReplyOverlap):
            self.output.resume()

    def _with_reply_state(self, turns: live.TurnDetection) -> live.TurnDetection:
        """A reply whose echo is cancelled must keep its time, so it never pauses."""
        setup = self._setup
        stops = bool(setup.vad and setup.vad.interrupt_response) and not setup.cancels_echo
        return replace(super()._with_reply_state(turns), reports_overlap=self._pauses and stops)

    def has_room(self, reply_id: str) -> bool:
        response = self.agent.response_of(reply_id)
        return not response or self.output.has_room(response)

    def on_reply_progress(self, reply_id: str, progress: Progress) -> None:
        response = self.agent.response_of(reply_id)
        super().on_reply_progress(reply_id, progress)
        if response and isinstance(progress, Spoken):
            self.output.add(response, progress.audio)

    def _press_key(self, event: Event) -> None:
        key, vad = event.get("event"), self._setup.vad
        if not (isinstance(key, str) and re.fullmatch("[0-9*#A-D]", key)):
            message = "A key is one of 0 to 9, *, # and A to D."
            raise RequestError(message, code="invalid_value", param="event")
        self._out.emit(DTMF, event=key, received_at=int(time.time()))
        if not self._keys:
            self.agent.keys_started()
            if vad and vad.interrupt_response:
                self._stop_playback("turn_detected")
        self._keys, self._keys_due = self._keys + key, _KEY_GAP_SECONDS
        if key == "#" or len(self._keys) >= _MAX_KEYS:
            self._commit_keys()

    def _commit_keys(self) -> None:
        part, self._keys = ItemPart("input_text", f"(Keypad: {self._keys})"), ""
        self._conversation.add(Item(role="user", parts=[part]))
        self.agent.keys_ended()
        self.agent.start_pending()

    def _truncate_item(self, event: Event) -> None:
        """Truncate an item and stop its playback, as what leaves the history must not play."""
        playing = (item.id for response in self.output.responses for item in response.items)
        if parse(client_events.ItemTruncate, event).item_id in playing:
            self._stop_playback()
        self._requests.truncate_item(event)

    def _stop_playback(self, reason: str = "client_cancelled") -> None:
        """Drop the unplayed audio, and cancel its responses, which cannot go on without it."""
        if self.output.responses:
            self.agent.tools.on_interruption(under_way=False)
        for response in self.output.responses:
            if response.status == "in_progress":
                self.agent.stop(response, reason)
        self.output.clear(self._clear_line())
        self.agent.playback.stop()
        self.agent.warm()


def _refuse_append(_: Event) -> None:
    message = "In a call, audio goes on the track, and not in input_audio_buffer.append."
    raise RequestError(message, code="invalid_value", param="type")
