"""Any ordinary recording, judged by its content, as blocks of mono samples at 16 kHz."""

import contextlib
import io
import itertools
import math
import struct
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any, Protocol

import av
import numpy as np
import numpy.typing as npt
from av.container import InputContainer

from antiphon.audio.pcm import SAMPLE_RATE, Resampler, Samples
from antiphon.errors import RequestError

BLOCK = 2**14  # samples: about a second
RATES = range(1_000, 1_000_001)  # Hz

# Containers that hold their own sound. Playlists and scripts, which name other files, are absent,
# and with no protocol allowed a reference inside one of these cannot be followed either.
_SEALED = {
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,dts,eac3,flac,flv,loas,matroska,"
    "mov,mp3,mpeg,mpegts,mxf,nistsphere,ogg,rm,tta,voc,w64,wav,wv",
    "protocol_whitelist": "none",
}
_CLOCKED = {"mov", "matroska"}  # containers whose timestamps tell of real gaps in the sound
_JITTER = 0.5  # seconds by which a recorder's clock may jump while its sound goes on
_MOST_GAPS = 3_600  # seconds in a file that states no length; more is taken for damage
_CODEC_DELAY = SAMPLE_RATE // 10  # samples; a sound track that starts later than this is late
_OPPOSED = -0.5  # the correlation below which a channel counts as wired backwards
_WAV_CHUNKS = 64  # more than any recorder writes before the samples


class Audio(Protocol):
    """A recording that is read once, a block at a time."""

    seconds: float | None  # an estimate, known by the first block

    def blocks(self) -> Generator[Samples, None, None]: ...


class AudioArray:
    """Samples in memory: floats from -1 to 1 or integers, mono or with channels on either axis."""

    def __init__(self, samples: npt.ArrayLike, rate: int = SAMPLE_RATE) -> None:
        self._samples = np.asarray(samples)
        self._rate = rate
        if self._samples.ndim not in (1, 2) or self._samples.dtype.kind not in "fiu":
            raise RequestError("Audio must be an array of numbers with one or two dimensions.")
        if self._samples.ndim == 2 and 0 < len(self._samples) < self._samples.shape[1]:
            self._samples = self._samples.T
        _check_rate(rate)
        self.seconds: float | None = len(self._samples) / rate

    def blocks(self) -> Generator[Samples, None, None]:
        resampler = Resampler(self._rate)
        for start in range(0, len(self._samples), BLOCK):
            yield resampler.push(to_mono(self._samples[start : start + BLOCK]))
        yield resampler.flush()


class AudioFile:
    """The sound track of a seekable file. A damaged or truncated one gives what it holds."""

    def __init__(
        self, file: IO[bytes], max_seconds: float = math.inf, earlier_seconds: float = 0
    ) -> None:
        """`earlier_seconds` are those of a request's other files, which share the limit."""
        self._file = file
        self._limit, self._max_seconds = max_seconds, max_seconds - earlier_seconds
        self.seconds: float | None = None

    def blocks(self) -> Generator[Samples, None, None]:
        with self._open() as container:
            stated = (container.duration or 0) / av.time_base
            if 0 < stated <= self._max_seconds:
                self.seconds = stated
                yield from self._decode(container)
                return
            # A header may be missing or wrong, so only the packets can condemn a file.
            self.seconds = self._measure(container)
        with self._open() as container:
            yield from self._decode(container)

    def _open(self) -> InputContainer:
        size = self._file.seek(0, io.SEEK_END)
        if not size:
            raise _unreadable("The file is empty.")
        options = _SEALED | {"ignore_length": str(int(_outgrows_wav_header(self._file, size)))}
        self._file.seek(0)
        try:
            container = av.open(
                _Nameless(self._file), "r", container_options=options, metadata_errors="ignore"
            )
        except av.FFmpegError:
            self._file.seek(4)
            if self._file.read(4) == b"ftyp":
                raise _unreadable(
                    "The file is an MP4 without a readable index; it may have been cut short."
                ) from None
            raise _unreadable(
                "The file is not audio in a known format, such as wav, flac, mp3, ogg, webm or mp4."
            ) from None
        if not container.streams.audio:
            container.close()
            raise _unreadable("The file has no sound track.")
        return container

    def _measure(self, container: InputContainer) -> float | None:
        """The length of the sound, with the gaps that the clock tells of if they are credible."""
        seconds = clock = 0.0
        for packet in _packets(container):
            tick = float(packet.time_base or 0)
            seconds += (packet.duration or 0) * tick
            self._check_length(seconds)
            if packet.pts is not None:
                clock = (packet.pts + (packet.duration or 0)) * tick - _origin(container)
        credible = seconds < clock <= min(seconds + _MOST_GAPS, self._max_seconds)
        return clock if credible and _is_clocked(container) else seconds or None

    def _decode(self, container: InputContainer) -> Iterator[Samples]:
        origin, decoded = _origin(container), 0
        for start, frames in _unbroken(_frames(container), _is_clocked(container)):
            # A jump past the stated end is damage, not a gap.
            plausible = start is not None and start - origin <= (self.seconds or 0)
            gap = round((start - origin) * SAMPLE_RATE) - decoded if start and plausible else 0
            silence = _silence(gap if gap > _CODEC_DELAY else 0)
            for block in itertools.chain(silence, _convert(frames)):
                decoded += len(block)
                self._check_length(decoded / SAMPLE_RATE)
                yield block
        if not decoded:
            raise _unreadable("The file's sound track is empty or cannot be decoded.")

    def _check_length(self, seconds: float) -> None:
        if seconds > self._max_seconds:
            raise RequestError(
                f"The recording is longer than {self._limit:g} seconds, "
                "the limit set by --max-upload-seconds.",
                status=413,
                code="audio_too_long",
                param="file",
            )


