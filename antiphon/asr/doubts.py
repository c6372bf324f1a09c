"""The parts of a stretch that a decode may have got wrong. Places are its frames."""

import itertools
from typing import NamedTuple

import numpy as np

from antiphon.asr.cutting import Stretch, frames, runs
from antiphon.asr.language_id import RIVAL_SECONDS
from antiphon.asr.transcript import Hypothesis, mean_logprob

_UNHEARD = frames(0.75)  # of voice in a row; the end of a long word may go unattended for less
_UNHEARD_IN_TRANSLATION = frames(2.5)  # whose words come in another order
_SHORTEST_PHRASE, _SURE_VOICE = frames(0.2), 0.9
_LAG = 3  # frames by which the detector is late
_BETWEEN_UTTERANCES = frames(0.25)
_UNSURE = -0.45  # mean logprob
_CLEARLY_SPOKEN = 2.0  # seconds of clear voice beyond which text is never taken for noise
_CERTAIN_FRAMES = 3  # or this many frames of which the detector has no doubt


class Span(NamedTuple):
    first: int
    last: int


def unheard(aligned: Hypothesis, stretch: Stretch, *, translated: bool = False) -> list[Span]:
    """The speech that no word came from, in order: whole phrases, or much of one."""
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
    return sorted(spans)


def unsure_utterances(aligned: Hypothesis, stretch: Stretch) -> list[Span]:
    """Those among several whose words are as unlikely as speech in another language makes them."""
    pauses = between_utterances(stretch)
    borders = [0, *((first + last) // 2 for first, last in pauses), len(stretch.voice)]
    found = []
    for first, last in itertools.pairwise(borders if pauses else ()):
        words = [word for word in aligned.words if first <= frames(word.end or 0) - _LAG < last]
        if mean_logprob(words) < _UNSURE and stretch.part(first, last).spoken >= RIVAL_SECONDS:
            found.append(Span(first, last))
    return found


def between_utterances(stretch: Stretch) -> list[tuple[int, int]]:
    return [pause for pause in stretch.pauses() if pause[1] - pause[0] >= _BETWEEN_UTTERANCES]


def is_clearly_spoken(stretch: Stretch) -> bool:
    return int((stretch.voice > _SURE_VOICE).sum()) >= frames(_CLEARLY_SPOKEN)


def is_voice(stretch: Stretch, certain: bool | None) -> bool:
    """Whether it is surely no mere noise. A listener may already be `certain`."""
    if certain is not None:
        return certain
    return has_certain_voice(stretch, _CERTAIN_FRAMES)


def has_certain_voice(stretch: Stretch, least_frames: int) -> bool:
    return is_clearly_spoken(stretch) or bool((stretch.voice > 0.98).sum() >= least_frames)
