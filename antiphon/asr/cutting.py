"""Cuts a recording, at its pauses, into stretches that a recognizer can decode at once."""

import dataclasses
import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from antiphon.audio.pcm import NO_SAMPLES, SAMPLE_RATE, Samples
from antiphon.audio.vad import FRAME, Probabilities, VoiceDetector, VoiceState

FRAME_SECONDS = FRAME / SAMPLE_RATE
WINDOW = 30 * SAMPLE_RATE  # the most samples in a stretch

_CUT_FROM, _CUT_TO = 14.0, 27.0  # seconds into a full window; what is left is never a mere scrap
_HOLD = 0.7  # share of the threshold down to which speech is taken to go on
_SHORTEST_SPEECH = 3  # frames
_SHORTEST_PAUSE = 3  # frames; a cut in anything less may halve a word
_SURE_VOICE, _MIN_SURE_FRAMES = 0.9, 6
_SCANNED = 256 * FRAME  # samples that are checked for voice in one call
_LEVEL_STEP = 16 * FRAME
_NEARLY_AS_LOUD = 0.2
_LEVEL = 0.3  # the peak to which quiet sound is raised
_MAX_GAIN = 50.0
_SILENCE = 10 ** (-30 / 20)  # of the loudest frame's level
_MIN_TRIMMED_SECONDS = 1.0  # of speech; a word or two are recognised better with silence around


def frames(seconds: float) -> int:
    return round(seconds / FRAME_SECONDS)


@dataclass(frozen=True, slots=True, kw_only=True)
class Cutting:
    """The settings by which audio is cut into stretches."""

    threshold: float = 0.5  # voice activity at which speech starts; 0 keeps all sound
    long_pause: float = 3.0  # seconds without speech that end a stretch and are left out
    padding: float = 0.5  # seconds of such a pause that are kept on either side of it
    overlap: float = 1.5  # seconds that both sides decode beyond a cut through unbroken speech
    break_in_speech: float = 0.0  # seconds; at a shorter pause, the side before it overlaps


