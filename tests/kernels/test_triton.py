"""All of the GPU path that can be shown without a GPU, but for compiling it."""

import os
import subprocess
import sys
import types
from functools import partial

import pytest
import torch

from antiphon.asr.whisper.tasks import Align
from antiphon.audio.mel import LogMel, NormalizedLogMel
from antiphon.config.engine import EngineArgs
from antiphon.engine import cache_size
from antiphon.engine.cache_size import spare_bytes
from antiphon.engine.messages import Compute
from antiphon.errors import StartupError
from antiphon.kernels.check import MismatchError
from antiphon.models.device import platform
from tests import support
from tests.gpu import dummies
from tests.kernels import meta

pytest.importorskip("triton", reason="Triton is built for Linux alone")

GIB = 2**30
UNNEEDED = ("av", "onnxruntime", "openai", "piper", "soundfile", "soxr", "starlette", "uvicorn")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_gpu_tests_pass_in_the_interpreter_without_a_network_or_audio_libraries():
    script = f"""
import sys, pytest
sys.modules.update(dict.fromkeys({UNNEEDED}))
sys.exit(pytest.main(["tests/gpu", "--confcutdir=tests/gpu", "-q"]))
"""
    env = os.environ | {"TRITON_INTERPRET": "1", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=support.ROOT, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("config", [meta.LLAMA, meta.WHISPER], ids=["llama", "whisper"])
def test_a_step_makes_one_copy_in_and_one_out_and_mixes_no_devices(monkeypatch, tmp_path, config):
    with meta.Crossings() as crossings:
        core = meta.engine(monkeypatch, tmp_path, config, meta.Unlaunched())
        [runner] = core.runners.values()
        steps = []

        def counted(chunks, run=runner.run):
            before = crossings.counts.copy()
            results = run(chunks)
            steps.append((crossings.counts - before, any(chunk.samples for chunk in chunks)))
            return results

        monkeypatch.setattr(runner, "run", counted)
        dummies.run(core, meta.plain_commands(config))

        assert len(steps) > 3
        assert all((counts["in"], counts["out"]) == (1, samples) for counts, samples in steps)

        if config is meta.WHISPER:
            task = Align(opening=[9], tokens=[5, 6], positions=20)
            rare = Compute(id="c", model="speech", task=task, context="a heard")
        else:
            penalties = {"repetition_penalty": 2, "presence_penalty": 1, "frequency_penalty": 1}
            masks = {"logit_bias": {3: 1}, "allowed_tokens": [1, 3]}
            rare = dummies.chat("c", [5, 6], max_tokens=2, prompt_logprobs=1, **penalties, **masks)
        dummies.run(core, [rare])


def test_spectrograms_are_the_same_in_a_batch_as_alone():
    mel, frames = LogMel(80, torch.device("cpu")), [10, 50, 30]
    click = torch.zeros(1600).index_fill(0, torch.tensor(1599), 1)  # loudest beyond its last frame
    clips = [click, torch.tensor(dummies.noise(0.3)), torch.zeros(0)]
    torch.testing.assert_close(mel._batched(clips, frames), list(map(mel, clips, frames)))


def test_parakeets_spectrograms_are_the_same_in_a_batch_as_alone():
    mel = NormalizedLogMel(80, torch.device("cpu"))
    clips = [torch.tensor(dummies.noise(seconds)) for seconds in (0.1, 0.517, 0.3)]
    torch.testing.assert_close(mel._batched(clips), list(map(mel, clips)), atol=1e-4, rtol=0)


@pytest.fixture
def gpu(monkeypatch):
    """What torch says of a GPU with 80 GiB. The check at start passes unless `fault` is set."""
    state = types.SimpleNamespace(capability=(9, 0), free=60 * GIB, fault=None)

    def check(*_):
        if state.fault:
            raise state.fault

    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_capability": lambda _: state.capability,
        "get_device_properties": lambda _: types.SimpleNamespace(multi_processor_count=132),
        "mem_get_info": lambda: (state.free, 80 * GIB),
        "memory_reserved": lambda: 16 * GIB,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(platform, "check", check)
    cache_size.set_aside.clear()  # of other tests' models that are not yet collected
    monkeypatch.delenv("ANTIPHON_KERNELS", raising=False)
    yield state
    platform._triton_kernels.cache_clear()


@pytest.mark.parametrize(("capability", "dtype"), [((9, 0), "bfloat16"), ((7, 5), "float16")])
def test_a_gpu_gets_triton_graphs_and_the_best_half_type_that_it_has(gpu, capability, dtype):
    gpu.capability = capability
    chosen = platform.choose_platform()
    assert chosen.describe() == {"device": "cuda", "kernels": "triton", "quantization": "none"}
    assert chosen.dtype == chosen.cache_dtype == getattr(torch, dtype)
    assert chosen.graphs and not platform.choose_platform(eager=True).graphs


@pytest.mark.parametrize("fault", [MismatchError("store is wrong"), RuntimeError("ptxas failed")])
def test_kernels_that_fail_their_check_give_way_to_the_reference(gpu, caplog, fault):
    gpu.fault = fault
    chosen = platform.choose_platform()
    assert (chosen.kernels.name, chosen.device.type, chosen.graphs) == ("torch", "cuda", False)
    assert "torch reference runs instead" in caplog.text and str(fault) in caplog.text


def test_the_reference_can_be_asked_for_on_a_gpu_but_c_kernels_cannot(gpu, monkeypatch):
    monkeypatch.setenv("ANTIPHON_KERNELS", "torch")
    assert platform.choose_platform().kernels.name == "torch"
    monkeypatch.setenv("ANTIPHON_KERNELS", "avx2")
    with pytest.raises(StartupError, match="choose from triton, torch"):
        platform.choose_platform()


def test_mps_runs_the_reference_in_float16(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    chosen = platform.choose_platform("mps")
    assert (chosen.kernels.name, chosen.dtype, chosen.graphs) == ("torch", torch.float16, False)


@pytest.mark.parametrize(
    ("utilization", "free", "spare"), [(0.9, 60, 54), (0.5, 60, 22), (0.9, 10, 8), (0.1, 60, 0)]
)
def test_the_cache_takes_what_the_share_and_other_processes_leave(gpu, utilization, free, spare):
    gpu.free, args = free * GIB, EngineArgs(gpu_memory_utilization=utilization)
    assert round(spare_bytes(torch.device("cuda"), args, vocab_size=1000) / GIB) == spare


def test_the_cache_leaves_room_for_parakeet_s_streams(gpu, monkeypatch, tmp_path):
    def spare():
        return spare_bytes(torch.device("cuda"), EngineArgs(), vocab_size=1000)

    before, config = spare(), dummies.SMALL_PARAKEET
    monkeypatch.setattr(
        dummies, "engine_for", partial(dummies.engine_for, speech={"encoder_cache_windows": 1000})
    )
    with meta.Crossings():
        core = meta.engine(monkeypatch, tmp_path, config, meta.Unlaunched())
    keys_and_values = 2 * 240 * config["encoder_config"]["hidden_size"] * 2  # bytes
    assert core.workers and 1 <= (before - spare()) / (1000 * keys_and_values) <= 2
