"""Writes what is spelt letter by letter as one word, with any digits among the letters."""

import re
import string

from antiphon.formatting.english import cues
from antiphon.formatting.english.numbers import (
    DigitGroup,
    may_start_number,
    next_group,
    read_number,
)
from antiphon.formatting.english.words import (
    FUNCTION_WORDS,
    MEASURES,
    REPEATS,
    SCALES,
    is_plural,
    may_be_counted,
)
from antiphon.formatting.scanner import Cursor, Rewrite
from antiphon.formatting.tokens import Token, word_set

_HYPHENATED = re.compile(r"(?=.*\b[A-Z]\b.*\b[A-Z]\b)[A-Z0-9]+(-[A-Z0-9]+){2,}")
# Capitals that cannot be said as a word, so that they were spelt.
_SPELT = re.compile(r"(?=[A-Z]*[^AEIOU\W\d]{3})[A-Z]+")
_NAMES_OF_NUMBERS = word_set("cvv cvc ssn gbp chf")
AFTER_I = word_set(
    "am was have had do did don't didn't can can't could will would should think thought believe"
    " guess mean need want know said just also live hope"
)


def spelling(cursor: Cursor) -> Rewrite | None:
    groups = _read_run(cursor)
    while groups and _is_prose(cursor, groups):
        groups.pop()
    letters = "".join(group.digits for group in groups if group.form == "letters")
    if not letters or (len(groups) == 1 and not _HYPHENATED.fullmatch(cursor[0].core)):
        return None
    end, text = groups[-1].end, "".join("-" * (g.gap == "-") + g.digits for g in groups)
    if letters == text and _is_other_than_word(cursor, groups):
        return cursor.keep(end) if len(letters) > 2 or groups[-1].gap == "." else None
    if letters != text and not _is_code(cursor, groups, letters):
        return None
    token = cursor.merge(0, end, text)
    if groups[-1].gap == "." and token.trail == "." and cursor[end].core[:1].islower():
        token = token._replace(trail="")
    return Rewrite(end, [token])


def is_letter(token: Token) -> bool:
    return len(token.core) == 1 and token.core in string.ascii_letters and not token.change


def _read_run(cursor: Cursor) -> list[DigitGroup]:
    groups: list[DigitGroup] = []
    found = _read_group(cursor, 0, None)
    while found and found.form != "ordinal":
        groups.append(found)
        if not (after := next_group(cursor, found.end)):
            break
        last, found = found, _read_group(cursor, after[0], found)
        found = found and found._replace(gap=after[1])
        # Punctuation ends the run, unless the recognizer puts it after each letter.
        if found and found.gap in (",", ".") and found.gap != last.gap:
            is_spelling = last.form == found.form == "letters" and len(last.digits) == 1
            if not is_spelling or (found.gap == "." and len(groups) > 1):
                break
    return groups


def _read_group(cursor: Cursor, at: int, last: DigitGroup | None) -> DigitGroup | None:
    token = cursor[at]
    if token.key in REPEATS and cursor.key(at + 1) != "o" and is_letter(cursor.joined(at + 1)):
        return DigitGroup(cursor[at + 1].key.upper() * REPEATS[token.key], at, at + 2, "letters")
    if token.key == "o" and last and last.form != "letters":
        return read_number(cursor, at)
    if is_letter(token):
        # Beside capitals, a small letter is an article or the start of a broken-off word.
        before = cursor[last.end - 1].core if last and last.form == "letters" else token.core
        if before.islower() != token.core.islower():
            return None
        if token.core == "a" and not (last or _are_small_letters(cursor, at + 1)):
            return None
        return DigitGroup(token.key.upper(), at, at + 1, "letters")
    if not token.change and _HYPHENATED.fullmatch(token.core):
        return DigitGroup(token.core.replace("-", ""), at, at + 1, "letters")
    if not (last or token.change) and _SPELT.fullmatch(token.core):
        is_name = token.key in _NAMES_OF_NUMBERS or cursor[at + 1].key[:1].isdigit()
        return None if is_name else DigitGroup(token.core, at, at + 1, "letters")
    return read_number(cursor, at) if may_start_number(token.key) else None


def _are_small_letters(cursor: Cursor, at: int) -> bool:
    return all(is_letter(t := cursor.joined(i)) and t.core.islower() for i in (at, at + 1))


def _is_prose(cursor: Cursor, groups: list[DigitGroup]) -> bool:
    """Whether the last group belongs to the words after it, as in "plan B two days ago"."""
    last = groups[-1]
    following = cursor.key(last.end)
    if last.form != "letters":
        is_counting = is_plural(following) or following in (*MEASURES, *SCALES, "point", "of")
        is_alone = len(groups) > 1 and groups[-2].form == "letters" and last.value < 10
        return is_counting or (is_alone and may_be_counted(cursor, last.end))
    if not following or last.digits not in ("A", "I"):
        return False
    if len(groups) < 3 or groups[-2].form != "letters" or last.gap != groups[-2].gap:
        return True
    return following in AFTER_I if last.digits == "I" else cursor[last.start].core == "a"


def _is_other_than_word(cursor: Cursor, groups: list[DigitGroup]) -> bool:
    """Whether the letters are a stutter, a person's initials, or a list."""
    letters, end, gap = "".join(group.digits for group in groups), groups[-1].end, groups[-1].gap
    if (len(set(letters)) == 1 and letters[0] in "AIO") or set(letters) <= {"A", "I"}:
        return letters != "AI"
    if gap == "." and len(letters) <= 3:
        is_name = cursor[end].is_capitalized and cursor[end].key not in FUNCTION_WORDS
        return is_name or len(letters) == 2
    is_open = cursor[end].key in ("and", "or") and is_letter(cursor[end + 1])
    if is_open and (gap == "," or (len(letters) == 2 and not is_letter(cursor[end + 2]))):
        return True
    if gap == ",":
        return letters in string.ascii_uppercase or len(letters) == 2
    return len(letters) == 2 and (
        letters == "AM" or not all(t.core.isupper() for t in cursor.span(0, end))
    )


def _is_code(cursor: Cursor, groups: list[DigitGroup], letters: str) -> bool:
    numbers = [group for group in groups if group.form != "letters"]
    if (
        any(
            len(group.digits) > 2 and group.form == "cardinal" and group.value % 100
            for group in numbers
        )
        and len(numbers) > 1
    ):
        return False
    if len(letters) > 2:
        is_chunk = len(groups[0].digits) > 2 and len(numbers) == 1
        is_pronoun = is_chunk and cursor[numbers[0].start].key == "one"  # as in "the BBC one"
        return not (is_chunk and (is_pronoun or may_be_counted(cursor, groups[-1].end)))
    if letters == "BC" and groups[0].form != "letters":
        return False
    is_quarter = letters == groups[0].digits == "Q" and 1 <= numbers[0].value <= 4
    if is_quarter and len(numbers) > 1 and not cues.follows_name(cursor):
        return False  # a year follows it
    if all(group.form == "figure" for group in numbers):
        return False  # the recognizer has written them apart
    if any(cursor[group.start].core.islower() for group in groups if group.form == "letters"):
        return False
    if set(letters) <= {"A", "I", "O"} or letters in ("AM", "PM", "X"):
        is_zero = letters == "O" and groups[0].form == "letters"
        return not is_zero and letters != "I" and cues.follows_name(cursor)
    return all(group.gap in ("", "-") for group in groups) or len(groups) > 3
