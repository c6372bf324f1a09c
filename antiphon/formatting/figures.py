"""The rules that write numbers as figures or as words, in each token's own language."""

import re

from antiphon.formatting import other_languages
from antiphon.formatting.english import addresses, rules
from antiphon.formatting.english.numbers import (
    may_start_number,
    ordinal,
    read_decimals,
    read_number,
)
from antiphon.formatting.english.times import read_meridiem
from antiphon.formatting.english.words import DETERMINERS, MONTHS, SCALES, ZEROS
from antiphon.formatting.scanner import Cursor, Rewrite
from antiphon.formatting.tokens import Token
from antiphon.tts.normalization.verbalize import verbalize

LANGUAGES = ("en", *other_languages.CONVENTIONS)  # whose numbers can be read from words

_MAX_SPELLED = 64  # characters of a figure


def written(cursor: Cursor) -> Rewrite | None:
    """Write numbers as an editor would."""
    if cursor[0].change == "replaced":
        return None
    return (rules if cursor[0].language == "en" else other_languages).figures(cursor)


def address(cursor: Cursor) -> Rewrite | None:
    is_open = cursor[0].language == "en" and not cursor[0].change
    return addresses.address(cursor) if is_open else None


def as_said(cursor: Cursor) -> Rewrite | None:
    """Take back a figure that was written only so that redaction could judge it."""
    return Rewrite(1, cursor[0].said, rescan=True) if cursor[0].change == "figure" else None


def as_written(cursor: Cursor) -> Rewrite | None:
    """Open a rewritten number to the rules again, as if the recognizer had written it so."""
    if cursor[0].change not in ("figure", "spelled") or cursor.expected.is_code:
        return None  # the code that was asked for is known to be whole
    first, *rest = (Token.of(word, word) for word in cursor[0].to_words())
    return Rewrite(1, [first._replace(apart=cursor[0].apart), *rest])


def numeral(cursor: Cursor) -> Rewrite | None:
    """Write any number in plain digits, however small it is."""
    token = cursor[0]
    if token.change not in ("", "figure") or token.language not in LANGUAGES:
        return None
    if token.language != "en":
        found = other_languages.read_figure(cursor, 0)
        is_article = found and found[0] == "1"
        return cursor.rewrite(found[1], found[0]) if found and not is_article else None
    if re.fullmatch(r"[0-9]{1,3}(,[0-9]{3})+", token.key):
        return cursor.rewrite(1, token.key.replace(",", ""))
    if not (number := read_number(cursor, 0)) or token.key[0].isdigit() or is_pronoun(cursor):
        return None
    if token.key in ZEROS and cursor.key(1) not in ZEROS:
        opens_clause = cursor.joined(1).core.islower() and not may_start_number(cursor.key(1))
        if opens_clause or not cursor.previous.isdecimal():
            return None
    if number.form == "ordinal":
        is_noun = token.key == "second" and cursor.previous in ("a", "1", "per")
        return None if is_noun else cursor.rewrite(number.end, ordinal(number.value))
    if number.value >= 100 and read_meridiem(cursor, number.end):
        return cursor.keep(number.end)  # "100 AM" would pass for 1:00 AM
    decimals, end = read_decimals(cursor, number.end)
    return cursor.rewrite(end, number.digits + decimals)


def is_pronoun(cursor: Cursor) -> bool:
    """Whether the token is the "one" of "no one" or "one of them"."""
    if cursor[0].key != "one" or cursor.key(1) in SCALES:
        return False
    is_determined = any(token.key in DETERMINERS for token in cursor.history[-2:])
    is_last = is_determined and bool(cursor.previous) and not cursor.key(1)
    return cursor.previous in DETERMINERS or is_last or cursor.key(1) in ("of", "another")


def spelled(cursor: Cursor) -> Rewrite | None:
    """Spell out an English figure that the recognizer has written, as a voice would read it."""
    token = cursor[0]
    if token.change or token.language != "en" or not re.search(r"\d", token.core):
        return None
    if len(token.core) > _MAX_SPELLED:
        return None
    end = 1 + (token.key[0] in "$€£" and cursor.key(1) in SCALES)
    month = f"{cursor.previous.capitalize()} " if cursor.previous in MONTHS else ""
    figure = " ".join(each.core for each in cursor.span(0, end))
    text = verbalize(month + figure, "en_US").removeprefix(month)
    if cursor.opens_sentence:
        text = text[:1].upper() + text[1:]
    return cursor.rewrite(end, text, "spelled") if text.strip() else None
