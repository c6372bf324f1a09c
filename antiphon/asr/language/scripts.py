"""Simplified or Traditional Chinese. Whisper has one code for both, and writes either."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from antiphon.asr.transcript import Word, text_of, with_text

_SCRIPT_OF = {"hans": "Hans", "cn": "Hans", "sg": "Hans", "my": "Hans"}
_SCRIPT_OF |= {"hant": "Hant", "tw": "Hant", "hk": "Hant", "mo": "Hant"}
_USUAL_SCRIPT = {"zh": "Hans"}
_CONVERSIONS = {"Hans": "t2s", "Hant": "s2tw"}


def with_script(code: str, subtags: Sequence[str]) -> str:
    """Return the code with the script that a language tag names, or that its region implies."""
    script = next((_SCRIPT_OF[tag] for tag in subtags if tag in _SCRIPT_OF), None)
    return f"{code}-{script}" if script and code in ("zh", "yue") else code


def without_script(language: str) -> str:
    return language.partition("-")[0]


def in_script(words: tuple[Word, ...], language: str) -> tuple[Word, ...]:
    """Convert words to the language's script, as one text, since a form may depend on others."""
    text = text_of(words)
    if (converted := text_in_script(text, language)) == text:
        return words
    if len(converted) != len(text):
        return tuple(with_text(word, text_in_script(word.text, language)) for word in words)
    letters = iter(converted)
    return tuple(with_text(w, "".join(itertools.islice(letters, len(w.text)))) for w in words)


def text_in_script(text: str, language: str) -> str:
    script = language.partition("-")[2] or _USUAL_SCRIPT.get(language)
    return _converter(script).convert(text) if script else text


@functools.cache
def _converter(script: str) -> Any:
    import opencc

    return opencc.OpenCC(_CONVERSIONS[script])
