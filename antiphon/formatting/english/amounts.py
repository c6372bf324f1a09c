"""Writes quantities: counts, ordinals, decimals, percentages and money."""

import re
from typing import NamedTuple

from antiphon.formatting.english import cues
from antiphon.formatting.english.numbers import (
    DigitGroup,
    ordinal,
    read_decimals,
    read_joined,
    read_number,
)
from antiphon.formatting.english.times import read_meridiem
from antiphon.formatting.english.words import (
    AFTER_AMOUNT,
    CURRENCIES,
    DETERMINERS,
    MEASURES,
    MONTHS,
    ORDINALS,
    SCALES,
    ZEROS,
    is_plural,
    is_street,
    may_be_counted,
    street_end,
)
from antiphon.formatting.scanner import Cursor, Rewrite
from antiphon.formatting.tokens import word_set

_MIN_FIGURE = 10  # a smaller number is a word in prose
_MILLION = 10**6  # from which a round number keeps its last word
_WRITTEN = re.compile(r"[0-9]{1,3}(,[0-9]{3})+(\.[0-9]+)?|[0-9]+\.[0-9]+")
_VAGUE = word_set("half quarter few several couple many some odd per")
_FRACTIONS = {f"{word}s" for word in ORDINALS if word != "second"} | {"quarters", "halves"}
_AFTER_ORDINAL = word_set("of street avenue floor century birthday anniversary edition and")
_RANKED = word_set("class grade time degree hand generation year person party")
_AFTER_PRONOUN = word_set("of by at after can could would should will")


class Amount(NamedTuple):
    figure: str
    end: int
    scale: int = 0  # 1 if its last word stays, as in "3.2 million"

    @property
    def value(self) -> float | None:
        """The figure as a number, unless it is a version or a score."""
        is_number = re.fullmatch(r"[0-9,]+(\.[0-9]+)?", self.figure)
        return float(self.figure.replace(",", "")) if is_number else None

    @property
    def is_small(self) -> bool:
        return self.figure.isdecimal() and int(self.figure[:9]) < _MIN_FIGURE and not self.scale


def amount(cursor: Cursor) -> Rewrite | None:
    if cursor[0].key == "a" and cursor.key(1) in CURRENCIES and _read_cents(cursor, 2):
        return _money(cursor, Amount("1", 1))
    number = read_number(cursor, 0)
    if number and number.form == "ordinal":
        return _ordinal(cursor, number)
    if not (found := _read_amount(cursor, 0)):
        return None
    following = cursor.key(found.end)
    if _is_part(cursor, found):
        return cursor.keep(found.end)
    if following in ("to", "or", "and", "through") and (both := _range(cursor, found)):
        return both
    if cursor[found.end - 1].trail == "," and (both := _guess(cursor, found)):
        return both
    if following in CURRENCIES:
        return cursor.keep(found.end) if _is_denomination(cursor, found) else _money(cursor, found)
    if end := _after_percent(cursor, found.end):
        return cursor.rewrite(end, f"{found.figure}%") if not found.scale else None
    if not number or (number.form == "figure" and found.end == number.end):
        return None
    if cursor[0].key in ("a", "hundred") and cursor[found.end - 1].key in SCALES and found.end < 3:
        return cursor.keep(found.end)  # "a hundred" is seldom exact
    is_name = cursor[0].is_capitalized and not cursor.opens_sentence
    if is_name and found.end == 1 and cursor.joined(1).is_capitalized:
        return cursor.keep(1)
    is_title = found.end > 1 and all(t.is_capitalized for t in cursor.span(0, found.end))
    if is_title and cursor.joined(found.end).is_capitalized and not is_street(cursor, found.end):
        return cursor.keep(found.end)
    if found.is_small and following not in MEASURES and not _is_label(cursor, found):
        return cursor.keep(found.end)
    return _written(cursor, found)


