"""Mends the words of a code that was asked for, such as "Full" for four or "Nimn" for N I M N.

The search is biased towards digits and letters only if a stray word stands among them, and only
such a word can be replaced. So an answer that is no code stays as it was heard. A lone word of low
confidence is treated alike where yes or no was asked for.
"""

import re
from collections.abc import Sequence

from antiphon.asr.cutting import FRAME_SECONDS, Stretch
from antiphon.asr.expectation import Answer
from antiphon.asr.parakeet.tasks import Term
from antiphon.asr.parakeet.terms import SURE, scored_as
from antiphon.asr.symbols import DIGIT_NAMES, DIGIT_SOUNDS, DIGIT_WORDS, LETTER_SOUNDS, LETTERS
from antiphon.asr.transcript import Word, Words, confidence, diff, normalize, normalize_each

_DIGITS = tuple(Term(name, 1.5) for name in DIGIT_NAMES)
_TERMS = {
    "digits": _DIGITS,
    "spelling": (*_DIGITS, *(Term(letter, 1.0) for letter in LETTERS)),
    "yes_no": tuple(Term(word, 1.0) for word in ("yes", "yeah", "no", "okay", "right")),
}
_HOMOPHONES = {*DIGIT_SOUNDS, *DIGIT_WORDS, *LETTER_SOUNDS}
_MIN_STEP = 0.19  # seconds from one symbol to the next; the sounds of a word follow more quickly
_TWO_SYMBOLS = 0.55  # seconds of voice that they take at least
_HEARD = 0.85  # the confidence of a symbol that is no guess
_FEW_WORDS = 2  # which may all be misheard
_BEFORE_EXAMPLE = "in", "for", "like"  # as in "B as in boy"
# What people say around a code or in its place, and a bias could turn into a symbol.
_ASIDES = re.compile(
    r"oh|u[hm]|er|ah|hm+|mm+|yes|yeah|yep|right|no|nope|not|none|okay|ok|sure|sorry|wait|what|why|hey|hi"
    r"|bye|fine|so|well|and|or|then|is|its?|thats?|the|my|me|as|in|for|like|too?|you|are|be|see"
    r"|of|by|at|on|if|an|am|we|he|do|go|up|us|dash|double|triple|ten"
)


def symbol_terms(words: Words, answer: Answer) -> tuple[Term, ...]:
    """Return the terms for a biased search, if any word may be a misheard symbol."""
    return _TERMS[answer] if answer in _TERMS and _strays(words, answer) else ()


def with_symbols(words: Words, biased: Words, answer: Answer) -> Words:
    """Replace the stray words for which the `biased` search has found nothing but symbols."""
    if not (strays := _strays(words, answer) if answer in _TERMS else ()):
        return words
    symbols = {term.spelling for term in _TERMS[answer]}
    one, other, mended = normalize_each(words), normalize_each(biased), list(words)
    for tag, a, b, c, d in reversed(diff(one, other)):
        rest = [one[at] for at in range(a, b) if at not in strays]
        may_change = tag == "replace" and len(rest) < b - a and _HOMOPHONES.issuperset(rest)
        if may_change and symbols.issuperset(other[c:d]) and _are_apart(biased[c:d]):
            mended[a:b] = scored_as(biased[c:d], words[a:b])
    return tuple(mended)


def without_next_symbol(words: Words, stretch: Stretch, answer: Answer) -> Words:
    """Drop a last symbol that shares a brief sound with the one before it.

    After a slow "four, five", the model counts on, and is surer of that than of other guesses.
    """
    if answer not in _TERMS or len(words) < 2 or not (voiced := stretch.voiced()):
        return words
    first, last = voiced[-1]
    silent_from = voiced[-2][1] * FRAME_SECONDS if voiced[1:] else 0.0
    is_brief = (last - first) * FRAME_SECONDS < _TWO_SYMBOLS
    is_shared = is_brief and (words[-2].start or 0) >= silent_from
    is_guess = is_shared and confidence(words[-1:]) < _HEARD
    return words[:-1] if is_guess and all(_is_symbol(w, answer) for w in words[-2:]) else words


def _strays(words: Words, answer: Answer) -> set[int]:
    """Return the places of the words that are no symbols, and are few or stand beside one."""
    if answer == "yes_no" and (len(words) > 1 or confidence(words) > SURE):
        return set()  # a yes may confirm a deed, so it must not be made of a clear word
    keys, sure = normalize_each(words), [_is_symbol(word, answer) for word in words]
    return {
        at
        for at, key in enumerate(keys)
        if not (sure[at] or _ASIDES.fullmatch(key) or len(key) < 2)
        and not (answer == "spelling" and at and keys[at - 1] in _BEFORE_EXAMPLE)
        and (len(words) <= _FEW_WORDS or any(sure[max(0, at - 1) : at + 2]))
    }


def _is_symbol(word: Word, answer: Answer) -> bool:
    key = normalize(word.text)
    if key in DIGIT_NAMES or key in DIGIT_SOUNDS or any(map(str.isdigit, key)):
        return True
    is_letters = word.text.isupper() or key in LETTERS or key in LETTER_SOUNDS
    return answer == "spelling" and is_letters and key not in ("a", "i")


def _are_apart(symbols: Sequence[Word]) -> bool:
    seconds = (symbols[-1].start or 0) - (symbols[0].start or 0)
    return seconds >= _MIN_STEP * (len(symbols) - 1)
