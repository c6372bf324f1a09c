"""How a stretch is divided for a second look, and whether that look has helped."""

import difflib
import math
import statistics
from collections.abc import Sequence

from antiphon.asr.cutting import FRAME_SECONDS, Stretch
from antiphon.asr.doubts import Span, between_utterances
from antiphon.asr.segments import TimedWord
from antiphon.asr.transcript import bare
from antiphon.audio.vad import Probabilities

_ANY_VOICE, _CERTAIN_VOICE = 0.1, 0.95  # pauses within a doubt say nothing of its voice
_LIKELY = 0.4  # that something was said, and that it was this word
_LENIENCE = 0.25  # Whisper is never sure of a word that stands alone

_SHORTEST_HALF = 2.0  # seconds; above the overlap, so that each half is shorter than the whole
_REACH = 2.0  # seconds from a doubt within which to cut


def recovers(first: Sequence[TimedWord], second: Sequence[TimedWord], voice: Probabilities) -> bool:
    """Whether a second look adds likely words, and not what Whisper makes of a murmur.

    `voice` is that of the doubt. Whisper often doubts that there is speech on a telephone line.
    """
    certain = float((voice > _CERTAIN_VOICE).sum() / max(1, (voice > _ANY_VOICE).sum()))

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
    for first, last in reversed(between_utterances(stretch)):
        parts[:1] = parts[0].split_in(first, last)
    return parts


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
