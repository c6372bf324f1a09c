"""Reads a file's length from its header, where that can be believed."""

import io
import re
import struct
from typing import NamedTuple

import av
from av.container import InputContainer

from antiphon.audio.parts import FilePart

_WAV_CHUNKS = 64  # more than any recorder writes before the samples
_HEAD = 2**13  # bytes
# Recorders that cannot know the size write one of about 2 or 4 GiB, or the greatest.
_UNKNOWN_SIZES = (range(0x7F00_0000, 0x8010_0000), range(0xFFF0_0000, 2**32), range(2**62, 2**64))
_UNKNOWN_SAMPLES = 2**28  # a FLAC that was made from such a file states at least this many
# Where a header gives the size of the file, near enough, and in what form.
_SIZE_FIELDS = [
    (re.compile(pattern, re.DOTALL), layout)
    for pattern, layout in (
        (rb"RIFF(....)AVI ", "<I"),
        (rb"RF64.{16}(.{8})", "<Q"),
        (rb"riff.{12}(.{8})", "<Q"),
        (rb"FORM(....)AIF", ">I"),
        (rb"\.snd....(....)", ">I"),
        (rb"caff.*?data(.{8})", ">Q"),
        (rb"FLV\x01.*?filesize\0(.{8})", ">d"),
        (rb"0&\xb2u.*?\xa1\xdc\xab\x8cG\xa9\xcf\x11.{32}(.{8})", "<Q"),  # ASF
        (rb"\xff.{3,36}?(?:Xing|Info)\0\0\0\x0f....(....)", ">I"),  # MP3
    )
]


class _WavData(NamedTuple):
    start: int
    size: int


def format_of(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def start_seconds(container: InputContainer) -> float:
    return (container.start_time or 0) / av.time_base


def stated_seconds(
    part: FilePart, container: InputContainer, stream: av.AudioStream, held: float
) -> float:
    """Returns the stated length of a track that decoded to `held` seconds, or 0 if it has none."""
    kind = format_of(container)
    if kind == "matroska":
        if clock := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
            end = 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])
            return end - start_seconds(container)
        alone = len(container.streams) == 1
        return ((container.duration or 0) - (container.start_time or 0)) / av.time_base * alone
    if kind in ("flac", "mov", "wv"):
        is_known = kind != "flac" or (stream.duration or 0) < _UNKNOWN_SAMPLES
        return float((stream.duration or 0) * (stream.time_base or 0)) * is_known
    # For the others FFmpeg goes by the bytes that are there.
    size = int(_stated_size(part))
    return 0.0 if any(size in sizes for sizes in _UNKNOWN_SIZES) else held * size / part.size


def _stated_size(part: FilePart) -> float:
    if data := _wav_data(part.reopen()):
        return data.size
    tag, skipped = part.read(10), 0
    if tag.startswith(b"ID3"):
        skipped = 10 + sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1]))
    part.seek(skipped)
    head = part.read(_HEAD)
    for pattern, layout in _SIZE_FIELDS:
        if (field := pattern.match(head)) and (size := struct.unpack(layout, field[1])[0]) < 2**64:
            return max(0.0, size + skipped)
    return 0


def outgrows_wav_header(part: FilePart) -> bool:
    """Returns whether samples go on past a WAV's stated end, as after an interrupted recording."""
    if not (data := _wav_data(part)):
        return False
    end = part.seek(data.start + data.size + data.size % 2)
    if len(following := part.read(8)) < 8 or following.startswith((b"ID3", b"TAG")):
        return False
    name, size = struct.unpack("<4sI", following)
    return not (name.strip(b" _").isalnum() and end + size <= part.size)


def is_empty_wav(part: FilePart) -> bool:
    """Returns whether it is a WAV that neither holds samples nor states that it should."""
    if not (data := _wav_data(part.reopen())):
        return False
    if any(data.size in sizes for sizes in _UNKNOWN_SIZES):
        return data.start == part.size
    return not data.size and not outgrows_wav_header(part.reopen())


def _wav_data(part: FilePart) -> _WavData | None:
    if part.read(12)[:4] != b"RIFF":
        return None
    for _ in range(_WAV_CHUNKS):
        if len(header := part.read(8)) < 8:
            break
        name, size = struct.unpack("<4sI", header)
        if name == b"data":
            return _WavData(part.tell(), size)
        part.seek(size + size % 2, io.SEEK_CUR)
    return None
