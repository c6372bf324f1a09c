"""Uploads over HTTP, beside faster-whisper and transformers on the same weights.

python -m benchmarks.uploads [--model ID] [long clips content times tail memory live]
"""

import argparse
import base64
import collections
import contextlib
import difflib
import functools
import json
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil
import soundfile
from websockets.sync.client import connect

from antiphon.audio import pcm
from antiphon.models.files import hub
from benchmarks.common import (
    LIBRISPEECH,
    Recording,
    corpus,
    faster_whisper,
    percentile,
    word_error_rate,
)
from tests import support

Starts = list[tuple[str, float]]
TIMED = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}


class Bench:
    def __init__(self, model: str, stack: contextlib.ExitStack) -> None:
        self.model = model
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._http = stack.enter_context(httpx.Client(timeout=None))
        self._stack = stack

    @functools.cached_property
    def server(self) -> support.Server:
        return self.serve()

    def serve(self, *flags: str) -> support.Server:
        models = (*support.NO_MODELS, "--speech-model", self.model)
        return self._stack.enter_context(support.serve(*models, *flags))

    def upload(
        self, path: Path, server: support.Server | None = None, **fields: Any
    ) -> tuple[dict[str, Any], float]:
        url = f"{(server or self.server).url}/v1/audio/transcriptions"
        with path.open("rb") as file:
            started = time.perf_counter()
            response = self._http.post(url, files={"file": file}, data=fields)
        return response.raise_for_status().json(), time.perf_counter() - started

    def starts(self, clip: Recording, server: support.Server | None = None) -> Starts:
        reply, _ = self.upload(clip.path, server, language=clip.language, **TIMED)
        return [(word["word"], word["start"]) for word in reply["words"]]

    @functools.cached_property
    def chapters(self) -> dict[Path, str]:
        """Each whole chapter as one file, with its reference."""
        clips = collections.defaultdict(list)
        for clip in sorted(corpus(*LIBRISPEECH), key=lambda clip: clip.path):
            if clip.chapter:
                clips[self.folder / f"{clip.chapter}.flac"].append(clip)
        for path, parts in clips.items():
            soundfile.write(path, np.concatenate([c.samples() for c in parts]), pcm.SAMPLE_RATE)
        return {path: " ".join(str(c.text) for c in parts) for path, parts in clips.items()}


def sentences() -> list[Recording]:
    return [clip for clip in corpus(*LIBRISPEECH) if not clip.chapter and clip.seconds <= 30]


def long(bench: Bench) -> None:
    """The joined chapters. Our time includes HTTP and decoding the file; the peer's does not."""
    references = list(bench.chapters.values())
    ours = [bench.upload(path, language="en") for path in bench.chapters]
    seconds = sum(took for _, took in ours)
    errors = word_error_rate(references, [reply["text"] for reply, _ in ours])
    print(f"antiphon: {seconds:.1f} s, WER {errors:.2f}", flush=True)
    for mode in ("batched", "sequential"):
        passes = faster_whisper(bench.model, [(path, "en") for path in bench.chapters], mode)
        theirs = sum(each.seconds for each in passes)
        errors = word_error_rate(references, [each.text for each in passes])
        print(f"faster-whisper {mode}: {theirs:.1f} s ({theirs / seconds:.2f} x), WER {errors:.2f}")


def clips(bench: Bench) -> None:
    """Short clips, one at a time. Every fifth is also given to the peer."""
    for name, chosen in (("sentences", sentences()), ("commands", corpus("short"))):
        ours = [bench.upload(clip.path, language="en") for clip in chosen]
        errors = word_error_rate([str(c.text) for c in chosen], [r["text"] for r, _ in ours])
        passes = faster_whisper(bench.model, [(clip.path, "en") for clip in chosen[::5]])
        share = sum(took for _, took in ours[::5]) / sum(each.seconds for each in passes)
        mean = 1000 * statistics.mean(took for _, took in ours)
        print(f"{name}: {mean:.0f} ms a clip, {share:.2f} P, WER {errors:.2f}")


def content(bench: Bench) -> None:
    """Music and noise should give no text, and each container its whole length."""
    for clip in corpus("nonspeech", "container"):
        reply, _ = bench.upload(clip.path, response_format="verbose_json")
        length = f"{reply['duration']:.2f} of {clip.seconds:.2f} s"
        print(f"{clip.kind} {clip.path.name}: {length}, {reply['text'][:60]!r}")


def times(bench: Bench) -> None:
    """Word starts against transformers' own alignment."""
    import torch
    from transformers import AutoProcessor, WhisperForConditionalGeneration

    folder = hub.fetch(bench.model)
    processor = AutoProcessor.from_pretrained(folder)
    model = WhisperForConditionalGeneration.from_pretrained(folder, attn_implementation="eager")
    differences = []
    for clip in sentences()[::8]:
        inputs = processor(
            clip.samples(), sampling_rate=16_000, return_tensors="pt", return_attention_mask=True
        )
        with torch.inference_mode():
            output = model.generate(**inputs, language="en", return_token_timestamps=True)
        # transformers stamps each token with its end, which is the next one's start.
        ends = output["token_timestamps"][0].tolist()
        theirs: Starts = []
        for token, start in zip(output["sequences"][0].tolist(), [0.0, *ends], strict=False):
            text = processor.decode([token], skip_special_tokens=True)
            if text.startswith(" "):
                theirs.append((text, start))
            elif theirs:
                theirs[-1] = (theirs[-1][0] + text, theirs[-1][1])
        differences += _differences(bench.starts(clip), theirs)
    print(f"word starts against transformers: {_spread(differences)}")


