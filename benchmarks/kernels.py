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
from antiphon.kernels.quantization import PackedWeight
from benchmarks.common import WHISPER, report
from tests.kernels.cases import attention_case

ROUNDS = 7
INT8, MEMORY = 0, 2  # among the limits


def fastest(work: Callable[[], object], tries: int = 7) -> float:
    times = []
    for _ in range(tries):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def limits(folder: Path) -> Callable[[], list[float]]:
    """Measures int8 operations, float operations and bytes read a second, by limits.c."""
    source, program = Path(__file__).with_name("limits.c"), folder / "limits"
    include = f"-I{Path(cpu.__file__).with_name('csrc')}"
    subprocess.run(
        ["cc", "-O3", "-march=native", "-fopenmp", include, source, "-o", program], check=True
    )
    return lambda: [float(rate) for rate in subprocess.check_output(program).split()]


def shares(measure_limits: Callable[[], list[float]]) -> None:
    """A shared host's speed drifts, so each round measures the limits again."""
    tiles = cpu.CpuKernels(cpu.available()[0])
    kernels = cpu.CpuKernels(next(name for name in cpu.available() if name != "amx"))
    weights = [PackedWeight.empty(4096, 1024) for _ in range(100)]  # more than any cache holds
    for weight in weights:
        weight.values.fill_(1), weight.scales.fill_(1)

    def multiply(rows: int, count: int, kernels: cpu.CpuKernels = kernels) -> Callable[[], object]:
        x = torch.randn(rows, 1024)
        return lambda: [kernels.linear(x, weight).shape for weight in weights[:count]]

    shape = {"group": 1, "size": 64, "block_size": 16, "dtype": torch.bfloat16, "causal": False}
    qkv, heads, pages, spans, _ = attention_case([(1500, 1500)] * 4, **shape)
    encoder = qkv, heads, pages, spans._replace(allow_int16=True)
    decoder = attention_case([(1, 8192)] * 64, **shape)
    size, row = sum(w.values.nbytes + w.scales.nbytes for w in weights), 2 * 4096 * 1024
    cases = {  # the work, how much it is, and which limit it meets
        "Matmul, 1 row (bytes)": (multiply(1, 100), size, MEMORY),
        "Matmul, 64 rows (int8)": (multiply(64, 50), 50 * 64 * row, INT8),
        "Matmul, 512 rows (int8)": (multiply(512, 8), 8 * 512 * row, INT8),
        "Attention, encoder (int16)": (
            lambda: kernels.attend(*encoder),
            2 * 16 * 1500**2 * 128,
            INT8,
        ),
        "Attention, decoding (bytes)": (lambda: kernels.attend(*decoder), 64 * 8192 * 512, MEMORY),
    }
    if "amx" in cpu.available():  # beside the vector units' limit, which it may pass
        cases["Matmul with AMX, 64 rows"] = multiply(64, 50, tiles), 50 * 64 * row, INT8
        cases["Matmul with AMX, 512 rows"] = multiply(512, 8, tiles), 8 * 512 * row, INT8
    rates, found = [], {name: list[float]() for name in cases}
    for _ in range(ROUNDS):
        rates.append(measure_limits())
        for name, (work, amount, limit) in cases.items():
            with (tiles if "AMX" in name else kernels).own_thread_pool():
                found[name].append(amount / fastest(work, 5) / rates[-1][limit])
    int8, floats, memory = np.median(rates, axis=0) / 1e9
    report("The machine's limit in int8", int8, "GOP/s")
    report("The machine's limit in float32", floats, "GFLOP/s")
    report("The machine's limit in reading memory", memory, "GB/s")
    for name, each in found.items():
        report(name, 100 * np.median(each), "% of the limit")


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
    with tempfile.TemporaryDirectory() as scratch:
        shares(limits(Path(scratch)))
    growth(engine)
