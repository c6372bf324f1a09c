"""`make bench`: Antiphon and its peers in turn, into docs/performance.md. Run nothing meanwhile.

python -m benchmarks [SECTION ...]
"""

import json
import os
import subprocess
import sys
import tempfile

from benchmarks import common, manual

# Each section's command, and the peer whose figures stand beside ours.
RUNS = {
    "clips": ("clips --count 60", "faster-whisper"),
    "onnx": ("clips --count 60 --peer onnx-asr", "ONNX Runtime"),
    "whisper": (f"clips --count 60 --model {common.WHISPER}", "faster-whisper"),
    "live": ("live commit pause turns streams --count 8 --streams 2 4 8", "P"),
    "voice": ("voice", "P"),
    "chat": ("chat", "llama.cpp"),
    "footprint": ("footprint", ""),
    "kernels": ("kernels", ""),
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
    sections = {
        "machine": manual.machine(),
        name: f"`python -m benchmarks.{run}`\n\n{manual.table(figures, peer)}",
    }
    if name == "live":
        sections["plot"] = manual.plot(figures)
    page.write_text(manual.filled(page.read_text(), sections))