def _read_amount(cursor: Cursor, at: int) -> Amount | None:
    number = read_number(cursor, at)
    if _WRITTEN.fullmatch(key := cursor[at].key):
        figure, end = key, at + 1
    elif not number or number.form == "ordinal" or (number.form == "digits" and key != "zero"):
        return None
    elif number.form == "figure":
        figure, end = key, number.end
    else:
        value, end, scale = number.value, number.end, SCALES.get(cursor[number.end - 1].key, 0)
        if scale >= _MILLION and value < 1000 * scale and number.end > at + 1:
            return Amount(str(value // scale), end, 1)
        figure = f"{value:,}"
    if "." not in figure and "-" not in figure:
        decimals, after = read_decimals(cursor, end)
        is_measured = decimals and _is_measured(cursor, after)
        if decimals and (cursor.previous != "at" or key != "one" or is_measured):
            figure, end = figure + decimals, after
        elif _is_half(cursor, end) and _is_measured(cursor, end + 3):
            figure, end = f"{figure}.5", end + 3
    if SCALES.get(cursor.key(end), 0) >= _MILLION:
        return Amount(figure, end + 1, 1)
    return Amount(figure, end)


def _is_half(cursor: Cursor, at: int) -> bool:
    return all(cursor.key(at + index) == key for index, key in enumerate(("and", "a", "half")))


def _is_measured(cursor: Cursor, at: int) -> bool:
    return bool(_after_percent(cursor, at)) or SCALES.get(cursor.key(at), 0) >= _MILLION


def _is_part(cursor: Cursor, found: Amount) -> bool:
    """Whether the number belongs to a longer expression that has no safe written form."""
    previous, following = cursor.previous, cursor.key(found.end)
    if previous == "point" or previous in SCALES or following in SCALES or following in _FRACTIONS:
        return True
    if read_meridiem(cursor, found.end):
        return True
    if cursor[0].key == "hundred" and previous[-1:].isdigit():
        return True
    if following == "hours" and previous in ("at", *ZEROS) and found.figure.endswith("00"):
        return True  # "at fourteen hundred hours" is a time
    if previous in MONTHS and re.fullmatch(r"[23]\d,0\d\d", found.figure):
        return True  # "May twenty two thousand five" is a day and a year
    if cursor[0].key in ("a", "hundred"):
        return previous in _VAGUE or cursor.context.endswith(("quarter of", "quarters of"))
    if following == "past" and read_joined(cursor, found.end + 1):
        return True
    is_rest = re.search(r"(?:hundred|thousand|illion|(?<![$€:.\d,])[\d,]+00) and$", cursor.context)
    return bool(previous and is_rest and re.fullmatch(r"\d\d?", found.figure) and not found.scale)


def _is_denomination(cursor: Cursor, found: Amount) -> bool:
    """Whether the first word may count what follows, as in "twenty one dollar bills"."""
    if is_plural(cursor.key(found.end)) or not cursor.key(found.end + 1):
        return False
    is_counted = found.end > 1 and is_plural(cursor.key(found.end + 1))
    return cursor[0].key == "a" or (is_counted and cursor.previous not in DETERMINERS)


def _guess(cursor: Cursor, first: Amount) -> Rewrite | None:
    """Keep "twenty, thirty thousand" as it was said."""
    second = _read_amount(cursor, first.end)
    return cursor.keep(second.end) if second and _may_share_scale(cursor, first, second) else None


def _may_share_scale(cursor: Cursor, first: Amount, second: Amount) -> bool:
    """Whether the first number may be 200, as in "two or three hundred"."""
    scale = SCALES.get(cursor[second.end - 1].key, 1)
    if scale == 1 or first.scale or first.value is None or second.value is None:
        return False
    return first.value < (second.value if second.scale else second.value / scale)


def _range(cursor: Cursor, first: Amount) -> Rewrite | None:
    """Write both ends of "five to ten dollars" alike, or neither."""
    at, link = first.end + 1, cursor.key(first.end)
    if not cursor.key(at) or not (second := _read_amount(cursor, at)) or first.scale:
        return None
    low, high = first.value, second.value
    if low is None or high is None or cues.follows_label(cursor):
        return None
    following, both = cursor.key(second.end), cursor.keep(second.end)
    if link == "and" and cursor.previous != "between":
        is_archaic = low < 10 and 20 <= high < 100 and high % 10 == 0  # "five and twenty"
        return both if is_archaic and following not in MEASURES else None
    if _may_share_scale(cursor, first, second):
        return both
    if read_joined(cursor, second.end) and not second.is_small:
        return None
    if following in CURRENCIES and low < high and cursor[0].key != "a":
        money = _money(cursor.after(at), second._replace(end=second.end - at))
        start = cursor.merge(0, first.end, CURRENCIES[following] + first.figure)
        return Rewrite(at + money.end, [start, cursor[first.end], *money.tokens])
    is_figure = following in (*MEASURES, "o'clock") or read_meridiem(cursor, second.end)
    is_rising = low < high and not second.is_small and cursor[at].key[0].isalpha()
    if is_figure or (is_rising and cursor[0].key not in ("one", "a")):
        return _written(cursor, first)
    return both if second.is_small and high and low < 60 and link == "to" else None


def _money(cursor: Cursor, found: Amount) -> Rewrite:
    symbol, end = CURRENCIES[cursor.key(found.end)], found.end + 1
    if found.scale:
        scale = cursor.merge(found.end - 1, end, cursor[found.end - 1].core)
        return Rewrite(end, [cursor.merge(0, found.end - 1, symbol + found.figure), scale])
    if "." not in found.figure and (cents := _read_cents(cursor, end)):
        return cursor.rewrite(cents[1], f"{symbol}{found.figure}.{cents[0]:02}")
    return cursor.rewrite(end, symbol + found.figure)


def written_money(cursor: Cursor) -> Rewrite | None:
    """Complete an amount of which the recognizer has written a part, as in "$5 and ten cents"."""
    if not re.fullmatch(r"[$€][0-9,.]+", text := cursor[0].key):
        return None
    end = 1 + (cursor.key(1) in SCALES)
    if CURRENCIES.get(cursor.key(end)) == text[0]:
        last = cursor.merge(end - 1, end + 1, cursor[end - 1].core)
        return Rewrite(end + 1, [*cursor.span(0, end - 1), last], rescan=True)
    cents = "." not in text and end == 1 and _read_cents(cursor, 1, bare=False)
    return cursor.rewrite(cents[1], f"{text}.{cents[0]:02}") if cents else None


def _read_cents(cursor: Cursor, at: int, *, bare: bool = True) -> tuple[int, int] | None:
    """Read "and five cents", or the `bare` "fifty" that ends "two dollars fifty"."""
    if cursor[at - 1].trail not in ("", ","):
        return None
    start = at + (cursor[at].key == "and")
    cents = read_number(cursor, start) if start == at or cursor.key(start) else None
    if not cents or cents.form not in ("cardinal", "figure") or len(cents.digits) > 2:
        return None
    if cursor.key(cents.end) in ("cent", "cents"):
        is_apart = cursor[at - 1].trail and cursor.key(cents.end + 1) not in AFTER_AMOUNT
        return None if is_apart else (cents.value, cents.end + 1)
    is_bare = bare and cursor.key(at) and start == at and cents.form == "cardinal"
    is_whole = cents.value >= 10 and not cursor.key(cents.end)
    return (cents.value, cents.end) if is_bare and is_whole else None


def _after_percent(cursor: Cursor, at: int) -> int:
    """Return the end of "percent" or "per cent", or 0."""
    if cursor.key(at) == "per" and cursor.key(at + 1) == "cent":
        return at + 2
    return at + 1 if cursor.key(at) == "percent" else 0


def _ordinal(cursor: Cursor, number: DigitGroup) -> Rewrite:
    end, last = number.end, cursor[number.end - 1]
    is_unsure = number.value < _MIN_FIGURE or cursor.previous in ("a", "an", "one")
    is_unsure |= cursor[0].key in ("a", "one") and end == 2  # "one hundredth" is a fraction
    if last.key == "second":  # as in "a thirty second break"
        is_noun = bool(cursor.key(end)) and cursor.key(end) not in _AFTER_ORDINAL
        is_unsure |= is_noun or (cursor.previous not in DETERMINERS and not cursor.key(end))
    if end > 1 and cursor.previous not in DETERMINERS:  # as in "thirty first class seats"
        is_unsure |= cursor.key(end) in _RANKED or is_plural(cursor.key(end))
    is_name = last.is_capitalized and (end > 1 or not cursor.opens_sentence)
    is_unsure |= is_name and (not cursor[0].is_capitalized or not is_street(cursor, 0))
    return cursor.keep(end) if is_unsure else cursor.rewrite(end, ordinal(number.value))


def _is_label(cursor: Cursor, found: Amount) -> bool:
    """Whether a small number names something, as in "room five" and "nine Mill Lane"."""
    following = cursor.key(found.end)
    if (cursor[0].key == "one" and following in _AFTER_PRONOUN) or following == "by":
        return False
    if cues.follows_label(cursor) and not may_be_counted(cursor, found.end):
        # "The room" and "the FBI" are whole without a number.
        return len(cursor.history) < 2 or cursor.history[-2].key not in DETERMINERS
    end = street_end(cursor, found.end)
    is_address = end and (cursor.previous in ("at", "is") or not may_be_counted(cursor, end))
    return bool(is_address) and cursor.previous not in DETERMINERS


def _written(cursor: Cursor, found: Amount) -> Rewrite:
    end = found.end - found.scale
    figure = found.figure.replace(",", "") if cues.follows_name(cursor) else found.figure
    figure = cursor[0].core if end == 1 and cursor[0].key[0].isdigit() else figure
    return Rewrite(found.end, [cursor.merge(0, end, figure), *cursor.span(end, found.end)])
