"""Decodes any ordinary recording, judged by its content, into mono blocks at 16 kHz."""

import collections
import contextlib
import copy
import functools
import io
import itertools
import math
import wave
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import IO, Any, Protocol, Self, TypeVar

import av
import numpy as np
import numpy.typing as npt
from av.container import InputContainer

from antiphon.audio.headers import format_of, outgrows_wav_header, start_seconds, stated_seconds
from antiphon.audio.parts import FilePart, FileProxy, parts_of
from antiphon.audio.pcm import NO_SAMPLES, SAMPLE_RATE, Resampler, Samples
from antiphon.audio.tracks import TrackChoice, choose_tracks
from antiphon.errors import RequestError
from antiphon.isolation.fork_server import Callback, ForkDied, ForkServer

T = TypeVar("T")

BLOCK = 2**14  # samples: about a second
RATES = range(1_000, 1_000_001)  # Hz

# Containers that hold their own sound. Playlists and scripts, which name other files, are absent,
# and with no protocol allowed a reference inside one of these cannot be followed either.
SAFE_OPTIONS = {
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,dts,eac3,flac,flv,loas,matroska,"
    "mov,mp3,mpeg,mpegts,mxf,nistsphere,ogg,rm,tta,voc,w64,wav,wv",
    "protocol_whitelist": "none",
}
# Containers whose timestamps tell of real gaps in the sound.
_CLOCKED = {"asf", "flv", "matroska", "mov", "mpeg", "mpegts", "mxf"}
_DRIFT = 0.15  # seconds that the sound may fall behind the clock before silence makes them up
_RESTART = 1.0  # seconds by which a clock goes back where streams were joined
_MAX_GAPS = 3_600  # seconds in a file that states no length; more is taken for damage
_LOSS, _LOSS_SHARE = 0.5, 0.001  # seconds of sound, and its share, that a header may be wrong by
_MAX_CHANNELS = 16  # channels
_READ_AHEAD = 2**17  # bytes that a fork asks for at once
_OPPOSED = -0.5  # the correlation below which a channel counts as wired backwards


def _decode_silence() -> None:
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(bytes(BLOCK))
    collections.deque(AudioFile(file).decode())


# FFmpeg believes an index, so an MP4 of 2 kB can make it take gigabytes. It opens files in forks.
FORKS = ForkServer("FFmpeg", "import antiphon.audio.streams", 10.0, warm_up=_decode_silence)
FORK_MEMORY = 2**28  # bytes; a file's fork gets the file's size on top
TOO_COSTLY = "It is damaged: reading it fails, or takes far too much memory or time."


class Audio(Protocol):
    """A recording that is read a block at a time."""

    seconds: float | None  # an estimate, known by the first block

    def blocks(self) -> Generator[Samples, None, None]: ...

    def channels(self) -> Sequence["Audio"]:
        """Returns each channel as a recording. Two threads must not read them at once."""


class AudioArray:
    """Samples in memory: floats from -1 to 1 or integers, mono or with channels on either axis."""

    def __init__(self, samples: npt.ArrayLike, rate: int = SAMPLE_RATE) -> None:
        self._samples = np.asarray(samples)
        self._rate = rate
        if self._samples.ndim not in (1, 2) or self._samples.dtype.kind not in "fiu":
            raise RequestError("Audio must be an array of numbers with one or two dimensions.")
        if self._samples.ndim == 2 and 0 < len(self._samples) < self._samples.shape[1]:
            self._samples = self._samples.T
        check_rate(rate)
        self.seconds: float | None = len(self._samples) / rate

    def blocks(self) -> Generator[Samples, None, None]:
        resampler = Resampler(self._rate)
        for start in range(0, len(self._samples), BLOCK):
            yield resampler.push(to_mono(self._samples[start : start + BLOCK]))
        yield resampler.flush()

    def channels(self) -> list["AudioArray"]:
        columns = self._samples.T if self._samples.ndim == 2 else self._samples[None]
        check_channels(len(columns))
        return [AudioArray(column, self._rate) for column in columns] or [self]


