"""Turns a caller's RTP packets into unbroken audio. It reads no clock.

A player's jitter buffer delays all sound to even it out. A recognizer needs no even pace, so here
only what follows a missing packet waits.
"""

import contextlib
import math
from typing import Protocol

import av

from antiphon.audio.leaky_bucket import LeakyBucket
from antiphon.realtime.commands import PcmFormat

_REORDER_SECONDS = 0.06  # for which a missing packet may yet come
_MAX_HELD, _MAX_CONCEALED = 16, 5  # packets
_MAX_MISORDER = 500  # packets behind, beyond which the sender has begun to count anew
# Seconds without packets that count as silence. Unless the sender is known to leave its pauses out,
# a short gap is more likely the network's, and its words are still to come.
_PAUSED_SECONDS, _STALLED_SECONDS = 0.15, 1.5
_MAX_SILENCE = 12.0  # seconds that are made up, which are enough to end any turn
_MAX_LEAD, _MAX_SPEED = 30.0, 2.0  # seconds ahead of this many times speaking pace; more is a flood


class ConcealingDecoder(Protocol):
    def decode(self, packet: bytes) -> bytes: ...

    def conceal(self) -> bytes:
        """Return a guess at a lost packet."""


class Microphone:
    def __init__(self, decoder: ConcealingDecoder, format: PcmFormat) -> None:
        self.skips_pauses = False  # whether the sender has been seen to leave its pauses out
        self._decoder, self._format = decoder, format
        self._next: int | None = None  # sequence number
        self._held: dict[int, tuple[bytes, float]] = {}  # with the time at which each came
        self._arrived = self._filled = -math.inf
        self._lead = LeakyBucket(_MAX_SPEED)

    def push(self, number: int, payload: bytes, now: float) -> bytes:
        if self._lead.level_at(now) > _MAX_LEAD:
            return b""
        if self._next is None:
            self._next = number
        if 0 < (self._next - number) % 2**16 < _MAX_MISORDER:  # its place has been filled
            return b""
        self._arrived = self._filled = now
        self._held[number] = payload, now
        audio = self._release(now)
        self._lead.add(self._format.seconds(audio), now)
        return audio

    def tick(self, now: float) -> bytes:
        """Return the audio that is due, with silence for a sender's pause, so that turns end."""
        audio = self._release(now)
        max_gap = _PAUSED_SECONDS if self.skips_pauses else _STALLED_SECONDS
        if max_gap < now - self._arrived < _MAX_SILENCE:
            audio += bytes(2 * round((now - self._filled) * self._format.rate))
            self._filled = now
        return audio

    def _release(self, now: float) -> bytes:
        audio = b""
        while self._held and (expected := self._next) is not None:
            number = min(self._held, key=lambda each: (each - expected) % 2**16)
            missing, (payload, came) = (number - expected) % 2**16, self._held[number]
            if missing and now - came < _REORDER_SECONDS and len(self._held) < _MAX_HELD:
                break
            del self._held[number]
            self._next = (number + 1) % 2**16
            with contextlib.suppress(av.FFmpegError):
                for _ in range(min(missing, _MAX_CONCEALED)):
                    audio += self._decoder.conceal()
                audio += self._decoder.decode(payload)
        return audio
