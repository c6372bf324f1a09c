"""Whole clips over HTTP beside a peer: speed and word errors.

python -m benchmarks.clips [--peer NAME] [--count N] [--model ID] [flags of antiphon serve]
"""

import argparse
import asyncio
import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import soundfile

from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.cli.bench import upload
from antiphon.cli.bench.corpus import Recording
from antiphon.cli.bench.target import Target
from benchmarks import common
from benchmarks.speech_sets import chapters, joined
from tests import support

Peer = Callable[[list[Recording]], list[common.Pass]]
PEERS: dict[str, Peer] = {
    "faster-whisper": common.peer_passes,
    "onnx-asr": lambda clips: common.parakeet("onnx-asr", [each.path for each in clips]),
    "sherpa-onnx": lambda clips: common.parakeet("sherpa-onnx", [each.path for each in clips]),
}


def race(target: Target, peer: Peer, name: str, clips: list[Recording], *crowds: int) -> float:
    """Returns the seconds of audio that the last crowd got through in a second."""
    references, passes = [each.text for each in clips], peer(clips)
    theirs, each_ms = sum(each.seconds for each in passes), 1e3 / len(passes)
    for callers in crowds:
        uploads, ours = asyncio.run(upload.measure(target, clips, callers))
        label = f"{len(passes)} {name}, {callers} at a time"
        common.report(f"{label}: time for each", ours * each_ms, "ms", theirs * each_ms)
    errors = [
        common.word_error_rate(references, [e.text for e in all]) for all in (uploads, passes)
    ]
    common.report(f"{len(passes)} {name}: WER", errors[0], "%", errors[1])
    return sum(each.seconds for each in clips) / ours


def long_file(target: Target, like: Recording) -> float:
    chapter = max(map(joined, chapters()), key=lambda each: len(each.samples))
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(path := Path(folder, "chapter.flac"), chapter.samples, SAMPLE_RATE)
        _, seconds = asyncio.run(upload.measure(target, [dataclasses.replace(like, path=path)], 1))
    return len(chapter.samples) / SAMPLE_RATE / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", choices=PEERS, default="faster-whisper")
    parser.add_argument("--count", type=int, help="LibriSpeech clips (default: all)")
    parser.add_argument("--model", default=common.SPEECH_MODEL)
    parser.add_argument(
        "--same-weights", action="store_true", help="give the peer that Whisper too"
    )
    args, flags = parser.parse_known_args()
    sentences, commands = common.sentences(args.count), common.corpus("short")[: args.count]

    with support.serve("--speech-model", args.model, *common.SPEECH_ONLY, *flags) as server:
        target = Target(server.url)
        if args.same_weights:
            peer = functools.partial(common.peer_passes, model=args.model)
            race(target, peer, "sentences", sentences, 1, 16)
            return
        pace = race(target, PEERS[args.peer], "sentences", sentences, 1, 16)
        race(target, PEERS[args.peer], "short commands", commands, 1)
        if args.peer == "faster-whisper":
            common.report("Sentences, 16 at a time", pace, "times real time")
            common.report("A whole chapter", long_file(target, sentences[0]), "times real time")


if __name__ == "__main__":
    main()
