"""Codes that an agent has asked for: how many come out exactly, in one turn, and how soon.

Times are on the audio's clock, so the figures do not depend on the machine's speed.

python -m benchmarks.answers [--count N] [--unasked] [--model ID]
"""

import argparse
import asyncio
import collections
import contextlib
import os
import random
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from text_to_num import alpha2digit

from antiphon.asr.cutting import runs
from antiphon.asr.expectation import expected_after
from antiphon.asr.live import events
from antiphon.asr.live.events import StreamConfig, TurnDetection
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.config.settings import Settings
from antiphon.runtime.runtime import Runtime
from benchmarks import common
from benchmarks.speech_sets import CALLER, DIGITS, manifest, with_hiss
from benchmarks.turn_taking import SEMANTIC, hear, part
from tests.support import silence

ZIP, PHONE = "What is your ZIP code?", "What is your phone number?"
SPELL, ACCOUNT = "Could you spell the reference?", "What is your account number?"
# The range of the pauses within a group of digits and between two groups, in seconds.
PACES = {"fluent": ((0.05, 0.2), (0.4, 0.9)), "slow": ((0.5, 1.1), (1.2, 2.4))}
_STEP = SAMPLE_RATE // 100


class Case(NamedTuple):
    question: str
    samples: Samples
    code: str


def strung(pace: str, count: int, seed: int = 0) -> Iterator[Case]:
    """For each speaker, single digits laid end to end: ZIP codes, and every third a telephone's."""
    sounds = collections.defaultdict(list)
    for line in manifest("digits"):
        sounds[line["speaker"], DIGITS.index(line["text"])].append(line["channels"][0])
    within, between = PACES[pace]
    for number in range(count):
        question, groups = (PHONE, (3, 3, 4)) if number % 3 == 2 else (ZIP, (3, 2))
        for speaker in sorted({speaker for speaker, _ in sounds}):
            draw = random.Random(f"{seed} {pace} {speaker} {number}")
            digits = draw.choices(range(10), k=sum(groups))
            digits[0] = draw.randrange(2, 10) if question == PHONE else digits[0]
            parts = []
            for at, digit in enumerate(digits):
                pause = between if at in np.cumsum(groups) else within
                parts += [silence(draw.uniform(*pause)), draw.choice(sounds[speaker, digit])]
            samples = np.concatenate([silence(0.5), *parts])
            yield Case(question, samples, "".join(map(str, digits)))


def spelt() -> Iterator[Case]:
    """Strings of letters and numbers, most of which follow a word of command."""
    for line in manifest("spelling"):
        if len(words := re.sub("^(RUBOUT|ERASE|ENTER) ", "", line["text"]).split()) > 2:
            code = alpha2digit(" ".join(words).replace("OH", "ZERO").lower(), "en", 0)
            code = code.replace(" ", "").upper()
            yield Case(ACCOUNT if code.isdecimal() else SPELL, line["channels"][0], code)


def slowed(case: Case) -> Case:
    """Lengthen each pause of a recording by 0.8 s, as if the speaker took care."""
    frames = case.samples[: len(case.samples) // _STEP * _STEP].reshape(-1, _STEP)
    levels = frames.std(axis=1)
    quiet = runs(levels < 2.5 * np.percentile(levels, 10))
    quiet = [(first, last) for first, last in quiet if first and last < len(levels)]
    cuts = [(first + last) // 2 * _STEP for first, last in quiet if last - first >= 12]
    *pieces, rest = np.split(case.samples, cuts)
    parts = (each for piece in pieces for each in (piece, silence(0.8)))
    return case._replace(samples=np.concatenate([*parts, rest]))


def called() -> Iterator[Case]:
    """The telephone number and the ZIP codes of the bank's callers, with their own pauses."""
    calls = {line["path"][:4]: line["channels"][CALLER] for line in manifest("calls")}
    yield Case(PHONE, part(calls["01ce"], 31, 39.6), "7151390787")
    yield Case(ZIP, part(calls["02e4"], 45.5, 52.3), "70023")
    yield Case(ZIP, part(calls["02e4"], 59.8, 67.2), "70023")
    yield Case(ZIP, part(calls["03a1"], 39.9, 42.1), "41912")
    slow, rate = soundfile.read(Path(os.environ["SPEECH_CORPUS"], "faults/slow-digits.flac"))
    yield Case(ZIP, soxr.resample(slow, rate, SAMPLE_RATE).astype(np.float32), "70023")


def sets_of(count: int) -> dict[str, list[Case]]:
    return {
        **{f"Digits, {pace}": list(strung(pace, count)) for pace in PACES},
        "Letters and numbers": list(spelt()),
        "Letters, slow": [slowed(case) for case in spelt() if case.question == SPELL][::2],
        "Callers": list(called()),
    }


def is_exact(case: Case, turns: list[str]) -> bool:
    """Whether the answer is one turn, in which the code is one word but for its hyphens."""
    return len(turns) == 1 and case.code in re.findall(r"\w+", turns[0].replace("-", "").upper())


async def answered(runtime: Runtime, case: Case, config: StreamConfig) -> float | None:
    """Return the seconds from the answer's end to its turn's, or None if it is not exact."""
    sound = with_hiss(np.concatenate([case.samples, silence(4.5)]))
    heard = [event for _, event in await hear(runtime.listener(config), sound)]
    turns = [event.text for event in heard if isinstance(event, events.Final) and event.text]
    stops = [event.end for event in heard if isinstance(event, events.SpeechStopped)]
    return stops[-1] - len(case.samples) / SAMPLE_RATE if is_exact(case, turns) else None


async def measure(runtime: Runtime, count: int, *, asked: bool) -> None:
    for name, cases in sets_of(count).items():
        for kind, turns in (("server_vad", TurnDetection()), ("semantic_vad", SEMANTIC)):
            waits = []
            for case in cases:
                config = StreamConfig(turns, expected_after(case.question * asked), partials=False)
                waits += filter(None, [await answered(runtime, case, config)])
            common.report(f"{name}, {kind}: exact", len(waits), f"of {len(cases)}")
            common.report(f"{name}, {kind}: median wait", 1e3 * median(waits or [np.nan]), "ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=3, help="codes for each speaker and pace")
    parser.add_argument("--unasked", action="store_true", help="leave out the agent's question")
    parser.add_argument("--model", default=common.SPEECH_MODEL)
    args = parser.parse_args()
    options = {"speech_model": args.model, "chat_model": "none", "voice": "none"}
    with contextlib.closing(Runtime(Settings.from_options(options))) as runtime:
        asyncio.run(measure(runtime, args.count, asked=not args.unasked))


if __name__ == "__main__":
    main()
