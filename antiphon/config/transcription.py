"""What a caller may ask of a transcription.

Each field is declared here alone. It is a field of an upload and of a batch's line, a keyword of
`Transcriber`, and, if it has help, a flag of `antiphon transcribe`.
"""

import dataclasses
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from antiphon.config.flags import option
from antiphon.errors import RequestError

MAX_BEAMS = 16
MAX_SPEAKERS = 32
MAX_NAMES = 16
_MAX_NAME_LENGTH = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class SpeechOptions:
    """The options that live sessions take too."""

    model: str | None = None  # None leaves the choice among the speech models open
    language: str | None = option(None, "a code or an English name (default: --default-language)")
    languages: tuple[str, ...] = option((), "the languages that detection may choose from")
    to_language: str | None = option(
        None, "write this language; most need --chat-model or --chat-url"
    )
    prompt: str = option("", "text whose style and spelling to follow")
    hotwords: str = option("", "names and terms to expect")
    dictation: bool = option(False, "obey spoken punctuation, and write figures")
    diarize: bool = option(False, "say who speaks")

    @property
    def wanted(self) -> tuple[str, ...]:
        """The languages that the speech may be in; empty means all."""
        return (self.language,) if self.language else self.languages

    @property
    def speech_options(self) -> dict[str, Any]:
        """The fields above, as keywords for another subclass."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(SpeechOptions)}


@dataclass(frozen=True, slots=True, kw_only=True)
class TranscriptionOptions(SpeechOptions):
    """The options of a recording. The constructor refuses those that no model could follow."""

    language_detection: str = option(
        "recording", "what has a language of its own", choices=("recording", "utterance")
    )
    translate: bool = option(False, "write English, whatever is spoken")
    temperature: float = option(0.0, "sample the words at this temperature, from 0 to 2")
    seed: int | None = option(None, "makes sampling repeatable")
    beam_size: int = option(1, "beams to search; 1 is greedy")
    audio_track: int | Literal["all"] | None = None  # counted from 1
    allow_damaged: bool = option(False, "transcribe what a damaged file still holds")
    channels: str = option(
        "mixed", "separate takes each channel for a speaker", choices=("mixed", "separate")
    )
    min_speakers: int | None = option(None, "the fewest people who speak; implies --diarize")
    max_speakers: int | None = option(None, "the most people who speak; implies --diarize")
    known_speaker_names: tuple[str, ...] = ()  # of samples of voices, or of separate channels

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            choices = field.metadata.get("choices")
            if choices and getattr(self, field.name) not in choices:
                raise invalid(field.name, f"It must be {' or '.join(choices)}.")
        if not 0 <= self.temperature <= 2:
            raise invalid("temperature", "It must be from 0 to 2.")
        if not 1 <= self.beam_size <= MAX_BEAMS:
            raise invalid("beam_size", f"It must be from 1 to {MAX_BEAMS}.")
        if self.beam_size > 1 and self.temperature:
            raise invalid("beam_size", "Beam search takes no temperature.")
        for name in ("min_speakers", "max_speakers"):
            if (count := getattr(self, name)) is None:
                continue
            if not 1 <= count <= MAX_SPEAKERS:
                raise invalid(name, f"It must be from 1 to {MAX_SPEAKERS}.")
            if self.channels == "separate":
                raise invalid(name, "With channels=separate, each channel is one speaker.")
        if self.speaker_range[0] > self.speaker_range[1]:
            raise invalid("min_speakers", "It is more than max_speakers.")
        _check_names(self.known_speaker_names)

    @property
    def speaker_range(self) -> tuple[int, int]:
        return self.min_speakers or 1, self.max_speakers or MAX_SPEAKERS

    @property
    def labels_speakers(self) -> bool:
        """Any hint about the speakers implies `diarize`."""
        hinted = self.min_speakers or self.max_speakers or self.known_speaker_names
        return bool(self.diarize or hinted or self.channels == "separate")

    @property
    def translates(self) -> bool:
        return bool(self.translate or self.to_language)


def invalid(param: str, reason: str) -> RequestError:
    return RequestError(f"{param}: {reason}", code="invalid_value", param=param)


def unsupported(param: str, reason: str) -> RequestError:
    return RequestError(f"{param}: {reason}", code="unsupported_value", param=param)


def _check_names(names: Sequence[str]) -> None:
    if len(names) > MAX_NAMES:
        raise invalid("known_speaker_names", f"There may be at most {MAX_NAMES}.")
    for name in names:
        breaks_line = any(unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") for c in name)
        if breaks_line or not name.strip() or len(name) > _MAX_NAME_LENGTH:
            reason = f"Each is 1 to {_MAX_NAME_LENGTH} characters in a line."
            raise invalid("known_speaker_names", reason)
    if len(set(names)) < len(names):
        raise invalid("known_speaker_names", "No two may be the same.")
