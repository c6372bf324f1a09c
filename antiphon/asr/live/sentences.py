"""Finds where a sentence ends in speech that goes on. Positions are in samples.

A model closes any audio with a full stop, so only one that further words follow is believed.
"""

from typing import NamedTuple

from antiphon.asr.cutting import FRAME_SECONDS
from antiphon.asr.live.buffer import samples_in
from antiphon.asr.live.events import EventFormatter
from antiphon.asr.live.jobs import DecodeJob
from antiphon.asr.live.utterance import Utterance
from antiphon.asr.segments import ends_clause, ends_sentence
from antiphon.audio.pcm import SAMPLE_RATE

# All these are seconds.
_MIN_LOOKAHEAD = 0.35  # of the next sentence that must have been decoded
# The lengths from which a breath will do, a clause, and any word. Half a sentence translates badly.
_CAPTION_LIMITS, _TRANSLATION_LIMITS = (7.0, 10.0, 16.0), (17.0, 16.0, 18.0)
_BREATH = 0.22  # of no voice; a shorter pause often lies within a phrase
_TOLERANCE = 0.15  # by which a word's start may be off; its end is often off by far more
_LEAD = 0.25  # of a pause that go with the next sentence


class SentenceEnd(NamedTuple):
    words: int
    position: int
    in_pause: bool  # elsewhere a cut of the audio would lose or double a word


def sentence_end(
    job: DecodeJob,
    utterance: Utterance,
    onset: int,
    formatter: EventFormatter | None,
    *,
    translated: bool,
) -> SentenceEnd | None:
    """Find in an aligned pass where the utterance that began at `onset` can end."""
    full, long, too_long = _TRANSLATION_LIMITS if translated else _CAPTION_LIMITS
    words, stretch, start = job.words, job.stretch, job.start
    starts = [(word.start or 0) - start / SAMPLE_RATE for word in words]
    before = (start - onset) / SAMPLE_RATE  # seconds of the utterance in earlier windows
    lasted = before + stretch.seconds
    pauses = [(first * FRAME_SECONDS, last * FRAME_SECONDS) for first, last in stretch.pauses()]

    def pause_before(count: int) -> tuple[float, float] | None:
        after, until = starts[count - 1] + _TOLERANCE, starts[count] + _TOLERANCE
        fitting = (
            p for p in pauses if after < p[0] < until and p[1] > starts[count] - 2 * _TOLERANCE
        )
        return next(fitting, None)

    def pause_length(count: int) -> float:
        start, end = pause_before(count) or (0, 0)
        return end - start

    candidates = [
        n
        for n in range(utterance.min_words(words), len(words))
        if starts[n] + _MIN_LOOKAHEAD <= stretch.seconds
    ]
    if formatter and lasted < too_long:
        candidates = [n for n in candidates if not formatter.is_within_number(words, n)]
    candidates = [n for n in candidates if before + starts[n] <= too_long] or candidates[:1]
    ends = [n for n in candidates if ends_sentence(words[n - 1], words[n])][:1]
    if not ends and lasted >= full:  # a model often leaves out the stop between two sentences
        ends = [n for n in candidates if pause_length(n) >= _BREATH]
    if not ends and lasted >= long:
        ends = [n for n in candidates if ends_clause(words[n - 1])]
    if not ends and lasted >= too_long:
        ends = sorted(candidates, key=pause_length)
    if not ends:
        return None

    count = ends[-1]
    pause = pause_before(count)
    cut = max(pause[0], pause[1] - _LEAD) if pause else starts[count] - _TOLERANCE / 3
    return SentenceEnd(count, max(start + samples_in(cut), onset), bool(pause))
