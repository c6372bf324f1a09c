"""Parakeet may be deaf to a phrase, or to a whole clip, that it hears when it is framed otherwise.

It does so in any implementation, and most where speech is cut tightly.
"""

import asyncio
import bisect
import dataclasses
import math
import statistics
from collections.abc import Awaitable, Callable

import numpy as np

from antiphon.asr.cutting import FRAME_SECONDS, Stretch, audible, frames
from antiphon.asr.doubts import Span, has_certain_voice, unheard
from antiphon.asr.joining import between
from antiphon.asr.transcript import Hypothesis, Word, Words, bare
from antiphon.audio.pcm import SAMPLE_RATE, Samples

# Mean logprobs. Speech in a language that Parakeet lacks comes out below the second, or not at all.
CONFIDENT, DOUBTFUL = -0.15, -0.25

_EARLY, _LATE = 0.24, 0.32  # seconds by which a word's sound may reach beyond its tokens
_LEAD = frames(0.3)  # of the recording, around speech that is heard again
_MOST_GAPS = 3
_PLAIN_VOICE = frames(0.25)  # asked again about music among words, a model makes words of it
_PIECE_SECONDS = 6.0
# The gain of each further try, and the seconds of silence before and after it. They fail apart.
_FRAMINGS = (1.0, 1.0, 1.0), (0.05, 0.0, 0.24)

Listen = Callable[[Samples], Awaitable[Words]]


def confidence(words: Words) -> float:
    """The mean logprob of what was spoken. Punctuation is often a guess."""
    spoken = [
        p.logprob for word in words for p in word.pieces if bare(p.data.decode(errors="ignore"))
    ]
    return statistics.fmean(spoken) if spoken else -math.inf


def attended(words: Words) -> tuple[tuple[float, float], ...]:
    return tuple((max(0, _start(word) - _EARLY), _end(word) + _LATE) for word in words)


def gaps(words: Words, stretch: Stretch) -> list[Span]:
    """The longest spans between two words that hold speech, in order."""
    starts = [frames(_start(word)) for word in words]
    end = frames(stretch.seam - stretch.start) if stretch.seam else len(stretch.voice)
    found: dict[int, Span] = {}  # by the number of words before it
    for first, last in unheard(Hypothesis(words, "", attended=attended(words)), stretch):
        count = bisect.bisect_left(starts, first)
        first = max(first - _LEAD, frames(_end(words[count - 1])) if count else 0)
        last = min(last + _LEAD, *starts[count : count + 1], end)
        if last - first >= _LEAD:
            known = found.get(count, Span(first, last))
            found[count] = Span(known.first, max(known.last, last))
    spoken = [
        gap
        for gap in found.values()
        if not words or has_certain_voice(stretch.part(*gap), _PLAIN_VOICE)
    ]
    return sorted(sorted(spoken, key=lambda gap: gap.first - gap.last)[:_MOST_GAPS])


async def filled(words: Words, stretch: Stretch, listen: Listen) -> Words:
    """With what is found when each gap is heard again, in short pieces."""
    stretch = dataclasses.replace(stretch, cutting=dataclasses.replace(stretch.cutting, overlap=0))
    for framing in _FRAMINGS:
        pieces = [piece for gap in gaps(words, stretch) for piece in _pieces(stretch.part(*gap))]
        if not pieces:
            break
        tries = await asyncio.gather(*(_again(piece, listen, *framing) for piece in pieces))
        for piece, found in zip(pieces, tries, strict=True):
            if confidence(found) > DOUBTFUL or (not words and framing is _FRAMINGS[0]):
                offset = piece.start - stretch.start
                count = bisect.bisect_left(words, offset, key=_start)
                words = between(words[:count], [_moved(w, offset) for w in found], words[count:])
    return words


def _pieces(part: Stretch) -> list[Stretch]:
    if part.seconds <= _PIECE_SECONDS:
        return [part] if part.voiced() else []
    halves = part.split(part.seconds / 4, 3 * part.seconds / 4)
    return [piece for half in halves for piece in _pieces(half)]


async def _again(piece: Stretch, listen: Listen, gain: float, lead: float, tail: float) -> Words:
    silence = round(lead * SAMPLE_RATE), round(tail * SAMPLE_RATE)
    words = await listen(np.pad(audible(piece.samples) * np.float32(gain), silence))
    return tuple(_moved(word, -lead, piece.seconds - FRAME_SECONDS) for word in words)


def _moved(word: Word, seconds: float, latest: float = math.inf) -> Word:
    start, end = (min(max(0, time + seconds), latest) for time in (_start(word), _end(word)))
    return dataclasses.replace(word, start=start, end=end)


def _start(word: Word) -> float:
    return word.start or 0.0


def _end(word: Word) -> float:
    return word.end or 0.0
