"""Audio that arrives in pieces: raw samples, bare Opus, or a container such as MediaRecorder's."""

import asyncio
import contextlib
import threading
import types
from collections.abc import AsyncGenerator, Generator, Iterator
from typing import IO, Protocol

import av
import numpy as np

from antiphon.audio import opus, pcm
from antiphon.audio.files import (
    FORK_MEMORY,
    FORKS,
    SAFE_OPTIONS,
    TOO_COSTLY,
    check_channels,
    check_rate,
    to_mono,
)
from antiphon.audio.pcm import SAMPLE_RATE, Resampler, Samples
from antiphon.errors import RequestError
from antiphon.isolation.fork_server import Callback, ForkDied

SAMPLE_BYTES = {"pcm": 2, "float": 4, "pcmu": 1, "pcma": 1}
SIGNATURES = (b"RIFF", b"OggS", b"fLaC", b"\x1a\x45\xdf\xa3")  # the last is WebM's
_BLOCK = 2**16  # bytes
_LOW_LATENCY = {"formatprobesize": "8192", "probesize": "32", "analyzeduration": "1"}
_UNSIZED = {"ignore_length": "1"}  # a live WAV's header cannot know its length
_MAX_SOUNDLESS = 2**18  # bytes in a row, for which a demuxer may seek its place again
_MAX_UNDECODABLE = 25  # packets in a row


class StreamDecoder(Protocol):
    rate: int

    def push(self, data: bytes) -> AsyncGenerator[Samples, None]:
        """Yields blocks of [samples, channels]. Empty `data` means that the stream has ended."""

    def close(self) -> None: ...


class RawStream:
    """Decodes samples in one of the encodings of `SAMPLE_BYTES`. The bytes may be cut anywhere."""

    def __init__(self, encoding: str, rate: int, channels: int) -> None:
        self.rate, self.channels = rate, channels
        self.frame_bytes = SAMPLE_BYTES[encoding] * channels
        self._encoding, self._rest = encoding, b""

    def decode(self, frames: bytes) -> Samples:
        if self._encoding == "float":
            samples = np.nan_to_num(np.frombuffer(frames, "<f4")).clip(-1, 1)
        else:
            samples = pcm.decode(frames, self._encoding)  # type: ignore[arg-type]
        return samples.reshape(-1, self.channels)

    async def push(self, data: bytes) -> AsyncGenerator[Samples, None]:
        for start in range(0, len(data), _BLOCK):
            block = self._rest + data[start : start + _BLOCK]
            whole = len(block) - len(block) % self.frame_bytes
            self._rest = block[whole:]
            yield self.decode(block[:whole])

    def close(self) -> None:
        pass


class RawFile:
    """A recording without a header, as an `Audio`."""

    def __init__(self, file: IO[bytes], stream: RawStream, channel: int | None = None) -> None:
        self._file, self._stream, self._channel = file, stream, channel
        self._frames = file.seek(0, 2) // stream.frame_bytes
        self.seconds: float | None = self._frames / stream.rate

    def channels(self) -> list["RawFile"]:
        return [RawFile(self._file, self._stream, each) for each in range(self._stream.channels)]

    def blocks(self) -> Generator[Samples, None, None]:
        rate, size = self._stream.rate, self._stream.frame_bytes
        resampler = Resampler(rate)
        for start in range(0, self._frames, rate):
            self._file.seek(start * size)
            samples = self._stream.decode(self._file.read(min(rate, self._frames - start) * size))
            yield resampler.push(
                to_mono(samples if self._channel is None else samples[:, self._channel])
            )
        yield resampler.flush()


class OpusStream:
    """Decodes bare Opus, one packet for each push."""

    rate = opus.RATE

    def __init__(self, channels: int) -> None:
        self._channels, self._decoder = min(channels, 2), opus.PacketDecoder(channels)

    async def push(self, data: bytes) -> AsyncGenerator[Samples, None]:
        try:
            audio = self._decoder.decode(data)
        except av.FFmpegError:
            raise _undecodable("With encoding=opus, each message is one Opus packet.") from None
        yield pcm.decode(audio).reshape(-1, self._channels)

    def close(self) -> None:
        pass


