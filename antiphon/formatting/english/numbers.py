"""Reads one number, or the groups in which a longer one is said, from words and figures alike."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from antiphon.formatting.english.words import (
    AFTER_AMOUNT,
    CARDINALS,
    CURRENCIES,
    DASHES,
    FILLER,
    ORDINALS,
    REPEATS,
    SCALES,
    ZEROS,
)
from antiphon.formatting.scanner import Cursor

Gap = Literal["", ",", ".", "-"]

_MAX_GROUPS = 32  # since each way to end a code is tried
_FIGURE = re.compile(r"[0-9]+(-[0-9]+)*")
_SCALE_ORDINALS = {f"{word}th": value for word, value in SCALES.items()}
_GAPS: dict[str, Gap] = {"": "", ",": ",", ".": ".", "...": ",", "…": ",", "-": ""}


class DigitGroup(NamedTuple):
    digits: str
    start: int
    end: int
    # "digits" were said one by one, and the recognizer has written a "figure".
    form: Literal["cardinal", "ordinal", "digits", "figure", "letters"]
    gap: Gap = ""  # what parts it from the group before

    @property
    def value(self) -> int:
        return int(self.digits[:30])

    @property
    def is_digit_by_digit(self) -> bool:
        return self.form == "digits" or (len(self.digits) == 1 and self.form != "ordinal")


def may_start_number(key: str) -> bool:
    is_word = key in CARDINALS or key in ORDINALS or key in ZEROS or key in REPEATS
    return is_word or key[:1].isdigit() or ("-" in key and key.partition("-")[0] in CARDINALS)


def read_number(cursor: Cursor, at: int) -> DigitGroup | None:
    """Read the longest number that begins at this index."""
    token = cursor[at]
    key = "" if token.change else token.key
    if key in ZEROS or key == "zero":
        return DigitGroup("0", at, at + 1, "digits")
    if key in REPEATS:
        digit = _digit(cursor.key(at + 1))
        return DigitGroup(digit * REPEATS[key], at, at + 2, "digits") if digit else None
    parts = key.split("-")
    if _FIGURE.fullmatch(key):
        is_code = sum(len(part) == 1 for part in parts) > 3  # and no score, such as 4-4-2
        return DigitGroup("".join(parts), at, at + 1, "digits" if is_code else "figure")
    if len(parts) > 2 and all(map(_digit, parts)):
        return DigitGroup("".join(map(_digit, parts)), at, at + 1, "digits")
    if key in CARDINALS or key in ORDINALS:
        return _cardinal(cursor, at)
    is_one = key == "a" and cursor.key(at + 1) in SCALES
    return _cardinal(cursor, at) if is_one or key == "hundred" else None


def read_joined(cursor: Cursor, at: int) -> DigitGroup | None:
    """Read a number that follows the token before it without punctuation."""
    return read_number(cursor, at) if may_start_number(cursor.key(at)) else None


def read_groups(cursor: Cursor) -> list[DigitGroup]:
    """Read all the numbers that follow one another, across pauses."""
    groups: list[DigitGroup] = []
    found = read_number(cursor, 0)
    while found:
        groups.append(found)
        is_last = found.form == "ordinal" or len(groups) == _MAX_GROUPS
        if is_last or not (after := next_group(cursor, found.end)):
            break
        found = read_number(cursor, after[0]) if may_start_number(cursor[after[0]].key) else None
        found = found and found._replace(gap=after[1])
    return groups


def next_group(cursor: Cursor, at: int) -> tuple[int, Gap] | None:
    """Return where the next group of a code may begin, after any hesitation or spoken dash."""
    gap: Gap = ""
    while (mark := _GAPS.get(cursor[at - 1].trail)) is not None and not cursor[at].lead.strip():
        gap = gap if gap == "-" else max(gap, mark)
        if cursor[at].key in DASHES:
            gap = "-"
        elif not FILLER.fullmatch(cursor[at].key):
            return at, gap
        at += 1
    return None


def read_decimals(cursor: Cursor, at: int) -> tuple[str, int]:
    """Read "point two five", or several such parts of a version. Returns them and their end."""
    text = ""
    while cursor.key(at) == "point":
        digits, end = "", at + 1
        while digit := _digit(cursor.key(end)):
            digits, end = digits + digit, end + 1
        if not digits and (found := _below_100(cursor, end)) and found[0] >= 10:
            digits, end = str(found[0]), found[1]
        if not digits or cursor[end - 1].key in ORDINALS:
            break
        text, at = f"{text}.{digits}", end
    return text, at


def ordinal(value: int) -> str:
    is_teen = value % 100 in (11, 12, 13)
    return f"{value}{'th' if is_teen else {1: 'st', 2: 'nd', 3: 'rd'}.get(value % 10, 'th')}"


def _digit(key: str) -> str:
    if key in ZEROS or CARDINALS.get(key, 10) < 10:
        return str(CARDINALS.get(key, 0))
    return key if len(key) == 1 and key in "0123456789" else ""


def _below_100(cursor: Cursor, at: int, *, joined: bool = True) -> tuple[int, int] | None:
    """Return the value and the end of one word, or of two such as "twenty one"."""
    key = cursor.key(at) if joined else cursor[at].key
    if not (value := CARDINALS.get(key) or ORDINALS.get(key)):
        return None
    if key in CARDINALS and value >= 20 and value % 10 == 0:
        unit = cursor.key(at + 1)
        if 0 < (more := CARDINALS.get(unit) or ORDINALS.get(unit, 0)) < 10:
            return value + more, at + 2
    return value, at + 1


def _cardinal(cursor: Cursor, start: int) -> DigitGroup:
    """Take the longest reading after which no scale follows, as in "one hundred, two hundred"."""
    readings = list(_readings(cursor, start))
    value, end = next((r for r in readings[::-1] if cursor.key(r[1]) not in SCALES), readings[0])
    if not start and cursor.previous == "between" and cursor.key(end) != "and":
        value, end = next((r for r in readings if cursor.key(r[1]) == "and"), (value, end))
    return DigitGroup(str(value), start, end, "ordinal" if _is_ordinal(cursor, end) else "cardinal")


def _readings(cursor: Cursor, start: int) -> Iterator[tuple[int, int]]:
    """Yield each value and end that the number may have, while its scales become smaller."""
    key, total, limit = cursor[start].key, 0, 10**15
    part, at = _below_100(cursor, start, joined=False) or (1, start + (key == "a"))
    if at > start:
        yield part, at
    while at == start or not _is_ordinal(cursor, at):
        key = cursor.key(at) if at > start else key
        scale = SCALES.get(key) or _SCALE_ORDINALS.get(key, 0)
        if not 0 < part * scale < limit or (scale == 100 and part >= 100):
            return
        part, at = part * scale, at + 1
        if scale > 100:
            total, part, limit = total + part, 0, scale
        yield total + part, at
        if _is_ordinal(cursor, at) or not (found := _after_scale(cursor, at, scale)):
            continue
        # After a pause, the rest must show that it is no number of its own.
        is_paused, has_and = bool(cursor[at - 1].trail), cursor[at].key == "and"
        part, at = part + found[0], found[1]
        if not is_paused or _ends_in_money(cursor, at) or (has_and and not cursor.key(at)):
            yield total + part, at
        if is_paused and scale == 100:
            return


def _ends_in_money(cursor: Cursor, at: int) -> bool:
    return cursor.key(at) in CURRENCIES and cursor.key(at + 1) in AFTER_AMOUNT


def _after_scale(cursor: Cursor, at: int, scale: int) -> tuple[int, int] | None:
    """Read the "and five" of "two hundred and five"."""
    if not (after := next_group(cursor, at)) or after[1] == "-":
        return None
    at, gap = after
    if cursor[at].key == "and":
        at = (next_group(cursor, at + 1) or (at, ""))[0]
    elif gap == ".":
        return None
    elif scale == 100 and _digit(cursor[at].key) and _digit(cursor.key(at + 1)):
        return None  # as in "eight hundred five five five", which goes on digit by digit
    return None if cursor[at].change else _below_100(cursor, at, joined=False)


def _is_ordinal(cursor: Cursor, end: int) -> bool:
    return cursor[end - 1].key in ORDINALS or cursor[end - 1].key in _SCALE_ORDINALS
