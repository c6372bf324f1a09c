"""A batch's output file, which is also the record of what is done.

Results are only ever appended. What they replace is taken out afterwards, so no success goes before
its replacement is on the disk.
"""

import contextlib
import fcntl
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from antiphon.errors import StartupError

VERSION = 2  # version 1 had no `made_with`, and is read as it is

_OPENING = b'{"id": "batch_req_'


class Entry(NamedTuple):
    """What a rerun needs to know of a result."""

    id: str
    custom_id: str | int | None
    succeeded: bool
    ours: bool  # another program's results are never touched
    settings: dict[str, str]
    recording: str | None
    model: str | None  # as its body names it


class Journal:
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path, self._file = path, file
        self.entries = [entry for _, entry in self._read()] if path.is_file() else []
        self._earlier = len(self.entries)
        self._separator = b"\n" if _ends_within_a_line(path) else b""

    def append(self, line: bytes) -> None:
        self._file.write(self._separator + line)
        self._file.flush()
        self._separator = b""

    def tidy(self, *, finished: bool) -> None:
        """Leave each request its last success, and a failure only if it came later.

        Once a run has `finished`, earlier runs' failures go too: it has tried all that still count.
        """
        if not self._path.is_file():
            return
        entries = [entry for _, entry in self._read()]
        last = {e.custom_id: at for at, e in enumerate(entries) if e.ours and e.succeeded}
        tried = {entry.id: at for at, entry in enumerate(entries)}

        def stays(at: int, entry: Entry) -> bool:
            if not entry.ours:
                return True
            if entry.succeeded:
                return at == last[entry.custom_id]
            return at >= self._earlier if finished else at == tried[entry.id]

        with self._path.open("rb") as old:
            if sum(map(stays, range(len(entries)), entries)) == sum(1 for _ in old):
                return
        path = self._path.resolve()
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as new:
            try:
                new.writelines(line for at, (line, e) in enumerate(self._read()) if stays(at, e))
                new.flush()
                os.fsync(new.fileno())
                shutil.copymode(path, new.name)
                Path(new.name).replace(path)
            finally:
                Path(new.name).unlink(missing_ok=True)

    def _read(self) -> Iterator[tuple[bytes, Entry]]:
        with self._path.open("rb") as file:
            for number, line in enumerate(file, 1):
                line = line.removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\n\0")
                if entry := _entry(line, f"{self._path}:{number}"):
                    yield line + b"\n", entry


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Journal]:
    """Open the output file under a lock. A pipe or a terminal is only written to."""
    with path.open("ab") as file:
        if path.is_file():
            if os.path.samestat(os.fstat(2), path.stat()):
                raise StartupError(f"the log would overwrite the results in {path}; drop 2>&1")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    raise BlockingIOError  # the other run has just tidied it
            except BlockingIOError:
                raise StartupError(f"another run is writing to {path}") from None
        yield Journal(path, file)


def encode(
    id: str, custom_id: Any, made_with: dict[str, Any], status: int, body: Any, error: Any = None
) -> bytes:
    response = {"status_code": status, "request_id": id, "body": body}
    result = {"id": id, "custom_id": custom_id, "response": response, "error": error}
    return json.dumps(result | {"made_with": {"version": VERSION, **made_with}}).encode() + b"\n"


def _ends_within_a_line(path: Path) -> bool:
    if not (path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"


def _entry(line: bytes, place: str) -> Entry | None:
    """Parse a result, or return None for a blank or unfinished line."""
    try:
        match json.loads(line):
            case {
                "id": str(id),
                "custom_id": str() | int() | None as name,
                "error": error,
            } as result:
                response, made_with = (
                    _object(result.get("response")),
                    _object(result.get("made_with")),
                )
                ours = response.get("request_id") == id and re.fullmatch(r"batch_req_\w{32}", id)
                settings, recording = _object(made_with.get("settings")), made_with.get("recording")
                model = _object(response.get("body")).get("model")
                return Entry(id, name, error is None, bool(ours), settings, recording, model)
    except ValueError:
        if _OPENING.startswith(line[: len(_OPENING)]):
            return None
    raise StartupError(f"{place} is not a batch's result, so the file is left alone; change -o")


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
