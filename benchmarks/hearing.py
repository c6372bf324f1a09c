"""Word errors on each set of the corpus, for one system. It is given no language.

python -m benchmarks.hearing SYSTEM [SET ...] [--model ID] [--texts FILE]
"""

import argparse
import collections
import contextlib
import itertools
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from antiphon import Transcriber
from antiphon.asr.live.events import Final
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.cli.bench.target import speech_end
from antiphon.models import hub
from benchmarks import common


class Clip(NamedTuple):
    samples: Samples
    text: str


System = Callable[[Sequence[Samples]], list[str]]


def clips_of(*kinds: str) -> list[Clip]:
    return [Clip(each.samples(), each.text or "") for each in common.corpus(*kinds)]


def chapters() -> list[list[Clip]]:
    found = collections.defaultdict(list)
    for each in sorted(common.corpus(*common.LIBRISPEECH), key=lambda each: each.path):
        if each.chapter:
            found[each.chapter].append(Clip(each.samples(), each.text or ""))
    return list(found.values())


def joined(clips: Sequence[Clip]) -> Clip:
    return Clip(np.concatenate([c.samples for c in clips]), " ".join(c.text for c in clips))


def without_silence(clip: Clip) -> Clip:
    samples = clip.samples
    for _ in range(2):
        samples = samples[: round(speech_end(samples, SAMPLE_RATE) * SAMPLE_RATE)][::-1]
    return Clip(samples, clip.text)


SETS: dict[str, Callable[[], list[Clip]]] = {
    "librispeech": lambda: [Clip(each.samples(), each.text or "") for each in common.sentences()],
    "common-voice": lambda: clips_of("common-voice"),
    "meetings": lambda: clips_of("ami-meetings"),
    "telephone": lambda: clips_of("telephone"),
    "commands": lambda: clips_of("short"),
    "nonspeech": lambda: clips_of("nonspeech"),
    "chapters-as-clips": lambda: list(itertools.chain(*chapters())),
    "chapters": lambda: list(map(joined, chapters())),
    "unbroken-as-clips": lambda: list(map(without_silence, itertools.chain(*chapters()))),
    "unbroken": lambda: [joined([without_silence(clip) for clip in each]) for each in chapters()],
}


@contextlib.contextmanager
def antiphon(model: str | None) -> Iterator[System]:
    with Transcriber(model or common.SPEECH_MODEL) as ours, ThreadPoolExecutor(4) as callers:
        yield lambda clips: [each.text for each in callers.map(ours.transcribe, clips)]


@contextlib.contextmanager
def live(model: str | None) -> Iterator[System]:
    """The finals of a stream, which do not depend on how fast its audio arrives."""

    def hear(samples: Samples) -> str:
        events = ours.listen([samples])
        return " ".join(event.text for event in events if isinstance(event, Final))

    with Transcriber(model or common.SPEECH_MODEL) as ours, ThreadPoolExecutor(4) as callers:
        yield lambda clips: list(callers.map(hear, clips))


@contextlib.contextmanager
def transformers(model: str | None) -> Iterator[System]:
    """Parakeet in float32, on whole clips."""
    import torch
    from transformers import AutoProcessor, ParakeetForTDT

    folder = hub.fetch(model or common.PARAKEET)
    processor = AutoProcessor.from_pretrained(folder)
    peer = ParakeetForTDT.from_pretrained(folder, dtype=torch.float32)

    @torch.inference_mode()
    def hear(samples: Samples) -> str:
        output = peer.generate(**processor(samples, sampling_rate=SAMPLE_RATE), max_new_tokens=999)
        return processor.decode(output.sequences[0], skip_special_tokens=True)

    yield lambda clips: list(map(hear, clips))


@contextlib.contextmanager
def faster_whisper(model: str | None) -> Iterator[System]:
    def hear(clips: Sequence[Samples]) -> list[str]:
        paths = [Path(folder, f"{index}.wav") for index in range(len(clips))]
        for path, samples in zip(paths, clips, strict=True):
            soundfile.write(path, samples, SAMPLE_RATE)
        passes = common.faster_whisper(model or common.WHISPER, [(path, None) for path in paths])
        return [each.text for each in passes]

    with tempfile.TemporaryDirectory() as folder:
        yield hear


def main() -> None:
    systems = {
        f.__name__.replace("_", "-"): f for f in (antiphon, live, transformers, faster_whisper)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=systems)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--model")
    parser.add_argument("--texts", type=Path, help="write each reference and transcript here")
    args = parser.parse_args()
    pairs = {}
    with systems[args.system](args.model) as hear:
        for name in args.sets or SETS:
            samples, references = zip(*SETS[name](), strict=True)
            texts = hear(samples)
            pairs[name] = list(zip(references, texts, strict=True))
            if any(references):
                common.report(
                    f"{name}, {len(texts)} clips: WER",
                    common.word_error_rate(references, texts),
                    "%",
                )
            else:
                common.report(f"{name}: clips with text", sum(map(bool, texts)), f"of {len(texts)}")
    if args.texts:
        args.texts.write_text(json.dumps(pairs, ensure_ascii=False, indent=1))


if __name__ == "__main__":
    main()
