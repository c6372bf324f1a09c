"""Where a recording's outputs go, given what is there already. No other work is ever replaced."""

import contextlib
import itertools
import json
from collections.abc import Callable, Mapping
from pathlib import Path

from antiphon.cli.transcribe.ledger import Ledger, Origin
from antiphon.errors import RequestError
from antiphon.models.files.provenance import first_difference

FORMATS = ("txt", "json", "srt", "vtt", "rttm")
_RUN = 6  # letters in a row by which two texts are compared
_SHARED = 0.7  # of such runs, in a transcript of the same recording


def missing_outputs(
    stem: Path,
    origins: Mapping[str, Origin],
    ledger: Ledger,
    text: Callable[[], str],
    *,
    overwrite: bool,
) -> dict[str, Path]:
    """Return the path of each format still to be written: `stem`, or `stem-2` if that is taken.

    A file of which there is no record is this recording's if it has the recording's `text`.
    """

    def is_own(format: str, path: Path, first: bool) -> bool:
        if known := ledger.origin_of(path):
            replaced = overwrite and known.place == origins[format].place
            return replaced or known.recording == origins[format].recording
        return (overwrite and first) or _holds(path, text())

    for number in itertools.count(1):
        name = stem.name if number == 1 else f"{stem.name}-{number}"
        outputs = {format: stem.with_name(f"{name}.{format}") for format in origins}
        there = {format: path for format, path in outputs.items() if path.exists()}
        siblings = [stem.with_name(f"{name}.{format}") for format in FORMATS - origins.keys()]
        recorded = [ledger.origin_of(path) for path in siblings if path.exists()]
        mine = next(iter(origins.values()))
        taken = any(r and r.recording != mine.recording and r.place != mine.place for r in recorded)
        if not taken and all(is_own(format, path, number == 1) for format, path in there.items()):
            break
    if overwrite:
        return outputs
    for format, path in there.items():
        if not (known := ledger.origin_of(path)):
            ledger.record(path, origins[format])
        elif flag := first_difference(known.settings, origins[format].settings):
            message = f"{path} was made with another {flag}; --overwrite replaces it."
            raise RequestError(message, param="file")
    return {format: path for format, path in outputs.items() if format not in there}


def _holds(path: Path, text: str) -> bool:
    def runs(words: str) -> set[str]:
        letters = "".join(filter(str.isalpha, words)).casefold()
        return {letters[at : at + _RUN] for at in range(max(1, len(letters) - _RUN + 1))}

    content = path.read_text("utf-8-sig", "replace").removeprefix("WEBVTT")
    with contextlib.suppress(KeyError, TypeError, ValueError):
        content = str(json.loads(content)["text"])
    wanted, found = runs(text), runs(content)
    return len(wanted & found) >= _SHARED * max(len(wanted), len(found))
