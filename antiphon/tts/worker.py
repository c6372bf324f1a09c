"""What the voices' workers share: short steps in the engine, and sound as soon as there is any.

They run on the engine's thread, where they cannot fight the other models for cores. Beside a GPU
they have a thread of their own.
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import soxr

from antiphon.audio.encode import change_tempo
from antiphon.audio.pcm import NO_SAMPLES, Samples
from antiphon.engine.worker import Assignment, Interim, Steps, Worker
from antiphon.tts.synthesizer import Say

Phonemes = TypeVar("Phonemes", str, list[str])
AudioChunks = Iterator[Samples | None]  # None wherever other work may cut in

_AUDIBLE = 0.01  # amplitude below which the ends of a clause count as silence
_MARGIN_SECONDS = 0.04  # kept around what is audible, for soft consonants
_PASS_PHONEMES = 160  # more than a clause of prose has, but a few numbers may have far more


class VoiceWorker(Worker):
    def render(self, task: Say) -> tuple[AudioChunks, int, float]:
        """Returns the clause's sound, its rate, and how much faster it has still to be played."""
        raise NotImplementedError

    def compute(self, assignments: Sequence[Assignment]) -> Steps:
        [(task, _)] = assignments
        sounds, rate, speed = self.render(task)
        resampler = soxr.ResampleStream(rate, task.rate, 1)
        for sound in _at_tempo(_trimmed(sounds, rate), rate, speed):
            yield None if sound is None else Interim(0, resampler.resample_chunk(sound.clip(-1, 1)))
        return [resampler.resample_chunk(NO_SAMPLES, last=True)]


def split_phonemes(phonemes: Phonemes) -> Iterator[Phonemes]:
    """Cuts long input between words, since a pass's time and memory grow with its length."""
    while len(phonemes) > _PASS_PHONEMES:
        gaps = (at for at in range(1, _PASS_PHONEMES) if phonemes[at] == " ")
        cut = max(gaps, default=_PASS_PHONEMES)
        yield phonemes[:cut]
        phonemes = phonemes[cut:]
    if phonemes:
        yield phonemes


def chunk_ranges(start: int, end: int, first: int, longest: int) -> Iterator[tuple[int, int]]:
    """Yields ranges, each half as long again as the last, which plays while it is made."""
    while start < end:
        size = end - start if end - start < 1.5 * first else first
        yield start, start + size
        start, first = start + size, min(longest, first * 3 // 2)


def _trimmed(sounds: AudioChunks, rate: int) -> AudioChunks:
    """Trims the silence at either end. A silence is held back until a sound follows it."""
    margin, held, begun = round(_MARGIN_SECONDS * rate), NO_SAMPLES, False
    for sound in sounds:
        if sound is not None:
            held = np.concatenate([held, sound])
        if sound is None or not len(audible := np.flatnonzero(np.abs(held) > _AUDIBLE)):
            yield None
            continue
        yield held[0 if begun else max(0, audible[0] - margin) : audible[-1] + 1]
        held, begun = held[audible[-1] + 1 :], True
    if begun:
        yield held[:margin]


def _at_tempo(sounds: AudioChunks, rate: int, speed: float) -> AudioChunks:
    if speed == 1:
        yield from sounds
        return
    parts = []
    for sound in sounds:
        parts += [] if sound is None else [sound]
        yield None
    if parts:
        yield change_tempo(np.concatenate(parts), rate, speed)
