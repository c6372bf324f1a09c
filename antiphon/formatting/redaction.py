"""Hides numbers and e-mail addresses. In doubt it hides more.

It reads the tokens after figures were written, but counts digits itself, so that a number which
stayed in words, or which the recognizer has garbled, is hidden too.
"""

import re
from collections.abc import Collection, Iterator

from antiphon.formatting import emails, figures, other_languages
from antiphon.formatting.english import cues
from antiphon.formatting.english.numbers import read_number
from antiphon.formatting.english.words import (
    DASHES,
    FILLER,
    MONTHS,
    SCALES,
    ZEROS,
    is_plural,
    is_street,
    may_be_counted,
)
from antiphon.formatting.scanner import Cursor, Rewrite
from antiphon.formatting.tokens import Token, word_set

HIDDEN = "[REDACTED]"  # for what is of no known kind

_EXPIRATION = "credit_card_expiration"
_SHORT = (_EXPIRATION, "cvv")
_CARD = ("credit_card", *_SHORT)
_NUMBERS = (*_CARD, "ssn", "phone_number", "long_numbers", "numbers")
_IMPLIED = {"pci": _CARD, "numbers": _NUMBERS, "aggressive_numbers": _NUMBERS}
_ANNOUNCED = {
    "card": "credit_card",
    "expiration": _EXPIRATION,
    "cvv": "cvv",
    "ssn": "ssn",
    "phone": "phone_number",
}
_LENGTHS = {"ssn": range(9, 10), "credit_card": range(13, 999), "phone_number": range(7, 16)}
# The lengths of the parts into which a long pause may divide such a number.
# A security code is among them, as the question for it may be on another channel.
_PARTS = {"credit_card": (4, 8, 12), "cvv": (3, 4), "ssn": (3, 4, 5, 6), "phone_number": (3, 4, 6)}
_MIN_LONG, _MIN_NUMBER, _MIN_GARBLED = 4, 3, 7  # digits
# These come between a number's parts, or are digits that were misheard.
_BRIDGES = word_set(
    "and then next followed by okay ok yes yeah sorry slash space gap dot point for to too won ate"
)
_MAX_ASIDE = 8  # words between two parts of a number, such as "hold on a second"
_SYMBOL = re.compile(r"[$€£%]")
_AMOUNT = re.compile(r"[$€£%]|^\d{1,3}([,.\u202f]\d{3})+$|^\d+[.,]\d\d?$")
_TIME = re.compile(r"\d\d?(:\d\d)? [ap]m|\d\d?:\d\d")
_AFTER_TIME = ("am", "pm", "o'clock")
_YEAR = re.compile(r"(19|20)\d\d")
PLACEHOLDER = re.compile(r"\[[A-Z_]+\]")


class Redactor:
    def __init__(self, kinds: Collection[str]) -> None:
        self._kinds = {each for kind in kinds for each in (kind, *_IMPLIED.get(kind, ()))}

    def redact(self, cursor: Cursor) -> Rewrite | None:
        if PLACEHOLDER.fullmatch(cursor[0].core):
            return None
        if cursor[0].language not in figures.LANGUAGES:
            return _sentence(cursor)
        if "email_address" in self._kinds and (end := emails.address_end(cursor)):
            return cursor.rewrite(end, emails.HIDDEN_ADDRESS, "hidden")
        return self._number(cursor) if self._kinds != {"email_address"} else None

    def _number(self, cursor: Cursor) -> Rewrite | None:
        key = cursor[0].key
        if key in MONTHS:
            return self._date(cursor)
        if not (count := _read_digits(cursor, 0)[0]) or figures.is_pronoun(cursor):
            return None
        if key == "a" and "numbers" not in self._kinds:  # "a million" is no code
            return None
        is_time = _TIME.fullmatch(key) or (count <= 2 and cursor.key(1) in _AFTER_TIME)
        if is_time or (_AMOUNT.search(key) and count < 12):
            total, end = _read_run(cursor, bridged=False)
            if _is_surely_measure(cursor, 0) or end == 1 or total < _MIN_GARBLED:
                return self._measure(cursor, count, bool(is_time))
        count, end = _read_run(cursor, bridged=True)
        if count < _MIN_GARBLED:
            count, end = _read_run(cursor, bridged=False)
        label = next(filter(None, self._labels(cursor, count, end)), None)
        return cursor.rewrite(end, label, "hidden") if label else cursor.keep(end)

    def _labels(self, cursor: Cursor, count: int, end: int) -> Iterator[str | None]:
        """Yield what to write for a number, by each reason that there may be to hide it."""
        kinds, announced = self._kinds, _announced(cursor)
        is_named = cues.follows_name(cursor) or cursor.context.endswith("card is")
        has_noun = may_be_counted(cursor, end) and cursor.key(end) not in _BRIDGES
        if not (has_noun and count <= 2 + is_plural(cursor.key(end))):
            yield _continued(cursor, end)
            is_sure = count >= _MIN_NUMBER or is_named or announced == _EXPIRATION
            if announced in kinds and is_sure and (count <= 6 or announced not in _SHORT):
                yield _label(announced)
        if not (cues.announced_kind(cursor) == "other" and "long_numbers" in kinds):
            yield from (_label(k) for k, each in _LENGTHS.items() if k in kinds and count in each)
        # A number that runs into the next one, or is repeated, is too long for its kind.
        is_other = (end == 1 and not cursor[0].change) or count in _LENGTHS.get(announced, ())
        if not is_other and any(count >= _LENGTHS[kind].stop for kind in kinds & _LENGTHS.keys()):
            yield HIDDEN
        is_year = end == 1 and _YEAR.fullmatch(cursor[0].key) and not is_named
        is_year = is_year and cursor.previous not in ("", "is", "it's")
        lengths = {count, *(sum(map(str.isdigit, token.core)) for token in cursor.span(0, end))}
        is_part = any(lengths.intersection(_PARTS.get(kind, ())) for kind in kinds)
        is_part &= not (has_noun or is_street(cursor, end))
        if not is_year and (is_part or ("long_numbers" in kinds and count >= _MIN_LONG)):
            yield HIDDEN
        if "aggressive_numbers" in kinds or ("numbers" in kinds and count >= _MIN_NUMBER):
            yield HIDDEN

    def _measure(self, cursor: Cursor, count: int, is_time: bool) -> Rewrite | None:
        """Hide an amount or a time, which an expiry date or a code may have been taken for."""
        key, announced = cursor[0].key, _announced(cursor)
        is_money = bool(re.search("[$€£]", key))
        if not _SYMBOL.search(key) and count >= _MIN_NUMBER:
            is_named = cues.follows_name(cursor)
            if announced in self._kinds and (is_named or announced in _SHORT):
                return cursor.rewrite(1, _label(announced), "hidden")
            if is_named and "long_numbers" in self._kinds and count >= _MIN_LONG:
                return cursor.rewrite(1, HIDDEN, "hidden")
        if "numbers" not in self._kinds:
            return cursor.keep(1)
        if is_time or is_money:
            end = 1 + (cursor.key(1) in (_AFTER_TIME if is_time else SCALES))
            return cursor.rewrite(end, "[TIME]" if is_time else "[MONEY]", "hidden")
        is_hidden = count >= _MIN_NUMBER or "aggressive_numbers" in self._kinds
        return cursor.rewrite(1, HIDDEN, "hidden") if is_hidden else cursor.keep(1)

    def _date(self, cursor: Cursor) -> Rewrite | None:
        is_expiry = _announced(cursor) == _EXPIRATION and _EXPIRATION in self._kinds
        if not (is_expiry or "numbers" in self._kinds):
            return None
        at = 1 + (cursor.key(1) in ("of", "the"))
        if not cursor.key(at) or not _read_digits(cursor, at)[0]:
            return None
        end = at + _read_run(cursor.after(at), bridged=False)[1]
        return cursor.rewrite(end, _label(_EXPIRATION if is_expiry else "date"), "hidden")


