"""The file of names and voice prints by which a speaker keeps one name across recordings.

People edit it, so it is read anew for each use, and lines are only ever added to it.
"""

import dataclasses
import json
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from antiphon.asr.segments import Segment, TimedWord, Transcript
from antiphon.cli.transcribe.outputs import MEDIA_SUFFIXES, write_atomically
from antiphon.config.transcription import MAX_NAMES, SPEAKER_NAME_RULE, is_speaker_name
from antiphon.diarize.prints import PREFIX, VoicePrint
from antiphon.errors import StartupError

VERSION = 1

_TITLE = "# Antiphon speakers file version"
_HEADING = f"{_TITLE} {VERSION}\n# Each line has a name and then a voice print. Edit the names.\n"
_SEPARATORS = " \t\xa0,;:=|"  # people and spreadsheets put any of these after a name
_LINE = re.compile(rf'(.*?)"?({re.escape(PREFIX)}v[\w.-]*)')
_MIN_SPEECH = 3.0  # seconds; a print of less would name others wrongly in every later recording

Speakers = list[tuple[str, str]]  # each line's name and print


class SpeakersFile:
    def __init__(self, path: Path) -> None:
        """Creates the file if there is none, so that a bad path or a bad line fails early."""
        self._path = path.expanduser().resolve()
        if not self._text().strip():
            self._write(_HEADING)
        self.speakers()

    def speakers(self) -> Speakers:
        found: Speakers = []
        for number, line in enumerate(self._text().splitlines(), 1):
            try:
                found += filter(None, [_speaker_in(line)])
            except ValueError as error:
                raise StartupError(f"{self._path}, line {number}: {error}") from None
        return found

    def enroll(
        self, transcript: Transcript, used: Speakers, sampled: Collection[str], recording: Path
    ) -> Transcript:
        """Adds the voices that the file lacks, and returns the transcript with their new names.

        The transcript was made with the lines in `used` and with samples of the `sampled` names.
        """
        names, lines = [name for name, _ in self.speakers()], ""
        listed = {name for name, _ in used}
        numbers = (re.fullmatch(r"Speaker (\d{1,9})", name) for name in [*names, *listed, *sampled])
        number = max([len(names), *(int(match[1]) for match in numbers if match)])
        note = " ".join(recording.name.encode(errors="replace").decode().split())
        renamed: dict[str, str] = {}
        for label, text in transcript.voice_prints.items():
            if label in listed or VoicePrint.decode(text).voice.seconds < _MIN_SPEECH:
                continue
            if len(sampled) + len(names) + len(renamed) >= MAX_NAMES:
                print(f"antiphon: {self._path} is full, so new voices get letters", file=sys.stderr)
                break
            number += 1
            renamed[label] = label if label in sampled else f"Speaker {number}"
            lines += f"{_quoted(renamed[label])}\t{text}\t{note}\n"
        if lines:
            before = self._text().rstrip("\r\n")
            newline = "\r\n" if "\r\n" in before else "\n"
            self._write(before + f"\n{lines}".replace("\n", newline))
        return _relabelled(transcript, renamed)

    def _text(self) -> str:
        try:
            data = self._path.read_bytes() if self._path.exists() else b""
            return data.decode(json.detect_encoding(data))
        except OSError as error:
            raise StartupError(f"cannot read {self._path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise StartupError(f"cannot read {self._path}: save it as UTF-8 text") from None

    def _write(self, text: str) -> None:
        try:
            write_atomically(self._path, text)
        except OSError as error:
            raise StartupError(f"cannot write {self._path}: {error.strerror}") from None


def _speaker_in(line: str) -> tuple[str, str] | None:
    if (title := re.search(rf"{_TITLE} (\d+)", line)) and title[1] != str(VERSION):
        raise ValueError(f"The file is of version {title[1]}, and this release reads {VERSION}.")
    if line.lstrip().startswith("#"):
        return None
    if not (match := _LINE.match(line)):
        if line.strip(f'{_SEPARATORS}"')[:1] in ("", "#"):  # a spreadsheet's empty row or comment
            return None
        raise ValueError("It has no voice print. To make it a comment, start it with #.")
    name, text = _unquoted(match[1]), match[2]
    if MEDIA_SUFFIXES.intersection(re.findall(r"\.\w+\b(?!\.)", name.lower())):
        raise ValueError("A note comes before the voice print. Put the name there, and it alone.")
    if not is_speaker_name(name):
        raise ValueError(f"Put a name before the voice print. {SPEAKER_NAME_RULE}")
    VoicePrint.decode(text)
    return name, text


def _unquoted(field: str) -> str:
    name = field.strip(_SEPARATORS)
    return name[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', name) else name


def _quoted(name: str) -> str:
    is_plain = _unquoted(name) == name and not name.startswith("#")
    return name if is_plain else '"{}"'.format(name.replace('"', '""'))


def _relabelled(transcript: Transcript, names: Mapping[str, str]) -> Transcript:
    def name_of(label: str) -> str:
        return names.get(label, label)

    def words(own: tuple[TimedWord, ...]) -> tuple[TimedWord, ...]:
        return tuple(dataclasses.replace(w, speaker=w.speaker and name_of(w.speaker)) for w in own)

    def segment(own: Segment) -> Segment:
        return dataclasses.replace(own, words=words(own.words), source=words(own.source))

    return dataclasses.replace(
        transcript,
        segments=tuple(map(segment, transcript.segments)),
        turns=tuple(turn._replace(speaker=name_of(turn.speaker)) for turn in transcript.turns),
        voice_prints={name_of(label): text for label, text in transcript.voice_prints.items()},
    )
