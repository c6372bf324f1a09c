"""A line carries a call's sound in real time: a WebRTC connection, SIP, or Twilio's stream."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from antiphon.realtime.commands import PcmFormat
from antiphon.realtime.link import no_transfer

_EARLY_SECONDS = 0.002  # by which uvloop may wake a sleeper before its time


def next_tick(period: float) -> float:
    """Return the next multiple of `period`. Calls share ticks, as waking the loop is costly."""
    return ((time.monotonic() + _EARLY_SECONDS) // period + 1) * period


class CallLine(ABC):
    input: PcmFormat  # of the audio that it delivers
    output: PcmFormat  # of the audio that it takes
    tick_seconds: float
    is_telephone = False
    is_awaited = False  # whether a reply waits for more of the caller's audio
    # The call sets these two before the first tick.
    take: Callable[[int], bytes]  # gives up to so many bytes to play
    deliver: Callable[[str | bytes], None]  # gets the caller's events and audio

    @property
    @abstractmethod
    def is_gone(self) -> bool:
        """Whether the caller has hung up, never came, has fallen silent or breaks the rules."""

    @property
    def unsent(self) -> int:
        """The bytes that wait for the caller to read them."""
        return 0

    @abstractmethod
    def tick(self) -> None: ...

    def send(self, event: str) -> bool:
        """Send an event, if the line has a channel for them. Returns False if it is too long."""
        return True

    def clear(self) -> int:
        """Drop the audio that was taken ahead of its time, and return its size."""
        return 0

    @abstractmethod
    async def flush(self) -> None:
        """Wait briefly, so that what has been sent reaches the caller ahead of a hang-up."""

    async def transfer(self, uri: str) -> None:
        raise no_transfer()

    @abstractmethod
    async def close(self) -> None: ...
