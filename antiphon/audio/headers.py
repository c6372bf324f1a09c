"""What a file's header says of its length, where that can be believed."""

import io
import re
import struct
from typing import NamedTuple

import av
from av.container import InputContainer

from antiphon.audio.parts import Part

_WAV_CHUNKS = 64  # more than any recorder writes before the samples
# Recorders that cannot know the size write one of about 2 or 4 GiB.
_UNKNOWN_SIZES = (range(0x7FF0_0000, 0x8010_0000), range(0xFFF0_0000, 2**32))


class _WavData(NamedTuple):
    start: int
    size: int
    bytes_a_second: int


def promised_seconds(part: Part, container: InputContainer, track: int) -> float:
    """Of this sound track; 0 if the file was written with no length, or FFmpeg only guesses one."""
    stream, kind = container.streams.audio[track], container.format.name.partition(",")[0]
    if kind == "wav" and (data := _wav_data(part)):
        is_known = data.bytes_a_second and not any(data.size in sizes for sizes in _UNKNOWN_SIZES)
        is_cut = data.start + data.size > part.size
        return data.size / data.bytes_a_second if is_known and is_cut else 0.0
    if kind == "matroska":
        if clock := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
            end = 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])
            return end - (container.start_time or 0) / av.time_base
        alone = len(container.streams) == 1
        return ((container.duration or 0) - (container.start_time or 0)) / av.time_base * alone
    if kind in ("aiff", "caf", "flac", "mov") or (kind == "mp3" and _counts_its_frames(part)):
        return float((stream.duration or 0) * (stream.time_base or 0))
    return 0.0


def outgrows_wav_header(part: Part) -> bool:
    """Whether samples go on past a WAV's stated end, as when its recorder was interrupted."""
    if not (data := _wav_data(part)):
        return False
    end = part.seek(data.start + data.size + data.size % 2)
    if len(following := part.read(8)) < 8 or following.startswith((b"ID3", b"TAG")):
        return False
    name, size = struct.unpack("<4sI", following)
    return not (name.strip(b" _").isalnum() and end + size <= part.size)


def _counts_its_frames(mp3: Part) -> bool:
    """Whether its first frame is a header. Without one, FFmpeg guesses from the bit rate."""
    if (tag := mp3.read(10)).startswith(b"ID3"):
        mp3.seek(sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1])), io.SEEK_CUR)
    return bool(re.search(rb"(Xing|Info)\0\0\0\x0f|VBRI", mp3.read(64)))


def _wav_data(part: Part) -> _WavData | None:
    if part.read(12)[:4] != b"RIFF":
        return None
    bytes_a_second = 0
    for _ in range(_WAV_CHUNKS):
        if len(header := part.read(8)) < 8:
            break
        name, size = struct.unpack("<4sI", header)
        if name == b"data":
            return _WavData(part.tell(), size, bytes_a_second)
        end = part.tell() + size + size % 2
        if name == b"fmt ":
            bytes_a_second = int.from_bytes(part.read(12)[8:], "little")
        part.seek(end, io.SEEK_SET)
    return None
