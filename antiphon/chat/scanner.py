"""Finds phrases in text that arrives in pieces."""

from collections.abc import Sequence
from typing import NamedTuple


class Scan(NamedTuple):
    before: str  # text that is certainly no part of a phrase
    phrase: str | None  # the phrase that is complete first, if any
    rest: str  # what follows the phrase, or else what may yet grow into one


def scan(text: str, phrases: Sequence[str]) -> Scan:
    """Split `text` at the first phrase. With none, scan again with `rest` before the next piece."""
    found = [(at + len(phrase), at, phrase) for phrase in phrases if (at := text.find(phrase)) >= 0]
    if found:
        end, start, phrase = min(found)
        return Scan(text[:start], phrase, text[end:])
    start = min((_start_of_prefix(text, phrase) for phrase in phrases), default=len(text))
    return Scan(text[:start], None, text[start:])


def _start_of_prefix(text: str, phrase: str) -> int:
    at = text.find(phrase[0], max(0, len(text) - len(phrase) + 1))
    while at >= 0 and not phrase.startswith(text[at:]):
        at = text.find(phrase[0], at + 1)
    return at if at >= 0 else len(text)
