"""Dictation: spoken punctuation takes effect."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence

from text_to_num import alpha2digit

from antiphon.asr.segments import TimedWord
from antiphon.asr.transcript import (
    Word,
    diff,
    normalize,
    normalize_each,
    pieces_of,
    text_of,
    with_text,
)
from antiphon.errors import RequestError

# What each mark is called. The longest name that fits is taken.
_NAMES = {
    "en": {
        ",": "comma", ".": "period|full stop", "?": "question mark",
        "!": "exclamation mark|exclamation point", ":": "colon", ";": "semicolon|semi colon",
        "\n": "new line|newline", "\n\n": "new paragraph",
    },
    "de": {
        ",": "komma", ".": "punkt", "?": "fragezeichen", "!": "ausrufezeichen", ":": "doppelpunkt",
        ";": "semikolon", "\n": "neue zeile", "\n\n": "neuer absatz",
    },
    "es": {
        ",": "coma", ".": "punto|punto y seguido", "?": "signo de interrogación",
        "!": "signo de exclamación", ":": "dos puntos", ";": "punto y coma", "\n": "nueva línea",
        "\n\n": "nuevo párrafo", ".\n\n": "punto y aparte",
    },
    "fr": {
        ",": "virgule", ".": "point", "?": "point d'interrogation", "!": "point d'exclamation",
        ":": "deux points", ";": "point virgule", "\n": "à la ligne|nouvelle ligne",
        "\n\n": "nouveau paragraphe",
    },
}  # fmt: skip
# After one of these, a mark's name is meant as a noun.
_ARTICLES = {
    "en": {"a", "an", "the"},
    "de": {"ein", "einen", "einem", "der", "den", "dem"},
    "es": {"un", "una", "el", "la"},
    "fr": {"un", "une", "le", "la"},
}
_MARKS = ",.?!:;"


def check_language(language: str | None) -> None:
    if language and language not in _NAMES:
        message = f"Dictation knows the languages {', '.join(_NAMES)}, and not {language}."
        raise RequestError(message, code="unsupported_value", param="dictation")


def apply_dictation(words: Sequence[TimedWord], *, translated: bool = False) -> list[TimedWord]:
    """Apply spoken punctuation, in those languages that have rules here."""
    result = []
    for language, group in itertools.groupby(words, lambda word: word.decode.language):
        spoken, language = list(group), "en" if translated else language
        if language in _NAMES:
            # The model ends a sentence at any long pause, and the speaker's own mark may yet come.
            spoken = _rewritten(spoken, with_marks(_strip_marks(text_of(spoken)), language))
        result += spoken
    return result


def with_marks(text: str, language: str) -> str:
    """Return the text with marks in the place of their names."""
    marks = _marks(language)
    # The model's own marks beside a spoken one are for the speaker's pauses.
    spoken = rf"(?i)\b({'|'.join(marks)})\b(?![-'\u2019])([{_MARKS}]*)"
    done, (words, *rest) = "", re.split(spoken, text)
    for name, pause, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if _ends_in_article(words, language) or _is_decimal_point(words, name, after, language):
            words += name + pause + after
            continue
        mark = next(mark for form, mark in marks.items() if re.fullmatch(form, name, re.IGNORECASE))
        words = words.rstrip(" ,")
        done += (words if mark.isspace() else _strip_marks(words, mark)) + mark
        if mark[-1] in ".?!\n":
            after = re.sub(
                r"\w+", lambda w: w[0].title() if w[0].islower() else w[0], after, count=1
            )
        words = after.lstrip(" ") if mark[-1].isspace() else after
    return done + words


def _ends_in_article(text: str, language: str) -> bool:
    """Return whether the last word is an article. The letter in "plan A" is none."""
    *earlier, last = text.split() or [""]
    opens_sentence = not earlier or earlier[-1][-1] in _MARKS
    return (last.lower() if opens_sentence else last) in _ARTICLES[language]


def _strip_marks(text: str, mark: str = "") -> str:
    """Strip the model's last marks. "p.m." keeps its point, unless that is the next `mark`."""
    return text if mark != "." and re.search(r"\w\.\w\.$", text) else text.rstrip(f" {_MARKS}")


def _is_decimal_point(before: str, name: str, after: str, language: str) -> bool:
    """Return whether the mark's name joins two numbers into one, as in "drei Komma fünf"."""
    said = " ".join([*before.split()[-1:], name, *re.findall(r"^ ([\w-]+)", after)])
    return bool(re.fullmatch(r"\d+,\d+", alpha2digit(said, language, 0)))


@functools.cache
def _marks(language: str) -> dict[str, str]:
    """Map a pattern for each mark's name to the mark, the longest name first."""
    names = {name: mark for mark, names in _NAMES[language].items() for name in names.split("|")}
    return {
        name.replace(" ", "[ ,-]+").replace("'", "['\u2019]"): names[name]
        for name in sorted(names, key=len, reverse=True)
    }


def _rewritten(words: Sequence[TimedWord], text: str) -> list[TimedWord]:
    """Return the text's words, with the times and the tokens of those that they replace."""
    texts = re.findall(r"\s*\S+(?:\s+$)?|\s+", text)
    sources: list[Sequence[TimedWord]] = []
    for _, a, b, c, d in diff(normalize_each(words), list(map(normalize, texts))):
        said, count = words[a:b] or words[max(0, a - 1) :][:1], d - c
        for index in range(count):  # words that were replaced are shared out evenly
            first = index * len(said) // count
            sources.append(said[first : max(first + 1, (index + 1) * len(said) // count)])
    return list(map(_merged, sources, texts))


def _merged(words: Sequence[TimedWord], text: str) -> TimedWord:
    joined = with_text(Word("", tuple(pieces_of(words))), text)
    pieces = tuple(piece for piece in joined.pieces if piece.data)
    return dataclasses.replace(words[0], text=text, end=words[-1].end, pieces=pieces)
