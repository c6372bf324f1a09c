"""Remembers an interrupted reply, so that it can go on after a noise or an "mm-hm"."""

from typing import NamedTuple

from antiphon.asr.live.interruption import is_backchannel
from antiphon.realtime.commands import (
    Resumption,
)
from antiphon.realtime.dialects.openai.conversation import Item
from antiphon.realtime.dialects.openai.playback import Playback
from antiphon.realtime.dialects.openai.response import Response


class Interrupted(NamedTuple):
    """A spoken reply that the user has stopped, perhaps without meaning to."""

    response: Response
    rest: Resumption
    item: Item  # that it was speaking


class Resumer:
    def __init__(self, playback: Playback) -> None:
        self._playback = playback
        self._interrupted: Interrupted | None = None
        self._resumed: Interrupted | None = None  # the last that was

    def note(
        self, playing: Response | None, answering: Response | None, *, is_audible: bool
    ) -> None:
        """Keep the rest of the response that is `playing`, as the user cuts in."""
        if answering and answering.resumes and not is_audible:
            self._interrupted = self._resumed  # it is stopped again before its first sound
        elif playing and playing.conversation and playing.spoken and playing.status != "cancelled":
            has_ended = playing.status != "in_progress"
            complete = has_ended or bool(playing.script)
            unsaid = "" if has_ended else playing.script.removeprefix(playing.spoken)
            rest = Resumption(playing.spoken + unsaid, self._playback.unplayed + unsaid, complete)
            self._interrupted = Interrupted(playing, rest, playing.items[0])

    def forget(self) -> None:
        self._interrupted = None

    def take(self, items: list[Item]) -> Interrupted | None:
        """Return the interrupted reply, if the conversation has only backchannels after it."""
        cut, self._interrupted = self._interrupted, None
        if not (cut and cut.item in items) or cut.item.hidden:
            return None
        if not all(map(_is_backchannel, items[items.index(cut.item) + 1 :])):
            return None
        cut.item.parts[0].take_back(cut.rest.unplayed)
        self._resumed = cut
        return cut


def _is_backchannel(item: Item) -> bool:
    return [part.type for part in item.parts] == ["input_audio"] and is_backchannel(item.text)
