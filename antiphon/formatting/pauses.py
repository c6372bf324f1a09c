"""Judges from the last words how long a pause may last without ending a number or an address."""

import itertools
from collections.abc import Sequence

from antiphon.asr.transcript import Word
from antiphon.formatting.english.addresses import SIGNS
from antiphon.formatting.english.letters import is_letter
from antiphon.formatting.english.words import FUNCTION_WORDS, REPEATS, SCALES, ZEROS
from antiphon.formatting.redaction import has_digits
from antiphon.formatting.tokens import Token

_SHORT, _LONG = 1.1, 2.0  # seconds: within any number, and between the groups of a long one
_COMPLETE = (10, 16)  # digits of a telephone number and of a card
_MAX_WORDS = 24


def min_pause(words: Sequence[Word]) -> float:
    """Return the seconds of silence that must follow these words for their turn to end."""
    tokens = [Token.of(word, None) for word in reversed(words[-_MAX_WORDS:])]
    if not tokens or "?" in tokens[0].trail:
        return 0.0
    last, before = tokens[0], tokens[1] if len(tokens) > 1 else Token()
    if not (digits := list(itertools.takewhile(_is_in_number, tokens))):
        is_linked = last.key in ("and", "point") and _is_in_number(before)
        is_spelling = is_letter(last) and is_letter(before)
        return _SHORT if is_linked or is_spelling or last.key in SIGNS else 0.0
    if len(digits) == 1 and not last.key.isdecimal():
        # "One" and "oh" are digits only where one may begin: "it's one", but not "a new one".
        opens = not before.key or before.trail or before.key in ("is", "it's")
        if last.key in ZEROS or (last.key == "one" and not opens):
            return 0.0
        return 0.0 if last.language != "en" and len(last.key) < 4 and not opens else _SHORT
    count = sum(sum(map(str.isdecimal, token.key)) or 1 for token in digits)
    if count in _COMPLETE and not any(token.key in SCALES for token in digits):
        return 0.0
    is_figure = last.key.isdecimal() and len(digits) == 1
    if is_figure and before.key and not before.trail and before.key not in ("is", "it's"):
        return 0.0 if count == 4 and before.key in FUNCTION_WORDS else _SHORT  # as for a year
    is_group = all(len(token.key) <= 5 or token.key in REPEATS for token in digits)
    return _LONG if is_group and count > 1 and count != 5 else _SHORT


def is_within_number(word: Word, following: Word) -> bool:
    return all(_is_in_number(Token.of(each, None)) for each in (word, following))


def _is_in_number(token: Token) -> bool:
    if any(map(str.isdigit, token.key)):
        return token.key.replace("-", "").isdecimal()
    is_english = token.key in ZEROS or token.key in REPEATS or token.key in SCALES
    return (is_english and token.language == "en") or has_digits(token)
