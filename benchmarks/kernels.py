"""Each C kernel's share of what this machine can do, and how steps grow with their input.

python -m benchmarks.kernels
"""

import functools
import itertools
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from antiphon.asr.whisper.tasks import Encode, positions_for
from antiphon.asr.whisper.worker import WhisperWorker
from antiphon.config.engine import EngineArgs
from antiphon.config.models import SpeechArgs
from antiphon.engine.core import EngineCore
from antiphon.engine.messages import Abort, Command, Compute, Generate, Sampling
from antiphon.engine.text_worker import TextWorker
from antiphon.kernels import cpu
from antiphon.kernels.operands import Int8Weight
from benchmarks.common import WHISPER, report
from tests.kernels.cases import attention_case


def fastest(work: Callable[[], object], tries: int = 7) -> float:
    times = []
    for _ in range(tries):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def limits() -> list[float]:
    """int8 operations, float operations and bytes read a second, from the loops in limits.c."""
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("limits.c"), Path(folder, "limits")
        include = f"-I{Path(cpu.__file__).with_name('csrc')}"
        subprocess.run(
            ["cc", "-O3", "-march=native", "-fopenmp", include, source, "-o", program], check=True
        )
        return [float(rate) for rate in subprocess.check_output(program).split()]


def shares() -> None:
    int8, floats, memory = limits()
    kernels = cpu.CpuKernels(cpu.available()[0])
    report("The machine's limit in int8", int8 / 1e9, "GOP/s")
    report("The machine's limit in float32", floats / 1e9, "GFLOP/s")
    report("The machine's limit in reading memory", memory / 1e9, "GB/s")

    def show(name: str, amount: float, limit: float, work: Callable[[], object]) -> None:
        report(name.capitalize(), 100 * amount / fastest(work) / limit, "% of the limit")

    weights = [Int8Weight.empty(2560, 960) for _ in range(130)]  # more than any cache holds
    for weight in weights:
        weight.values.fill_(1), weight.scales.fill_(1)
    row, rows = torch.randn(1, 960), torch.randn(512, 960)
    size = sum(weight.values.nbytes + weight.scales.nbytes for weight in weights)
    show("matmul, 1 row (bytes)", size, memory, lambda: [kernels.linear(row, w) for w in weights])
    show(
        "matmul, 512 rows (int8)",
        2 * 512 * 960 * 2560,
        int8,
        lambda: kernels.linear(rows, weights[0]),
    )

    shape = {"group": 1, "size": 64, "block_size": 16, "dtype": torch.bfloat16, "causal": False}
    encoder, decoder = (
        attention_case([(1500, 1500)], **shape),
        attention_case([(1, 8192)] * 64, **shape),
    )
    show(
        "attention, encoder (floats)",
        4 * 1500 * 1500 * 128,
        floats,
        lambda: kernels.attend(*encoder),
    )
    show(
        "attention, decoding (bytes)", 64 * 8192 * 128 * 4, memory, lambda: kernels.attend(*decoder)
    )


def growth(core: EngineCore) -> None:
    ids = map(str, itertools.count())

    def run(*commands: Command) -> None:
        for command in commands:
            core.submit(command)
        while core.busy:
            core.step()

    def encode(samples: np.ndarray) -> None:
        room = positions_for(len(samples))
        run(
            Abort("clip"),
            Compute(id="clip", model="speech", task=Encode(samples), context_tokens=room),
        )

    def generate(prompt: list[int], tokens: int) -> None:
        sampling = Sampling(max_tokens=tokens, temperature=1)
        run(Generate(id=next(ids), model="chat", prompt=prompt, sampling=sampling))

    for seconds in (3, 30):
        samples = np.random.default_rng(0).normal(0, 0.1, 16_000 * seconds).astype(np.float32)
        report(f"Encoding {seconds} s", 1e3 * fastest(functools.partial(encode, samples), 3), "ms")
    for length in (513, 5121):  # one past a block, so that all but one token are then cached
        prompt = torch.randint(1_000, 20_000, (length,)).tolist()
        prefill = fastest(functools.partial(generate, prompt, 1), 1)
        step = fastest(functools.partial(generate, prompt, 16), 3) / 16
        report(f"Prefill of {length - 1} tokens", 1e3 * prefill, "ms")
        report(f"A token after those {length - 1}", 1e3 * step, "ms")


if __name__ == "__main__":
    loaders = {
        "speech": functools.partial(WhisperWorker, SpeechArgs(speech_model=WHISPER)),
        "chat": TextWorker,
    }
    engine = EngineCore(EngineArgs(disable_log_stats=True), loaders)
    shares()
    growth(engine)
