"""What recognition produces."""

import itertools
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple


class Piece(NamedTuple):
    """One token of a transcript. Its bytes may be part of a character."""

    token: int
    data: bytes
    logprob: float


@dataclass(frozen=True, slots=True)
class Word:
    """A word with its leading space and its punctuation, so that words join to the text.

    In scripts without spaces a word is the fewest tokens that make whole characters.
    """

    text: str
    pieces: tuple[Piece, ...]
    start: float | None = None  # seconds; None unless the words were aligned
    end: float | None = None
    speaker: str | None = None  # a label, if speakers are told apart


Words = tuple[Word, ...]


@dataclass(frozen=True, slots=True)
class Hypothesis:
    """One decode of one clip."""

    words: tuple[Word, ...]
    language: str
    no_speech_prob: float = 0.0
    temperature: float = 0.0
    finish_reason: str | None = "stop"  # None while it is being decoded
    seconds: float = 0.0  # of the clip
    attended: tuple[tuple[float, float], ...] = ()  # if aligned: the times that its words came from
    translated: bool = False  # from `language` into English

    @property
    def text(self) -> str:
        return "".join(word.text for word in self.words)

    @property
    def pieces(self) -> list[Piece]:
        return [piece for word in self.words for piece in word.pieces]

    @property
    def tokens(self) -> list[int]:
        return [piece.token for piece in self.pieces]

    @property
    def avg_logprob(self) -> float:
        pieces = self.pieces
        return sum(piece.logprob for piece in pieces) / (len(pieces) + 1)


def mean_logprob(words: Sequence[Word]) -> float:
    logprobs = [piece.logprob for word in words for piece in word.pieces]
    return sum(logprobs) / max(1, len(logprobs))


def bare(text: str) -> str:
    """Only its letters and digits, by which two spellings of a word are compared."""
    return "".join(filter(str.isalnum, text)).casefold()


def spaced(words: Sequence[Word]) -> tuple[Word, ...]:
    """Words that can follow other text. A decode does not always open with a space."""
    opening = words[0].text[0] if words else " "
    if opening.isspace() or unicodedata.east_asian_width(opening) in "WF":
        return tuple(words)
    return (replace(words[0], text=f" {words[0].text}"), *words[1:])


def respelt(word: Word, text: str) -> Word:
    """Its tokens' bytes change with it, so that logprobs still spell the transcript."""
    data = iter(text.encode())
    pieces = [p._replace(data=bytes(itertools.islice(data, len(p.data)))) for p in word.pieces]
    pieces[-1] = pieces[-1]._replace(data=pieces[-1].data + bytes(data))
    return replace(word, text=text, pieces=tuple(pieces))


def compression_ratio(text: str) -> float:
    data = text.encode()
    return len(data) / len(zlib.compress(data))
