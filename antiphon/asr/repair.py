"""Repairs a decode: finds doubtful spans, and tries each retry on them in turn.

Every model skips a phrase now and then, or writes it in the wrong language, and mostly gets it
when it is framed in another way. Places are frames of the stretch.
"""

import bisect
import dataclasses
import functools
import itertools
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from antiphon.asr.context import LINE_NOISE
from antiphon.asr.cutting import Stretch, frames, runs
from antiphon.asr.joining import splice
from antiphon.asr.language.tracker import is_written_in
from antiphon.asr.segments import MIN_GAP_SECONDS, TimedWord
from antiphon.asr.transcript import confidence, diff, normalize_each, text_of

_UTTERANCE_PAUSE = frames(0.25)
_LEAD = frames(0.3)  # of the audio around a span that a retry also decodes
_CERTAIN_VOICE = 0.95
_MAX_DOUBTS = 8  # of one stretch, for each retry
_MIN_SCORE = 0.3  # what no words score, which rises for sound that is fainter than this:
_FAINT = 10 ** (-20 / 20)

Words = Sequence[TimedWord]


class Retry(NamedTuple):
    context: bool = False
    pieces: bool = False  # a model that has skipped speech may do so again in anything long
    reach: float = 0.0  # seconds by which a gap may be widened, so that it is cut in pauses
    fallback: bool = False  # whether it goes to the quickest model, and not to the best one


RETRIES = (
    Retry(context=True),
    Retry(pieces=True),
    Retry(pieces=True, reach=2.0),
    Retry(fallback=True),
)


class Border(NamedTuple):
    frame: int
    words: int  # that come before it
    in_pause: bool = True


class Doubt(NamedTuple):
    first: Border
    last: Border
    is_gap: bool  # no word came from some of its speech; otherwise its words are doubtful


# It decodes a part of the stretch again. It is given the part's words if they are what is in doubt.
Attempt = Callable[[Retry, Stretch, Words], Awaitable[Words]]


async def repair(
    words: Words, stretch: Stretch, attempt: Attempt, is_doubtful: Callable[[Words], bool]
) -> Words:
    if stretch.seam:
        stretch = stretch.part(0, frames(stretch.seam - stretch.start))
    for retry in RETRIES:
        if not (doubts := find_doubts(words, stretch, is_doubtful, frames(retry.reach))):
            break
        for doubt in reversed(doubts):
            words = await _retried(words, stretch, doubt, functools.partial(attempt, retry))
    return words


async def _retried(
    words: Words,
    stretch: Stretch,
    doubt: Doubt,
    attempt: Callable[[Stretch, Words], Awaitable[Words]],
) -> Words:
    """Retry one span. The new words stand if they score above both the old ones and silence."""
    first, last, is_gap = doubt
    before, old, after = words[: first.words], words[first.words : last.words], words[last.words :]
    # A border within speech is rough, so the retry reaches beyond it.
    start = max(0, first.frame - _LEAD * (not first.in_pause))
    part = stretch.part(start, last.frame + _LEAD * (not last.in_pause))
    found = _strictly_between(before, await attempt(part, () if is_gap else old), after)
    found = _added_to(old, found) if is_gap else found
    span = stretch.part(first.frame, last.frame)
    silence = _min_score(span.level / (stretch.level or 1))
    is_better = score(found, span) > max(score(old, span), silence)
    return splice(before, found, after) if is_better else words


