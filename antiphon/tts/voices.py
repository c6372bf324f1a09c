"""Finds the loaded voice that a name or a language stands for."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from antiphon.caller import PerCaller
from antiphon.errors import RequestError
from antiphon.models.text_language import identifier
from antiphon.tts.synthesizer import Synthesizer

logger = logging.getLogger(__name__)

OPENAI_VOICES = frozenset(
    {"alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"}
    | {"marin", "nova", "onyx", "sage", "shimmer", "verse"}
)
DEFAULT_ALIAS = "marin"  # which every synthesizer gives its first voice
# Seconds of work for one of speech. A reply is written meanwhile, and the caller is listened to.
MAX_REAL_TIME_FACTOR = 0.3
_LANGUAGES = (
    *("ar", "bg", "bn", "ca", "cs", "cy", "da", "de", "el", "en", "es", "fa", "fi", "fr", "he"),
    *("hi", "hr", "hu", "id", "is", "it", "ja", "ka", "ko", "lt", "lv", "ml", "ne", "nl", "no"),
    *("pl", "pt", "ro", "ru", "sk", "sl", "sv", "sw", "ta", "te", "th", "tr", "uk", "vi", "zh"),
)
_MIN_PROBABILITY = 0.002  # the probability below which a text is surely not in a language
_BORROWED = re.compile(r"(?:\s*[!-~À-ž]++){0,3}\s*")  # so few words may be a dish or a place
_SAMPLE_CHARACTERS = 500  # characters that are enough to tell
_MAX_LISTED = 60


class Voice(NamedTuple):
    name: str
    locale: str  # such as en_US; empty if unknown
    synthesizer: Synthesizer

    @property
    def language(self) -> str:
        return self.locale.replace("-", "_").partition("_")[0]


class Voices(PerCaller):
    def __init__(self, synthesizers: Sequence[Synthesizer]) -> None:
        """The first synthesizer gives the default voice, and those behind OpenAI's names."""
        self._first, self._identifier = synthesizers[0], identifier(_LANGUAGES)
        self.all: dict[str, Voice] = {}
        for each in synthesizers:
            for name in each.voices:
                self.all.setdefault(name, Voice(name, each.locales.get(name, ""), each))

    def find(self, name: str | None) -> Voice:
        if name in self.all:
            return self.all[name]
        if not name or name in OPENAI_VOICES:
            return self.all[self._first.aliases.get(name or "", self._first.voices[0])]
        loaded = ", ".join(list(self.all)[:_MAX_LISTED])
        raise RequestError(
            f"There is no voice {name[:100]!r}. Loaded: {loaded}. GET /v1/audio/voices lists all. "
            "To load another, start with --voice.",
            code="invalid_value",
            param="voice",
        )

    def for_language(self, language: str) -> Voice | None:
        voices = self.find(None), *self.all.values()
        return next((voice for voice in voices if voice.language == language), None)

    def for_text(self, name: str | None, text: str) -> tuple[Voice, str | None]:
        """Returns the voice for a text, and a warning if that voice does not speak its language.

        OpenAI's voices speak any language, so their names and the default follow the text.
        """
        voice, probs = self.find(name), dict(self._identifier.rank(text[:_SAMPLE_CHARACTERS]))
        if probs.get(voice.language, 1) > _MIN_PROBABILITY or _BORROWED.fullmatch(text):
            return voice, None
        language = max(probs, key=probs.__getitem__)
        capable = self.for_language(language)
        if capable and name not in self.all:
            return capable, None
        advice = (
            f"Ask for {capable.name}" if capable else "No loaded voice does; add one with --voice"
        )
        return (
            voice,
            f"The text seems to be in {language}, which {voice.name} does not speak. {advice}.",
        )


def realtime_first(synthesizers: Sequence[Synthesizer]) -> list[Synthesizer]:
    """Returns the synthesizers in order, with those that are too slow to talk with last."""
    ordered = sorted(synthesizers, key=lambda each: each.real_time_factor > MAX_REAL_TIME_FACTOR)
    speeds = [
        f"{s.name} takes {s.real_time_factor:.2f} s for a second of speech"
        for s in ordered
        if s.real_time_factor
    ]
    why = (
        f": {', '.join(speeds)}, and a conversation allows {MAX_REAL_TIME_FACTOR} s"
        if speeds
        else ""
    )
    logger.info("The default voice is %s%s", ordered[0].voices[0], why)
    return ordered
