"""`make bench`: Antiphon and its peers in turn, into docs/performance.md. Run nothing meanwhile."""

import json
import os
import subprocess
import sys
import tempfile

from benchmarks import common, manual

# Each command, and the peer whose figures stand beside ours.
RUNS = {
    "clips --count 60": "faster-whisper",
    "live commit pause streams --count 8 --streams 2 4 8 12": "P",
    "voice": "P",
    "chat": "llama.cpp",
    "footprint": "",
    "kernels": "",
}

sections = {"machine": manual.machine()}
for run, peer in RUNS.items():
    module, *arguments = run.split()
    print(f"\n$ python -m benchmarks.{run}", flush=True)
    with tempfile.NamedTemporaryFile("r") as kept:
        command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
        subprocess.run(command, check=True, env=os.environ | {"BENCH_FIGURES": kept.name})
        figures = [manual.Figure(**json.loads(line)) for line in kept]
    sections[module] = f"`python -m benchmarks.{run}`\n\n{manual.table(figures, peer)}"
    if module == "live":
        sections["plot"] = manual.plot(figures)
page = common.ROOT / "docs/performance.md"
page.write_text(manual.filled(page.read_text(), sections))
