"""Reads one number, or the groups in which a longer one is said, from words and figures alike."""

import re
from typing import Literal, NamedTuple

from antiphon.formatting.english.words import (
    CARDINALS,
    DASHES,
    FILLER,
    MEASURES,
    ORDINALS,
    REPEATS,
    SCALES,
    ZEROS,
)
from antiphon.formatting.scanner import Cursor

Gap = Literal["", ",", ".", "-"]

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
        if found.form == "ordinal" or not (after := next_group(cursor, found.end)):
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
    """Read on while each scale is smaller than the last, and end where no scale follows."""
    key, total, limit = cursor[start].key, 0, 10**15
    part, at = _below_100(cursor, start, joined=False) or (1, start + (key == "a"))
    whole = last_scale = part, at  # the best reading, and the one that ends with a scale
    paused = False  # within the number, which may instead have ended there
    while at == start or cursor[at - 1].key not in ORDINALS.keys() | _SCALE_ORDINALS:
        key = cursor.key(at) if at > start else key
        if not (scale := SCALES.get(key) or _SCALE_ORDINALS.get(key)):
            break
        if not part or part * scale >= limit or (scale == 100 and part >= 100):
            whole = last_scale  # as in "one hundred and two hundred", which are two numbers
            break
        total, part, limit = (total, part * 100, limit) if scale == 100 else (
            total + part * scale, 0, scale
        )  # fmt: skip
        at, paused = at + 1, False
        whole = last_scale = total + part, at
        if key in SCALES and (found := _after_scale(cursor, at, scale)):
            paused = bool(cursor[at - 1].trail)
            part, at = part + found[0], found[1]
            if not paused or cursor.key(at) in MEASURES or _ends_after_and(cursor, whole[1], at):
                whole = total + part, at
    value, end = whole
    is_ordinal = cursor[end - 1].key in ORDINALS or cursor[end - 1].key in _SCALE_ORDINALS
    return DigitGroup(str(value), start, end, "ordinal" if is_ordinal else "cardinal")


def _after_scale(cursor: Cursor, at: int, scale: int) -> tuple[int, int] | None:
    """Read the "and five" of "two hundred and five"."""
    if not (after := next_group(cursor, at)) or after[1] == "-":
        return None
    at, gap = after
    if cursor[at].key == "and":
        at = (next_group(cursor, at + 1) or (at, ""))[0]
    elif gap and (gap == "." or scale == 100):
        return None
    elif scale == 100 and _digit(cursor[at].key) and _digit(cursor.key(at + 1)):
        return None  # as in "eight hundred five five five", which goes on digit by digit
    return None if cursor[at].change else _below_100(cursor, at, joined=False)


def _ends_after_and(cursor: Cursor, start: int, end: int) -> bool:
    return cursor[start].key == "and" and not cursor.key(end)
