"""Reads a batch's requests, however the file was saved."""

import hashlib
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any
from urllib.parse import urlsplit

# What editors, `cat` and `copy` leave around a line: white space, byte-order marks, end marks.
_PADDING = " \t\n\r\f\xa0\u200b\ufeff\x00\x1a"


@dataclass(frozen=True, slots=True)
class Line:
    """One request, or with a `problem` a line that cannot be one."""

    number: int
    custom_id: str | int | None = None
    path: str = ""
    body: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None

    @property
    def id(self) -> str:
        """A hash of the request, by which a rerun tells a line that is done from a changed one."""
        content = [self.custom_id, self.path, self.body, self.problem and self.number]
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
        return f"batch_req_{digest.hexdigest()[:32]}"


def read_lines(file: IO[bytes]) -> Iterator[Line]:
    """Yield the lines of a file in UTF-8, UTF-16 or UTF-32, from its start."""
    file.seek(0)
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    text = io.TextIOWrapper(file, encoding, errors)
    seen: dict[str | int | None, int] = {}
    try:
        for number, content in enumerate(text, 1):
            if not (content := content.strip(_PADDING)):
                continue
            line = _parse(number, content)
            if not line.problem and (first := seen.setdefault(line.custom_id, number)) != number:
                line = Line(number, line.custom_id, problem=f"line {first} has this custom_id too")
            yield line
    finally:
        if not file.closed:
            text.detach()


def _parse(number: int, content: str) -> Line:
    try:
        request = json.loads(content)
    except (ValueError, RecursionError) as error:
        cause = (
            f"{error.msg}: column {error.colno}"
            if isinstance(error, json.JSONDecodeError)
            else error
        )
        return Line(number, problem=f"it is not one JSON object ({cause})")
    if not isinstance(request, dict):
        return Line(number, problem="it is not a JSON object; put each request on its own line")
    custom_id = request.get("custom_id")
    if type(custom_id) not in (str, int) or custom_id == "":
        return Line(number, problem="it needs a custom_id, which is a string")
    url, body = request.get("url"), request.get("body")
    try:
        content.encode()
        if str(request.get("method") or "POST").strip().upper() != "POST":
            raise ValueError("method must be POST")
        if not isinstance(url, str) or not isinstance(body, dict):
            raise ValueError("it needs a url, which is a string, and a body, which is an object")
        return Line(number, custom_id, "/" + urlsplit(url.strip()).path.strip("/"), body)
    except UnicodeError:
        return Line(number, custom_id, problem="it is not UTF-8; save the file in that encoding")
    except ValueError as error:
        return Line(number, custom_id, problem=str(error))