def has_digits(token: Token) -> bool:
    return bool(_read_digits(Cursor([token], (), True), 0)[0])


def _announced(cursor: Cursor) -> str:
    return _ANNOUNCED.get(cues.announced_kind(cursor) or "", "")


def _label(kind: str) -> str:
    return f"[{kind.upper()}]"


def _read_digits(cursor: Cursor, at: int) -> tuple[int, int]:
    """Count the digits of the figure or the number in words at this index, and return its end."""
    token = cursor[at]
    if count := sum(map(str.isdigit, token.core)):
        return count, at + 1
    if at and (token.language, token.key) == ("pt", "meia"):  # a six, but also "half"
        return 1, at + 1
    if token.language in other_languages.CONVENTIONS:
        return len(other_languages.figure_of(token.key, token.language) or ""), at + 1
    if token.key in ZEROS and not at and (token.trail or not _read_digits(cursor, 1)[0]):
        return 0, at + 1
    number = read_number(cursor, at)
    if number and number.form != "ordinal":
        return len(number.digits), number.end
    return 2 * (at > 0 and token.key in SCALES), at + 1


def _read_run(cursor: Cursor, *, bridged: bool) -> tuple[int, int]:
    """Count the digits that follow one another across any punctuation, and return their end."""
    (total, end), at = _read_digits(cursor, 0), 0
    while (at := max(at + 1, end)) < end + 3:
        key = cursor[at].key
        count, after = _read_digits(cursor, at)
        # Right beside other digits, "6,467" or "5:55" is a group that was taken for a measure.
        is_measure = count and (_AMOUNT.search(key) or _TIME.fullmatch(key))
        if is_measure and (at > end or _is_surely_measure(cursor, at)):
            break
        is_alone = count == 1 and cursor[at - 1].trail and not _read_digits(cursor, after)[0]
        if is_alone and may_be_counted(cursor, after):  # as in "…, one moment"
            break
        if count:
            total, end = total + count, after
        elif not (key in DASHES or FILLER.fullmatch(key) or (bridged and key in _BRIDGES)):
            break
    return total, end


def _is_surely_measure(cursor: Cursor, at: int) -> bool:
    return bool(_SYMBOL.search(cursor[at].key)) or cursor.key(at + 1) in _AFTER_TIME


def _continued(cursor: Cursor, end: int) -> str | None:
    """Return the placeholder of a number that a pause, an aside or a speaker has interrupted."""
    is_alone = not cursor.previous and not cursor.key(end)
    for token in reversed(cursor.history[-_MAX_ASIDE:]):
        if PLACEHOLDER.fullmatch(token.core):
            return token.core if token.core[1:-1].lower() in (*_NUMBERS, "redacted") else None
        if not (is_alone or token.key in _BRIDGES or FILLER.fullmatch(token.key)):
            break
    return None


def _sentence(cursor: Cursor) -> Rewrite:
    """Hide a whole sentence, in whose language no number can be recognised."""
    end = 1
    while not cursor[end - 1].has_stop and cursor[end].text:
        end += 1
    return cursor.rewrite(end, HIDDEN, "hidden")
