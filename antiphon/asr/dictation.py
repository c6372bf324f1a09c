"""Dictation: spoken punctuation takes effect, and numbers, dates and money become figures."""

import dataclasses
import difflib
import functools
import itertools
import re
from collections.abc import Sequence

from text_to_num import alpha2digit

from antiphon.asr.segments import TimedWord, text_of
from antiphon.asr.transcript import Word, bare, respelt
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
_SPELT_OUT = 3  # a lone number below this stays a word, as in "one of them"
_MONTH = "(?:January|February|March|April|May|June|July|August|September|October|November|December)"
_AMOUNT = r"\b(\d+(?:[.,]\d+)*)"
_COUNTED = re.compile(
    rf"\w+(?= (?:dollar|euro|dólar|cent|percent))|(?:{_MONTH}) \w+|\w+ of {_MONTH}", re.IGNORECASE
)
_ENGLISH = {
    r"\b(1[1-9]|20) oh (\d)\b": r"\g<1>0\2",
    r"\b(1[89]|20) ([1-9]\d)\b(?! \d| ?[ap]\.?m\b| dollar| euro)": r"\1\2",
    rf"({_MONTH} \d\d?)(?:st|nd|rd|th)?,? (\d{{4}})\b": r"\1, \2",
    r"\b(\d\d?) ([0-5]\d)(?= ?[apAP]\.?[mM]\b)": r"\1:\2",
    r"\ba (?=1\d\d+ (?:dollars|euros|percent))": "",
    rf"{_AMOUNT} dollars?\b": r"$\1",
    rf"{_AMOUNT} euros?\b": r"€\1",
    r"([$€][\d,]+),? (?:and )?(\d) cents?\b": r"\1.0\2",
    r"([$€][\d,]+),? (?:and )?(\d\d) cents\b": r"\1.\2",
    rf"{_AMOUNT} per ?cent\b": r"\1%",
}
_CONTINENTAL = {
    rf"{_AMOUNT} [Ee]uros? (?:und |et |con )?(\d\d)\b(?: Cent| centimes| céntimos)?": r"\1,\2 €",
    rf"{_AMOUNT} [Ee]uros?\b": r"\1 €",
    rf"{_AMOUNT} (?:Prozent|pour cent|por ciento)\b": r"\1 %",
}


def check_language(language: str | None) -> None:
    if language and language not in _NAMES:
        message = f"Dictation knows the languages {', '.join(_NAMES)}, and not {language}."
        raise RequestError(message, code="unsupported_value", param="dictation")


def dictated(words: Sequence[TimedWord], *, translated: bool = False) -> list[TimedWord]:
    """Speech in a language that has no rules here is left as it is."""
    result = []
    for language, group in itertools.groupby(words, lambda word: word.decode.language):
        spoken, language = list(group), "en" if translated else language
        known = language in _NAMES
        result += _rewritten(spoken, written(text_of(spoken), language)) if known else spoken
    return result


def written(text: str, language: str) -> str:
    """Decimal commas and points are part of a number, so figures come first, but for one mark."""
    names = _marks(language)
    kept = re.split(r"(?i)\b(deux points|dos puntos)\b", text)
    kept[::2] = (_with_figures(part, language) for part in kept[::2])
    spoken = "|".join(name.replace(" ", "[ ,-]+") for name in sorted(names, key=len, reverse=True))
    # The model's own marks beside a spoken one are for the speaker's pauses.
    before, *rest = re.split(rf"(?i)\b({spoken})\b(?![-'])[{_MARKS}]*", "".join(kept))
    for name, after in zip(rest[::2], rest[1::2], strict=True):
        if bare("".join(before.split()[-1:])) in _ARTICLES[language]:
            before += name + after
            continue
        mark = names[re.sub("[ ,-]+", " ", name.casefold())]
        before = before.rstrip(" ,") if mark.isspace() else before.rstrip(f" {_MARKS}")
        if mark[-1] in ".?!\n":
            after = re.sub(r"\w", lambda letter: letter[0].upper(), after, count=1)
        before += mark + (after.lstrip(" ") if mark[-1].isspace() else after)
    return before


def _with_figures(text: str, language: str) -> str:
    text = alpha2digit(text, language, _SPELT_OUT)
    text = _COUNTED.sub(lambda found: alpha2digit(found[0], language, 0), text)
    for pattern, figure in (_ENGLISH if language == "en" else _CONTINENTAL).items():
        text = re.sub(pattern, figure, text)
    return text


@functools.cache
def _marks(language: str) -> dict[str, str]:
    return {name: mark for mark, names in _NAMES[language].items() for name in names.split("|")}


def _rewritten(words: Sequence[TimedWord], text: str) -> list[TimedWord]:
    """The text's words, with the times and the tokens of those that they stand for."""
    texts = re.findall(r"\s*\S+(?:\s+$)?|\s+", text)
    old, new = [bare(word.text) for word in words], list(map(bare, texts))
    sources: list[Sequence[TimedWord]] = []
    for _, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        said, count = words[a:b] or words[max(0, a - 1) :][:1], d - c
        for index in range(count):  # words that were replaced are shared out evenly
            first = index * len(said) // count
            sources.append(said[first : max(first + 1, (index + 1) * len(said) // count)])
    return list(map(_merged, sources, texts))


def _merged(words: Sequence[TimedWord], text: str) -> TimedWord:
    pieces = tuple(piece for word in words for piece in word.pieces)
    pieces = tuple(piece for piece in respelt(Word("", pieces), text).pieces if piece.data)
    return dataclasses.replace(words[0], text=text, end=words[-1].end, pieces=pieces)
