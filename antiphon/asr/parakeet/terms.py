"""Word boosting: the terms that a caller expects, and the bonus for spelling one.

Terms are matched letter by letter, in any case, so it does not matter which tokens spell them.
"""

import dataclasses
import difflib
import functools
import math
import re
from collections import Counter
from collections.abc import Sequence

from antiphon.asr.parakeet.tasks import Term
from antiphon.asr.parakeet.vocabulary import Pieces
from antiphon.asr.transcript import (
    Word,
    Words,
    confidence,
    diff,
    mean_logprob,
    normalize,
    normalize_each,
    with_text,
)

_COMMON_BONUS, RARE_BONUS = 3.5, 10.5  # the logprob that a hotword gains
_COMMON_TOKENS = 2  # of a word that the model knows well
SURE = 0.6  # the confidence of a word that no such word replaces
_CERTAIN = 0.95  # the confidence of words that even a rare term may only respell
_FEW_TERMS = 20
_DILUTION = 0.35  # each of a longer list is less likely, by this power of its length
# A prefix gets this many times its share of the bonus, as a name's start is the hard part.
_LOOKAHEAD_GAIN = 1.5
_IN_A_PROMPT = 0.6  # of a hotword's weight, since a prompt's words may not be said
_SHORT_WORD, _LONG_WORD = 3, 7  # letters: most words of the first are everyday, few of the second
_UNSURE = -0.5  # logprob of a token that a term may have helped
_MAX_TERMS, _LONGEST_TERM = 1_000, 40
_HOTWORDS_READ, _PROMPT_READ = 12_000, 2_000  # characters
_WORD = re.compile(r"\w+(?:[-'.&]\w+)*")
_SENTENCE_ENDS = re.compile(r"[.?!]\s|\n")


def terms_of(hotwords: str, prompt: str) -> tuple[Term, ...]:
    """Return each hotword, and then the prompt's names and long words, last sentence first."""
    hotwords, prompt = (
        text.replace("\u2019", "'") for text in (hotwords[:_HOTWORDS_READ], prompt[-_PROMPT_READ:])
    )
    terms = [Term(word, 1.0) for word in _WORD.findall(hotwords)]
    for sentence in reversed(_SENTENCE_ENDS.split(prompt)):
        words = _WORD.findall(sentence)
        if len(words) > 1 and words[0].istitle() and words[1].islower():  # it may be no name
            words[0] = words[0].lower()
        terms += [Term(w, _IN_A_PROMPT) for w in words if len(w) >= _LONG_WORD or not w.islower()]
    unique: dict[str, Term] = {}
    for term in terms:
        if len(term.spelling) <= _LONGEST_TERM:
            unique.setdefault(term.spelling.lower(), term)
    return tuple(unique.values())[:_MAX_TERMS]


def with_terms(plain: Words, biased: Words, terms: Sequence[Term], pieces: Pieces) -> Words:
    """Take from the `biased` words those terms that stand in the place of `plain` ones.

    A term's bonus could pay for a word that nobody said, so it may never add one. It is left as
    likely as the words that it replaces.
    """
    spellings = {normalize(term.spelling) for term in terms}
    one, other = normalize_each(plain), normalize_each(biased)
    words, biased = list(with_given_case(plain, terms)), with_given_case(biased, terms)
    for tag, a, b, c, d in reversed(diff(one, other)):
        found = spellings & set(other[c:d])
        is_shorter = len("".join(other[c:d])) <= len("".join(one[a:b]))
        splits_into_terms = is_shorter and found == set(other[c:d])
        if tag == "replace" and found and (d - c <= b - a or splits_into_terms):
            is_rare = max(map(pieces.count, found)) > _COMMON_TOKENS
            is_respelling = difflib.get_close_matches("".join(one[a:b]), ["".join(other[c:d])])
            limit = SURE if not is_rare else math.inf if is_respelling else _CERTAIN
            if confidence(plain[a:b]) < limit:
                words[a:b] = scored_as(biased[c:d], plain[a:b])
    return tuple(words)


def scored_as(words: Words, replaced: Words) -> Words:
    """Return the words with the mean logprob of those that they replace."""
    logprob = mean_logprob(replaced)
    return tuple(
        dataclasses.replace(word, pieces=tuple(p._replace(logprob=logprob) for p in word.pieces))
        for word in words
    )


def with_given_case(words: Words, terms: Sequence[Term]) -> Words:
    """Give each term the caller's capitals, unless it may be an everyday word."""
    given = {term.spelling.lower(): term for term in terms if not term.spelling.islower()}

    def spelling(word: Word, found: re.Match[str]) -> str:
        text = found[0]
        if not (term := given.get(text.lower())) or len(text) <= _SHORT_WORD:
            return text
        is_name = term.weight == 1 and (len(text) >= _LONG_WORD or not text.islower())
        unsure = any(p.logprob < _UNSURE and p.data.strip().isalpha() for p in word.pieces)
        return term.spelling if is_name or unsure else text

    texts = (_WORD.sub(functools.partial(spelling, word), word.text) for word in words)
    return tuple(map(with_text, words, texts)) if given else words


class Lexicon:
    """Scores tokens against the terms. A `match` is a term's prefix, with its leading space."""

    def __init__(self, terms: Sequence[Term], pieces: Pieces) -> None:
        self._pieces = pieces
        self._bonus: dict[str, float] = {}  # of each whole term
        self._lookahead: dict[str, float] = {}  # of each match, should it be finished
        self._continuations: dict[str, set[int]] = {}
        alike = Counter(term.weight for term in terms)  # a long prompt does not weaken hotwords
        for spelling, weight in terms:
            term = f" {spelling.lower()}"
            is_rare = pieces.count(spelling) > _COMMON_TOKENS
            base = RARE_BONUS if is_rare else _COMMON_BONUS
            dilution = min(1, _FEW_TERMS / alike[weight]) ** _DILUTION
            self._bonus[term] = bonus = base * weight * dilution
            for end in range(1, len(term) + 1):
                share = bonus * min(1, _LOOKAHEAD_GAIN * (end - 1) / len(spelling))
                self._lookahead[term[:end]] = max(self._lookahead.get(term[:end], 0), share)
                for start in range(end):
                    tokens = pieces.by_text.get(term[start:end], ())
                    self._continuations.setdefault(term[:start], set()).update(tokens)

    def continuations(self, match: str, *, may_start: bool) -> list[int]:
        """Return the tokens that go on with a match, or that start one."""
        onward = self._continuations.get(match, ()) if match else ()
        return [*onward, *(self._continuations.get("", ()) if may_start else ())]

    def lookahead(self, match: str) -> float:
        return self._lookahead.get(match, 0.0)

    def bonus(self, match: str) -> float:
        """Return the bonus of a match if the word ends here."""
        return self._bonus.get(match, 0.0)

    def after(self, match: str, token: int) -> tuple[str, float]:
        """Return the match once a token is added, and the bonus of any term that this ends."""
        text = self._pieces.texts[token].lower()
        if match and match + text in self._lookahead:
            return match + text, 0.0
        ended = 0.0 if text[:1].isalnum() else self.bonus(match)
        return text if text in self._lookahead else "", ended


lexicon_of = functools.lru_cache(16)(Lexicon)  # a stream's passes all have the same terms
