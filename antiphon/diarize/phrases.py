"""Cuts audio into phrases: a few seconds of one speaker, with their embedding."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from antiphon.audio.pcm import NO_SAMPLES, SAMPLE_RATE, Samples
from antiphon.audio.vad import FRAME, VoiceDetector, VoiceState
from antiphon.diarize.models import FRAMES, HOP, LEAD, WINDOW, Floats, Network
from antiphon.diarize.voices import SpeakerEmbedding

# These count the segmenter's frames, of which a second has 59.
_CONTEXT = 60  # at each end of an excerpt, whose phrases its neighbour finds
_MIN_PHRASE, _MAX_PHRASE = 10, 150
_PAUSE = 18  # a longer pause ends a phrase
_MIN_EMBEDDED = 60  # an embedding takes this many, if the speaker has them in the excerpt
_MIN_CLEAN = 20  # with fewer free of overlap, a speaker's embeddings carry no weight

_EXTRA_SPEAKER = 0.35  # probability that adds a speaker; the model misses more than it invents
_VOICE, _LEVEL = 0.5, 0.5  # the detector's threshold, and the peak at which it hears an excerpt
_LINE_HZ, _EMPTY = 4400, 3e-5  # narrowband speech has less than this share of its power above that

Frames = npt.NDArray[np.intp]


class AudioExcerpt(NamedTuple):
    """One window of the segmentation model."""

    first: int  # sample
    samples: Samples
    own: range  # the frames that are not context

    @property
    def own_seconds(self) -> float:
        return min(len(self.own) * HOP, len(self.samples)) / SAMPLE_RATE


class Phrase(NamedTuple):
    start: float  # seconds
    end: float
    slot: int  # which of its excerpt's speakers the segmenter takes it for
    voice: SpeakerEmbedding


Phrases = Sequence[Sequence[Phrase]]  # of each excerpt


def excerpts(blocks: Iterable[Samples], first: int = 0) -> Generator[AudioExcerpt, None, None]:
    held, lead, step = NO_SAMPLES, 0, (FRAMES - 2 * _CONTEXT) * HOP
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > WINDOW:
            yield AudioExcerpt(first, held[:WINDOW], range(lead, FRAMES - _CONTEXT))
            held, lead, first = held[step:], _CONTEXT, first + step
    yield AudioExcerpt(first, held, range(lead, FRAMES))


def phrases_of(
    excerpt: AudioExcerpt, detector: VoiceDetector, segmenter: Network, embedder: Network
) -> list[Phrase]:
    """Returns phrases, each with its own embedding, as the segmenter often merges two people."""
    if not (voiced := _voiced(excerpt.samples, detector)).any():
        return []
    activity = segmenter(excerpt.samples)
    sound = excerpt.samples[LEAD : LEAD + len(activity) * HOP].reshape(-1, HOP)
    speakers = np.floor(activity.sum(axis=1, keepdims=True) + 1 - _EXTRA_SPEAKER)
    speaking = (-activity).argsort(axis=1).argsort(axis=1) < speakers
    likely = activity > 0.5
    alone = likely & (likely.sum(axis=1, keepdims=True) == 1)

    def time(frame: int) -> float:
        return (excerpt.first + LEAD + int(frame) * HOP) / SAMPLE_RATE

    phrases = []
    for slot in range(activity.shape[1]):
        spoken, clean = np.flatnonzero(speaking[:, slot]), np.flatnonzero(alone[:, slot])
        if not voiced[spoken * HOP // FRAME].any():  # the segmenter takes much noise for a voice
            continue
        source = clean if len(clean) >= _MIN_CLEAN else spoken
        narrowband = is_narrowband(sound[source])
        for frames in _divided(spoken[np.isin(spoken, excerpt.own)]):
            within = int(np.isin(source, frames).sum())
            embedded = _nearest(source, frames, max(within, _MIN_EMBEDDED))
            seconds = within * HOP / SAMPLE_RATE if source is clean else 0.0
            speech = sound[embedded].ravel()
            voice = SpeakerEmbedding.of(
                embedder(speech), len(speech) / SAMPLE_RATE, seconds, narrowband
            )
            phrases.append(Phrase(time(frames[0]), time(frames[-1] + 1), slot, voice))
    return phrases


def is_narrowband(frames: Floats) -> bool:
    """Returns whether [frames, HOP] of speech have next to nothing above a telephone's band."""
    power = (np.abs(np.fft.rfft(frames * np.hanning(HOP))) ** 2).sum(axis=0)
    return bool(
        power[np.fft.rfftfreq(HOP, 1 / SAMPLE_RATE) > _LINE_HZ].sum() < _EMPTY * power.sum()
    )


def _voiced(samples: Samples, detector: VoiceDetector) -> npt.NDArray[np.bool_]:
    """Returns whether each of the detector's frames may hold a voice, however quiet."""
    whole = np.pad(samples, (0, FRAME - len(samples) % FRAME))
    return detector.scan(VoiceState(), whole * (_LEVEL / max(np.abs(whole).max(), 0.01))) >= _VOICE


def _divided(frames: Frames) -> Iterator[Frames]:
    for run in np.split(frames, np.flatnonzero(np.diff(frames) > _PAUSE) + 1):
        if len(run) >= _MIN_PHRASE:
            yield from np.array_split(run, -(-len(run) // _MAX_PHRASE))


def _nearest(frames: Frames, phrase: Frames, count: int) -> Frames:
    distances = np.abs(frames - frames.clip(phrase[0], phrase[-1]))
    return np.sort(frames[distances.argsort(kind="stable")[:count]])
