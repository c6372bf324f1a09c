"""Words placed in a recording, and the segments that they form."""

import itertools
import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from antiphon.asr.cutting import Stretch
from antiphon.asr.transcript import AnyWord, Hypothesis, Piece, text_of, with_leading_space

Span = tuple[float, float]  # a start and an end, in seconds

LONG_PAUSE = 3.0  # seconds between words that end a segment, even within a sentence
_PAUSE = 1.0  # which ends one in text without full stops
_LONGEST_WORD = 1.0  # seconds
_LONGEST_SEGMENT = 15.0  # seconds
MIN_GAP_SECONDS = 0.75  # of speech without words; the end of a long word may go uncovered for less
_SHORTEST_WORD = 0.05  # seconds
_CLOSERS = "\"'”’»)]」』"
_SENTENCE_ENDS = tuple(".?!…。？！؟।")
_CLAUSE_ENDS = tuple(",;:，、；：،")
# Titles, initials, and the like of "U.S." and "e.g.".
_ABBREVIATION = re.compile(
    r"(Mr|Mrs|Ms|Dr|St|Prof|Sr|Sra|Mme|Mlle|Gen|Gov|Sen|Rep|Rev|Capt|Col|Lt|Sgt|Mt|vs|[A-HJ-Z])\."
    r"|([^\W\d]\.){2,}"
)


@dataclass(frozen=True, slots=True)
class TimedWord:
    """A word with its leading space and its punctuation. Times are seconds into the recording."""

    text: str
    start: float
    end: float
    pieces: tuple[Piece, ...] = field(repr=False)
    decode: Hypothesis = field(repr=False, compare=False)  # the decode that it came from
    model: str = field(default="", repr=False)  # the id of the model that recognised it
    speaker: str | None = None  # a label, if speakers are told apart
    translation: tuple[str, ...] | None = field(default=None, repr=False)  # words said in its time

    @property
    def language(self) -> str:
        """The language that was spoken."""
        return self.decode.language


@dataclass(frozen=True, slots=True)
class Segment:
    """A sentence, or as much of one as one speaker said without a long pause."""

    words: tuple[TimedWord, ...]
    source: tuple[TimedWord, ...] = field(default=(), repr=False)  # if its text was translated
    untranslated: bool = False  # it was to be translated, but that failed

    @property
    def source_words(self) -> tuple[TimedWord, ...]:
        """The words as they were recognised, before any translation."""
        return self.source or self.words

    @property
    def text(self) -> str:
        return text_of(self.words)

    @property
    def start(self) -> float:
        return self.source_words[0].start

    @property
    def end(self) -> float:
        return self.source_words[-1].end

    @property
    def language(self) -> str:
        return self.words[0].language

    @property
    def model(self) -> str:
        return self.words[0].model

    @property
    def speaker(self) -> str | None:
        return self.words[0].speaker


class LabelledTurn(NamedTuple):
    """A time in which someone speaks, with words or without."""

    start: float
    end: float
    speaker: str


@dataclass(frozen=True, slots=True)
class Transcript:
    """All that was said in a recording."""

    segments: tuple[Segment, ...]
    language: str | None  # the code of the one most spoken; None if unknown for want of speech
    duration: float
    turns: tuple[LabelledTurn, ...] = ()  # if speakers are told apart; they may overlap
    untranscribed: tuple[tuple[float, float], ...] = ()  # loud sound without words, such as song
    voice_prints: dict[str, str] = field(default_factory=dict, repr=False, hash=False)  # by label

    @property
    def text(self) -> str:
        return text_of(self.words).strip()

    @property
    def words(self) -> list[TimedWord]:
        return [word for segment in self.segments for word in segment.words]

    @property
    def model(self) -> str | None:
        """The id of the model that recognised the most words."""
        return statistics.mode(word.model for word in self.words) if self.segments else None


def displayed_words(source_words: Sequence[TimedWord]) -> list[TimedWord]:
    """Return the words, each replaced by any translation of it, whose words share its time."""
    shown = []
    for word in source_words:
        if word.translation is None:
            shown.append(word)
        for index, text in enumerate(word.translation or ()):
            step = (word.end - word.start) / len(word.translation or ())
            times = word.start + index * step, word.start + (index + 1) * step
            shown.append(TimedWord(text, *times, (), word.decode, word.model, word.speaker))
    return shown


