"""Holds a call's replies from when they are synthesised until they have been played."""

from collections import deque
from dataclasses import dataclass, field

from antiphon.realtime.commands import Outputs, PcmFormat
from antiphon.realtime.dialects.openai.conversation import Item
from antiphon.realtime.dialects.openai.response import Response

_MAX_AHEAD_SECONDS = 30  # beyond which synthesis waits


@dataclass(slots=True)
class _ItemAudio:
    """The audio of one conversation item."""

    item: Item
    waiting: bytearray = field(default_factory=bytearray)
    played: int = 0  # bytes


class OutputAudioBuffer:
    """Responses are played one after another, in the order of their first sounds."""

    def __init__(self, out: Outputs, format: PcmFormat) -> None:
        self._out = out
        self._bytes_per_second = 2 * format.rate
        self._queued: dict[Response, deque[_ItemAudio]] = {}
        self._playing: Response | None = None
        self._until_pause: int | None = None  # bytes

    def has_room(self, response: Response) -> bool:
        """Whether synthesis may go on. The first response does not count those that wait for it."""
        counted = [response] if response is next(iter(self._queued), None) else self._queued
        size = sum(len(sound.waiting) for each in counted for sound in self._queued[each])
        return size < _MAX_AHEAD_SECONDS * self._bytes_per_second

    def add(self, response: Response, audio: bytes) -> None:
        sounds, item = self._queued.setdefault(response, deque()), response.items[-1]
        if not sounds or sounds[-1].item is not item:
            sounds.append(_ItemAudio(item))
        sounds[-1].waiting += audio

    def pause(self, after_seconds: float) -> None:
        self._until_pause = 2 * round(after_seconds * self._bytes_per_second / 2)

    def resume(self) -> None:
        self._until_pause = None

    def take(self, size: int) -> bytes:
        """Return the next `size` bytes to play, or as many as there are."""
        if self._until_pause is not None:
            if self._until_pause <= 0:
                return b""
            self._until_pause -= size
        for response, sounds in self._queued.items():
            if response is not self._playing:
                self._playing = response
                self._out.emit("output_audio_buffer.started", response_id=response.id)
            while len(sounds) > 1 and not sounds[0].waiting:
                sounds.popleft()
            audio = bytes(sounds[0].waiting[:size])
            del sounds[0].waiting[:size]
            sounds[0].played += len(audio)
            if not audio and response.status != "in_progress":
                del self._queued[response]
                self._out.emit("output_audio_buffer.stopped", response_id=response.id)
            return audio
        return b""

    @property
    def responses(self) -> list[Response]:
        return list(self._queued)

    def clear(self, unheard: int = 0) -> None:
        """Drop all unplayed audio, and truncate each item to what was played of it.

        The last `unheard` bytes that were taken had not yet reached the caller.
        """
        queued, self._queued = self._queued, {}
        for response, sounds in queued.items():
            self._out.emit("output_audio_buffer.cleared", response_id=response.id)
            items = response.conversation.items if response.conversation else ()
            for sound in (each for each in sounds if each.item in items):
                seconds = max(0, sound.played - unheard) / self._bytes_per_second
                sound.item.parts[0].played = seconds
                place = {"item_id": sound.item.id, "content_index": 0}
                end = round(seconds * 1e3)
                self._out.emit("conversation.item.truncated", **place, audio_end_ms=end)
