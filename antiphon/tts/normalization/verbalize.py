"""Rewrites a clause as the words that a person would say for it."""

import re

from antiphon.tts.normalization import codes, english, roman, rules
from antiphon.tts.normalization.language import language_of

# The order matters: each rule takes digits that a later one would misread.
_OPENING = rules.address, rules.arrow, rules.timestamp, rules.date, rules.grouped, rules.odd_price
_AMOUNTS = (
    rules.code,
    rules.span,
    rules.minus,
    rules.money,
    rules.measure,
    codes.lettered,
    codes.bare,
)
_ROMAN = roman.numeral_sign, roman.french_ordinal, roman.numeral
_ANY_LANGUAGE = (codes.masked, *_OPENING, codes.named, *_ROMAN, *_AMOUNTS, rules.clock, rules.sign)
_ENGLISH = (
    *(codes.masked, *_OPENING),
    *(english.weekdays, english.abbreviation, english.place_or_title, english.house),
    *(codes.named, english.short_date, *_ROMAN, *_AMOUNTS, english.number_sign),
    *(english.fraction, english.height, english.per, english.clock, english.month_and_day),
    *(english.day_and_month, english.ordinal, english.decade, english.year, english.bound),
    *(rules.sign, english.sign, english.number),
)


def verbalize(text: str, locale: str) -> str:
    """Returns the text as spoken. An unknown locale changes only minus signs and long numbers."""
    if not (language := language_of(locale)):
        text = rules.minus.pattern.sub(" minus ", text)
        return re.sub(r"\d{16,}", lambda found: rules.digit_by_digit(found[0]), text)
    for pattern, say in _ENGLISH if language.is_english else _ANY_LANGUAGE:
        text = pattern.sub(lambda found: say(found, language), text)  # noqa: B023
    return re.sub(r" (?=[,.!?](?: |$))", "", " ".join(text.split()))
