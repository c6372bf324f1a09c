"""`make bench`: Antiphon and its peers in turn, into docs/performance.md. Run nothing meanwhile.

python -m benchmarks [SECTION ...]
"""

import json
import os
import subprocess
import sys
import tempfile

from benchmarks import common, manual

TURBO, LARGER_CHAT = "openai/whisper-large-v3-turbo", "HuggingFaceTB/SmolLM2-1.7B-Instruct"

# Each section's command, and the peer whose figures stand beside ours.
RUNS = {
    "clips": ("clips --count 60", "faster-whisper"),
    "onnx": ("clips --count 60 --peer onnx-asr", "ONNX Runtime"),
    "whisper": (f"clips --count 60 --model {common.WHISPER}", "faster-whisper"),
    "turbo": (f"clips --count 3 --model {TURBO} --same-weights", "faster-whisper"),
    "live": ("live commit pause turns streams --count 8 --streams 2 4", "P"),
    "crowd": ("crowd", "P"),
    "whisper-crowd": (f"crowd --model {common.WHISPER}", "P"),
    "voice": ("voice", "P"),
    "piper": (f"voice --speech-model {common.WHISPER} --voice en_US-ljspeech-medium", "P"),
    "kokoro": ("kokoro", "ONNX Runtime"),
    "reading": ("reading", ""),
    "turns": ("turn_taking", ""),
    "booking": ("booking", ""),
    "webrtc": ("webrtc", ""),
    "speakers": ("speakers meetings readers live", "sherpa-onnx"),
    "hours": ("speakers hours", ""),
    "ways": ("translation ways", ""),
    "sentences": ("translation sentences", ""),
    "interpreting": ("translation live", ""),
    "chat": ("chat", "llama.cpp"),
    "3b": ("chat --model 3b --alone", "llama.cpp"),
    "int8": (f"chat --model {LARGER_CHAT} --alone --perplexity", "llama.cpp"),
    "int4": (f"chat --model {LARGER_CHAT} --alone --perplexity --int4", "llama.cpp"),
    "vllm": ("vllm", "vLLM"),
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
    caption = f"`python -m benchmarks.{run}`, on {manual.machine()}"
    sections = {name: f"{caption}\n\n{manual.table(figures, peer)}"}
    if name == "live":
        sections["plot"] = manual.plot(figures)
    page.write_text(manual.filled(page.read_text(), sections))
