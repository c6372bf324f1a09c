"""Mends near misses of expected phrases, such as the values of a session's tools.

Nobody chose these phrases for being hard, and most turns have none or have them right. So the
biased search runs only where the greedy words resemble one, and it can change no other words.
"""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from antiphon.asr.parakeet.tasks import STRIDE, Term
from antiphon.asr.parakeet.terms import RARE_BONUS, SURE, scored_as
from antiphon.asr.transcript import Words, confidence, normalize, normalize_each, pieces_of
from antiphon.audio.pcm import SAMPLE_RATE

# Likeness is the percentage of their letters that two spellings share.
_ALIKE, _ALIKE_IN_PHRASE, _ALIKE_IF_UNSURE = 60, 50, 40
_MAX_WORDS, _MAX_MISSES = 5, 12  # of one miss; in one decode
# A long phrase is seldom resembled by chance, so each letter adds to its weight, up to a limit.
_WEIGHT_PER_LETTER, _MAX_WEIGHT = 0.07, 0.8
_SAME_PLACE = 0.35  # seconds between the starts of a miss and of the phrase that replaces it


class NearMiss(NamedTuple):
    first: int  # the words that may be the phrase
    last: int
    phrase: str

    @property
    def term(self) -> Term:
        return Term(self.phrase, min(_WEIGHT_PER_LETTER * len(normalize(self.phrase)), _MAX_WEIGHT))


def near_misses(words: Words, phrases: Sequence[str]) -> list[NearMiss]:
    """Return the runs of words that resemble a phrase and are none, the most alike first."""
    if not phrases:
        return []
    keys, spellings = normalize_each(words), list(map(normalize, phrases))
    spans = [
        (first, last)
        for first in range(len(keys))
        for last in range(first + 1, min(first + _MAX_WORDS, len(keys)) + 1)
    ]
    texts = ["".join(keys[first:last]) for first, last in spans]
    likeness = _likeness(texts, spellings)
    pairs = sorted(zip(*likeness.nonzero(), strict=True), key=lambda pair: -likeness[pair])

    right: set[int] = set()  # words that are part of a phrase already
    taken: dict[str, set[int]] = {}  # by a better match of each phrase
    misses = []
    for row, column in pairs:
        miss = NearMiss(spans[row][0], spans[row][1], phrases[column])
        places, own = set(range(miss.first, miss.last)), taken.setdefault(miss.phrase, set())
        if places & own:
            continue
        own |= places
        wanted = _keys(miss.phrase)
        first, last, new = _difference(keys, miss, wanted)
        if first == last and not new:
            right |= places
        elif not right.intersection(range(first, last)) and _may_be(words[first:last], new, miss):
            misses.append(miss)
    return misses[:_MAX_MISSES]


def frames_around(words: Words, misses: Sequence[NearMiss]) -> tuple[int, int]:
    """Return the first and the last frame that a search for these misses needs."""
    start = words[min(miss.first for miss in misses)].start or 0
    end = words[max(miss.last for miss in misses) - 1].end or 0
    rate = SAMPLE_RATE / STRIDE
    return max(0, round((start - _SAME_PLACE) * rate)), round((end + _SAME_PLACE) * rate)


def with_phrases(
    words: Words, biased: Words, phrases: Sequence[str], kept: Iterable[Term] = ()
) -> Words:
    """Replace each near miss at whose place the `biased` search has written its phrase.

    Words that are among the `kept` terms stay, since the caller has asked for them.
    """
    keys, spellings = normalize_each(biased), {normalize(term.spelling) for term in kept}
    taken = {at for at, key in enumerate(normalize_each(words)) if key in spellings}
    changes = []
    for miss in near_misses(words, phrases):
        wanted, old = _keys(miss.phrase), words[miss.first : miss.last]
        first, last, _ = _difference(normalize_each(words), miss, wanted)
        for at, word in enumerate(biased):
            is_here = abs((word.start or 0) - (old[0].start or 0)) <= _SAME_PLACE
            is_free = taken.isdisjoint(range(first, last))
            if is_here and is_free and keys[at : at + len(wanted)] == wanted:
                new = biased[at + first - miss.first : at + len(wanted) - (miss.last - last)]
                changes.append((first, last, scored_as(new, words[first:last])))
                taken.update(range(miss.first, miss.last))
    mended = list(words)
    for first, last, new in sorted(changes, key=lambda change: -change[0]):
        mended[first:last] = new
    return tuple(mended)


def _keys(phrase: str) -> list[str]:
    return list(map(normalize, phrase.split()))


def _difference(keys: list[str], miss: NearMiss, wanted: list[str]) -> tuple[int, int, list[str]]:
    """Return the span of the miss that differs from its phrase, and the phrase's words for it."""
    said = keys[miss.first : miss.last]
    head = _shared_start(said, wanted)
    tail = _shared_start(said[head:][::-1], wanted[head:][::-1])
    return miss.first + head, miss.last - tail, wanted[head : len(wanted) - tail]


def _may_be(words: Words, wanted: list[str], miss: NearMiss) -> bool:
    """Return whether the words may be a mishearing of others. "Lattes" is none of "latte"."""
    said, meant = "".join(normalize_each(words)), "".join(wanted)
    is_inflected = len(words) == len(wanted) and said.startswith(meant)
    if not (said and meant) or is_inflected or any(map(str.isdigit, said)):
        return False
    doubt = -math.expm1(sum(piece.logprob for piece in pieces_of(words)))
    if doubt < math.exp(-RARE_BONUS * miss.term.weight):  # no bonus could outweigh these words
        return False
    least = _ALIKE if len(words) == miss.last - miss.first else _ALIKE_IN_PHRASE
    least = _ALIKE_IF_UNSURE if confidence(words) < SURE else least
    return _likeness([said], [meant]).item() >= least


def _shared_start(one: list[str], other: list[str]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


def _likeness(texts: list[str], others: list[str]) -> npt.NDArray[np.float32]:
    """Compare each text with each of the others. A pair that is too unlike to matter gets 0."""
    from rapidfuzz import fuzz, process  # here, so that the GPU tests do without it

    return process.cdist(texts, others, scorer=fuzz.ratio, score_cutoff=_ALIKE_IF_UNSURE)