def to_timed_words(hypothesis: Hypothesis, stretch: Stretch, model: str = "") -> list[TimedWord]:
    """Return a stretch's words on the recording's clock. Unaligned ones span the whole stretch.

    Alignment gives every moment to some word, pauses too. So each word is narrowed to the run of
    speech with which it has most in common.
    """
    start, end = stretch.start, stretch.end
    seam, spans = stretch.seam or math.inf, hypothesis.covered or ((0, end - start),)
    covered = tuple(
        (start + a, min(start + b, seam + MIN_GAP_SECONDS)) for a, b in spans if start + a < seam
    )
    hypothesis = replace(hypothesis, covered=covered)
    runs = [
        (max(a, c), min(b, d))
        for a, b in _merge_spans(stretch.speech())
        for c, d in _merge_spans(covered, MIN_GAP_SECONDS)
        if a < d and c < b
    ]
    words: list[TimedWord] = []
    starts = [min(start + (word.start or 0), end) for word in hypothesis.words]
    for word, (first, following) in zip(
        with_leading_space(hypothesis.words), itertools.pairwise([*starts, end]), strict=True
    ):
        last = end
        if word.end is not None:
            last = min(start + word.end, end)
            if last - first < _SHORTEST_WORD:  # its punctuation has taken its time
                last = min(following, first + _LONGEST_WORD)
            shared = [(max(first, a), min(last, b)) for a, b in runs if a <= last and first <= b]
            # A transducer may write a short word whole just before its sound begins.
            early = [(a, a + _SHORTEST_WORD) for a, _ in runs if 0 < a - last < _SHORTEST_WORD]
            first, last = max(shared or early or [(first, last)], key=lambda run: run[1] - run[0])
            first = min(max(first, words[-1].end if words else first), last)
        words.append(TimedWord(word.text, first, last, word.pieces, hypothesis, model))
    return [word for word in words if word.start < seam]


def segments_of(words: Sequence[TimedWord]) -> list[Segment]:
    return [Segment(tuple(part)) for sentence in _sentences(words) for part in _divide(sentence)]


def _divide(words: Sequence[TimedWord]) -> list[Sequence[TimedWord]]:
    """Halve a run of words until each part fits, at commas and pauses where there are any."""
    if len(words) == 1 or words[-1].end - words[0].start <= _LONGEST_SEGMENT:
        return [words]

    def score(index: int) -> float:
        before, after = words[index - 1], words[index]
        clause = ends_clause(before) - 4 * is_abbreviation(before)
        pause = min(max(after.start - before.end, 0.0), 0.5)
        return 0.25 * clause + 0.5 * pause - abs(index / len(words) - 0.5)

    middle = max(range(1, len(words)), key=score)
    return _divide(words[:middle]) + _divide(words[middle:])


def _sentences(words: Sequence[TimedWord]) -> list[list[TimedWord]]:
    sentences: list[list[TimedWord]] = []
    for word in words:
        if not sentences or _ends_segment(sentences[-1][-1], word):
            sentences.append([])
        sentences[-1].append(word)
    return sentences


def _ends_segment(word: TimedWord, following: TimedWord) -> bool:
    # Where a model writes no full stops, as is common in Chinese, only a pause shows an end.
    pause = following.start - word.end
    paused = pause >= LONG_PAUSE or (pause >= _PAUSE and not any(map(has_stop, word.decode.words)))
    return ends_sentence(word, following) or paused or _origin(word) != _origin(following)


def _origin(word: TimedWord) -> tuple[object, ...]:
    """Return what all the words of a segment share."""
    return word.speaker, word.model, word.language, word.decode.translated


def ends_sentence(word: AnyWord, following: AnyWord) -> bool:
    return has_stop(word) and not following.text.lstrip()[:1].islower()


def has_stop(word: AnyWord) -> bool:
    return word.text.strip().rstrip(_CLOSERS).endswith(_SENTENCE_ENDS) and not is_abbreviation(word)


def ends_clause(word: AnyWord) -> bool:
    return word.text.rstrip(_CLOSERS).endswith(_CLAUSE_ENDS)


def is_abbreviation(word: AnyWord) -> bool:
    return _ABBREVIATION.fullmatch(word.text.strip().lstrip("\"'“‘«([")) is not None


def _merge_spans(speech: Sequence[Span], max_gap: float = 0.2) -> list[Span]:
    """Widen spans by the voice detector's lag, and join those less than `max_gap` apart."""
    lag = 0.06
    runs: list[Span] = []
    for start, end in speech:
        joined = runs and start - runs[-1][1] < max_gap + lag
        first, last = runs.pop() if joined else (start - lag, end)
        runs.append((first, max(last, end)))
    return runs
