"""Each interface that users call, on a second's input and on a long one, beside a peer.

python -m benchmarks.interfaces [PART ...] [--seconds N] [flags of antiphon serve]

Sockets get their audio as fast as they take it. A time runs from connecting to the last text.
"""

import argparse
import asyncio
import itertools
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx
import numpy as np
import soundfile
import torch

from antiphon import Transcriber
from antiphon.audio.pcm import SAMPLE_RATE
from antiphon.cli.bench.target import Target
from antiphon.config.engine import EngineArgs
from antiphon.config.models import SpeakerArgs, VoiceArgs
from antiphon.diarize.models import Segmenter
from antiphon.models.files import hub
from antiphon.models.files.onnx_files import fetch_model
from antiphon.tts.kokoro.phonemes import espeak_voice
from antiphon.tts.kokoro.worker import KokoroWorker
from benchmarks import common, protocols, scoreboard
from benchmarks.speech_sets import Clip, chapters, clips_of, joined
from tests import support
from tests.diarize.models import speaker_model
from tests.tts.kokoro.support import onnx_runtime

EMBEDDER, VOICE = "sentence-transformers/all-MiniLM-L6-v2", "af_heart"
REPEATS = 5  # of a short input, of which the median counts
PEER_PIECE = 20 * SAMPLE_RATE  # sherpa-onnx gets a long recording in pieces, which it need not join
MAX_SPOKEN = 4096  # characters in a request for speech


class Input(NamedTuple):
    name: str
    sentences: Sequence[Clip]
    clip: Clip
    path: Path
    repeats: int


def inputs(seconds: float, folder: Path) -> Iterator[Input]:
    """A one-word command, and LibriSpeech's chapters, repeated until they are long enough."""
    sentences, endless = [], itertools.cycle(itertools.chain(*chapters()))
    while sum(len(each.samples) for each in sentences) < seconds * SAMPLE_RATE:
        sentences.append(next(endless))
    command = next(each for each in clips_of("short") if len(each.samples) == SAMPLE_RATE)
    for name, own, repeats in ("1 s", [command], REPEATS), (f"{seconds / 60:g} min", sentences, 1):
        clip, path = joined(own), folder / f"{len(own)}.wav"
        soundfile.write(path, clip.samples, SAMPLE_RATE)
        yield Input(name, own, clip, path, repeats)


def timed(call: Callable[[Input], object], input: Input) -> float:
    """Return the milliseconds of a call. A short input's first call only warms."""
    times = []
    for _ in range(input.repeats + (input.repeats > 1)):
        started = time.perf_counter()
        assert call(input), "the answer is empty"
        times.append(1e3 * (time.perf_counter() - started))
    return median(times[-input.repeats :])


def upload(http: httpx.Client, input: Input, **fields: str) -> str:
    form, files = {"language": "en", **fields}, {"file": input.path.read_bytes()}
    return http.post("audio/transcriptions", data=form, files=files).raise_for_status().text


def served_ways(server: support.Server, http: httpx.Client) -> dict[str, Callable[[Input], str]]:
    def listen(input: Input) -> str:
        reply = http.post("listen?language=en", content=input.path.read_bytes()).raise_for_status()
        return reply.json()["results"]["channels"][0]["alternatives"][0]["transcript"]

    def realtime(input: Input) -> str:
        return asyncio.run(scoreboard.live(Target(server.url), input.clip, {"language": "en"})).text

    return {
        "HTTP": lambda input: upload(http, input, response_format="text"),
        "The realtime socket": realtime,
        "/v1/listen, a file": listen,
        "/v1/listen, a socket": lambda input: asyncio.run(protocols.deepgram(server, input.clip)),
        "Wyoming": lambda input: asyncio.run(protocols.wyoming(server, input.clip)),
    }


