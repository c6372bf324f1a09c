"""`make bench`: Antiphon and its peers in turn. Run nothing else meanwhile."""

import subprocess
import sys

RUNS = (
    "clips",
    "live commit pause unbroken accuracy crowd",
    "live commit --model openai/whisper-small",
    "voice",
    "chat",
    "footprint",
    "kernels",
)

for run in RUNS:
    module, *arguments = run.split()
    print(f"\n$ python -m benchmarks.{run}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments], check=True)
