"""Encodes speech into audio files that can be sent as they are written, and changes its tempo."""

import io
import math
from typing import Literal, Protocol

import av
import numpy as np
import soundfile

from antiphon.audio import pcm
from antiphon.audio.pcm import Samples

FileFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]

MEDIA_TYPES: dict[FileFormat, str] = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
_CONTAINERS_AND_CODECS = {
    "mp3": ("mp3", "libmp3lame"),
    "opus": ("ogg", "libopus"),
    "aac": ("adts", "aac"),
}
_BIT_RATE = 64_000


class Encoder(Protocol):
    def push(self, samples: Samples) -> bytes:
        """Returns the bytes of the file that are ready."""

    def finish(self) -> bytes: ...


def encoder(format: FileFormat, rate: int) -> Encoder:
    if format in _CONTAINERS_AND_CODECS:
        return _Compressed(*_CONTAINERS_AND_CODECS[format], rate)
    return _Raw() if format == "pcm" else _Buffered(format.upper(), rate)


def change_tempo(samples: Samples, rate: int, speed: float) -> Samples:
    """Returns the same sound at the same pitch, `speed` times as fast."""
    if speed == 1:
        return samples
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=rate, format="flt", layout="mono")
    # One filter serves from half to double speed.
    steps = 1 if 0.5 <= speed <= 2 else 2
    filters = [graph.add("atempo", str(math.pow(speed, 1 / steps))) for _ in range(steps)]
    graph.link_nodes(source, *filters, graph.add("abuffersink")).configure()
    graph.push(_frame(np.pad(samples, (0, rate // 4)), rate))  # the filter swallows an ending
    graph.push(None)
    pieces = []
    while True:
        try:
            pieces.append(graph.pull().to_ndarray()[0])
        except EOFError:
            return np.concatenate(pieces)[: round(len(samples) / speed)]


def _frame(samples: Samples, rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
    frame.sample_rate = rate
    return frame


class _Raw:
    def push(self, samples: Samples) -> bytes:
        return pcm.encode(samples)

    def finish(self) -> bytes:
        return b""


class _Buffered:
    """A file whose header gives its length, without which common readers fail or read on."""

    def __init__(self, format: str, rate: int) -> None:
        self._data = io.BytesIO()
        self._file = soundfile.SoundFile(self._data, "w", rate, 1, "PCM_16", format=format)

    def push(self, samples: Samples) -> bytes:
        self._file.write(np.frombuffer(pcm.encode(samples), "<i2"))
        return b""

    def finish(self) -> bytes:
        self._file.close()
        return self._data.getvalue()


class _Sink:
    """A file that cannot seek, so that no muxer goes back to what has been sent."""

    def __init__(self) -> None:
        self._written = bytearray()

    def write(self, data: bytes) -> int:
        self._written += data
        return len(data)

    def take(self) -> bytes:
        written, self._written = self._written, bytearray()
        return bytes(written)


class _Compressed:
    def __init__(self, container: str, codec: str, rate: int) -> None:
        self._rate = rate
        self._position = 0
        self._sink = _Sink()
        options = {"flush_packets": "1"} | (
            {"page_duration": "100000"} if container == "ogg" else {}
        )
        self._file = av.open(self._sink, "w", container, container_options=options)
        stream = self._file.add_stream(codec, rate, layout="mono", bit_rate=_BIT_RATE)
        assert isinstance(stream, av.AudioStream)
        self._stream = stream

    def push(self, samples: Samples) -> bytes:
        if len(samples):
            frame = _frame(samples, self._rate)
            frame.pts = self._position
            self._position += len(samples)
            self._file.mux(self._stream.encode(frame))
        return self._sink.take()

    def finish(self) -> bytes:
        self._file.mux(self._stream.encode(None))
        self._file.close()
        return self._sink.take()