def transcription(server: support.Server, http: httpx.Client, both: Sequence[Input]) -> None:
    def command(input: Input) -> str:
        words = [sys.executable, "-m", "antiphon", "transcribe", "--language", "en", input.path]
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout

    def report(way: str, call: Callable[[Input], object], inputs: Sequence[Input] = both) -> None:
        for input, peer in zip(inputs, peers, strict=True):
            common.report(f"{way}, {input.name}", timed(call, input), "ms", peer)

    short, long = both
    cuts = np.split(long.clip.samples, range(PEER_PIECE, len(long.clip.samples), PEER_PIECE))
    pieces = [long.path.with_name(f"piece-{number}.wav") for number in range(len(cuts))]
    for path, samples in zip(pieces, cuts, strict=True):
        soundfile.write(path, samples, SAMPLE_RATE)
    passes = common.parakeet("sherpa-onnx", [short.path] * REPEATS + pieces)
    times = [1e3 * each.seconds for each in passes]
    peers = [median(times[:REPEATS]), sum(times[REPEATS:])]
    for way, call in served_ways(server, http).items():
        report(way, call)
    with Transcriber() as transcriber:
        report("Python", lambda input: transcriber.transcribe(input.path, language="en").text)
    peers = [None, None]
    report("The command, with its start", command, [short._replace(repeats=1), long])


def speakers(_: support.Server, http: httpx.Client, both: Sequence[Input]) -> None:
    """The time that labels add to a transcript."""
    segmenter = fetch_model(SpeakerArgs.segmentation_model, Segmenter.flag)
    order = {"segmenter": segmenter, "embedder": speaker_model(), "groups": [], "thresholds": [0.7]}
    for input in both:
        ours = timed(lambda input: upload(http, input, response_format="diarized_json"), input)
        ours -= timed(lambda input: upload(http, input, response_format="verbose_json"), input)
        peer = common.ask_peer("speakers", order | {"files": [{"path": input.path}]})
        common.report(f"Speakers, {input.name}", ours, "ms", 1e3 * peer["seconds"])


@torch.inference_mode()
def speech(_: support.Server, http: httpx.Client, both: Sequence[Input]) -> None:
    """The inputs' texts, as much of them as one request holds."""
    worker, peer = KokoroWorker(VoiceArgs(), EngineArgs()), onnx_runtime()

    def text_of(input: Input) -> str:
        text = " ".join(f"{each.text.capitalize()}." for each in input.sentences)
        return textwrap.shorten(text, MAX_SPOKEN, placeholder="")

    def ours(input: Input) -> bytes:
        order = {"model": "kokoro", "voice": VOICE, "response_format": "pcm"}
        reply = http.post("audio/speech", json=order | {"input": text_of(input)})
        return reply.raise_for_status().content

    def theirs(input: Input) -> list[object]:
        sentences = map(espeak_voice(VOICE).phonemize, text_of(input).split(". "))
        return [peer(*each) for ipa in sentences for each in worker.inputs(ipa, VOICE)]

    for input in both:
        name = f"Speech, {len(text_of(input)):,} characters"
        common.report(name, timed(ours, input), "ms", timed(theirs, input))


def embeddings(_: support.Server, http: httpx.Client, both: Sequence[Input]) -> None:
    def texts(input: Input) -> list[str]:
        return [each.text.lower() for each in input.sentences]

    def ours(input: Input) -> object:
        order = {"model": EMBEDDER, "input": texts(input), "encoding_format": "base64"}
        return http.post("embeddings", json=order).raise_for_status().json()["data"]

    requests = [texts(input) for input in both for _ in range(input.repeats)]
    *short, long = common.ask_peer(
        "embeddings", {"folder": hub.fetch(EMBEDDER), "requests": requests}
    )
    for input, peer in zip(both, (median(short), long), strict=True):
        common.report(f"Embeddings, the text of {input.name}", timed(ours, input), "ms", 1e3 * peer)


def main() -> None:
    parts = {part.__name__: part for part in (transcription, speakers, speech, embeddings)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--seconds", type=float, default=3600, help="of the long input")
    args, flags = parser.parse_known_args()
    chosen = args.parts or parts
    models = ["--chat-model", "none", "--eager-models", "--wyoming-port", "0"]
    models += ["--voice", VOICE if "speech" in chosen else "none"]
    models += ["--speaker-model", speaker_model(), "--embedding-model", EMBEDDER]
    with (
        tempfile.TemporaryDirectory() as folder,
        support.serve(*models, *flags) as server,
        httpx.Client(base_url=f"{server.url}/v1", timeout=None) as http,
    ):
        both = list(inputs(args.seconds, Path(folder)))
        for name in chosen:
            parts[name](server, http, both)


if __name__ == "__main__":
    main()