@dataclass(frozen=True, slots=True)
class Stretch:
    """A part of a recording. Its times are seconds from the recording's start."""

    first: int  # the index of its first frame in the recording
    samples: Samples
    voice: Probabilities  # the probability of speech in each frame
    cutting: Cutting
    shares_start: bool = False  # the stretch before it holds its opening too
    seam: float | None = None  # words that start after this belong to the next stretch

    @property
    def start(self) -> float:
        return self.first * FRAME_SECONDS

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @property
    def end(self) -> float:
        return self.start + self.seconds

    @property
    def overlaps(self) -> bool:
        return self.shares_start or self.seam is not None

    @property
    def ends_quietly(self) -> bool:
        return not (self.voice[-_SHORTEST_PAUSE:] >= Cutting().threshold).any()

    def voiced(self) -> list[tuple[int, int]]:
        """Return the runs of frames that hold speech."""
        threshold = self.cutting.threshold
        return [
            (first, last)
            for first, last in runs(self.voice >= threshold * _HOLD)
            if np.count_nonzero(self.voice[first:last] >= threshold) >= _SHORTEST_SPEECH
        ]

    def pauses(self) -> list[tuple[int, int]]:
        """Return the runs of frames between speech in which it is safe to cut."""
        between = ((end, start) for (_, end), (start, _) in itertools.pairwise(self.voiced()))
        return [(first, last) for first, last in between if last - first >= _SHORTEST_PAUSE]

    def speech(self) -> list[tuple[float, float]]:
        """Return the start and end, in seconds, of each run of speech."""
        return [
            (self.start + first * FRAME_SECONDS, min(self.start + last * FRAME_SECONDS, self.end))
            for first, last in self.voiced()
        ]

    @property
    def spoken(self) -> float:
        """The seconds of speech in the stretch."""
        return sum(end - start for start, end in self.speech())

    @property
    def level(self) -> float:
        """The RMS of its loudest frame."""
        return float(self.frame_levels.max(initial=0))

    @property
    def frame_levels(self) -> Samples:
        """The RMS of each whole frame."""
        return _levels(self.samples, FRAME)

    @property
    def is_surely_voice(self) -> bool:
        """Whether the detector is sure of a voice, which it is not for noise and most music."""
        return int((self.voice > _SURE_VOICE).sum()) >= _MIN_SURE_FRAMES

    def part(self, first: int, last: int) -> "Stretch":
        """Return these frames as a stretch of their own."""
        return Stretch(
            self.first + first,
            self.samples[first * FRAME : last * FRAME],
            self.voice[first:last],
            self.cutting,
            self.shares_start and first == 0,
            self.seam if last >= len(self.voice) else None,
        )

    def excerpt(self, seconds: float) -> "Stretch":
        """Return the part of this length that has the most voice in it."""
        length = min(frames(seconds), len(self.voice))
        first = int(np.convolve(self.voice, np.ones(length), "valid").argmax())
        return self.part(first, first + length)

    def split(self, earliest: float, latest: float) -> tuple["Stretch", "Stretch"]:
        """Cut in the longest pause between these seconds of it, or else with an overlap."""
        first, last = frames(earliest), frames(latest)
        pauses = runs(self.voice[first:last] < Cutting().threshold * _HOLD)
        start, end = max(pauses, key=lambda run: (run[1] - run[0], run[0]), default=(0, 0))
        if end - start >= _SHORTEST_PAUSE:
            before, after = self.split_in(first + start, first + end)
            if end - start >= frames(self.cutting.break_in_speech):
                return before, after
            cut = len(before.voice)
        else:
            cut = self._quietest(first, last)
            after = self.part(cut - frames(self.cutting.overlap), len(self.voice))
        before = self.part(0, cut + frames(self.cutting.overlap))
        if not self.cutting.overlap:
            return before, after
        seam = self.start + cut * FRAME_SECONDS
        return dataclasses.replace(before, seam=seam), dataclasses.replace(after, shares_start=True)

    def split_in(self, first: int, last: int) -> tuple["Stretch", "Stretch"]:
        """Cut in the pause between these frames."""
        # The detector finds a word a little late, so the later half of a pause is not safe.
        cut = self._quietest(first + (last - first) // 4, (first + last) // 2 + 1)
        return self.part(0, cut), self.part(cut, len(self.voice))

    def _quietest(self, first: int, last: int) -> int:
        """Return the border between two frames around which there is least sound."""
        around = self.samples[(first - 1) * FRAME : last * FRAME]
        level = np.abs(around).reshape(-1, FRAME).mean(axis=1)
        return first + int(np.argmin(level[:-1] + level[1:]))


class Cutter:
    """Turns audio and its voice activity into stretches of speech, in order.

    A recording of up to 30 s with no long pause comes out in one piece.
    """

    def __init__(self, cutting: Cutting) -> None:
        self._held = Stretch(0, NO_SAMPLES, NO_SAMPLES, cutting)
        self._long_pause = max(1, frames(cutting.long_pause))
        self._padding = frames(cutting.padding)
        self._in_long_pause = False

    def push(self, samples: Samples, voice: Probabilities) -> list[Stretch]:
        """Add audio, and return finished stretches. Only the last push may end within a frame."""
        self._held = dataclasses.replace(
            self._held,
            samples=np.concatenate([self._held.samples, samples]),
            voice=np.concatenate([self._held.voice, voice]),
        )
        return [stretch for stretch in iter(self._cut, None) if stretch.voiced()]

    def flush(self) -> list[Stretch]:
        """Return the last stretch without its closing silence. Any sound may be a soft word."""
        held = self._held
        if held.spoken >= _MIN_TRIMMED_SECONDS:
            levels = held.frame_levels
            sound_end = int(np.flatnonzero(levels >= _SILENCE * levels.max())[-1]) + 1
            held = held.part(0, max(held.voiced()[-1][1], sound_end) + self._padding)
        return [held] if held.voiced() else []

    def _cut(self) -> Stretch | None:
        self._skip_pause()
        held, count = self._held, len(self._held.voice)
        voiced = [*held.voiced(), (count, count)]
        for (_, end), (resumed, _) in itertools.pairwise(voiced):
            cut = end + min(self._padding, self._long_pause // 2)
            if resumed - end >= self._long_pause and cut * FRAME <= WINDOW:
                self._held, self._in_long_pause = held.part(cut, count), True
                return held.part(0, cut)
        if len(held.samples) <= WINDOW:
            return None
        stretch, self._held = held.split(_CUT_FROM, _CUT_TO)
        return stretch

    def _skip_pause(self) -> None:
        count, voiced = len(self._held.voice), self._held.voiced()
        # Speech may have begun in the last frames and not be certain yet.
        onset = voiced[0][0] if voiced else count - frames(1.0)
        if self._in_long_pause or onset >= self._long_pause:
            self._held = self._held.part(max(0, onset - self._padding), count)
            self._in_long_pause = not voiced


class Cut(NamedTuple):
    """The result of reading a few more seconds of a recording."""

    stretches: list[Stretch]  # that have ended
    levels: list[float]  # the RMS of each `_LEVEL_STEP`
    seconds: float  # read in all


def cut(
    blocks: Iterable[Samples], detector: VoiceDetector, cutting: Cutting
) -> Generator[Cut, None, None]:
    cutter, state, read = Cutter(cutting), VoiceState(), 0
    for samples, last in _rechunk(blocks):
        read += len(samples)
        stretches = []
        if len(samples):
            stretches = cutter.push(samples, detector.scan(state, _level_frames(samples)))
        levels = _levels(samples, _LEVEL_STEP).tolist()
        yield Cut(stretches + (cutter.flush() if last else []), levels, read / SAMPLE_RATE)


def loud_spans(
    levels: Sequence[float], spoken: Sequence[tuple[float, float]]
) -> Iterator[tuple[float, float]]:
    """Yield the long times that are nearly as loud as the `spoken` ones, but have no words."""
    step, rms = _LEVEL_STEP / SAMPLE_RATE, np.array(levels)
    has_words = np.zeros(len(rms), bool)
    for start, end in spoken:
        has_words[int(start / step) : math.ceil(end / step)] = True
    speech = np.median(rms[has_words]) if has_words.any() else _LEVEL / 10
    for first, last in runs(~has_words):
        loud = first + np.flatnonzero(rms[first:last] > speech * _NEARLY_AS_LOUD)
        if len(loud) * step >= Cutting().long_pause:
            yield round(int(loud[0]) * step, 3), round(int(loud[-1] + 1) * step, 3)


def normalize_level(samples: Samples) -> Samples:
    """Return the samples, scaled if they are very quiet or overdriven."""
    peak = float(np.abs(samples).max())
    return samples if _LEVEL / 6 <= peak <= 2 else samples * _gain(peak)


def _rechunk(blocks: Iterable[Samples]) -> Iterator[tuple[Samples, bool]]:
    held = NO_SAMPLES
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) >= _SCANNED:
            yield held[:_SCANNED], False
            held = held[_SCANNED:]
    yield held, True


def _level_frames(samples: Samples) -> Samples:
    """Scale each frame by the loudest sound near it, so that a quiet voice is detected."""
    framed = np.pad(samples, (0, -len(samples) % FRAME)).reshape(-1, FRAME)
    reach = frames(1.0)
    peaks = np.pad(np.abs(framed).max(axis=1), reach)
    nearby = np.lib.stride_tricks.sliding_window_view(peaks, 2 * reach + 1).max(axis=1)
    gains = np.where((nearby < _LEVEL) | (nearby > 2), _gain(nearby), 1)
    return (framed * gains[:, None]).reshape(-1)


def _levels(samples: Samples, step: int) -> Samples:
    rows = samples[: len(samples) // step * step].reshape(-1, step)
    return np.sqrt(np.vecdot(rows, rows) / step)


def _gain(peak: float | Samples) -> Samples:
    return np.asarray(_LEVEL / np.maximum(peak, _LEVEL / _MAX_GAIN), np.float32)


def runs(mask: npt.NDArray[np.bool_]) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
