"""A word as the rules see it: apart from its punctuation, and with the words that it stands for."""

import dataclasses
import re
import statistics
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

from antiphon.asr.segments import TimedWord
from antiphon.asr.transcript import NO_TOKEN, Piece, Word, pieces_of, with_text

SourceWord = Word | TimedWord
# What made a token's text. The rules for figures touch only a token that nothing has made.
Change = Literal["", "figure", "spelled", "replaced", "hidden"]

_PARTS = re.compile(r"([\s\"'“‘„«(¿¡]*)(.*?)([\s.,;:!?…\"'”“’»)—–。，、！？：；؟،।-]*)", re.DOTALL)
# The silence that no number spans. Words that were not aligned reach into the silence around them.
_BREAK, _BREAK_BETWEEN_DECODES = 3.0, 2.0  # seconds


class Token(NamedTuple):
    lead: str = ""  # the space and the punctuation before it
    core: str = ""
    trail: str = ""  # the punctuation after it
    key: str = ""  # the core in lower case
    language: str = "en"
    apart: bool = False  # it follows a long silence, or another speaker or language
    words: tuple[SourceWord, ...] = ()
    change: Change = ""
    said: tuple["Token", ...] = ()  # the tokens that a figure was made from

    @classmethod
    def of(cls, word: SourceWord, previous: SourceWord | None) -> Self:
        lead, core, trail = _PARTS.fullmatch(word.text).groups()  # type: ignore[union-attr]
        apart = previous is None or _are_apart(previous, word) or "\n" in lead
        return cls(lead, core, trail, _key(core), _language(word), apart, (word,))

    @property
    def text(self) -> str:
        return self.lead + self.core + self.trail

    @property
    def has_stop(self) -> bool:
        return any(mark in self.trail for mark in ".?!。？！\n")

    @property
    def is_capitalized(self) -> bool:
        return self.core[:1].isupper()

    def to_words(self) -> list[SourceWord]:
        """Return the words of this text, which share the time of those that it stands for."""
        first, text = self.words[0], self.text
        if len(self.words) == 1 and text == first.text:
            return [first]
        pieces = pieces_of(self.words)
        if self.change == "hidden" and pieces:  # the tokens' ids would spell what was said
            pieces = [Piece(NO_TOKEN, b"", statistics.fmean(piece.logprob for piece in pieces))]
        if pieces:
            pieces = list(with_text(Word("", tuple(pieces)), text).pieces)
        fields: dict[str, Any] = {"text": text, "pieces": tuple(pieces), "end": self.words[-1].end}
        whole = dataclasses.replace(first, **fields)
        return _divided(whole) if self.change in ("spelled", "replaced") else [whole]


def merged(tokens: Sequence[Token], core: str, change: Change = "figure") -> Token:
    """Return one token in the place of these, with the punctuation around them."""
    words = tuple(word for token in tokens for word in token.words)
    first, trail = tokens[0], tokens[-1].trail
    return Token(
        first.lead, core, trail, _key(core), first.language, first.apart, words, change, (*tokens,)
    )


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _key(core: str) -> str:
    return core.lower().replace("\u2019", "'")


def _language(word: SourceWord) -> str:
    """Return the language in which the word is written."""
    is_translated = isinstance(word, TimedWord) and word.decode.translated
    return "en" if is_translated else word.language or "en"


def _are_apart(word: SourceWord, following: SourceWord) -> bool:
    if word.speaker != following.speaker or _language(word) != _language(following):
        return True
    is_one_decode = getattr(word, "decode", None) is getattr(following, "decode", None)
    pause = 0.0 if word.end is None else (following.start or 0.0) - word.end
    return pause >= (_BREAK if is_one_decode else _BREAK_BETWEEN_DECODES)


def _divided(word: SourceWord) -> list[SourceWord]:
    """Split a word at its spaces. The parts share its time and its tokens evenly."""
    texts, parts = re.findall(r"\s*\S+(?:\s+$)?", word.text), []
    for index, text in enumerate(texts):
        first, last = (len(word.pieces) * each // len(texts) for each in (index, index + 1))
        pieces = word.pieces[first:last] or tuple(
            piece._replace(token=NO_TOKEN) for piece in word.pieces[first : first + 1]
        )
        fields: dict[str, Any] = {"text": text}
        if pieces:
            fields["pieces"] = with_text(Word("", pieces), text).pieces
        if word.start is not None and word.end is not None:
            step = (word.end - word.start) / len(texts)
            end = word.end if index + 1 == len(texts) else word.start + (index + 1) * step
            fields |= {"start": word.start + index * step, "end": end}
        parts.append(dataclasses.replace(word, **fields))
    return parts