class AudioFile:
    """The sound of a seekable file, at the times at which a player would play it."""

    def __init__(
        self,
        file: IO[bytes],
        max_seconds: float = math.inf,
        earlier_seconds: float = 0,
        *,
        track: TrackChoice = None,
        allow_damaged: bool = False,
    ) -> None:
        """`earlier_seconds` are those of a request's other files, which share the limit."""
        self._file = file
        self._limit, self._max_seconds = max_seconds, max_seconds - earlier_seconds
        self._track, self._allow_damaged = track, allow_damaged
        self._channel: int | None = None  # None mixes them
        self.seconds: float | None = None

    def channels(self) -> list["AudioFile"]:
        """Returns each channel as a recording, or each track if several are chosen."""
        [(tracks, count)] = self._in_fork(AudioFile._layout)
        check_channels(count)
        channels = [copy.copy(self) for _ in range(count)]
        for index, channel in enumerate(channels):
            if len(tracks) > 1:
                channel._track = tracks[index] + 1
            elif count > 1:
                channel._channel = index
        return channels

    def blocks(self) -> Generator[Samples, None, None]:
        with contextlib.closing(self._in_fork(AudioFile.decode)) as blocks:
            for self.seconds, block in blocks:
                yield block

    def _in_fork(self, method: Callable[[Self], Iterator[T]]) -> Generator[T, None, None]:
        def read(offset: int, count: int) -> bytes:
            self._file.seek(offset)
            return self._file.read(count)

        size, clone = self._file.seek(0, io.SEEK_END), copy.copy(self)
        del clone._file
        try:
            run = functools.partial(clone._run_on_proxy, method, size)
            yield from FORKS.iterate(run, FORK_MEMORY + size, read)
        except ForkDied:
            raise _unreadable(f"The file cannot be decoded. {TOO_COSTLY}") from None

    def _run_on_proxy(
        self, method: Callable[[Self], Iterator[T]], size: int, read: Callback
    ) -> Iterator[T]:
        self._file = io.BufferedReader(FileProxy(read, size), _READ_AHEAD)
        return method(self)

    def _layout(self) -> Iterator[tuple[list[int], int]]:
        """Yields the chosen tracks, and how many channels they make."""
        with _open(next(parts_of(self._file))) as container:
            tracks = choose_tracks(container, self._track)
            codec = container.streams.audio[tracks[0]].codec_context
            yield tracks, len(tracks) if len(tracks) > 1 else max(1, codec.channels if codec else 1)

    def decode(self) -> Iterator[tuple[float | None, Samples]]:
        """Yields each block with the estimate of `seconds`, and runs FFmpeg in this process."""
        samples = 0
        for number, part in enumerate(parts_of(self._file)):
            try:
                with _open(part) as container:
                    tracks = choose_tracks(container, self._track)
                    seconds = self._length(container, tracks[0])
            except RequestError as error:
                if not number or error.code != "invalid_audio":
                    raise
                self._check_loss(
                    f"what follows its first {samples / SAMPLE_RATE:.1f} s is unreadable"
                )
                continue
            total = seconds and samples / SAMPLE_RATE + seconds
            with contextlib.ExitStack() as stack:
                sounds = [self._decode(part.reopen(), track, seconds or 0) for track in tracks]
                for block in _mixed([stack.enter_context(contextlib.closing(s)) for s in sounds]):
                    samples += len(block)
                    self._check_length(samples / SAMPLE_RATE)
                    yield total, block
        if not samples:
            raise _unreadable("The file's sound track is empty or cannot be decoded.")

    def _length(self, container: InputContainer, track: int) -> float | None:
        """Returns the track's seconds, with the gaps in its timestamps if they are credible."""
        if 0 < (stated := (container.duration or 0) / av.time_base) <= self._max_seconds:
            return stated
        # A header may be missing or wrong, so only the packets can condemn a file.
        seconds = clock = 0.0
        for packet in _packets(container, track):
            tick = float(packet.time_base or 0)
            seconds += (packet.duration or 0) * tick
            self._check_length(seconds)
            if packet.pts is not None:
                clock = (packet.pts + (packet.duration or 0)) * tick - start_seconds(container)
        credible = seconds < clock <= min(seconds + _MAX_GAPS, self._max_seconds)
        return clock if credible and format_of(container) in _CLOCKED else seconds or None

    def _decode(self, part: FilePart, track: int, seconds: float) -> Generator[Samples, None, None]:
        with _open(part) as container:
            clock = start_seconds(container) if format_of(container) in _CLOCKED else None
            stream = container.streams.audio[track]  # in MPEG-TS, it may later turn into a picture
            undecodable: list[float] = []
            samples = 0
            decoded = _frames(container, track, undecodable)
            for gap, frames in _contiguous_runs(decoded, clock, seconds):
                sound = _convert(frames, self._channel)
                for block in itertools.chain(_silence(round(gap * SAMPLE_RATE)), sound):
                    samples += len(block)
                    yield block
            held = samples / SAMPLE_RATE
            stated = stated_seconds(part.reopen(), container, stream, held)
            # Tools that split a FLAC between frames leave the whole one's length in each piece.
            if format_of(container) == "flac" and not undecodable:
                stated = held
        if samples and stated - held > max(_LOSS, _LOSS_SHARE * stated):
            self._check_loss(f"it holds {held:.1f} s of the {stated:.1f} s that it states")
        if samples and sum(undecodable) > _LOSS:
            self._check_loss(f"{sum(undecodable):.1f} s of it cannot be decoded")

    def _check_loss(self, what: str) -> None:
        if not self._allow_damaged:
            raise RequestError(
                f"The file is cut short or damaged: {what}. To transcribe what there is, set "
                "allow_damaged (--allow-damaged).",
                code="damaged_audio",
                param="file",
            )

    def _check_length(self, seconds: float) -> None:
        if seconds > self._max_seconds:
            raise too_long(self._limit)


