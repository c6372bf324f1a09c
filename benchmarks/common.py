"""What the benchmarks share: the corpus, scoring, and the faster-whisper yardstick."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from antiphon.cli.bench.corpus import Recording, read_corpus
from antiphon.cli.bench.figures import percentile as percentile
from antiphon.cli.bench.figures import word_error_rate as word_error_rate
from antiphon.config.models import SpeechArgs
from antiphon.models.files import hub

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".venv-peers"  # made by `make peers`
LIBRISPEECH = ("librispeech-clean", "librispeech-other")
SPEECH_MODEL = SpeechArgs.speech_model
PARAKEET, WHISPER = SpeechArgs().models
SPEECH_ONLY = ("--chat-model", "none", "--voice", "none")


def corpus(*kinds: str) -> list[Recording]:
    """The recordings of these kinds in the folder that `SPEECH_CORPUS` names."""
    if "SPEECH_CORPUS" not in os.environ:
        sys.exit("Set SPEECH_CORPUS to a folder of recordings; see docs/performance.md.")
    manifests = sorted(Path(os.environ["SPEECH_CORPUS"]).resolve().rglob("manifest.jsonl"))
    return [each for manifest in manifests for each in read_corpus(manifest) if each.kind in kinds]


def sentences(count: int | None = None) -> list[Recording]:
    """LibriSpeech clips, spread evenly over the speakers."""
    clips = [recording for recording in corpus(*LIBRISPEECH) if not recording.chapter]
    return [clips[index * len(clips) // count] for index in range(count)] if count else clips


@dataclass(frozen=True)
class Pass:
    text: str
    seconds: float


def faster_whisper(
    model: str,
    clips: list[tuple[Path, str | None]],
    mode: str = "sequential",
    task: str = "transcribe",
) -> list[Pass]:
    """One pass over each (file, language): int8, greedy, all cores. Its time is the clip's P.

    `mode` is sequential, vad (sequential behind its voice filter) or batched.
    """
    order = {"folder": str(hub.fetch(model)), "mode": mode, "task": task, "clips": clips}
    return [Pass(**line) for line in ask_peer("whisper", order)]


def parakeet(program: str, paths: Sequence[Path]) -> list[Pass]:
    """One pass of Parakeet over each file, with onnx-asr or sherpa-onnx: int8, all cores."""
    order = {"program": program, "folder": str(hub.fetch(PARAKEET)), "clips": paths}
    return [Pass(**line) for line in ask_peer("parakeet", order)]


def ask_peer(script: str, order: dict[str, object]) -> Any:
    """Run one of benchmarks/peers in the peers' environment, and return its answer."""
    time.sleep(0.5)  # lets our own threads stop spinning
    done = subprocess.run(
        [PEERS / "bin/python", ROOT / f"benchmarks/peers/{script}.py"],
        input=json.dumps(order, default=str),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(done.stdout)


def peer_passes(recordings: list[Recording], model: str = WHISPER) -> list[Pass]:
    return faster_whisper(model, [(each.path, each.language) for each in recordings])


def report(name: str, ours: float, unit: str, peer: float | None = None) -> None:
    """Print a figure, and keep it if `make bench` is gathering them for the manual."""
    print(f"  {name}: {ours:.4g} {unit}" + ("" if peer is None else f", peer {peer:.4g}"))
    if path := os.environ.get("BENCH_FIGURES"):
        with Path(path).open("a") as file:
            print(
                json.dumps({"name": name, "ours": float(ours), "unit": unit, "peer": peer}),
                file=file,
            )


def report_waits(name: str, seconds: Sequence[float], p: Sequence[float]) -> None:
    """The median and the 95th percentile, each beside that of the peer's passes."""
    for label, rank in (("median", 50), ("p95", 95)):
        report(f"{name}, {label}", 1e3 * percentile(seconds, rank), "ms", 1e3 * percentile(p, rank))