def tail(bench: Bench) -> None:
    """Times and translations with the silence tail against those with 30 s of padding."""
    servers = [bench.serve("--encoder-input", choice) for choice in ("tail", "padded")]
    pairs = ([bench.starts(clip, server) for server in servers] for clip in sentences()[::4])
    print(f"word starts: {_spread([d for pair in pairs for d in _differences(*pair)])}")

    # There are no reference translations, so the yardstick is how far int8 alone moves the text.
    servers.append(bench.serve("--encoder-input", "padded", "--quantization", "none"))
    texts = []
    for name, server in zip(("tail", "padded", "padded fp32"), servers, strict=True):
        fields = {"to_language": "en", "include[]": "logprobs"}
        replies = [
            bench.upload(clip.path, server, language=clip.language, **fields)[0]
            for clip in corpus("multilingual")
        ]
        logprobs = [token["logprob"] for reply in replies for token in reply["logprobs"]]
        print(f"translation, {name}: {len(logprobs)} tokens, mean logprob {np.mean(logprobs):.3f}")
        texts.append([reply["text"] for reply in replies])
    for name, other in zip(("tail", "padded"), texts, strict=False):
        print(
            f"{name} differs from padded fp32 in {word_error_rate(texts[2], other):.1f}% of words"
        )


def memory(bench: Bench) -> None:
    """Peak memory for 3 minutes of speech, and for 3 hours that have speech every 5 minutes."""
    speech, _ = soundfile.read(next(iter(bench.chapters)), frames=180 * 16_000, dtype="float32")
    hiss = np.random.default_rng(0).normal(0, 0.001, 280 * 16_000)
    server, peaks = bench.serve(), []
    process = psutil.Process(server.process.pid)
    for repeats in (0, 36):
        path = bench.folder / "hours.wav"
        with soundfile.SoundFile(path, "w", 16_000, 1) as file:
            file.write(speech)
            for _ in range(repeats):
                file.write(np.append(hiss, speech[: 20 * 16_000]))
        peaks.append(0)
        uploading = threading.Thread(target=bench.upload, args=(path, server), kwargs=TIMED)
        uploading.start()
        while uploading.is_alive():
            peaks[-1] = max(peaks[-1], process.memory_info().rss >> 20)
            uploading.join(0.05)
    print(f"peak memory: {peaks[0]} MB for 3 minutes, {peaks[1]} MB for 3 hours")


def live(bench: Bench) -> None:
    """Commit to final for a caller who speaks in real time, alone and beside a long upload."""
    chosen = [clip for clip in sentences() if 2 < clip.seconds < 4][:7]
    idle = statistics.median(_commit_to_final(bench.server, clip) for clip in chosen)
    with _uploading(bench):
        busy = statistics.median(_commit_to_final(bench.server, clip) for clip in chosen)
        assert not bench.server.load()["idle"], "the upload ended too soon"
    print(f"commit to final: {1e3 * idle:.0f} ms idle, {1e3 * busy:.0f} ms ({busy / idle:.2f} x)")


@contextlib.contextmanager
def _uploading(bench: Bench) -> Iterator[None]:
    path = bench.folder / "endless.wav"
    soundfile.write(path, np.tile(soundfile.read(next(iter(bench.chapters)))[0], 10), 16_000)
    url, fields = f"{bench.server.url}/v1/audio/transcriptions", {"stream": "true"}
    with httpx.stream("POST", url, files={"file": path.read_bytes()}, data=fields, timeout=None):
        time.sleep(3)
        yield


def _commit_to_final(server: support.Server, clip: Recording) -> float:
    heard = {"turn_detection": None, "transcription": {"model": "whisper-1", "language": "en"}}
    session = {"type": "transcription", "audio": {"input": heard}}
    data, tenth = pcm.encode(clip.samples(24_000)), 4_800
    with connect(f"{server.socket_url}?intent=transcription", max_queue=None) as socket:
        socket.send(json.dumps({"type": "session.update", "session": session}))
        for at in range(0, len(data), tenth):
            time.sleep(0.1)
            audio = base64.b64encode(data[at : at + tenth]).decode()
            socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
        started = time.perf_counter()
        socket.send(json.dumps({"type": "input_audio_buffer.commit"}))
        while not json.loads(socket.recv(30))["type"].endswith("transcription.completed"):
            pass
        return time.perf_counter() - started


def _differences(ours: Starts, theirs: Starts) -> list[float]:
    """Milliseconds between the starts of the words on which both agree."""
    texts = [[" ".join(support.words(word)) for word, _ in side] for side in (ours, theirs)]
    return [
        1000 * abs(ours[a + index][1] - theirs[b + index][1])
        for a, b, size in difflib.SequenceMatcher(None, *texts).get_matching_blocks()
        for index in range(size)
    ]


def _spread(differences: list[float]) -> str:
    median, most = percentile(differences, 50), percentile(differences, 90)
    return f"median {median:.0f} ms, 90% within {most:.0f} ms, of {len(differences)} words"


def main() -> None:
    parts = {part.__name__: part for part in (long, clips, content, times, tail, memory, live)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--model", default="openai/whisper-base")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    with contextlib.ExitStack() as stack:
        bench = Bench(args.model, stack)
        for name in args.parts or parts:
            print(f"\n{name}: {parts[name].__doc__}", flush=True)
            parts[name](bench)


if __name__ == "__main__":
    main()