def find_doubts(
    words: Words, stretch: Stretch, is_doubtful: Callable[[Words], bool], reach: int
) -> list[Doubt]:
    """Return, in order, speech that no word came from and utterances with doubtful words."""
    middles = [frames((word.start + word.end) / 2 - stretch.start) for word in words]
    count_before = functools.partial(bisect.bisect_left, middles)
    # Word times run early, so the words are divided earlier than the audio.
    pauses = [
        Border((first + last) // 2, count_before(max(first, last - 2 * _LEAD)))
        for first, last in utterance_pauses(stretch)
    ]
    borders = [Border(0, 0), *pauses, Border(len(stretch.voice), len(words))]

    doubts = [
        Doubt(first, last, is_gap=False)
        for first, last in itertools.pairwise(borders)
        if first.words < last.words and is_doubtful(words[first.words : last.words])
    ]
    for start, end in _gaps(words, stretch):
        count, voiced = count_before((start + end) // 2), stretch.part(start, end).voiced()
        earlier = (b for b in borders if start - reach <= b.frame <= start + voiced[0][0])
        later = (b for b in borders if start + voiced[-1][1] <= b.frame <= end + reach)
        first = max(earlier, default=Border(start, count, in_pause=False))
        doubts.append(Doubt(first, min(later, default=Border(end, count, in_pause=False)), True))

    merged: list[Doubt] = []
    for doubt in sorted(doubts):
        if merged and doubt.first.frame < merged[-1].last.frame:
            doubt = Doubt(merged[-1].first, max(doubt.last, merged.pop().last), is_gap=True)
        merged.append(doubt)
    return merged[:_MAX_DOUBTS]


def utterance_pauses(stretch: Stretch) -> list[tuple[int, int]]:
    return [(first, last) for first, last in stretch.pauses() if last - first >= _UTTERANCE_PAUSE]


def score(words: Words, span: Stretch) -> float:
    """Estimate the share of a span's speech that these words have right."""
    voiced = span.voice >= span.cutting.threshold
    if not words or not is_in_its_language(words) or not voiced.any():
        return 0.0
    # Whisper often doubts that there is speech on a telephone line, where the detector does not.
    certain = float(np.mean(span.voice[voiced] > _CERTAIN_VOICE))
    spoken = max(certain, 1 - words[0].decode.no_speech_prob)
    share = float(np.mean(_covered(words, span)[voiced]))
    return spoken * share * confidence(words)


def _min_score(level: float) -> float:
    """Return the score of no words, at this level beside the speaker's."""
    return float(np.interp(math.log(level + 1e-9), np.log([LINE_NOISE, _FAINT]), [1, _MIN_SCORE]))


def is_in_its_language(words: Words) -> bool:
    return is_written_in(text_of(words), "en" if words[0].decode.translated else words[0].language)


def _gaps(words: Words, stretch: Stretch) -> Iterator[tuple[int, int]]:
    """Yield the spans without words that hold a whole phrase, or much of one."""
    phrases = stretch.voiced()
    for first, last in runs(~_covered(words, stretch)):
        span = stretch.part(first, last)
        has_phrase = any(first <= start and end <= last for start, end in phrases)
        is_voice = span.voiced() and span.is_surely_voice
        if is_voice and (has_phrase or span.spoken >= MIN_GAP_SECONDS):
            yield first, last


def _added_to(old: Words, found: Words) -> Words:
    """Merge old and new words by their text, so that filling a gap costs none beside it."""
    merged: list[TimedWord] = []
    for tag, a, b, c, d in diff(normalize_each(old), normalize_each(found)):
        for word in found[c:d] if tag == "equal" or d - c > b - a else old[a:b]:
            start = max(word.start, merged[-1].start) if merged else word.start
            merged.append(dataclasses.replace(word, start=start, end=max(word.end, start)))
    return merged


def _strictly_between(before: Words, found: Words, after: Words) -> Words:
    start, end = before[-1].end if before else -math.inf, after[0].start if after else math.inf
    return [word for word in found if start <= (word.start + word.end) / 2 <= end]


def _covered(words: Words, stretch: Stretch) -> npt.NDArray[np.bool_]:
    covered = np.zeros(len(stretch.voice), bool)
    for decode in {id(word.decode): word.decode for word in words}.values():
        for span in decode.covered:
            first, last = (max(0, frames(time - stretch.start)) for time in span)
            covered[first:last] = True
    return covered
