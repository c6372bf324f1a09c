"""What the benchmarks share: the corpus, scoring, and the faster-whisper yardstick."""

import functools
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import jiwer
import numpy as np
import soundfile
import soxr

from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.models import hub

ROOT = Path(__file__).parents[1]
PEER_PYTHON = ROOT / ".venv-peers/bin/python"  # made by `make peers`
LIBRISPEECH = ("librispeech-clean", "librispeech-other")


@dataclass(frozen=True)
class Recording:
    path: Path
    kind: str
    language: str | None
    text: str | None
    seconds: float
    chapter: str | None  # set when the clips of this chapter join to the whole of it

    def samples(self, rate: int = SAMPLE_RATE) -> Samples:
        samples, native = soundfile.read(self.path, dtype="float32", always_2d=True)
        return soxr.resample(samples.mean(axis=1), native, rate)


def corpus(*kinds: str) -> list[Recording]:
    """The recordings of these kinds in the folder that `SPEECH_CORPUS` names."""
    if "SPEECH_CORPUS" not in os.environ:
        sys.exit("Set SPEECH_CORPUS to a folder of recordings; see docs/performance.md.")
    folder = Path(os.environ["SPEECH_CORPUS"]).resolve()
    lines = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    return [
        Recording(
            folder / line["path"],
            line["kind"],
            line["language"],
            line["text"],
            line["seconds"],
            line["chapter"] if line.get("whole_chapter") else None,
        )
        for line in lines
        if line["kind"] in kinds
    ]


@functools.cache
def _english_normalizer():  # type: ignore[no-untyped-def]
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    spellings = hub.fetch("openai/whisper-tiny") / "normalizer.json"
    return EnglishTextNormalizer(json.loads(spellings.read_text()))


def word_error_rate(references: list[str], texts: list[str]) -> float:
    """In percent, after Whisper's own normalisation of English."""
    normal = _english_normalizer()
    return 100 * jiwer.wer([normal(text) for text in references], [normal(t) for t in texts])


def percentile(values: list[float], share: float) -> float:
    return float(np.percentile(values, share))


@dataclass(frozen=True)
class Pass:
    text: str
    seconds: float


def faster_whisper(
    model: str, clips: list[tuple[Path, str | None]], mode: str = "sequential"
) -> list[Pass]:
    """One pass over each (file, language): int8, greedy, all cores. Its time is the clip's P.

    `mode` is sequential, vad (sequential behind its voice filter) or batched.
    """
    time.sleep(0.5)  # lets our own threads stop spinning
    order = {"folder": str(hub.fetch(model)), "mode": mode, "clips": clips}
    done = subprocess.run(
        [PEER_PYTHON, ROOT / "benchmarks/peers/whisper.py"],
        input=json.dumps(order, default=str),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return [Pass(**line) for line in json.loads(done.stdout)]
