"""The parts of a stretch that a decode may have got wrong. Places are its frames."""

import difflib
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from antiphon.asr.cutting import FRAME_SECONDS, Stretch, frames, runs
from antiphon.asr.language_id import RIVAL_SECONDS
from antiphon.asr.segments import TimedWord
from antiphon.asr.transcript import Hypothesis, bare, mean_logprob
from antiphon.audio.vad import Probabilities

_UNHEARD = frames(0.75)  # of voice in a row; the end of a long word may go unattended for less
_UNHEARD_IN_TRANSLATION = frames(2.5)  # whose words come in another order
_SHORTEST_PHRASE, _SURE_VOICE = frames(0.2), 0.9
_CERTAIN_VOICE = 0.95
_LAG = 3  # frames by which the detector is late
_BETWEEN_UTTERANCES = frames(0.25)
_LIKELY = 0.4  # that something was said, and that it was this word
_LENIENCE = 0.25  # Whisper is never sure of a word that stands alone
_UNSURE = -0.45  # mean logprob

_SHORTEST_HALF = 2.0  # seconds; above the overlap, so that each half is shorter than the whole
_REACH = 2.0  # seconds from a doubt within which to cut


class Span(NamedTuple):
    first: int
    last: int


def unheard(aligned: Hypothesis, stretch: Stretch, *, translated: bool) -> Span | None:
    """The first speech that no word came from: a whole phrase, or much of one."""
    silent, voiced = np.ones((2, len(stretch.voice)), bool)
    for start, end in aligned.attended:
        silent[frames(start) : frames(end)] = False
    voiced &= stretch.voice >= stretch.cutting.threshold
    spans = [
        Span(first + int(inside[0]), first + int(inside[-1]) + 1)
        for first, last in runs(silent)
        if len(inside := np.flatnonzero(voiced[first:last]))
        >= (_UNHEARD_IN_TRANSLATION if translated else _UNHEARD)
    ]
    spans += [
        Span(first, last)
        for first, last in stretch.voiced()
        if not translated
        and last - first >= _SHORTEST_PHRASE
        and stretch.voice[first:last].max() > _SURE_VOICE
        and silent[max(0, first - _LAG) : last].all()
    ]
    return min(spans, default=None)


def unsure_utterances(aligned: Hypothesis, stretch: Stretch) -> list[Span]:
    """Those among several whose words are as unlikely as speech in another language makes them."""
    pauses = _between_utterances(stretch)
    borders = [0, *((first + last) // 2 for first, last in pauses), len(stretch.voice)]
    found = []
    for first, last in itertools.pairwise(borders if pauses else ()):
        words = [word for word in aligned.words if first <= frames(word.end or 0) - _LAG < last]
        if mean_logprob(words) < _UNSURE and stretch.part(first, last).spoken >= RIVAL_SECONDS:
            found.append(Span(first, last))
    return found


def recovers(first: Sequence[TimedWord], second: Sequence[TimedWord], voice: Probabilities) -> bool:
    """Whether a second look adds likely words, and not what Whisper makes of a murmur.

    `voice` is that of the doubt. Whisper often doubts that there is speech on a telephone line.
    """
    certain = float(np.mean(voice > _CERTAIN_VOICE))

    def probability(word: TimedWord) -> float:
        logprob = statistics.fmean(piece.logprob for piece in word.pieces)
        return math.exp(logprob) * max(certain, 1 - word.decode.no_speech_prob)

    one, other = ([bare(word.text) for word in words] for words in (first, second))
    changes = difflib.SequenceMatcher(None, one, other, autojunk=False).get_opcodes()
    added = [word for _, a, b, c, d in changes if d - c > b - a for word in second[c:d]]
    merit = sum(probability(word) - _LIKELY for word in added)
    return len(second) > len(first) and merit > -_LENIENCE


def utterances(stretch: Stretch) -> list[Stretch]:
    parts = [stretch]
    for first, last in reversed(_between_utterances(stretch)):
        parts[:1] = parts[0].split_in(first, last)
    return parts


def _between_utterances(stretch: Stretch) -> list[tuple[int, int]]:
    return [pause for pause in stretch.pauses() if pause[1] - pause[0] >= _BETWEEN_UTTERANCES]


def is_divisible(stretch: Stretch) -> bool:
    return bool(stretch.pauses()) or _is_long(stretch)


def halves(stretch: Stretch, doubt: Span | None) -> list[Stretch]:
    """Cut where the doubt begins, or where it ends if it opens the speech, or in the middle."""
    place = len(stretch.voice) // 2
    if doubt:
        place = doubt.first if stretch.part(0, doubt.first).voiced() else doubt.last

    def distance(pause: tuple[int, int]) -> float:
        return max(0, pause[0] - place, place - pause[1]) * FRAME_SECONDS

    pause = min(stretch.pauses(), key=distance, default=None)
    if pause and (distance(pause) <= _REACH or not _is_long(stretch)):
        return list(stretch.split_in(*pause))
    near, latest = place * FRAME_SECONDS, stretch.seconds - _SHORTEST_HALF
    if not _SHORTEST_HALF < near < latest:
        near = stretch.seconds / 2
    parts = stretch.split(max(near - _REACH, _SHORTEST_HALF), min(near + _REACH, latest))
    return [part for part in parts if part.voiced()]


def _is_long(stretch: Stretch) -> bool:
    return stretch.seconds > 2 * _SHORTEST_HALF + 0.5
