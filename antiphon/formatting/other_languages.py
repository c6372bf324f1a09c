"""Writes numbers, percentages and money in the languages beside English that text2num reads."""

import functools
import re
from typing import NamedTuple

from text_to_num import alpha2digit

from antiphon.formatting.scanner import Cursor, Rewrite
from antiphon.formatting.tokens import word_set

_MIN_FIGURE, _MIN_CODE = 10, 4
_MAX_WORDS = 16  # of one number
_SCALE = re.compile(r"[mb]il[lhj]?[ij]?(?:on|ón|oen|ard|ão|õe)\w*")  # it stays a word
_SYMBOLS = {"euro": "€", "euros": "€"} | dict.fromkeys(
    word_set("dollar dollars dólar dólares dollaro dollari"), "$"
)
_NATIONALITY = re.compile(r"[ck]anad|am[eé]ri|austral|estad|statun")  # of dollars
_HOURS = ("uhr", "uur", "heure", "heures")
_RANGE = word_set("bis oder und à ou et a o y e tot of en til eller og")
_POINTS = word_set("punkt punto ponto point punt")
_VAGUE = word_set("paar einige mehrere quelques plusieurs qualche par enkele nogle flere")
_CENTS = re.compile(r"c[eéê]nt(?:s|imes?|imos?|avos?|esim[oi])?")


class Conventions(NamedTuple):
    conjunction: str  # within a number, and before the cents
    point: str
    percent: str
    percentage: str = "{} %"
    money: str = "{0} {1}"
    thousands: str = "."


CONVENTIONS = {
    "da": Conventions("og", "komma", "procent"),
    "de": Conventions("und", "komma", "prozent"),
    "es": Conventions("y", "coma", "por ciento", thousands="\u202f"),
    "fr": Conventions("et", "virgule", "pour cent", thousands="\u202f"),
    "it": Conventions("e", "virgola", "per cento", "{}%"),
    "nl": Conventions("en", "komma", "procent", "{}%", "{1} {0}"),
    "pt": Conventions("e", "vírgula", "por cento", "{}%"),
}


@functools.lru_cache(maxsize=4096)
def figure_of(words: str, language: str) -> str | None:
    """Return the figure for words that are exactly one cardinal or decimal number."""
    figure = alpha2digit(words, language, 0) if len(words) < 200 else ""
    return figure if re.fullmatch(r"[0-9]+(,[0-9]+)?", figure) else None


def read_figure(cursor: Cursor, at: int) -> tuple[str, int] | None:
    """Read the longest number that begins at this index. Returns it and its end."""
    language, words, best = cursor[0].language, "", None
    links = CONVENTIONS[language].conjunction, CONVENTIONS[language].point
    if re.fullmatch(r"[0-9]+([.,][0-9]+)*", key := cursor.key(at)):
        return key, at + 1
    for end in range(at + 1, at + _MAX_WORDS):
        key = cursor.key(end - 1)
        is_part = key in links or _SCALE.fullmatch(key) or figure_of(key, language)
        if not key or key[0].isdigit() or not is_part or (key in links and not best):
            break
        words = f"{words} {key}".lstrip()
        # The library puts leading zeros before a number, as in a telephone number's "06".
        if key not in links and (figure := figure_of(words, language)):
            best = figure, end
        elif key not in links and best and end > best[1] + 1:
            break
    return best


