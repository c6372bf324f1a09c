"""What a listener needs of a recognizer. Positions are in samples since the stream began."""

from typing import Protocol

from antiphon.asr.live.endpointer import Endpointer
from antiphon.asr.live.events import Listening
from antiphon.asr.live.turn import Turn
from antiphon.asr.transcript import Words


class Stream(Protocol):
    """Reads the listener's `AudioBuffer`, and reports words to the present `Turn` as it finds them.

    One task makes the calls, in the order of the audio. A call that waits slows the caller down.
    """

    @property
    def start(self) -> int:
        """The oldest audio that it may still read."""

    def configure(self, listening: Listening) -> None: ...

    def rewind(self, position: int) -> None:
        """The frames from here on will be marked again, as they were wrongly taken for echo."""

    def begin(self, turn: Turn, start: int) -> None:
        """Drop whatever is unfinished, and take the audio from `start` on as a new utterance."""

    async def speech(self, marks: Endpointer) -> None:
        """The frame that ends at `marks.position` is speech."""

    async def silence(self, marks: Endpointer) -> None:
        """The frame that ends at `marks.position` is silence, in which to prepare the final."""

    async def preview(self, marks: Endpointer) -> str | None:
        """What the final would say if this pause ended the turn, or None if it is too soon."""

    async def finish(self, end: int) -> None:
        """Settle the words of the audio before `end`, or set the turn's `failure`."""

    async def probe(self, start: int, end: int) -> Words:
        """The words of some audio, apart from any utterance."""

    def close(self) -> None:
        """Free all work at once."""
