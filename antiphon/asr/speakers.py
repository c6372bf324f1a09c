"""Gives words their speakers, from a diarizer's turns."""

import dataclasses
import itertools
import string
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from antiphon.asr.segments import Segment, TimedWord, ends_clause, ends_sentence
from antiphon.asr.transcript import Word
from antiphon.audio.files import Audio
from antiphon.audio.pcm import Samples
from antiphon.audio.turns import SpeakerTurn
from antiphon.config.transcription import SpeechOptions

W = TypeVar("W", Word, TimedWord)
PhraseAnalysis = Any  # what a follower makes of some audio; only it looks inside

# What a change of speaker costs, in words that are given to someone who was silent.
_BETWEEN_SENTENCES, _BETWEEN_CLAUSES, _IN_A_PHRASE = 0.2, 0.8, 1.5
_PAUSE = 0.5  # seconds that count as a sentence's end
_REACH, _NEAR = 1.0, 0.3  # seconds within which a turn has a claim on a word, and the most of that
_SHORTEST_WORD = 0.05  # seconds


class TurnFinder(Protocol):
    """Diarizes one recording."""

    names: Sequence[str]  # of the first speakers
    prints: dict[int, str]  # the speakers' voice prints, once found and if they were asked for

    async def prepare(self) -> None:
        """Check all inputs but the recording, and raise a `RequestError` for a bad one."""

    async def turns(self) -> list[SpeakerTurn]: ...

    async def channel_speakers(self, channels: Sequence[Audio]) -> list[int]:
        """Return the speaker who talks most on each channel. No two channels get the same."""


class SpeakerFollower(Protocol):
    """Diarizes one live session."""

    async def find_phrases(self, samples: Samples, first: int, *, urgent: bool) -> PhraseAnalysis:
        """Analyse audio. This is slow but changes no state, so it may run speculatively."""

    def turns(self, analysis: PhraseAnalysis, options: SpeechOptions) -> list[SpeakerTurn]:
        """Return at least one turn of analysed audio, and learn the speakers' voices from it."""


def letter_label(number: int) -> str:
    """Return A, B and so on, and after Z, AA."""
    rest, last = divmod(number, len(string.ascii_uppercase))
    return (letter_label(rest - 1) if rest else "") + string.ascii_uppercase[last]


def label_of(speaker: int | None, names: Sequence[str]) -> str:
    """Return the name of one of the first speakers. The rest have the letters that are no name."""
    if (speaker := len(names) if speaker is None else speaker) < len(names):
        return names[speaker]
    unused = (each for each in map(letter_label, itertools.count()) if each not in names)
    return next(itertools.islice(unused, speaker - len(names), None))


class Labels:
    """Labels speakers. Those without a name get letters, in the order in which they are met."""

    def __init__(self, names: Sequence[str] = ()) -> None:
        self._names, self._labels = names, dict(enumerate(names))

    def __call__(self, speaker: int | None) -> str:
        speaker = len(self._names) if speaker is None else speaker
        if speaker not in self._labels:
            self._labels[speaker] = label_of(len(self._labels), self._names)
        return self._labels[speaker]

    def of_prints(self, finder: TurnFinder | None, said: Iterable[Segment]) -> dict[str, str]:
        """Return the voice prints of those who said these segments, by their labels."""
        prints = finder.prints if finder else {}
        labelled = {self._labels.get(speaker): text for speaker, text in prints.items()}
        return {s.speaker: labelled[s.speaker] for s in said if s.speaker and s.speaker in labelled}


def assign_speakers(
    words: Sequence[W], turns: Sequence[SpeakerTurn], label: Callable[[int | None], str]
) -> list[W]:
    pairs = zip(words, speakers_of(words, turns), strict=True)
    return [dataclasses.replace(word, speaker=label(speaker)) for word, speaker in pairs]


def speakers_of(words: Sequence[W], turns: Sequence[SpeakerTurn]) -> Sequence[int | None]:
    """Return each word's speaker, to fit the turns with the fewest changes; None without turns.

    Both clocks are rough, so a change is moved to a sentence's end if one is near. Where two talk
    at once, the words stay with whoever has the rest of the sentence.
    """
    if not words or not turns:
        return [None] * len(words)
    speakers, scores = _overlap_scores(words, turns)
    totals, origins = scores[0], []
    for (word, following), score in zip(itertools.pairwise(words), scores[1:], strict=True):
        changed = totals.max() - _change_cost(word, following)
        origins.append(np.where(totals >= changed, np.arange(len(speakers)), totals.argmax()))
        totals = np.maximum(totals, changed) + score
    path = itertools.accumulate(reversed(origins), lambda at, of: of[at], initial=totals.argmax())
    return [speakers[index] for index in path][::-1]


def _overlap_scores(
    words: Sequence[W], turns: Sequence[SpeakerTurn]
) -> tuple[list[int], np.ndarray]:
    """Return the nearby speakers, and [words, speakers] of how well each one fits each word."""
    starts = np.array([word.start or 0.0 for word in words])
    ends = np.maximum([word.end or 0.0 for word in words], starts + _SHORTEST_WORD)
    first, last = starts.min(), ends.max()

    def distance(turn: SpeakerTurn) -> float:
        return max(turn.start - last, first - turn.end)

    near = [turn for turn in turns if distance(turn) < _REACH] or [min(turns, key=distance)]
    speakers = sorted({turn.speaker for turn in near})
    scores = np.zeros((len(words), len(speakers)))
    for turn in near:
        shared = np.minimum(ends, turn.end) - np.maximum(starts, turn.start)  # below 0: the gap
        nearness = _NEAR * (1 + shared / _REACH).clip(0, 1)
        own = scores[:, speakers.index(turn.speaker)]
        np.maximum(own, nearness + (1 - _NEAR) * shared.clip(0) / (ends - starts), out=own)
    return speakers, scores


def _change_cost(word: W, following: W) -> float:
    if ends_sentence(word, following) or (following.start or 0) - (word.end or 0) >= _PAUSE:
        return _BETWEEN_SENTENCES
    return _BETWEEN_CLAUSES if ends_clause(word) else _IN_A_PHRASE
