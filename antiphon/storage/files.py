"""The files of records. These functions block."""

import contextlib
import errno
import os
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from antiphon.errors import RequestError

FILE_OVERHEAD = 4096  # bytes that a file takes beyond its content
_READ_BYTES = 2**16


class StorageFull(RequestError):
    """The folder or its disk takes no more for now. Nothing that was stored is lost."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Try again later.", status=503, code="storage_full")


class FileDraft:
    """A file that gets its name once it is whole and durable."""

    def __init__(self, path: Path, spare: int) -> None:
        """`spare` bytes of the disk must stay free."""
        self._path, self._draft, self._spare = path, path.with_name(f"{path.name}.part"), spare
        self._file: IO[bytes] | None = None
        self.replaced: int | None = None  # once it has its name, the bytes of the file that had it

    def append(self, chunk: bytes, is_last: bool) -> None:
        if not self._file:
            self._path.parent.mkdir(0o700, exist_ok=True)
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            self._file = os.fdopen(os.open(self._draft, flags, 0o600), "wb")
        if self._spare:
            check_disk(self._draft, len(chunk) + self._spare)
        self._file.write(chunk)
        if is_last:
            self._file.flush()
            os.fsync(self._file.fileno())
            self._file.close()
            self._publish()

    def discard(self) -> None:
        with contextlib.suppress(OSError):  # closing writes what is left, which may not fit
            if self._file:
                self._file.close()
        self._draft.unlink(missing_ok=True)

    def _publish(self) -> None:
        replaced = self._path.stat().st_size + FILE_OVERHEAD if self._path.exists() else 0
        self._draft.replace(self._path)
        self.replaced = replaced
        for folder in self._path.parents[:2]:
            sync(folder)


def read_file(path: Path) -> bytes:
    """Read with few system calls, since a thread has to wait for the GIL after each."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        chunks = [os.read(descriptor, _READ_BYTES)]
        while len(chunks[-1]) == _READ_BYTES:
            chunks.append(os.read(descriptor, _READ_BYTES))
        return b"".join(chunks)
    finally:
        os.close(descriptor)


def sync(path: Path) -> None:
    """Make a file's content durable, or the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_disk(path: Path, size: int) -> None:
    if size > shutil.disk_usage(path).free:
        raise StorageFull("The disk of --data-dir is full.")


@contextlib.contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        if isinstance(error, OSError) and error.errno not in errno.errorcode:
            raise  # the content's source has timed out
        cause = getattr(error, "strerror", error)
        raise StorageFull(f"--data-dir cannot be written: {cause}.") from None


def folder_size(folder: Path) -> int:
    with contextlib.suppress(FileNotFoundError):
        whole = (path for path in folder.iterdir() if path.suffix != ".part")
        return sum(path.stat().st_size + FILE_OVERHEAD for path in whole)
    return 0


def remove_folder(folder: Path) -> int:
    size = folder_size(folder)
    shutil.rmtree(folder, ignore_errors=True)
    return size