def too_long(limit: float) -> RequestError:
    message = f"The recording is longer than {limit:g} seconds, "
    message += "the limit set by --max-upload-seconds."
    return RequestError(message, status=413, code="audio_too_long", param="file")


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


def _open(part: FilePart) -> InputContainer:
    if not part.size:
        raise _unreadable("The file is empty.")
    options = SAFE_OPTIONS | {"ignore_length": str(int(outgrows_wav_header(part.reopen())))}
    try:
        container = av.open(part.reopen(), "r", container_options=options, metadata_errors="ignore")
    except av.FFmpegError:
        if part.reopen().read(8)[4:] == b"ftyp":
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


def _packets(container: InputContainer, track: int) -> Iterator["av.Packet[Any]"]:
    try:
        yield from container.demux(container.streams.audio[track])
    except MemoryError:  # the fork's limit must not pass for the end of the file
        raise
    except (av.FFmpegError, IndexError):  # the latter is for a stream that appears in mid-file
        pass


def _frames(
    container: InputContainer, track: int, undecodable: list[float]
) -> Iterator[av.AudioFrame]:
    """Yields a track's frames, and adds the seconds of each bad packet to `undecodable`."""
    for packet in _packets(container, track):
        try:
            yield from packet.decode()
        except av.FFmpegError:
            undecodable.append(float((packet.duration or 0) * (packet.time_base or 0)))


def _contiguous_runs(
    frames: Iterable[av.AudioFrame], clock: float | None, length: float
) -> Iterator[tuple[float, Iterator[av.AudioFrame]]]:
    """Yields runs of frames of one format, each with the seconds of silence that come before it.

    `clock` is the container's time at the start, if its timestamps mean anything.
    """
    played, gap, gaps = 0.0, 0.0, 0

    def run_of(frame: av.AudioFrame) -> tuple[Any, ...]:
        nonlocal clock, played, gap, gaps
        check_rate(frame.rate)
        if clock is not None and frame.time is not None:
            late = frame.time - clock - played
            if late < -_RESTART or frame.time - clock > length:  # a new clock, or damage
                clock += late
            elif late > _DRIFT:
                played, gap, gaps = played + late, late, gaps + 1
        played += frame.samples / frame.rate
        return gaps, frame.rate, frame.format.name, frame.layout.name

    for _, run in itertools.groupby(frames, run_of):
        silent, gap = gap, 0.0
        yield silent, run


def _mixed(sounds: Sequence[Iterator[Samples]]) -> Iterator[Samples]:
    held = dict.fromkeys(sounds, NO_SAMPLES)
    while True:
        for sound, samples in list(held.items()):
            while not len(samples) and (block := next(sound, None)) is not None:
                samples = block
            held[sound] = samples
        if not (held := {sound: samples for sound, samples in held.items() if len(samples)}):
            return
        count = min(map(len, held.values()))
        yield np.sum([samples[:count] for samples in held.values()], axis=0)
        held = {sound: samples[count:] for sound, samples in held.items()}


def _convert(frames: Iterable[av.AudioFrame], channel: int | None) -> Iterator[Samples]:
    converter = av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=BLOCK, threads=1)
    for frame in itertools.chain(frames, [None]):
        if frame is not None:
            frame.pts = None
        try:
            blocks = converter.resample(frame)
        except av.FFmpegError:
            raise _unreadable("The file's channel layout or sample format is unusable.") from None
        for block in blocks:
            samples = block.to_ndarray().reshape(block.samples, -1)
            if channel is not None:  # a file may lose channels part of the way through
                samples = samples[:, channel] if channel < samples.shape[1] else 0 * samples[:, 0]
            yield to_mono(samples)


def _silence(samples: int) -> Iterator[Samples]:
    for start in range(0, samples, BLOCK):
        yield np.zeros(min(BLOCK, samples - start), np.float32)


def check_rate(rate: int) -> None:
    if not RATES.start <= rate < RATES.stop:
        raise _unreadable(f"The sample rate must be from {RATES[0]} to {RATES[-1]} Hz, not {rate}.")


def check_channels(count: int) -> None:
    if count > _MAX_CHANNELS:
        message = f"The file has {count} channels, and at most {_MAX_CHANNELS} can be heard apart."
        raise RequestError(message, code="invalid_value", param="file")


def _unreadable(message: str) -> RequestError:
    return RequestError(message, code="invalid_audio", param="file")
