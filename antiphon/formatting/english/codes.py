"""Writes numbers that are said in groups: telephone numbers, ZIP codes, accounts and cards."""

import itertools
from collections.abc import Iterator, Sequence

from antiphon.formatting.english import cues
from antiphon.formatting.english.numbers import DigitGroup, may_start_number, read_groups
from antiphon.formatting.english.times import read_meridiem
from antiphon.formatting.english.words import (
    MEASURES,
    SCALES,
    ZEROS,
    is_plural,
    is_street,
    may_be_counted,
)
from antiphon.formatting.scanner import Cursor, Rewrite
from antiphon.formatting.tokens import word_set

Groups = Sequence[DigitGroup]

_MIN_CODE = 3  # digits, since "two three" is as often a guess at a quantity
_LONG_CODE = 5  # digits, from which a pause may be the end of a number
_AFTER_ONE = word_set("of moment second sec minute more thing last")
_BEFORE_ANSWER = word_set("is it's that's yes yeah okay ok sure um uh")
# How numbers of a known kind and length are divided. A kind of None was not announced.
_LAYOUTS: dict[tuple[str | None, int], tuple[int, ...]] = {
    (None, 10): (3, 3, 4),
    (None, 11): (1, 3, 3, 4),
    (None, 16): (4, 4, 4, 4),
    ("phone", 7): (3, 4),
    ("phone", 10): (3, 3, 4),
    ("phone", 11): (1, 3, 3, 4),
    ("card", 15): (4, 6, 5),
    ("card", 16): (4, 4, 4, 4),
    ("ssn", 9): (3, 2, 4),
    ("zip", 5): (5,),
    ("zip", 9): (5, 4),
}


def code(cursor: Cursor, groups: Groups) -> Rewrite | None:
    """Join as many of the groups as surely make one code."""
    for candidate in _candidates(cursor, groups):
        if _is_code(cursor, candidate):
            return cursor.rewrite(candidate[-1].end, _written(cursor, candidate))
    return None


def international(cursor: Cursor) -> Rewrite | None:
    """Write the "plus" of a telephone number that begins with its country's code."""
    if cursor[0].key != "plus" or not may_start_number(cursor.key(1)):
        return None
    groups = read_groups(cursor.after(1))
    digits = _digits(groups)
    if len(digits) < 9 or sum(group.is_digit_by_digit for group in groups) < len(groups) / 2:
        return None
    found = code(cursor.after(1), groups)
    if found and found.end == groups[-1].end:
        return cursor.rewrite(found.end + 1, f"+{found.tokens[0].core}")
    return None


def _candidates(cursor: Cursor, groups: Groups) -> Iterator[Groups]:
    """Yield the runs of groups that end at a pause, or before a word that is no digit after all."""
    for count in range(len(groups), 0, -1):
        rest = groups[count:]
        if not rest or rest[0].gap in (",", ".") or is_word(cursor, rest[0]):
            yield groups[:count]


def is_word(cursor: Cursor, group: DigitGroup) -> bool:
    """Whether it is the "one" of "one moment", the "oh" of "oh sorry", or a street's name."""
    key, following = cursor[group.start].key, cursor.joined(group.end)
    if key in ZEROS and group.end == group.start + 1:
        is_aside = group.gap == "." or (group.gap == "," and not cursor[group.start].has_stop)
        return is_aside or following.core.islower() or following.key.startswith("i'")
    return group.form == "ordinal" or (key == "one" and following.key in _AFTER_ONE)


def _is_code(cursor: Cursor, groups: Groups) -> bool:
    first, last, digits = groups[0], groups[-1], _digits(groups)
    following, named = cursor.key(last.end), cues.follows_name(cursor)
    if len(groups) == 1 and (first.form != "digits" or len(digits) == 1):
        is_plain = first.form == "figure" and cursor[0].key == digits
        return is_plain and cues.announced_kind(cursor) == "phone" and len(digits) >= 10
    if is_word(cursor, last) or following in MEASURES or following in SCALES:
        return False
    if following == "point" or read_meridiem(cursor, last.end):
        return False
    if _is_enumeration(cursor, groups) or _spans_two(cursor, groups):
        return False
    if cursor[0].key in ZEROS and (cursor[0].trail or not groups[1].is_digit_by_digit):
        return False  # an exclamation
    if all(cursor[group.start].key in ZEROS for group in groups):
        return False
    if is_plural(following) and len(digits) <= (2 if named else 4):
        return False
    is_unbroken = not any(group.gap in (",", ".") for group in groups)
    if len(groups) == 2 and not last.is_digit_by_digit:
        if first.value <= 2 and following == "over" and may_start_number(cursor.key(last.end + 1)):
            return is_unbroken and len(digits) == 3  # a blood pressure
        named &= not (cues.may_be_price(cursor) and cursor.context.endswith("account is"))
    has_zero = digits[0] == "0" and (len(digits) > 2 or not following)  # unlike "oh two or three"
    is_likely = named or has_zero or is_street(cursor, last.end)
    if all(group.is_digit_by_digit for group in groups):
        return len(digits) >= _MIN_CODE or (is_likely and is_unbroken and len(digits) > 1)
    if _fits_layout(cursor, groups):
        return True
    if any(len(g.digits) > 2 and g.form == "cardinal" and g.value % 100 for g in groups):
        return False
    if all(group.form == "figure" for group in groups):
        return False
    singles = sum(len(group.digits) for group in groups if group.is_digit_by_digit)
    if is_unbroken and (is_likely or singles >= 3 or (singles == 2 and len(digits) < _LONG_CODE)):
        return True
    is_zip = len(digits) == _LONG_CODE and singles >= 2 and len(_blocks(groups)) == 2
    is_long = len(digits) >= _LONG_CODE and named
    return (is_zip or is_long) and all(group.gap != "." for group in groups)