def to_mono(samples: npt.NDArray[Any]) -> Samples:
    """Mix [samples] or [samples, channels] of any type, so that no channel cancels another."""
    if samples.dtype.kind in "iu":
        half = 2.0 ** (8 * samples.itemsize - 1)
        samples = samples / half - (samples.dtype.kind == "u")
    channels = np.nan_to_num(samples.astype(np.float32), posinf=0, neginf=0)
    if channels.ndim == 1 or channels.shape[1] == 1:
        return channels.reshape(-1)
    # einsum, because a matrix product would wake the BLAS threads and take the engine's cores.
    power = np.einsum("sc,sc->c", channels, channels)
    agreement = np.einsum("sc,s->c", channels, channels[:, power.argmax()])
    opposed = agreement < _OPPOSED * np.sqrt(power) * np.sqrt(power.max())
    weights = np.where(opposed == opposed[0], 1, -1) / len(power)
    return np.einsum("sc,c->s", channels, weights.astype(np.float32))


class _Nameless:
    """Hides a file's name, from which FFmpeg would guess the format."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.tell = file.read, file.tell
        self._file = file

    def seek(self, offset: int, whence: int) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, OverflowError, ValueError):  # a damaged index points anywhere
            return -1


def _outgrows_wav_header(file: IO[bytes], size: int) -> bool:
    """Whether samples go on past a WAV's stated end, as when its recorder was interrupted."""
    file.seek(0)
    if file.read(12)[:4] != b"RIFF":
        return False
    for _ in range(_WAV_CHUNKS):
        if len(header := file.read(8)) < 8:
            return False
        name, length = struct.unpack("<4sI", header)
        end = file.seek(length + length % 2, io.SEEK_CUR)
        if name == b"data":
            if len(following := file.read(8)) < 8 or following.startswith((b"ID3", b"TAG")):
                return False
            name, length = struct.unpack("<4sI", following)
            return not (name.strip(b" _").isalnum() and end + length <= size)
    return False


def _is_clocked(container: InputContainer) -> bool:
    return container.format.name.partition(",")[0] in _CLOCKED


def _origin(container: InputContainer) -> float:
    return (container.start_time or 0) / av.time_base


def _packets(container: InputContainer) -> Iterator["av.Packet[Any]"]:
    track = container.streams.best("audio") or container.streams.audio[0]
    # PyAV raises IndexError for a stream that first appears in mid-file.
    with contextlib.suppress(av.FFmpegError, IndexError):
        yield from container.demux(track)


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    for packet in _packets(container):
        with contextlib.suppress(av.FFmpegError):
            yield from packet.decode()


def _unbroken(
    frames: Iterable[av.AudioFrame], clocked: bool
) -> Iterator[tuple[float | None, Iterator[av.AudioFrame]]]:
    """Runs of frames of one format and with no gap, each with its start if the clock tells it."""
    start: float | None = None
    expected = -math.inf

    def run_of(frame: av.AudioFrame) -> tuple[Any, ...]:
        nonlocal start, expected
        _check_rate(frame.rate)
        if clocked and frame.time is not None:
            if frame.time > expected + _JITTER:
                start = frame.time
            expected = frame.time + frame.samples / frame.rate
        return start, frame.rate, frame.format.name, frame.layout.name

    return ((key[0], run) for key, run in itertools.groupby(frames, run_of))


def _convert(frames: Iterable[av.AudioFrame]) -> Iterator[Samples]:
    converter = av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=BLOCK)
    for frame in itertools.chain(frames, [None]):
        if frame is not None:
            frame.pts = None
        try:
            blocks = converter.resample(frame)
        except av.FFmpegError:
            raise _unreadable("The file's channel layout or sample format is unusable.") from None
        for block in blocks:
            yield to_mono(block.to_ndarray().reshape(block.samples, -1))


def _silence(samples: int) -> Iterator[Samples]:
    for start in range(0, samples, BLOCK):
        yield np.zeros(min(BLOCK, samples - start), np.float32)


def _check_rate(rate: int) -> None:
    if not RATES.start <= rate < RATES.stop:
        raise _unreadable(f"The sample rate must be from {RATES[0]} to {RATES[-1]} Hz, not {rate}.")


def _unreadable(message: str) -> RequestError:
    return RequestError(message, code="invalid_audio", param="file")
