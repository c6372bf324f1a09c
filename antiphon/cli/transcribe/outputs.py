"""Which recordings a command reads, and where what it makes of them goes."""

import contextlib
import functools
import os
import shutil
import stat
import unicodedata
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

# Only for choosing among a folder's files. What a file holds is judged by its content.
_SUFFIXES = """
    3g2 3gp aac ac3 aif aifc aiff amr ape asf au avi awb caf dss flac flv m2ts m4a m4b m4v mka mkv
    mov mp2 mp3 mp4 mpeg mpg mpga mts mxf oga ogg ogv opus rf64 sph spx ts w64 wav wave weba webm
    wma wmv wv
"""
MEDIA_SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())


def find_recordings(paths: Sequence[Path]) -> tuple[dict[Path, Path], list[str]]:
    """Return each recording with its path from the folder that was named, and any problems."""
    found: dict[Path, tuple[Path, Path]] = {}
    problems: list[str] = []
    for path in paths:
        try:
            if path.is_dir():
                files = {file: file.relative_to(path) for file in _media_under(path, problems)}
            else:
                files = {path: Path(path.name)} if path.exists() else {}
        except OSError as error:
            problems.append(f"{path}: {error.strerror}")
            continue
        if not files:
            problems.append(f"{path}: {'holds no recordings' if path.is_dir() else 'not found'}")
        for file, relative in files.items():
            found.setdefault(file.parent.resolve() / file.name, (file, relative))
    return dict(found.values()), problems


def name_outputs(recordings: Mapping[Path, Path], folder: Path | None) -> dict[Path, Path]:
    """Return for each recording a path of its own, to which a format's suffix is added.

    `talk.wav` gives `talk`, or `talk.wav` beside a `talk.mp3`. Where names from several folders
    meet in `folder`, those folders are kept. Case does not count, as on some file systems.
    """
    stems_in = functools.cache(_stems_in)
    wanted = {}
    for file, relative in recordings.items():
        plain = (
            file.suffix.lower() in MEDIA_SUFFIXES and stems_in(file.parent)[_folded(file.stem)] < 2
        )
        place = folder / relative.parent if folder else file.parent
        wanted[file] = place / (file.stem if plain else file.name)

    claims = Counter(_folded(_real(path)) for path in wanted.values())
    clashing = [file for file, path in wanted.items() if claims[_folded(_real(path))] > 1]
    if folder and clashing:
        root = os.path.commonpath([file.parent.resolve() for file in clashing])
        for file in clashing:
            wanted[file] = folder / file.parent.resolve().relative_to(root) / wanted[file].name

    taken = {_folded(_real(file).with_suffix("")) for file in recordings if _is_output(file)}
    for file, path in wanted.items():
        number = 1
        while _folded(_real(wanted[file])) in taken:
            number += 1
            wanted[file] = path.with_name(f"{path.name}-{number}")
        taken.add(_folded(_real(wanted[file])))
    return wanted


def write_atomically(path: Path, text: str) -> None:
    """Write a file so that a reader sees all of it or none, even after a crash."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("x", encoding="utf-8", newline="") as file:
            with contextlib.suppress(OSError):  # a private file stays private
                shutil.copymode(path, partial)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _media_under(folder: Path, problems: list[str]) -> Iterator[Path]:
    def note(error: OSError) -> None:
        problems.append(f"{error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=note):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in filter(_is_media, (Path(parent, name) for name in sorted(names))):
            with contextlib.suppress(OSError):  # opening the file will report it
                if not stat.S_ISREG(file.stat().st_mode):  # a pipe could stall the run for ever
                    problems.append(f"{file}: not a regular file")
                    continue
            yield file


def _stems_in(folder: Path) -> Counter[str]:
    """Count the stems of all a folder's recordings, so that no name depends on a run's paths."""
    return Counter(_folded(file.stem) for file in folder.glob("*") if _is_media(file))


def _is_media(file: Path) -> bool:
    return file.suffix.lower() in MEDIA_SUFFIXES and not file.name.startswith(".")


def _is_output(file: Path) -> bool:
    """Return whether a recording is so misnamed that an output could replace it."""
    return file.suffix.lower() in (".txt", ".json", ".srt", ".vtt", ".rttm")


def _real(path: Path) -> Path:
    """Resolve a path. `Path.resolve` would raise for a link that leads to itself."""
    return Path(os.path.realpath(path))


def _folded(name: Path | str) -> str:
    return unicodedata.normalize("NFC", str(name)).casefold()
