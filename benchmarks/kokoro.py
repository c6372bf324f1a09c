"""Kokoro beside ONNX Runtime on the same file: how fast, how soon, and how alike.

python -m benchmarks.kokoro
"""

import time
from statistics import mean, median

import torch

from antiphon.config.engine import EngineArgs
from antiphon.config.models import VoiceArgs
from antiphon.models.device.platform import configure_process
from antiphon.models.kokoro.vocoder import RATE
from antiphon.tts.kokoro.phonemes import espeak_voice
from antiphon.tts.kokoro.worker import KokoroWorker
from antiphon.tts.synthesizer import Say
from benchmarks import common
from benchmarks.voice import QUESTIONS
from tests.tts.kokoro.support import distance, onnx_runtime, with_its_timing

VOICES = ("af_heart", "am_michael", "bf_emma", "bm_george")
CLAUSES = [
    "Sure, I can help with that.",
    "Yes.",
    *QUESTIONS[:8],
    " ".join(QUESTIONS[8:10]),
    " ".join(QUESTIONS[10:12]),
]


@torch.inference_mode()
def main() -> None:
    configure_process()
    worker, peer = KokoroWorker(VoiceArgs(), EngineArgs()), onnx_runtime()
    ours, theirs, firsts, steps, distances, seconds = [], [], [], [], [], 0.0
    for number, text in enumerate(CLAUSES * 2):
        voice = VOICES[number % len(VOICES)]
        task = Say(text, voice, 1, RATE, espeak_voice(voice).phonemize(text))
        [(tokens, style)] = worker.inputs(task.phonemes, voice)
        started = time.monotonic()
        reference, durations = peer(tokens, style)
        theirs.append(time.monotonic() - started)
        seconds += len(reference) / RATE
        time.sleep(0.3)  # lets its threads stop spinning

        with worker.computing():
            marks = [(time.monotonic(), None)]
            marks += [(time.monotonic(), s) for s in worker.render(task)[0]]
            distances.append(distance(reference, with_its_timing(worker, tokens, style, durations)))
        ours.append(marks[-1][0] - marks[0][0])
        firsts.append(next(at for at, sound in marks if sound is not None) - marks[0][0])
        steps.append(float(torch.tensor([at for at, _ in marks], dtype=torch.float64).diff().max()))
    common.report(
        "Time for a second of speech", 1e3 * sum(ours) / seconds, "ms", 1e3 * sum(theirs) / seconds
    )
    common.report(
        "A clause's first sound, median", 1e3 * median(firsts), "ms", 1e3 * median(theirs)
    )
    common.report("The longest step, which nothing can cut into", 1e3 * max(steps), "ms")
    common.report("Distance from ONNX Runtime's sound, mean", mean(distances), "dB")
    common.report("Distance from ONNX Runtime's sound, worst", max(distances), "dB")


if __name__ == "__main__":
    main()