def figures(cursor: Cursor) -> Rewrite | None:
    language = cursor[0].language
    if language not in CONVENTIONS or not (found := read_figure(cursor, 0)):
        return None
    (figure, end), conventions = found, CONVENTIONS[language]
    if _SCALE.fullmatch(cursor[end - 1].key) or _SCALE.fullmatch(cursor.key(end)):
        return _millions(cursor)
    if read_figure(cursor, end):
        return _sequence(cursor)
    if longer := _unsafe_end(cursor, figure, end):
        return cursor.keep(longer)
    is_written = cursor[0].key[0].isdigit()
    if figure.isdecimal() and len(figure) > 4 and not is_written and figure[0] != "0":
        figure = f"{int(figure):,}".replace(",", conventions.thousands)
    percent = conventions.percent.split()
    if all(cursor.key(end + index) == word for index, word in enumerate(percent)):
        return cursor.rewrite(end + len(percent), conventions.percentage.format(figure))
    symbol = _SYMBOLS.get(cursor.key(end))
    if symbol and not _NATIONALITY.match(cursor.key(end + 1)):
        cents, end = ("," not in figure and _read_cents(cursor, end + 1)) or ("", end + 1)
        return cursor.rewrite(end, conventions.money.format(figure + cents, symbol))
    # Alone, these are often no numbers: "neuf" is also new, and "mille mercis" is a phrase.
    is_prose = end == 1 and figure in ("100", "1000", "1.000")
    is_small = figure.isdecimal() and int(figure[:9]) < _MIN_FIGURE
    is_homonym = (language, cursor[0].key) in (("it", "venti"), ("de", "elf"))
    is_homonym &= cursor.previous in ("i", "dei", "ai", "die", "der", "ein")
    # The minutes of "acht Uhr dreißig" stay as their hour does.
    is_linked = cursor.previous in (conventions.conjunction, *_HOURS) and len(cursor.history) > 1
    is_small |= (
        is_linked
        and bool(figure_of(cursor.history[-2].key, language))
        and cursor.history[-2].key.isalpha()
    )
    is_kept = is_written or is_prose or is_small or is_homonym
    return cursor.keep(end) if is_kept else cursor.rewrite(end, figure)


def _unsafe_end(cursor: Cursor, figure: str, end: int) -> int:
    """Return the end of an expression whose value a figure for its start would change, or 0."""
    link = cursor.key(end)
    if cursor.previous in _VAGUE and figure in ("100", "1000"):  # as in "ein paar hundert Euro"
        return end
    if link == "et" and cursor.key(end + 1).endswith(("unième", "onzième")):
        return end
    if (link not in _RANGE and link not in _POINTS) or not (second := read_figure(cursor, end + 1)):
        return 0
    if link in _POINTS:  # as in "doce punto cinco"
        return second[1]
    if not (figure.isdecimal() and second[0].isdecimal()) or cursor[end + 1].key[0].isdigit():
        return 0
    # In "deux ou trois cents", the first number may be 200.
    low, high = int(figure[:12]), int(second[0])
    scale = next((each for each in (1000, 100) if high % each == 0 and high < 10**6), 0)
    return second[1] if scale and low < high // scale else 0


def _millions(cursor: Cursor) -> Rewrite:
    """Write the count of a round number of millions, unless it is one, which is an article too."""
    end = next(at for at in range(_MAX_WORDS + 1) if _SCALE.fullmatch(cursor[at].key))
    count = figure_of(" ".join(token.key for token in cursor.span(0, end)), cursor[0].language)
    if rest := read_figure(cursor, end + 1):
        return cursor.keep(rest[1])
    if not count or count == "1":
        return cursor.keep(end + 1)
    return Rewrite(end + 1, [cursor.merge(0, end, count), cursor[end]])


def _sequence(cursor: Cursor) -> Rewrite:
    """Join digits that are said one by one, and write the pairs of a telephone number."""
    groups: list[tuple[str, int, int]] = []
    while found := read_figure(cursor, start := groups[-1][2] if groups else 0):
        groups.append((found[0], start, found[1]))
    digits, end = "".join(figure for figure, _, _ in groups), groups[-1][2]
    if not digits.isdecimal() or all(token.key[0].isdigit() for token in cursor.span(0, end)):
        return cursor.keep(end)
    if len(digits) >= _MIN_CODE and all(len(figure.lstrip("0")) <= 1 for figure, _, _ in groups):
        return cursor.rewrite(end, digits)
    if len(groups) < _MIN_CODE:
        return cursor.keep(end)
    return Rewrite(end, [cursor.merge(start, end, figure) for figure, start, end in groups])


def _read_cents(cursor: Cursor, at: int) -> tuple[str, int] | None:
    at += cursor.key(at) in (CONVENTIONS[cursor[0].language].conjunction, "con")
    if not (found := read_figure(cursor, at)) or not re.fullmatch(r"\d\d?", found[0]):
        return None
    figure, end = found
    if _CENTS.fullmatch(cursor.key(end)):
        return f",{figure:0>2}", end + 1
    return (f",{figure}", end) if len(figure) == 2 and not cursor.key(end) else None
