"""Dictation: spoken punctuation takes effect, and numbers, dates and money become figures."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Sequence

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

_Rules = dict[str, str | Callable[[re.Match[str]], str]]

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
_SCALE = r"(?i:[mb]ill(?:ion|iard|[oó]n)\w*)"  # as in "1.5 million", which stays a word
_COUNTED = re.compile(
    rf"\b(?!{_SCALE})\w+(?= (?i:dollars?|euros?|dólar(?:es)?|cents?|percent)\b)"
    rf"|{_MONTH} (?:first|second)\b|(?:first|second) of {_MONTH}"
)
_ENGLISH: _Rules = {
    r"\b(1[1-9]|20) oh (\d)\b": r"\g<1>0\2",
    r"\b(1[89]|20) ([1-9]\d)\b(?! \d| ?[ap]\.?m\b| dollar| euro)": r"\1\2",
    rf"((?i:{_MONTH}) \d\d?)(?:st|nd|rd|th)?,? (\d{{4}})\b": lambda m: f"{m[1].title()}, {m[2]}",
    r"\b(\d\d?) ([0-5]\d)(?= ?[apAP]\.?[mM]\b)": r"\1:\2",
    r"\ba (?=1\d\d+ (?:dollars|euros|percent))": "",
    rf"\$?{_AMOUNT}( {_SCALE})? dollars?\b": r"$\1\2",
    rf"€?{_AMOUNT}( {_SCALE})? euros?\b": r"€\1\2",
    r"([$€][\d,]+),? (?:and )?(\d) cents?\b": r"\1.0\2",
    r"([$€][\d,]+),? (?:and )?(\d\d) cents\b": r"\1.\2",
    rf"{_AMOUNT} per ?cent\b": r"\1%",
}
_CONTINENTAL: _Rules = {
    rf"{_AMOUNT} [Ee]uros? (?:und |et |con )?(\d\d)(?: c[eé]nt\w*| Cent\b|\b(?! \w))": r"\1,\2 €",
    rf"{_AMOUNT} [Ee]uros?\b": r"\1 €",
    rf"{_AMOUNT} (?:Prozent|pour cent|por ciento)\b": r"\1 %",
}


def check_language(language: str | None) -> None:
    if language and language not in _NAMES:
        message = f"Dictation knows the languages {', '.join(_NAMES)}, and not {language}."
        raise RequestError(message, code="unsupported_value", param="dictation")


def apply_dictation(words: Sequence[TimedWord], *, translated: bool = False) -> list[TimedWord]:
    """Apply spoken punctuation and write figures, in those languages that have rules here."""
    result = []
    for language, group in itertools.groupby(words, lambda word: word.decode.language):
        spoken, language = list(group), "en" if translated else language
        if language in _NAMES:
            # The model ends a sentence at any long pause, and the speaker's own mark may yet come.
            spoken = _rewritten(spoken, to_written_form(_strip_marks(text_of(spoken)), language))
        result += spoken
    return result


def to_written_form(text: str, language: str) -> str:
    """Return the text with figures and marks. Figures come first, as they have decimal marks."""
    marks = _marks(language)
    kept = re.split(r"(?i)\b(deux points|dos puntos)\b", text)
    kept[::2] = (_with_figures(part, language) for part in kept[::2])
    # The model's own marks beside a spoken one are for the speaker's pauses.
    spoken = rf"(?i)\b({'|'.join(marks)})\b(?![-'\u2019])([{_MARKS}]*)"
    done, (words, *rest) = "", re.split(spoken, "".join(kept))
    for name, pause, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if _ends_in_article(words, language):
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


def _with_figures(text: str, language: str) -> str:
    def figures(text: str) -> str:
        return alpha2digit(text, language, 0)

    done, start = "", 0
    for scale in re.finditer(rf" {_SCALE}(?=(?: and)?( \w+)?)", text):
        if not any(map(str.isdigit, figures(scale[1] or ""))):  # no smaller number goes on from it
            number = alpha2digit(text[start : scale.start()], language, _SPELT_OUT)
            done += re.sub(r"\w+$", lambda last: figures(last[0]), number) + scale[0]
            start = scale.end()
    text = done + alpha2digit(text[start:], language, _SPELT_OUT)
    text = _COUNTED.sub(lambda found: figures(found[0]), text)
    for pattern, figure in (_ENGLISH if language == "en" else _CONTINENTAL).items():
        text = re.sub(pattern, figure, text)
    return text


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