class ContainerStream:
    """Decodes a container. FFmpeg pulls its input, so a thread feeds it in turns with `push`."""

    rate = SAMPLE_RATE

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._turn = threading.Semaphore(0)
        self._results: asyncio.Queue[Exception | None] = asyncio.Queue(1)
        self._data = memoryview(b"")
        self._blocks: list[Samples] = []
        self._soundless = 0  # bytes
        self._wants_data = self._ended = self._done = False
        threading.Thread(target=self._run, name="container", daemon=True).start()

    async def push(self, data: bytes) -> AsyncGenerator[Samples, None]:
        self._data, self._ended, self._wants_data = memoryview(data), not data, False
        while not (self._wants_data or self._done):
            self._turn.release()
            error = await self._results.get()
            blocks, self._blocks = self._blocks, []
            if blocks:
                yield np.concatenate(blocks)
            if error:
                raise error
        if self._done and len(self._data):
            raise _undecodable("More data follows the end of the stream.")

    def close(self) -> None:
        self._done = True
        self._turn.release()

    # On the thread

    def read(self, size: int) -> bytes:
        if not (len(self._data) or self._ended or self._done):
            self._wants_data = True
            self._hand_over()
        if self._done:
            return b""
        if self._soundless > _MAX_SOUNDLESS:
            raise _undecodable(f"{_MAX_SOUNDLESS} bytes of it in a row held no sound.")
        data, self._data = bytes(self._data[:size]), self._data[size:]
        self._soundless += len(data)
        return data

    def _hand_over(self) -> None:
        if not self._done:
            self._loop.call_soon_threadsafe(self._results.put_nowait, None)
            self._turn.acquire()

    def _run(self) -> None:
        self._turn.acquire()
        error: Exception | None = None
        try:
            self._decode()
        except ForkDied:
            error = _undecodable(TOO_COSTLY)
        except Exception as failure:
            error = failure
        if self._done:  # it was closed, and its last result may still be unread
            return
        self._done = True
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._results.put_nowait, error)

    def _decode(self) -> None:
        with contextlib.closing(FORKS.iterate(decode_container, FORK_MEMORY, self.read)) as frames:
            for blocks in frames:
                if self._done:
                    return
                self._blocks += blocks
                self._soundless = 0
                if sum(block.nbytes for block in self._blocks) > _BLOCK:
                    self._hand_over()


def decode_container(read: Callback) -> Iterator[list[Samples]]:
    """Yields the blocks of each frame, and runs FFmpeg in this process."""
    source, options = types.SimpleNamespace(read=read), SAFE_OPTIONS | _LOW_LATENCY | _UNSIZED
    converter, undecodable = av.AudioResampler("flt", rate=SAMPLE_RATE, threads=1), 0
    try:
        with av.open(source, "r", container_options=options, metadata_errors="ignore") as container:
            for packet in container.demux(container.streams.audio[0]):
                try:
                    frames, undecodable = packet.decode(), 0
                except av.FFmpegError:
                    frames, undecodable = [], undecodable + 1
                    if undecodable > _MAX_UNDECODABLE:
                        raise
                yield from (_converted(frame, converter) for frame in frames)
            yield list(map(_samples_of, converter.resample(None)))
    except (av.FFmpegError, IndexError):
        raise _undecodable(
            "It is not in a known container, such as WebM, Ogg or WAV, or it is damaged. "
            "Raw audio needs `encoding` and `sample_rate`."
        ) from None


def _converted(frame: av.AudioFrame, converter: av.AudioResampler) -> list[Samples]:
    check_rate(frame.rate)
    check_channels(frame.layout.nb_channels)
    frame.pts = None
    try:
        return list(map(_samples_of, converter.resample(frame)))
    except ValueError:
        raise _undecodable("Its rate or its channels change part of the way through.") from None


def _samples_of(frame: av.AudioFrame) -> Samples:
    return np.asarray(frame.to_ndarray(), np.float32).reshape(frame.samples, -1)


def _undecodable(reason: str) -> RequestError:
    return RequestError(f"The audio cannot be decoded. {reason}", code="invalid_audio")
