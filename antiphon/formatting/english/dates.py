"""Writes dates, years and decades."""

from antiphon.formatting.english import cues
from antiphon.formatting.english.numbers import DigitGroup, ordinal, read_joined, read_number
from antiphon.formatting.english.times import read_meridiem
from antiphon.formatting.english.words import (
    DECADES,
    MEASURES,
    MONTHS,
    WEEKDAYS,
    is_plural,
    is_street,
    may_be_counted,
)
from antiphon.formatting.scanner import Cursor, Rewrite
from antiphon.formatting.tokens import merged, word_set

_ALSO_VERBS = ("may", "march")
_BEFORE_MONTH = WEEKDAYS | word_set("on of by until till from since for is was before after")
_BEFORE_YEAR = MONTHS | word_set(
    "in of since from by until till year circa before after between early late mid spring summer"
    " fall autumn winter"
)
_BEFORE_ANY_NUMBER = word_set("of since from by until till before after between")
_BEFORE_PRICE = word_set("for is was be it's that's")
_BEFORE_NO_YEAR = word_set("at were won lost")  # a time, an age or a score follows these


def month_first(cursor: Cursor) -> Rewrite | None:
    """Write "March 3rd" and "March 3, 1984"."""
    month = cursor[0]
    if month.key not in MONTHS or _read_year(cursor, 1, joined=True):
        return None
    at = 1 + (cursor.key(1) == "the")
    if not (day := _read_day(cursor, at)):
        return None
    year = cursor[day.end - 1].trail in ("", ",") and _read_year(cursor, day.end)
    if year and _is_other_than_year(cursor, *year):
        year = None
    if not year:
        is_verb = month.core in _ALSO_VERBS and cursor.previous not in _BEFORE_MONTH
        is_counting = day.form != "ordinal" and (
            may_be_counted(cursor, day.end)
            or cursor.key(day.end) == "of"
            or read_joined(cursor, day.end)
        )
        is_unlikely = cursor.previous == "in" and bool(cursor.key(day.end))
        if is_verb or is_counting or is_unlikely:
            return None
    tokens = [merged([month], month.core.capitalize()), *cursor.span(1, at)]
    is_bare = day.form != "ordinal" or (year and at == 1)
    tokens.append(cursor.merge(at, day.end, day.digits if is_bare else ordinal(day.value)))
    if not year:
        return Rewrite(day.end, tokens)
    tokens[-1] = tokens[-1]._replace(trail=",")
    return Rewrite(year[1], [*tokens, cursor.merge(day.end, year[1], year[0])])


def _is_other_than_year(cursor: Cursor, digits: str, end: int) -> bool:
    """Whether what follows a day may be a time, such as "twelve thirty", or a quantity."""
    is_time = (digits < "1300" and digits[2] < "6") or read_meridiem(cursor, end)
    is_quantity = digits.endswith("00") and may_be_counted(cursor, end)
    return bool(is_time or is_quantity or is_plural(cursor.key(end)))


def day_first(cursor: Cursor) -> Rewrite | None:
    """Write "the 3rd of March"."""
    day = _read_day(cursor, 0)
    if not day or day.form != "ordinal" or cursor.key(day.end) != "of":
        return None
    if (month := cursor.joined(day.end + 1)).key not in MONTHS:
        return None
    written = cursor.merge(0, day.end, ordinal(day.value))
    return Rewrite(
        day.end + 2, [written, cursor[day.end], merged([month], month.core.capitalize())]
    )


def year(cursor: Cursor) -> Rewrite | None:
    """Write a year that is said in pairs, where it is no price, and a decade."""
    century = read_number(cursor, 0)
    if not century or century.form != "cardinal" or not 10 <= century.value <= 20:
        return _round_year(cursor, century)
    if decade := DECADES.get(cursor.key(century.end)):
        return cursor.rewrite(century.end + 1, f"{century.digits}{decade}s")
    if cursor.key(century.end) == "hundreds":
        return cursor.rewrite(century.end + 1, f"{century.digits}00s")
    if not (found := _read_year(cursor, 0)) or read_joined(cursor, found[1]):
        return None
    text, end = found
    following = cursor.key(end)
    if following in MEASURES or following in ("point", "vision") or is_street(cursor, end):
        return None
    if _follows_year_word(cursor):
        is_guess = is_plural(following) and century.value < 19  # "in fifteen twenty minutes"
        is_guess |= cursor.previous in _BEFORE_ANY_NUMBER and century.value < 17
        return None if is_guess else cursor.rewrite(end, text)
    is_price = cues.may_be_price(cursor) or following in ("a", "per", "each", "plus")
    is_price |= text.endswith(("0", "5", "99")) and cursor.previous in _BEFORE_PRICE
    is_likely = "1800" <= text < "2050" and text != "1819" and not is_plural(following)
    is_likely &= cursor.previous not in _BEFORE_NO_YEAR
    return cursor.rewrite(end, text) if is_likely and not is_price else None


def _round_year(cursor: Cursor, number: DigitGroup | None) -> Rewrite | None:
    """Write "two thousand five" without the comma of a quantity."""
    if not number or number.form != "cardinal" or not 1100 <= number.value < 2100:
        return None
    following = cursor.key(number.end)
    if following in MEASURES or is_plural(following) or read_joined(cursor, number.end):
        return None
    is_likely = 2000 < number.value < 2050 and not cues.may_be_price(cursor)
    is_dated = _follows_year_word(cursor) and cursor.previous not in ("of", "by", "from", "between")
    is_said_so = number.value >= 2000 or cursor.key(1) == "hundred"
    is_year = is_said_so and (is_likely or is_dated) and following != "point"
    return cursor.rewrite(number.end, number.digits) if is_year else None


def _follows_year_word(cursor: Cursor) -> bool:
    return bool(cursor.history) and (
        cursor.previous in _BEFORE_YEAR or cursor.history[-1].key in MONTHS
    )


def _read_day(cursor: Cursor, at: int) -> DigitGroup | None:
    key = cursor.key(at)
    if key[:-2].isdecimal() and key[-2:] in ("st", "nd", "rd", "th"):
        day = DigitGroup(key[:-2], at, at + 1, "ordinal")
    elif not (day := read_joined(cursor, at)):  # type: ignore[assignment]
        return None
    return day if day.form != "digits" and len(day.digits) <= 2 and 1 <= day.value <= 31 else None


def _read_year(cursor: Cursor, at: int, *, joined: bool = False) -> tuple[str, int] | None:
    first = read_joined(cursor, at) if joined else read_number(cursor, at)
    if not first or first.form not in ("cardinal", "figure"):
        return None
    if len(first.digits) == 4:
        is_year = 1100 <= first.value < 2100
        return (first.digits, first.end) if is_year else None
    if first.form != "cardinal" or not 10 <= first.value <= 20:
        return None
    second, zero = read_joined(cursor, first.end), ""
    if second and second.digits == "0":
        second, zero = read_joined(cursor, second.end), "0"
    if not second or second.form != "cardinal" or len(zero + second.digits) != 2:
        return None
    return first.digits + zero + second.digits, second.end
