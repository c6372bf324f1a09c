"""Splits files that were joined end to end, of which FFmpeg would silently read only the first."""

import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

# How each kind of file opens, in enough bytes that sound does not spell it by chance.
_SIGNATURES = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb"OggS\0\x02\0{8}",
        rb"(RIFF|RF64)....(WAVE|AVI )(?=[\w ]{4})",
        rb"riff\.\x91\xcf\x11\xa5\xd6",
        rb"FORM....AIF[FC]",
        rb"caff\0\x01\0\0desc",
        rb"\.snd\0\0\0.{5}\0\0\0",
        rb"FLV\x01.\0\0\0\x09",
        rb"0&\xb2u\x8ef\xcf\x11\xa6\xd9",  # ASF
        rb"wvpk.{12}\0\0\0\0.{5}[\x08-\x0f\x18-\x1f]",  # the first block of the first channel
        rb"fLaC[\0\x80]\0\0\x22",
        rb"\x1aE\xdf\xa3.{1,40}?\x42\x82.{1,8}?(webm|matroska)",
        rb"\0\0\0.ftyp(?=[\w ]{4})",
    )
]
_MAX_SIGNATURE, _SCANNED = 64, 2**20  # bytes
_OGG_HEADS = 2**12  # bytes that hold the first pages of all of one file's tracks


class FilePart:
    """A range of a file, with a position of its own and no name for FFmpeg to guess by."""

    def __init__(self, file: IO[bytes], start: int, end: int) -> None:
        self.size = end - start
        self._file, self._start, self._position = file, start, 0

    def reopen(self) -> "FilePart":
        return FilePart(self._file, self._start, self._start + self.size)

    def read(self, count: int) -> bytes:
        if self._position >= self.size:
            return b""
        self._file.seek(self._start + self._position)
        data = self._file.read(min(count, self.size - self._position))
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if not 0 <= position < 2**63:  # a damaged index points anywhere
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position


class FileProxy(io.RawIOBase):
    """Stands for a file of another process, which `read(offset, count)` reads."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def readinto(self, buffer: Any) -> int:
        data = self._read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position


def parts_of(file: IO[bytes]) -> Iterator[FilePart]:
    size = file.seek(0, io.SEEK_END)
    for start, end in itertools.pairwise(
        itertools.chain([0], _boundaries(FilePart(file, 0, size)), [size])
    ):
        yield FilePart(file, start, end)


def _boundaries(whole: FilePart) -> Iterator[int]:
    head = whole.read(_MAX_SIGNATURE)
    if not (signature := next((each for each in _SIGNATURES if each.match(head)), None)):
        return
    last = 0
    for offset in range(0, whole.size, _SCANNED):
        whole.seek(offset)
        for match in signature.finditer(whole.read(_SCANNED + _MAX_SIGNATURE)):
            if (start := offset + match.start()) > last:
                whole.seek(last)
                # Each track of an Ogg file has an opening page, and they come in a row.
                another_track = (
                    start - last < _OGG_HEADS and whole.read(start - last).count(b"OggS") == 1
                )
                if not another_track:
                    yield start
                last = start
