"""Joins decodes of audio that overlaps. Word times are too rough for it, so the text decides."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import numpy.typing as npt

from antiphon.asr.segments import TimedWord
from antiphon.asr.transcript import AnyWord, normalize

_ANCHOR = 40  # letters at the end of the known words by which their place is found
_SKIP, _SWAP = 16, 24  # what a wrong letter costs; a letter's distance from its place costs 1
_SAME_WORD = 0.4  # seconds by which two alignments of one word may differ

Integers = npt.NDArray[np.int64]
W = TypeVar("W", bound=AnyWord)


def drop_overlap(earlier: Sequence[TimedWord], words: Sequence[TimedWord]) -> list[TimedWord]:
    """Return the `words` that follow the `earlier` ones. Either may lack some of the overlap."""
    if not earlier or not words:
        return list(words)
    # The last word before a cut may have been stretched over sound that its clip left unsaid.
    last, first = earlier[-1], words[0]
    border = min(last.end, last.start + 2 * _SAME_WORD)
    shared = [word for word in earlier if word.start + word.end > 2 * first.start]
    if first.start - last.start < 2 * _SAME_WORD and _letters(last) == _letters(first):
        shared = shared or [last]  # a word after a pause may be timed within it
    overlap = aligned_prefix_length(shared, [w for w in words if w.start < border + _SAME_WORD])
    if overlap and _letters(words[overlap - 1]) != _letters(last):  # a guess must not cost a word
        overlap = min(overlap, sum(word.start + word.end < 2 * border for word in words))
    return [
        dataclasses.replace(w, start=max(w.start, border), end=max(w.end, border))
        for w in words[overlap:]
    ]


def splice(before: Sequence[W], found: Sequence[W], after: Sequence[W]) -> tuple[W, ...]:
    """Join all three, and drop a word of `found` that repeats its neighbour."""
    found = found[common_prefix_length(before[-1:], found) :]
    return (*before, *found[: len(found) - common_prefix_length(found[-1:], after)], *after)


def aligned_prefix_length(known: Sequence[AnyWord], words: Sequence[AnyWord]) -> int:
    """Return how many leading `words` match `known`, however they are spelled or divided.

    Either text may lack a whole phrase of the other, so the last letters of `known` are looked for
    first. Failing that, it is the prefix nearest to all of it. A tie takes the earlier place, so as
    to lose no word.
    """
    if common_prefix_length(known, words) == len(known):
        return len(known)
    wanted = "".join(map(_letters, known))
    spellings = [_letters(word) for word in words]
    letters = np.array([ord(letter) for letter in "".join(spellings)], np.int64)
    places, ends = np.arange(len(letters) + 1), np.cumsum([0, *map(len, spellings)])
    if (expected := len(wanted) - _ANCHOR) > 0:
        costs = _distances(wanted[expected:], letters, np.abs(places - expected))[ends]
        if costs.min() < _SKIP * _ANCHOR / 2:
            return int(costs.argmin())
    return int(_distances(wanted, letters, _SKIP * places)[ends].argmin())


def _distances(wanted: str, letters: Integers, costs: Integers) -> Integers:
    """Return the edit distance of `wanted` for each end, given the cost of each start."""
    skipped = _SKIP * np.arange(len(costs))
    for letter in wanted:
        step = np.minimum(costs[1:] + _SKIP, costs[:-1] + _SWAP * (letters != ord(letter)))
        costs = np.minimum.accumulate(np.append(costs[0] + _SKIP, step) - skipped) + skipped
    return costs


def common_prefix_length(one: Sequence[AnyWord], other: Sequence[AnyWord]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((i for i, (a, b) in pairs if _letters(a) != _letters(b)), min(len(one), len(other)))


def _letters(word: AnyWord) -> str:
    return normalize(word.text) or word.text
