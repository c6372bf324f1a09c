"""Masks profanity with an asterisk for each letter, as Deepgram's `profanity_filter` does."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Sequence

from antiphon.asr.language.scripts import without_script
from antiphon.realtime.dialects.deepgram.profanity_lists import BORROWED, LISTS

_UNSPACED = ("ja", "th", "zh")  # their entries match anywhere in the text


def can_mask(language: str) -> bool:
    return without_script(language) in LISTS


def mask(words: Sequence[str], language: str | None) -> list[str]:
    """Returns the same words, each with its spaces and punctuation. No language means any.

    It searches the joined text, because an entry may span several words.
    """
    letters = list("".join(words))
    searched = "".join(map(_normalized, letters))
    for code in [without_script(language)] if language else LISTS:
        for match in _pattern(code).finditer(searched):
            for at in range(*match.span()):
                letters[at] = letters[at] if searched[at] == " " else "*"
    rest = iter(letters)
    return ["".join(itertools.islice(rest, len(word))) for word in words]


def _normalized(character: str) -> str:
    """Gives exactly one character. `re.IGNORECASE` would confuse Turkish's two kinds of i."""
    return " " if unicodedata.category(character)[0] in "PSZ" else character.lower()[0]


@functools.cache
def _pattern(language: str) -> re.Pattern[str]:
    own = LISTS.get(language, "").split()
    if language in _UNSPACED:  # a borrowed word ends where the Latin letters do
        letter, anywhere, whole = "[a-z]", own, BORROWED.split()
    else:  # `\w` would miss the vowel signs of Indian scripts
        letter, anywhere, whole = r"\S", [], BORROWED.split() + own
    words = "|".join(whole).replace("*", f"{letter}*").replace("_", " ")
    return re.compile("|".join([f"(?<!{letter})(?:{words})(?!{letter})", *anywhere]))
