"""`make bench`: Antiphon and its peers in turn, into docs/performance.md. Run nothing meanwhile.

python -m benchmarks [SECTION ...]
"""

import json
import os
import subprocess
import sys
import tempfile

from antiphon.runtime.defaults import TURBO
from benchmarks import common, manual

# Each section's command, and the peer whose figures stand beside ours.
RUNS = {
    "scoreboard": ("scoreboard --full", ""),
    "protocols": ("protocols", ""),
    "turns": ("turn_taking calls", ""),
    "answers": ("answers", ""),
    "clips": ("clips --count 40", "faster-whisper"),
    "onnx": ("clips --count 40 --peer onnx-asr", "ONNX Runtime"),
    "sherpa": ("clips --count 40 --peer sherpa-onnx", "sherpa-onnx"),
    "base": ("clips --count 40 --model openai/whisper-base --same-weights", "faster-whisper"),
    "turbo": (f"clips --count 8 --model {TURBO} --same-weights", "faster-whisper"),
    "interfaces": ("interfaces", "Peer"),
    "live": ("live commit pause --count 8", "P"),
    "crowd": ("crowd --runs 2", "P"),
    "voice": ("voice", "P"),
    "errands": ("errands", "P"),
    "telephone": ("telephone", ""),
    "kokoro": ("kokoro", "ONNX Runtime"),
    "chat": ("chat", "llama.cpp"),
    "jobs": ("jobs", "P"),
    "loading": ("loading", ""),
    "footprint": ("footprint", ""),
}

page = common.ROOT / "docs/performance.md"
for name in sys.argv[1:] or RUNS:
    run, peer = RUNS[name]
    module, *arguments = run.split()
    print(f"\n$ python -m benchmarks.{run}", flush=True)
    with tempfile.NamedTemporaryFile("r") as kept:
        command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
        subprocess.run(command, check=True, env=os.environ | {"BENCH_FIGURES": kept.name})
        figures = [manual.Figure(**json.loads(line)) for line in kept]
    caption = f"`python -m benchmarks.{run}`, on {manual.machine()}"
    table = manual.by_way(figures) if name == "scoreboard" else manual.table(figures, peer)
    page.write_text(manual.filled(page.read_text(), {name: f"{caption}\n\n{table}"}))
