"""The interface between a session and its wire protocol."""

from abc import ABC, abstractmethod

from antiphon.asr.live.events import Failed, Final
from antiphon.errors import RequestError
from antiphon.realtime.commands import Event, Progress, ToolProgress
from antiphon.runtime.waiting import ModelStatus
from antiphon.translation.live import StreamEvent

_APPEND, _MARGIN = 'input_audio_buffer.append"', 120  # a type, and how near an end it is looked for


class Dialect(ABC):
    """Turns a client's events and the models' results into the session's `Outputs`."""

    dubs = False  # whether translations are also spoken, and come as `DubbedAudio`

    @property
    def to_language(self) -> str | None:
        """The language into which the driver translates sentences before they reach the dialect."""
        return None

    def on_open(self) -> None:  # noqa: B027
        """The driver calls this before the first frame."""

    def claims(self, event: Event) -> bool:
        """Whether this event can only belong to this dialect."""
        return False

    def is_audio(self, frame: str | bytes) -> bool:
        """Whether an unparsed frame looks like audio alone. The driver may join such frames."""
        return isinstance(frame, str) and _APPEND in frame[:_MARGIN] + frame[-_MARGIN:]

    def defers_choice(self, event: Event) -> bool:
        """Whether this event leaves the choice of a dialect open, while this one is presumed."""
        return False

    def take_buffered_audio(self) -> bytes:
        """Hand over the audio that came while the choice of a dialect was open."""
        return b""

    @abstractmethod
    def receive(self, event: Event) -> None:
        """Handle a client's event. An error that it raises is passed to `refuse`."""

    def receive_binary(self, frame: bytes) -> None:
        message = "Binary frames are not read. Send JSON text, with the audio in base64."
        raise RequestError(message, code="invalid_json")

    def append(self, audio: bytes) -> None:
        """Take the audio that came before this dialect was chosen."""
        raise NotImplementedError

    @abstractmethod
    def on_asr_event(self, event: StreamEvent, channel: int = 0) -> None: ...

    def on_model_status(self, status: ModelStatus) -> None:  # noqa: B027
        """Tell the client that its audio or its reply waits for a model, or no longer does."""

    def on_caught_up(self) -> None:  # noqa: B027
        """The driver calls this once it has carried out all the `asr_commands` so far."""

    @abstractmethod
    def refuse(self, error: Exception, event: Event) -> None: ...

    def end(self, why: Exception) -> None:
        """Report the error that ends the session. No further transcript will come."""
        self.refuse(why, {})

    def close(self) -> None:  # noqa: B027
        """Emit the session's last events."""

    # Only for a dialect that asks for replies or clips.

    def is_interrupt(self, frame: str | bytes, *, reply_pending: bool) -> bool:
        """Whether the frame stops a reply, and so must not wait for the audio before it.

        With `reply_pending`, a frame for which `asks_for_reply` holds is still waiting.
        """
        return False

    def asks_for_reply(self, frame: str | bytes) -> bool:
        """Whether an unparsed frame looks like a request for a reply."""
        return False

    def on_clip_result(self, id: str, outcome: Final | Failed) -> None:
        raise NotImplementedError

    def on_reply_progress(self, reply_id: str, progress: Progress) -> None:
        raise NotImplementedError

    def on_tool_progress(self, id: str, progress: ToolProgress) -> None:
        """Take the answer to a tool command. A call's result may come after `close`."""
        raise NotImplementedError

    def has_room(self, reply_id: str) -> bool:
        """Whether the session can take more of this reply's audio now."""
        return True

    def on_input_gap(self, seconds: float) -> None:  # noqa: B027
        """The client has sent nothing for this long, as one that mutes itself does."""
