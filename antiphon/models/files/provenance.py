"""Fingerprints what a result was made with, to tell later whether it would be made the same."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

_SAMPLES, _SAMPLE_BYTES = 64, 4096  # a model's file is too large to read whole
_MODEL_FILES = (".json", ".jinja", ".model", ".safetensors")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(file: IO[bytes]) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()[:32]  # type: ignore[call-overload]


def identity(name: str | None) -> Any:
    """Returns a model's or template's name, or a hash of its files, as those can change."""
    try:
        path = Path(name or "").expanduser()
        if name and path.is_dir():
            return [
                _sampled(file) for file in sorted(path.iterdir()) if file.suffix in _MODEL_FILES
            ]
        return _sampled(path) if path.is_file() else name
    except (OSError, RuntimeError, ValueError):  # it is no path
        return name


def identities(names: Sequence[str]) -> Any:
    """Returns the identity of one or more models that work together."""
    return identity(names[0]) if len(names) == 1 else list(map(identity, names))


def digests(settings: Mapping[str, Any]) -> dict[str, str]:
    """Hashes each setting apart, so that a difference can be named and a prompt stays private."""
    return {name: digest(value)[:8] for name, value in settings.items()}


def first_difference(old: Mapping[str, str], new: Mapping[str, str]) -> str | None:
    """Returns the first flag that differs. One that only a later version knows does not count.

    A flag that stands for several settings has each under the name `flag:detail`.
    """
    names = (name.partition(":")[0] for name in new if old.get(name, new[name]) != new[name])
    return next((f"--{name.replace('_', '-')}" for name in names), None)


def _sampled(path: Path) -> str:
    size, hasher = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
            file.seek(start)
            hasher.update(file.read(_SAMPLE_BYTES))
    return f"{size} {hasher.hexdigest()}"
