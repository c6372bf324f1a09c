"""Writes times of day."""

import re

from antiphon.formatting.english import cues
from antiphon.formatting.english.numbers import read_groups, read_joined, read_number
from antiphon.formatting.english.words import (
    MEASURES,
    MONTHS,
    WEEKDAYS,
    is_plural,
    is_street,
    may_be_counted,
)
from antiphon.formatting.scanner import Cursor, Rewrite
from antiphon.formatting.tokens import Token, word_set

_WRITTEN = re.compile(r"(1[0-2]|0?[1-9])(?:[:.]?([0-5][0-9]))?(?:([ap])\.?m)?")
_MERIDIEM = re.compile(r"([ap])\.?m")
_BEFORE = word_set("by until till til before after around about from for between")
_AFTER = WEEKDAYS | word_set("today tomorrow tonight yesterday")
_ALSO_NAMES = ("7:11", "9:11")
_TIME_IS = re.compile(r"\btime(?: is(?: it| now)?)?$")
_PARTS_OF_DAY = word_set("morning afternoon evening night")
_TOPIC = re.compile(
    r"\b(?:time|appointment|meeting|hours|open\w*|clos\w+|schedul\w+"
    rf"|{'|'.join(sorted(WEEKDAYS))}|[ap]m|\d+:\d\d)\b"
)
# A capital after "a.m." shows that its point also ends a sentence, unless it is one of these.
_ALWAYS_CAPITALS = WEEKDAYS | MONTHS | word_set("i eastern central mountain pacific")


def time_of_day(cursor: Cursor) -> Rewrite | None:
    if paused := _paused_time(cursor):
        return paused
    if not (clock := _read_clock(cursor, 0)):
        return None
    text, end = clock
    if (written := _WRITTEN.fullmatch(cursor[0].key)) and written[3]:  # as in "8am"
        return Rewrite(1, [_with_stop(cursor, 0, 1, f"{text} {written[3].upper()}M")])
    end += cursor.key(end) == "o'clock" and bool(read_meridiem(cursor, end + 1))
    if meridiem := read_meridiem(cursor, end):
        suffix = _with_stop(cursor, end, meridiem[1], meridiem[0])
        return Rewrite(meridiem[1], [cursor.merge(0, end, text), suffix])
    if cursor[0].key[0].isdigit() and end == 1:
        return None
    if ":" in text:
        return cursor.rewrite(end, text) if _is_time(cursor, text, end) else None
    if cursor.previous in ("past", "quarter") or cursor.context.endswith("quarter to"):
        return cursor.keep(end)
    return cursor.rewrite(end, text) if cursor.key(end) == "o'clock" else None


def read_meridiem(cursor: Cursor, at: int) -> tuple[str, int] | None:
    """Read "AM" or "PM", however it is spelt. Returns that and its end."""
    token = cursor.joined(at)
    if found := _MERIDIEM.fullmatch(token.key):
        is_verb = token.core == "am" and cursor.key(at + 1) == "i"
        return None if is_verb else (f"{found[1].upper()}M", at + 1)
    if token.key in ("a", "p") and token.trail in ("", ".") and cursor[at + 1].key == "m":
        return f"{token.key.upper()}M", at + 2
    return None


def _paused_time(cursor: Cursor) -> Rewrite | None:
    """Write "Ten. Forty five, AM", whose punctuation shows only where the speaker paused."""
    groups = read_groups(cursor)
    if not 0 < len(groups) <= 2 or groups[0].form == "ordinal" or groups[-1].form == "ordinal":
        return None
    text, end = ":".join(group.digits for group in groups), groups[-1].end
    is_paused = cursor[end - 1].trail in (",", ".")
    if not (is_paused or groups[-1].gap) or not re.fullmatch(r"(1[0-2]|[1-9])(:[1-5]\d)?", text):
        return None
    meridiem = read_meridiem(cursor.after(end), 0) if is_paused else None
    if meridiem and cursor[end].core in ("Am", "am"):
        return None
    meridiem = (meridiem[0], end + meridiem[1]) if meridiem else read_meridiem(cursor, end)
    if not meridiem or text.endswith((":10", ":11", ":12")):  # as in "nine, ten AM"
        return None
    hour = cursor.merge(0, end, text)._replace(trail="")
    return Rewrite(meridiem[1], [hour, _with_stop(cursor, end, meridiem[1], meridiem[0])])


def _read_clock(cursor: Cursor, at: int) -> tuple[str, int] | None:
    """Read an hour with any minutes. Returns them as written, and their end."""
    written = _WRITTEN.fullmatch(cursor[at].key)
    if written and (written[2] or written[3]):
        return f"{int(written[1])}{f':{written[2]}' if written[2] else ''}", at + 1
    hour = read_number(cursor, at)
    if not hour or hour.form in ("ordinal", "digits") or not 1 <= hour.value <= 12:
        return None
    minutes, zero = read_joined(cursor, hour.end), ""
    if minutes and minutes.digits == "0":
        minutes, zero = read_joined(cursor, minutes.end), "0"
    if minutes and minutes.form != "ordinal" and re.fullmatch(r"[0-5]\d", zero + minutes.digits):
        return f"{hour.value}:{zero}{minutes.digits}", minutes.end
    return str(hour.value), hour.end


def _is_time(cursor: Cursor, text: str, end: int) -> bool:
    """Whether a pair such as "four fifteen" is surely a time, and no price or code."""
    following = cursor.key(end)
    until = following in ("to", "until", "till") and _read_clock(cursor, end + 1)
    if following in ("sharp", "o'clock") or (until and read_meridiem(cursor, until[1])):
        return True
    if text in _ALSO_NAMES:  # "at" and "today" go with a shop or an event as well
        return bool(_TIME_IS.search(cursor.context))
    if following in _AFTER or _names_part_of_day(cursor, end):
        is_timed = cursor.previous == "at" or following in ("in", "at")
        return is_timed or not cues.may_be_price(cursor)
    if read_joined(cursor, end) or is_street(cursor, end) or following in MEASURES:
        return False
    if is_plural(following) and not _TOPIC.search(cursor.context):
        return False
    if cues.may_be_price(cursor) or cues.follows_name(cursor) or following in ("a", "per", "each"):
        return False
    if cursor.previous == "at":
        return not re.search(r"\b(?:live[sd]?|living|located) at$", cursor.context)
    is_round = text.endswith(("15", "30", "45")) and not may_be_counted(cursor, end)
    has_topic = bool(_TOPIC.search(cursor.context))
    return (is_round and cursor.previous in _BEFORE) or (has_topic and text[-1] in "05")


def _names_part_of_day(cursor: Cursor, at: int) -> bool:
    at += cursor.key(at) == "in"
    return cursor.key(at) in ("the", "this", "at") and cursor.key(at + 1) in _PARTS_OF_DAY


def _with_stop(cursor: Cursor, start: int, end: int, text: str) -> Token:
    """Merge the tokens of "a.m.", whose last point stays only where it ends a sentence."""
    token = cursor.merge(start, end, text)
    is_dotted = cursor[end - 1].key.endswith(".m") or cursor[start].trail == "."
    if not (is_dotted and token.trail.startswith(".")) or cursor[start].key in ("am", "pm"):
        return token
    if token.trail == ".":
        following = cursor[end]
        is_name = following.key in _ALWAYS_CAPITALS or following.core.isupper()
        if not following.key or (following.is_capitalized and not is_name):
            return token
    return token if token.trail.startswith("...") else token._replace(trail=token.trail[1:])
