"""The tokens, words and hypotheses that recognition produces, and functions of them."""

import difflib
import itertools
import math
import statistics
import unicodedata
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

NO_TOKEN = -1  # the id of a piece that stands for tokens which are not to be shown
PUNCTUATION = " \n.,;:!?¿¡…\"'“”„‘’«»()[]—–。，、！？：；「」؟،।"  # that may stand around a word


class Piece(NamedTuple):
    """One token of a transcript. Its bytes may be part of a character."""

    token: int
    data: bytes
    logprob: float

    @property
    def is_punctuation(self) -> bool:
        return self.data.isascii() and not normalize(self.data.decode())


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
    language: str | None = None  # these two are set on a live stream's words
    model: str | None = None


Words = tuple[Word, ...]


class AnyWord(Protocol):
    """A `Word` or a `TimedWord`."""

    @property
    def text(self) -> str: ...

    @property
    def pieces(self) -> tuple[Piece, ...]: ...


@dataclass(frozen=True, slots=True)
class Hypothesis:
    """One decode of one clip."""

    words: tuple[Word, ...]
    language: str
    no_speech_prob: float = 0.0
    temperature: float = 0.0
    finish_reason: str | None = "stop"
    seconds: float = 0.0  # of the clip
    covered: tuple[tuple[float, float], ...] = ()  # the times that its words came from, if known
    language_probs: Mapping[str, float] | None = None  # if the model tells languages by their sound
    translated: bool = False  # from `language` into English

    @property
    def text(self) -> str:
        return text_of(self.words)

    @property
    def tokens(self) -> list[int]:
        return [piece.token for piece in pieces_of(self.words)]

    @property
    def avg_logprob(self) -> float:
        pieces = pieces_of(self.words)
        return sum(piece.logprob for piece in pieces) / (len(pieces) + 1)


def text_of(words: Sequence[AnyWord]) -> str:
    return "".join(word.text for word in words)


def pieces_of(words: Sequence[AnyWord]) -> list[Piece]:
    return [piece for word in words for piece in word.pieces]


def mean_logprob(words: Sequence[AnyWord]) -> float:
    logprobs = [piece.logprob for piece in pieces_of(words)]
    return sum(logprobs) / max(1, len(logprobs))


def confidence(words: Sequence[AnyWord]) -> float:
    """Return the geometric mean probability of what was spoken. Punctuation is often a guess."""
    spoken = [piece.logprob for piece in pieces_of(words) if not piece.is_punctuation]
    return math.exp(statistics.fmean(spoken)) if spoken else 0.0


def normalize(text: str) -> str:
    """Return the letters and digits in lower case, by which two spellings are compared."""
    return "".join(filter(str.isalnum, text)).casefold()


def normalize_each(words: Sequence[AnyWord]) -> list[str]:
    return [normalize(word.text) for word in words]


def diff(one: Sequence[str], other: Sequence[str]) -> Sequence[tuple[str, int, int, int, int]]:
    """Return difflib's opcodes, which turn one list of words into the other."""
    return difflib.SequenceMatcher(None, one, other, autojunk=False).get_opcodes()


def with_leading_space(words: Sequence[Word]) -> tuple[Word, ...]:
    """Return words that can follow other text. A decode does not always open with a space."""
    opening = words[0].text[0] if words else " "
    if opening.isspace() or unicodedata.east_asian_width(opening) in "WF":
        return tuple(words)
    return (replace(words[0], text=f" {words[0].text}"), *words[1:])


def without_leading_space(words: Sequence[Word]) -> Words:
    return (replace(words[0], text=words[0].text.lstrip(" ")), *words[1:]) if words else ()


def shift_times(words: Sequence[Word], seconds: float) -> Words:
    """Return aligned words with their times later by so much, but none before 0."""
    times = ([max(0.0, (time or 0.0) + seconds) for time in (w.start, w.end)] for w in words)
    return tuple(replace(w, start=a, end=b) for w, (a, b) in zip(words, times, strict=True))


def with_text(word: Word, text: str) -> Word:
    """Respell a word and its tokens' bytes, so that logprobs still spell the transcript."""
    data = iter(text.encode())
    pieces = [p._replace(data=bytes(itertools.islice(data, len(p.data)))) for p in word.pieces]
    pieces[-1] = pieces[-1]._replace(data=pieces[-1].data + bytes(data))
    return replace(word, text=text, pieces=tuple(pieces))


def compression_ratio(text: str) -> float:
    data = text.encode()
    return len(data) / len(zlib.compress(data))
