"""A speaker's last speech, which tells a model the voice, the line and the language.

A short turn has too little of these by itself, and is then often misrecognised.
"""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from antiphon.asr.cutting import Stretch, frames
from antiphon.asr.segments import TimedWord
from antiphon.audio.pcm import NO_SAMPLES, SAMPLE_RATE, Samples
from antiphon.audio.vad import FRAME

_SECONDS = 6.0  # of speech that a model should get, in a stretch and its context together
_PADDING = frames(0.25)  # of the silence on either side of speech
_PRIMED_SECONDS = 2.0  # until a speaker has said so much, the primer is added
_ONE_WORD_SECONDS = 0.6
LINE_NOISE = 10 ** (-35 / 20)  # of the speaker's level; a whisper is louder
_LINE_NOISE_SECONDS = 1.0
_PEAK_TO_MEDIAN = 4  # of the frames of ordinary speech


class SpeechContext(NamedTuple):
    """The audio that is encoded around one stretch. Its words are no part of the result."""

    before: Samples = NO_SAMPLES
    last_word: str = ""  # the last word of `before`
    after: Samples = NO_SAMPLES

    @property
    def lengths(self) -> tuple[int, int]:
        return len(self.before), len(self.after)


@dataclasses.dataclass(frozen=True, slots=True)
class SpeechHistory:
    samples: Samples = dataclasses.field(default_factory=lambda: NO_SAMPLES)
    last_word: TimedWord | None = None
    level: float = 0.0  # RMS of the speaker's loudest frames

    def after(self, stretch: Stretch, words: Sequence[TimedWord]) -> "SpeechHistory":
        """Add a stretch's speech without its pauses. Sound that gave no words may be no speech."""
        if not words:
            return self
        kept = np.zeros(len(stretch.voice), bool)
        for first, last in stretch.voiced():
            kept[max(0, first - _PADDING) : last + _PADDING] = True
        speech = stretch.samples[kept.repeat(FRAME)[: len(stretch.samples)]]
        samples = np.concatenate([self._samples_in(words[-1].language), speech])
        return SpeechHistory(samples[-_samples(_SECONDS) :].copy(), words[-1], _level(stretch))

    def context_for(self, stretch: Stretch, language: str, *, primed: bool) -> SpeechContext:
        """Return the context for a stretch in this language. A long one needs none.

        It helps most before the stretch. But a model then takes a lone word for an item of a list,
        and guesses the next one, and another voice there can drown the stretch out. So for a lone
        word it goes after the stretch, as the primer always does.
        """
        if not is_short(stretch):
            return SpeechContext()
        own, primer = self._samples_in(language)[-_samples(_SECONDS - stretch.spoken) :], NO_SAMPLES
        if primed and language == "en" and len(own) < _samples(_PRIMED_SECONDS - stretch.spoken):
            primer = _primer() * np.float32(stretch.level)
        if stretch.spoken < _ONE_WORD_SECONDS or not self.last_word:
            return SpeechContext(after=np.concatenate([own, primer]))
        return SpeechContext(own, self.last_word.text, primer)

    def _samples_in(self, language: str) -> Samples:
        return (
            self.samples if self.last_word and self.last_word.language == language else NO_SAMPLES
        )

    def is_line_noise(self, stretch: Stretch) -> bool:
        """Return whether a stretch is brief, and so much fainter than the speaker as to be noise.

        Longer speech may be a quieter person's, and a threshold of 0 asks for all sound.
        """
        is_brief = stretch.spoken < _LINE_NOISE_SECONDS or not stretch.is_surely_voice
        is_faint = stretch.level < self.level * LINE_NOISE
        return is_brief and is_faint and stretch.cutting.threshold > 0


def _level(stretch: Stretch) -> float:
    """Return the RMS of its loudest speech, which a bump of the microphone does not raise."""
    voiced = np.flatnonzero(stretch.voice >= stretch.cutting.threshold)
    levels = np.append(stretch.frame_levels, 0).take(voiced, mode="clip")  # a partial frame has 0
    return min(stretch.level, _PEAK_TO_MEDIAN * float(np.median(levels))) if len(voiced) else 0.0


def _samples(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


def is_short(stretch: Stretch) -> bool:
    """Return whether the stretch has room for a second of context."""
    return stretch.spoken < _SECONDS - 1


@functools.cache
def _primer() -> Samples:
    """Load a synthesised English sentence, at a level of 1. It stands in for the speaker's own."""
    import soundfile  # here, so that the GPU tests need no audio libraries

    samples, _ = soundfile.read(Path(__file__).with_name("primer.flac"), dtype="float32")
    return samples / np.float32(np.sqrt(np.convolve(samples**2, np.ones(FRAME)).max() / FRAME))
