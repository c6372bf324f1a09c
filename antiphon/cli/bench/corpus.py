"""Recordings with their reference texts, from a manifest or a LibriSpeech folder."""

import json
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import soundfile
import soxr

from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.errors import AntiphonError


@dataclass(frozen=True)
class Recording:
    path: Path
    text: str | None = None
    language: str | None = None
    kind: str | None = None
    chapter: str | None = None  # set when the clips of this chapter join to the whole of it

    @property
    def seconds(self) -> float:
        return len(self.samples()) / SAMPLE_RATE

    def samples(self, rate: int = SAMPLE_RATE) -> Samples:
        try:
            samples, native = soundfile.read(self.path, dtype="float32", always_2d=True)
        except soundfile.SoundFileError as error:
            raise AntiphonError(f"cannot read {self.path}: {error}") from None
        return soxr.resample(samples.mean(axis=1), native, rate)


def read_corpus(path: Path) -> list[Recording]:
    """Read a manifest, a folder with a manifest.jsonl, or a folder of LibriSpeech."""
    manifest = path / "manifest.jsonl" if path.is_dir() else path
    if manifest.is_file():
        lines = enumerate(_lines(manifest), 1)
        return [_entry(manifest, number, line) for number, line in lines if line.strip()]
    recordings = [
        Recording(listing.with_name(f"{name}.flac"), text, "en")
        for listing in sorted(path.rglob("*.trans.txt"))
        for name, _, text in (line.partition(" ") for line in _lines(listing) if line.strip())
    ]
    if not recordings:
        raise AntiphonError(f"{path} is neither a manifest nor a folder of LibriSpeech")
    return recordings


def _lines(path: Path) -> list[str]:
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data)).split("\n")
    except UnicodeDecodeError:
        raise AntiphonError(f"{path} is not text in UTF-8 or UTF-16") from None


def _entry(manifest: Path, number: int, line: str) -> Recording:
    try:
        entry = json.loads(line)
        # Some systems store an accent apart from its letter.
        names = [entry["path"], *(unicodedata.normalize(f, entry["path"]) for f in ("NFC", "NFD"))]
    except (ValueError, KeyError, TypeError):
        raise AntiphonError(
            f'line {number} of {manifest} is no JSON object with a "path"'
        ) from None
    paths = [manifest.parent / name for name in names]
    if not (path := next(filter(Path.is_file, paths), None)):
        raise AntiphonError(f"line {number} of {manifest} names {paths[0]}, which is not there")
    chapter = entry.get("chapter") if entry.get("whole_chapter") else None
    return Recording(path, entry.get("text"), entry.get("language"), entry.get("kind"), chapter)