def _is_enumeration(cursor: Cursor, groups: Groups) -> bool:
    """Whether the speaker counts, or lists several numbers."""
    end, gaps = groups[-1].end, {group.gap for group in groups[1:]}
    steps = {b.value - a.value for a, b in itertools.pairwise(groups)}
    values = [group.value for group in groups]
    if any(v > 9 and values[i : i + 4] == [*range(v, v + 4)] for i, v in enumerate(values)):
        return True
    if len(groups) > 2 and len(steps) == 1 and steps != {0}:
        if max(group.value for group in groups) > 9:
            return True
        is_named = cues.follows_name(cursor) or is_street(cursor.after(end), 0)
        is_counting = gaps <= {",", "."} or (len(groups) < 7 and may_be_counted(cursor, end))
        if steps <= {1, -1} and is_counting and not is_named:
            return True
    if "," in gaps and _may_be_scores(cursor, groups):
        return True
    if gaps != {","}:
        return False
    is_open = cursor[end].key in ("and", "or") and may_start_number(cursor.key(end + 1))
    return (is_open or is_plural(cursor.previous)) and not cues.follows_name(cursor)


def _may_be_scores(cursor: Cursor, groups: Groups) -> bool:
    """Whether a few digits within a sentence are as likely a list: "aged three, five, eight"."""
    lengths = [len(_digits(block)) for block in _blocks(groups)]
    if lengths not in ([1] * 3, [1] * 4, [2] * 2, [2] * 3) or cursor.opens_sentence:
        return False
    is_announced = cues.follows_name(cursor) or cursor.history[-1].key in _BEFORE_ANSWER
    return not (is_announced or is_street(cursor.after(groups[-1].end), 0))


def _spans_two(cursor: Cursor, groups: Groups) -> bool:
    """Whether a pause among the groups more likely ends a number than lies within one."""
    blocks = _blocks(groups)
    if len(blocks) == 1:
        return False
    texts, last = list(map(_digits, blocks)), blocks[-1]
    if len(last) == 1 and may_be_counted(cursor, last[0].end):
        return True
    if last[0].gap == "." and len(last) == 1 and len(texts[-2]) > 1 and cursor.key(last[0].end):
        return True
    if any(a == b and len(a) >= _LONG_CODE for a, b in itertools.pairwise(texts)):
        return True
    if sum(map(len, texts)) in (10, 11, 15, 16):
        return False
    is_repeated = any(a == b and len(a) >= _MIN_CODE for a, b in itertools.pairwise(texts))
    is_stray = len(texts[0]) == 1 and blocks[1][0].gap == "." and len(texts[1]) >= _LONG_CODE
    return is_repeated or is_stray or any(len(text) >= _LONG_CODE for text in texts[:-1])


def _fits_layout(cursor: Cursor, groups: Groups) -> bool:
    """Whether the groups have a known length, and none spans a place at which that is divided."""
    if not (layout := _layout(cursor, _digits(groups))):
        return False
    ends = set(itertools.accumulate(len(group.digits) for group in groups))
    is_round = all(len(group.digits) > 1 and group.digits[-1] == "0" for group in groups)
    is_grouped = len(layout) == 1 or ends >= set(itertools.accumulate(layout))
    if any("-" in cursor[group.start].key and group.form == "figure" for group in groups):
        is_grouped |= ends <= set(itertools.accumulate(layout))
    pauses = set(itertools.accumulate(len(_digits(block)) for block in _blocks(groups)))
    is_listed = all(len(group.digits) == 2 for group in groups) and pauses == ends
    return is_grouped and not is_round and not (is_listed and not cues.announced_kind(cursor))


def _written(cursor: Cursor, groups: Groups) -> str:
    if any(group.gap == "-" for group in groups):
        return "".join("-" * (group.gap == "-") + group.digits for group in groups)
    digits = _digits(groups)
    return _divided(digits, _layout(cursor, digits))


def laid_out(digits: str, kind: str) -> str:
    """Divide a number as is usual for its kind, if it has one."""
    is_foreign = len(digits) == 11 and digits[0] != "1"
    return _divided(digits, None if is_foreign else _LAYOUTS.get((kind, len(digits))))


def _divided(digits: str, layout: tuple[int, ...] | None) -> str:
    rest = iter(digits)
    parts = ("".join(itertools.islice(rest, length)) for length in layout or (len(digits),))
    return (" " if len(digits) >= 15 else "-").join(parts)


def _layout(cursor: Cursor, digits: str) -> tuple[int, ...] | None:
    kind, count = cues.announced_kind(cursor), len(digits)
    is_cut = count == 10 and digits.startswith("1800")
    if kind == "other" or is_cut or (count == 11 and digits[0] != "1"):
        return None
    return _LAYOUTS.get((kind, count)) or _LAYOUTS.get((None, count))


def _blocks(groups: Groups) -> list[list[DigitGroup]]:
    """Divide groups at their punctuation."""
    blocks: list[list[DigitGroup]] = []
    for group in groups:
        if not blocks or group.gap in (",", "."):
            blocks.append([])
        blocks[-1].append(group)
    return blocks


def _digits(groups: Groups) -> str:
    return "".join(group.digits for group in groups)
