"""The corpus as sets of clips with references, and other forms of the same audio."""

import collections
import functools
import itertools
import json
import os
import random
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr

from antiphon.audio import pcm
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.cli.bench.target import speech_end
from benchmarks import common

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
CALLER, CLERK = 0, 1  # channels
_LINE_RATE = 8_000
_HISS = 10 ** (-60 / 20)  # RMS
_TURN_GAP = 1.2  # seconds
_BABBLE_VOICES, _BABBLE_SECONDS = 6, 50
_LEVEL_FRAME = 512  # samples


class Turn(NamedTuple):
    start: float
    end: float
    text: str


class Clip(NamedTuple):
    samples: Samples
    text: str
    language: str | None = None
    turns: Sequence[Turn] = ()  # if each is to be scored by itself


def manifest(folder: str) -> list[dict[str, Any]]:
    """The lines of one folder's manifest, each with its `channels` at 16 kHz."""
    path = Path(os.environ["SPEECH_CORPUS"], folder, "manifest.jsonl")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for line in lines:
        samples, rate = soundfile.read(path.with_name(line["path"]), dtype="f4", always_2d=True)
        line["channels"] = np.ascontiguousarray(soxr.resample(samples, rate, SAMPLE_RATE).T)
    return lines


def clips_of(*kinds: str) -> list[Clip]:
    return [Clip(each.samples(), each.text or "", each.language) for each in common.corpus(*kinds)]


def sentences() -> list[Clip]:
    return [Clip(each.samples(), each.text or "", "en") for each in common.sentences()]


def chapters() -> list[list[Clip]]:
    found = collections.defaultdict(list)
    for each in sorted(common.corpus(*common.LIBRISPEECH), key=lambda each: each.path):
        if each.chapter:
            found[each.chapter].append(Clip(each.samples(), each.text or "", "en"))
    return list(found.values())


def call_side(channel: int) -> list[Clip]:
    def words(call: dict[str, Any]) -> str:
        return " ".join(turn["text"] for turn in call["turns"] if turn["channel"] == channel)

    return [Clip(call["channels"][channel], words(call), "en") for call in manifest("calls")]


def mixed_calls() -> list[Clip]:
    return [Clip(call["channels"].mean(0), call["text"], "en") for call in manifest("calls")]


def one_a_turn(folder: str) -> list[Clip]:
    """For each speaker, all their clips in a shuffled order, with pauses and faint hiss."""
    speakers = collections.defaultdict(list)
    for line in manifest(folder):
        speakers[line["speaker"]].append(line)
    gap, sessions = np.zeros(round(_TURN_GAP * SAMPLE_RATE), np.float32), []
    for speaker, lines in speakers.items():
        random.Random(speaker).shuffle(lines)
        parts, turns = [gap], []
        for line in lines:
            start, samples = sum(map(len, parts)) / SAMPLE_RATE, line["channels"][0]
            turns.append(Turn(start, start + len(samples) / SAMPLE_RATE, line["text"]))
            parts += [samples, gap]
        text = " ".join(turn.text for turn in turns)
        sessions.append(Clip(with_hiss(np.concatenate(parts)), text, "en", turns))
    return sessions


def joined(clips: Sequence[Clip]) -> Clip:
    samples = np.concatenate([clip.samples for clip in clips])
    return Clip(samples, " ".join(clip.text for clip in clips), clips[0].language)


def without_silence(clip: Clip) -> Clip:
    samples = clip.samples
    for _ in range(2):
        samples = samples[: round(speech_end(samples, SAMPLE_RATE) * SAMPLE_RATE)][::-1]
    return clip._replace(samples=samples)


def in_mu_law(samples: Samples) -> Samples:
    line = pcm.encode(soxr.resample(samples, SAMPLE_RATE, _LINE_RATE), "pcmu")
    return soxr.resample(pcm.decode(line, "pcmu"), _LINE_RATE, SAMPLE_RATE)


def with_hiss(samples: Samples) -> Samples:
    return samples + _HISS * np.random.default_rng(0).standard_normal(len(samples), np.float32)


def in_babble(samples: Samples, decibels: float, offset: int = 0) -> Samples:
    """Add six readers who talk at once, this far below the speech, and a second more of them.

    The speech's level leaves out its pauses. The babble starts `offset` seconds in.
    """
    frames = samples[: len(samples) // _LEVEL_FRAME * _LEVEL_FRAME].reshape(-1, _LEVEL_FRAME)
    powers = np.square(frames).mean(axis=1)
    level = np.sqrt(powers[powers > powers.max() / 100].mean()) / 10 ** (decibels / 20)
    noise = np.resize(np.roll(_babble(), -offset * SAMPLE_RATE), len(samples) + SAMPLE_RATE)
    return (np.pad(samples, (0, SAMPLE_RATE)) + noise * level / noise.std()).astype(np.float32)


@functools.cache
def _babble() -> Samples:
    clips = [(samples := each.samples()) / samples.std() for each in common.sentences(48)]
    voices = (np.concatenate(clips[first::_BABBLE_VOICES]) for first in range(_BABBLE_VOICES))
    return sum(np.resize(voice, _BABBLE_SECONDS * SAMPLE_RATE) for voice in voices)


def higher(samples: Samples) -> Samples:
    """Raise pitch and formants by a third. This stands in for a child, as the corpus has none."""
    return soxr.resample(samples, 4, 3)


FORMS: dict[str, Callable[[Samples], Samples]] = {
    "µ-law": in_mu_law,
    "after silence": lambda samples: np.pad(samples, (round(0.77 * SAMPLE_RATE), 0)),
    "with hiss": with_hiss,
    "20 dB quieter": lambda samples: samples / 10,
}


def in_form(clips: Iterable[Clip], form: Callable[[Samples], Samples]) -> list[Clip]:
    return [clip._replace(samples=form(clip.samples)) for clip in clips]


def short_english() -> list[Clip]:
    """Everyday speakers' commands, sentences and spellings, in a higher voice."""
    clips = clips_of("short", "common-voice", "spelling")
    short = (c for c in clips if c.language == "en" and len(c.samples) < 4 * SAMPLE_RATE)
    return in_form(short, higher)


def noises() -> list[Clip]:
    """Whole, and in slices of 3 s."""
    clips, step = clips_of("nonspeech"), 3 * SAMPLE_RATE
    starts = (range(0, len(clip.samples) - step, 2 * step) for clip in clips)
    slices = (
        Clip(clip.samples[start : start + step], "")
        for clip, own in zip(clips, starts, strict=True)
        for start in own
    )
    return list(itertools.chain(clips, slices))
