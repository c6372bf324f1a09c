"""What a session needs of a protocol."""

from abc import ABC, abstractmethod

from antiphon.asr.live.events import Failed, Final
from antiphon.errors import RequestError
from antiphon.realtime.commands import Event, Progress
from antiphon.translation.live import StreamEvent

_APPEND, _MARGIN = 'input_audio_buffer.append"', 120  # a type, and how near an end it is looked for


class Dialect(ABC):
    """A client's events in, and commands and events out through the session's `Outputs`."""

    dubs = False  # whether translations are also spoken, and come as `DubbedAudio`

    @property
    def to_language(self) -> str | None:
        """The language into which the driver translates sentences before they reach the dialect."""
        return None

    def claims(self, event: Event) -> bool:
        """Whether no other dialect has such an event."""
        return False

    def is_audio(self, frame: str | bytes) -> bool:
        """Whether it looks, unparsed, like audio and no more. Such frames may be heard as one."""
        return isinstance(frame, str) and _APPEND in frame[:_MARGIN] + frame[-_MARGIN:]

    def defers_choice(self, event: Event) -> bool:
        """Whether, when it is the presumed dialect, this event leaves the choice open."""
        return False

    def take_buffered_audio(self) -> bytes:
        """The audio that it took while the choice was open."""
        return b""

    @abstractmethod
    def receive(self, event: Event) -> None:
        """Raises what the client is to be told."""

    def receive_binary(self, frame: bytes) -> None:
        message = "Binary frames are not read. Send JSON text, with the audio in base64."
        raise RequestError(message, code="invalid_json")

    def append(self, audio: bytes) -> None:
        """Take the audio that came before this dialect was chosen."""
        raise NotImplementedError

    @abstractmethod
    def on_asr_event(self, event: StreamEvent, channel: int = 0) -> None: ...

    def on_caught_up(self) -> None:  # noqa: B027
        """All that it has asked to be heard has been."""

    @abstractmethod
    def refuse(self, error: Exception, event: Event) -> None: ...

    def end(self, why: Exception) -> None:
        """Whatever is still to be transcribed never will be."""
        self.refuse(why, {})

    def close(self) -> None:  # noqa: B027
        """The last chance to say anything."""

    # Only for a dialect that asks for replies or clips.

    def is_interrupt(self, frame: str | bytes, *, reply_pending: bool) -> bool:
        """Whether it stops a reply, and so must not wait for the audio that came before it.

        With `reply_pending`, a frame for which `asks_for_reply` holds is still waiting.
        """
        return False

    def asks_for_reply(self, frame: str | bytes) -> bool:
        """Whether it may do so, by its look."""
        return False

    def on_clip_result(self, id: str, outcome: Final | Failed) -> None:
        raise NotImplementedError

    def on_reply_progress(self, reply_id: str, progress: Progress) -> None:
        raise NotImplementedError

    def has_room(self, reply_id: str) -> bool:
        """For more of this reply's sound."""
        return True

    def on_input_gap(self, seconds: float) -> None:  # noqa: B027
        """Time has passed in which the client sent nothing, as one that mutes itself does."""
