"""A batch's output file, which is also the record of what is done."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from antiphon.errors import StartupError

_OPENING = b'{"id": "batch_req_'


def resume(path: Path, wanted: Mapping[str, Any]) -> set[str]:
    """The ids that need no run. `wanted` has the custom_id of each request, by its id.

    Failures, results of requests since edited, and a line that a crash cut short are dropped, to
    be written again. Results of requests that are no longer in the batch stay.
    """
    if not path.is_file():
        return set()
    path = path.resolve()
    custom_ids, done = set(wanted.values()), set()
    with path.open("rb") as old, tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as new:
        try:
            for number, line in enumerate(old, 1):
                result = _result(line, f"{path}:{number}")
                if result is None or result["id"] in done:
                    continue
                is_current = result["id"] in wanted
                if result["error"] is None and (
                    is_current or result["custom_id"] not in custom_ids
                ):
                    new.write(line.strip() + b"\n")
                    done.add(result["id"])
            new.flush()
            os.fsync(new.fileno())
            shutil.copymode(path, new.name)
            Path(new.name).replace(path)
        finally:
            Path(new.name).unlink(missing_ok=True)
    return done & wanted.keys()


def encode(id: str, custom_id: Any, status: int, body: Any, error: Any = None) -> bytes:
    response = {"status_code": status, "request_id": id, "body": body}
    result = {"id": id, "custom_id": custom_id, "response": response, "error": error}
    return json.dumps(result).encode() + b"\n"


def _result(line: bytes, place: str) -> dict[str, Any] | None:
    """None for a blank or unfinished line."""
    line = line.removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\n\0")
    try:
        match json.loads(line):
            case {"id": str(), "custom_id": str() | int() | None, "error": _} as result:
                return result
    except ValueError:
        if _OPENING.startswith(line[: len(_OPENING)]):
            return None
    raise StartupError(f"{place} is not a batch's result, so the file is left alone; change -o")
