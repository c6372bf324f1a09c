"""Lets a prompt or hotwords change how words are spelled, without losing any."""

import dataclasses
import difflib
import math
import unicodedata

from antiphon.asr.transcript import (
    Hypothesis,
    Word,
    Words,
    diff,
    mean_logprob,
    normalize,
    normalize_each,
    text_of,
    with_leading_space,
)

_LIKELY = math.log(0.5)  # mean logprob of words that only one decode has
_ALIKE = 0.5  # share of their letters that two spellings of one sound have in common
_RELATED = 1 / 3  # the same for a foreign name and its mishearing


def reconcile(hinted: Hypothesis, plain: Hypothesis, hints: str) -> Hypothesis:
    """Merge two decodes. Where they differ, hinted words stand if rare terms or respellings.

    Whisper takes hints for what was said just before, so it skips speech that repeats them, and
    goes on with a list. Its own probabilities share that mistake, and so cannot judge it.
    """
    terms = set(map(normalize, hints.replace(",", " ").split())) - {""}
    one, other = normalize_each(hinted.words), normalize_each(plain.words)
    words: list[Word] = []
    for tag, a, b, c, d in diff(one, other):
        ours, theirs = hinted.words[a:b], plain.words[c:d]
        stutters = not theirs and one[a:b] in (one[a - 1 : a], one[b : b + 1])
        keep = tag == "equal" or (not stutters and _prefers_hinted(ours, theirs, terms))
        chosen = ours if keep else theirs
        words += with_leading_space(chosen) if words and not (a and c) else chosen
    return dataclasses.replace(hinted, words=tuple(words))


def _prefers_hinted(ours: Words, theirs: Words, terms: set[str]) -> bool:
    one, other = normalize(text_of(ours)), normalize(text_of(theirs))
    # A name may have been written as several words, but not as a whole phrase.
    if not ours or _length(other) > 2 * _length(one) + 8:
        return mean_logprob(theirs) < _LIKELY
    spelt = [word for word in ours if normalize(word.text) in terms]
    likeness = difflib.SequenceMatcher(None, one, other).ratio()
    if rare := next(filter(_is_rare, spelt), None):
        # Once begun, a hinted term is finished with certainty, so only its start is evidence.
        least = mean_logprob(theirs) if theirs else _LIKELY
        return likeness > _RELATED or rare.pieces[0].logprob > least
    if not theirs:
        return mean_logprob(ours) > _LIKELY and not spelt
    if one.isdigit() and other.isdigit():  # other digits are another sound
        return bool(spelt) or one == other
    if any(c.isdigit() or unicodedata.east_asian_width(c) == "W" for c in one + other):
        return True  # such writing does not show its sound
    return likeness > _ALIKE and (bool(spelt) or mean_logprob(ours) >= mean_logprob(theirs))


def _length(text: str) -> int:
    """Return the text's length as it is spoken, where a digit takes about five letters."""
    return len(text) + 4 * sum(map(str.isdigit, text))


def _is_rare(word: Word) -> bool:
    """Return whether a word takes several tokens, which a common one does not."""
    return sum(bool(piece.data.strip(b" .,?!;:\"'")) for piece in word.pieces) > 1
