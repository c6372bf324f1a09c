"""Custom vocabulary: the words that a caller expects, and what spelling one is worth.

Terms are matched letter by letter, in any case, so it does not matter which tokens spell them.
"""

import functools
import re
from collections.abc import Sequence

from antiphon.asr.parakeet.tasks import Term
from antiphon.asr.parakeet.vocabulary import Pieces
from antiphon.asr.transcript import Words, respelt

_A_LETTER = 2.0  # logprob that a hotword gains
_FREE_LETTERS = 2  # that earn nothing, as almost any sound is close to so few
_MOST_LETTERS = 9  # that earn
_FEW_TERMS = 20
_DILUTION = 0.35  # each of a longer list is less likely, by this power of its length
_ADVANCE = 1.5  # a match is promised this many times its share, as a name's start is the hard part
_IN_A_PROMPT = 0.6  # of a hotword's weight, since a prompt is no promise
_LONG_WORD = 7  # letters, from which a prompt's ordinary word may be a term
_MOST_TERMS, _LONGEST_TERM = 1_000, 40
_WORD = re.compile(r"\w+(?:[-'.]\w+)*")
_SENTENCE_ENDS = re.compile(r"[.?!]\s|\n")


def terms_of(hotwords: str, prompt: str) -> tuple[Term, ...]:
    """Each word of the hotwords; and of a prompt, the names and the long words, last first."""
    terms = [Term(word, 1.0) for word in _WORD.findall(hotwords)]
    for sentence in reversed(_SENTENCE_ENDS.split(prompt)):
        words = _WORD.findall(sentence)
        if len(words) > 1 and words[0].istitle() and words[1].islower():  # it may be no name
            words[0] = words[0].lower()
        terms += [Term(w, _IN_A_PROMPT) for w in words if len(w) >= _LONG_WORD or not w.islower()]
    unique = {t.spelling.lower(): t for t in reversed(terms) if len(t.spelling) <= _LONGEST_TERM}
    return tuple(sorted(unique.values(), key=lambda term: -term.weight)[:_MOST_TERMS])


def as_given(words: Words, terms: Sequence[Term]) -> Words:
    """With the capitals that the caller gave each term."""
    given = {term.spelling.lower(): term.spelling for term in terms if not term.spelling.islower()}
    texts = (_WORD.sub(lambda m: given.get(m[0].lower(), m[0]), word.text) for word in words)
    return tuple(map(respelt, words, texts)) if given else words


class Lexicon:
    """A `match` is the start of a term that the last tokens spell, with its leading space."""

    def __init__(self, terms: Sequence[Term], pieces: Pieces) -> None:
        self._pieces = pieces
        self._worth: dict[str, float] = {}  # of each whole term
        self._promise: dict[str, float] = {}  # of each match, should it be finished
        self._sequels: dict[str, set[int]] = {}
        a_letter = _A_LETTER * (_FEW_TERMS / max(len(terms), _FEW_TERMS)) ** _DILUTION
        for spelling, weight in terms:
            term = f" {spelling.lower()}"
            if term in pieces.by_text:  # a word of one token is common, and needs no help
                continue
            letters = min(len(spelling), _MOST_LETTERS) - _FREE_LETTERS
            self._worth[term] = worth = max(0, letters) * weight * a_letter
            for end in range(1, len(term) + 1):
                share = worth * min(1, _ADVANCE * (end - 1) / len(spelling))
                self._promise[term[:end]] = max(self._promise.get(term[:end], 0), share)
                for start in range(end):
                    tokens = pieces.by_text.get(term[start:end], ())
                    self._sequels.setdefault(term[:start], set()).update(tokens)

    def sequels(self, match: str) -> list[int]:
        """The tokens that go on with a match, or that start one."""
        return [*self._sequels.get(match, ()), *(self._sequels.get("", ()) if match else ())]

    def promise(self, match: str) -> float:
        return self._promise.get(match, 0.0)

    def worth(self, match: str) -> float:
        """If the word ends here."""
        return self._worth.get(match, 0.0)

    def after(self, match: str, token: int) -> tuple[str, float]:
        """The match once a token is added, and the worth of any term that this has ended."""
        text = self._pieces.texts[token].lower()
        if match and match + text in self._promise:
            return match + text, 0.0
        ended = 0.0 if text[:1].isalnum() else self.worth(match)
        return text if text in self._promise else "", ended


lexicon_of = functools.lru_cache(8)(Lexicon)  # a stream's passes all have the same terms
