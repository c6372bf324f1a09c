"""What a caller may ask of a transcription.

Each field is declared here alone. It is a field of an upload and of a batch's line, a keyword of
`Transcriber`, and, if it has help, a flag of `antiphon transcribe`.
"""

import dataclasses
import functools
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from antiphon.config.flags import option
from antiphon.errors import RequestError

MAX_BEAMS = 16
MAX_SPEAKERS = 32
MAX_NAMES = 1000
_MAX_SAMPLES = 16  # of voices, each of which has to be diarized
_MAX_NAME_LENGTH = 64
SPEAKER_NAME_RULE = f"Each name is 1 to {_MAX_NAME_LENGTH} characters in a line."
MAX_REPLACEMENTS = 1000
_MAX_PHRASE_LENGTH = 200
REDACTIONS = (
    *("credit_card", "credit_card_expiration", "cvv", "pci", "ssn", "phone_number"),
    *("email_address", "long_numbers", "numbers", "aggressive_numbers"),
)


class Replacement(NamedTuple):
    source: str
    target: str  # nothing removes the words
    exact: bool  # the case must match too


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
    dictation: bool = option(False, "obey spoken punctuation")
    diarize: bool = option(False, "say who speaks")
    known_speaker_names: tuple[str, ...] = ()  # of the references, or else of separate channels
    # Each is a voice print or, for a recording, a sample of the voice as an `Audio`.
    known_speaker_references: tuple[Any, ...] = dataclasses.field(default=(), repr=False)
    numbers: str = option(
        "written",
        "as an editor writes them, all in words, or as the model gives them",
        choices=("written", "spoken", "unchanged"),
    )
    numerals: bool = option(False, "write even small numbers in digits")
    replace: tuple[str, ...] = option((), "FROM=TO, for whole words in any case")
    redact: tuple[str, ...] = option((), f"what to hide: {', '.join(REDACTIONS)}")
    remove_fillers: bool = option(False, "leave out fillers, such as um, and stutters")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            choices = field.metadata.get("choices")
            if choices and getattr(self, field.name) not in choices:
                raise invalid(field.name, f"It must be {' or '.join(choices)}.")
        object.__setattr__(self, "replace", replacement_texts(self.replace))
        object.__setattr__(self, "redact", _redactions(self.redact))
        _parse_replacements(self.replace)
        if self.numerals and self.numbers == "spoken":
            raise invalid("numerals", "It contradicts numbers=spoken.")

    @property
    def replacements(self) -> tuple[Replacement, ...]:
        return _parse_replacements(self.replace)

    @property
    def formatting(self) -> tuple[object, ...]:
        """The options that bear only on how the words are written."""
        return self.numbers, self.numerals, self.replace, self.redact, self.remove_fillers

    def check_known_speakers(self, *, name_channels: bool = False) -> None:
        names, references = self.known_speaker_names, self.known_speaker_references
        if len(names) > MAX_NAMES:
            raise invalid("known_speaker_names", f"There may be at most {MAX_NAMES}.")
        if not all(map(is_speaker_name, names)):
            raise invalid("known_speaker_names", SPEAKER_NAME_RULE)
        if name_channels and not references:
            if len(set(names)) < len(names):
                raise invalid("known_speaker_names", "No two channels may have the same.")
        elif len(names) != len(references):
            raise invalid("known_speaker_references", "Each of known_speaker_names needs one.")
        if sum(not isinstance(each, str) for each in references) > _MAX_SAMPLES:
            reason = f"At most {_MAX_SAMPLES} may be samples. Send voice prints for more."
            raise invalid("known_speaker_references", reason)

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
    voice_prints: bool = option(
        False, "put each speaker's voice print in the JSON; implies --diarize"
    )

    def __post_init__(self) -> None:
        SpeechOptions.__post_init__(self)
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
        self.check_known_speakers(name_channels=self.channels == "separate")

    @property
    def speaker_range(self) -> tuple[int, int]:
        return self.min_speakers or 1, self.max_speakers or MAX_SPEAKERS

    @property
    def labels_speakers(self) -> bool:
        """Any hint about the speakers implies `diarize`."""
        hinted = self.min_speakers or self.max_speakers or self.known_speaker_names
        return bool(self.diarize or hinted or self.voice_prints or self.channels == "separate")

    @property
    def translates(self) -> bool:
        return bool(self.translate or self.to_language)


def invalid(param: str, reason: str) -> RequestError:
    return RequestError(f"{param}: {reason}", code="invalid_value", param=param)


def unsupported(param: str, reason: str) -> RequestError:
    return RequestError(f"{param}: {reason}", code="unsupported_value", param=param)


def replacement_texts(given: Any) -> tuple[str, ...]:
    """Return FROM=TO for a mapping, or for each of such texts or of `{"from": …, "to": …}`."""
    if isinstance(given, Mapping) and given.keys() != {"from", "to"}:
        given = [{"from": source, "to": target} for source, target in given.items()]
    texts = []
    for each in given if isinstance(given, list | tuple) else [given] if given else []:
        match each:
            case str():
                texts.append(each)
            case {"from": str(source), "to": str(target)} if "=" not in source:
                texts.append(f"{source}={target}")
            case _:
                raise invalid("replace", 'Each is FROM=TO, or an object with "from" and "to".')
    return tuple(texts)


def refuse_other_redaction(fields: Mapping[str, Any]) -> None:
    """Refuse other servers' fields for redaction, which a caller must not believe to be heeded."""
    for name, value in fields.items():
        is_off = not value or str(value).lower() in ("false", "0")
        if name != "redact" and "redact" in name.lower() and not is_off:
            reason = f"Use `redact`, which cannot hide names, with any of {', '.join(REDACTIONS)}."
            raise unsupported(name[:64], reason)


@functools.lru_cache(maxsize=16)  # since options are copied for each pass of a model
def _parse_replacements(texts: tuple[str, ...]) -> tuple[Replacement, ...]:
    if len(texts) > MAX_REPLACEMENTS:
        raise invalid("replace", f"There may be at most {MAX_REPLACEMENTS}.")
    replacements = []
    for text in texts:
        source, sign, target = (" ".join(part.split()) for part in text.partition("="))
        if not sign or not any(map(str.isalnum, source)):
            raise invalid("replace", f"{text[:40]!r} must be FROM=TO, with a word in FROM.")
        if max(len(source), len(target)) > _MAX_PHRASE_LENGTH or _breaks_line(source + target):
            raise invalid(
                "replace", f"Each side is at most {_MAX_PHRASE_LENGTH} characters of text."
            )
        replacements.append(Replacement(source, target, source[0] == source[-1] == '"'))
    return tuple(replacements)


def _redactions(given: str | Sequence[str] | None) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str | bool) else given or ()
    kinds = {kind.strip().lower(): None for text in texts for kind in str(text).split(",")}
    for kind in kinds:
        if kind not in (*REDACTIONS, "", "false"):
            reason = f"This server cannot hide {kind[:40]!r}, but only {', '.join(REDACTIONS)}."
            raise unsupported("redact", reason)
    return tuple(kind for kind in REDACTIONS if kind in kinds)


def _breaks_line(text: str) -> bool:
    return any(unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") for c in text)


def is_speaker_name(name: str) -> bool:
    return bool(name.strip()) and len(name) <= _MAX_NAME_LENGTH and not _breaks_line(name)
