"""The sound that the client's loudspeaker has yet to play, for cancelling its echo."""

from antiphon.audio import pcm
from antiphon.audio.pcm import SAMPLE_RATE, PcmReader
from antiphon.realtime.commands import PcmFormat

_MAX_BYTES = 2 * SAMPLE_RATE * 600  # ten minutes
_LATE_STOP_BYTES = 2 * SAMPLE_RATE * 3 // 10  # what a client plays before it hears of a stop


class EchoReference:
    """Queues PCM at 16 kHz. Like `Playback`, it is timed by the client's input audio."""

    def __init__(self) -> None:
        self._queued = bytearray()
        self._format = PcmFormat(SAMPLE_RATE)
        self._reader = PcmReader(*self._format)
        self._owed = 0.0  # a fraction of a sample

    def play(self, audio: bytes, format: PcmFormat) -> None:
        if format != self._format:
            self._format, self._reader = format, PcmReader(*format)
        if len(self._queued) < _MAX_BYTES:
            self._queued += pcm.encode(self._reader.push(audio))

    def advance(self, seconds: float) -> bytes:
        """Return what plays in the next `seconds`, with silence where nothing does."""
        count, self._owed = divmod(seconds * SAMPLE_RATE + self._owed, 1)
        size = 2 * int(count)
        played = bytes(self._queued[:size]).ljust(size, b"\0")
        del self._queued[:size]
        return played

    def skip(self, seconds: float) -> None:
        del self._queued[: 2 * round(seconds * SAMPLE_RATE)]

    def stop(self) -> None:
        del self._queued[_LATE_STOP_BYTES:]
