"""The engine as it starts for a user, against transformers. A CPU gets small models instead."""

import contextlib
import warnings

import pytest
import torch

from antiphon.models.files.checkpoint import random_source
from benchmarks import gpu as benchmark
from tests.gpu import dummies

pytestmark = pytest.mark.slow

TOLERANCES = {"cuda": 0.15, "cpu": 1e-3}  # of a logprob: in a half type, and in float32


@pytest.fixture(params=["llama", "whisper"])
def config(request, device):
    if device.type == "cpu":
        return {"llama": dummies.SMALL_LLAMA, "whisper": dummies.SMALL_WHISPER}[request.param]
    # With all its layers, the 8B would take 32 GB as the float32 peer.
    llama = dummies.LLAMA_8B | {"num_hidden_layers": 4}
    return {"llama": llama, "whisper": dummies.WHISPER_TURBO}[request.param]


@pytest.fixture
def core(tmp_path, config, device):
    settings = {"device": device.type, "quantization": "none", "kv_cache_memory_bytes": 2**28}
    return dummies.engine_for(tmp_path, config, **settings)


@contextlib.contextmanager
def waits_for_the_gpu():
    with warnings.catch_warnings(record=True) as caught:
        torch.cuda.set_sync_debug_mode("warn")
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing CUDA operation")
        caught.clear()
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode("default")


def commands_for(config, count):
    if config["model_type"] == "whisper":
        clips = [dummies.noise(30, seed) for seed in range(count)]
        passes = [dummies.speech(str(i), clip, max_tokens=8) for i, clip in enumerate(clips)]
        return [command for commands in passes for command in commands]
    lengths = [700, 33, 1][:count]
    prompts = [[(7 * at + length) % 290 for at in range(length)] for length in lengths]
    return [dummies.chat(str(i), prompt, max_tokens=8) for i, prompt in enumerate(prompts)]


@torch.no_grad()
def test_logprobs_are_those_of_transformers(core, config, device):
    commands = {command.id: command for command in commands_for(config, 3)}
    outputs = dummies.run(core, commands.values())
    [runner] = core.runners.values()
    peer, source = dummies.peer_for(config, device, torch.float32), random_source(0)
    for name, weight in peer.named_parameters():
        weight.copy_(source(name, tuple(weight.shape)))

    for id, output in outputs.items():
        command = commands[id]
        tokens = torch.tensor([[*command.prompt, *output.tokens[:-1]]], device=device)
        if command.context:
            heard = dummies.peer_features(config, [commands[command.context].task.samples], device)
            logits = peer(heard, decoder_input_ids=tokens).logits + runner.model.suppressed
        else:
            logits = peer(tokens).logits
        logprobs = logits[0, len(command.prompt) - 1 :].log_softmax(1)
        expected = [row[token].item() for row, token in zip(logprobs, output.tokens, strict=True)]
        actual = [scores[0].logprob for scores in output.scores]
        assert actual == pytest.approx(expected, abs=TOLERANCES[device.type])


def test_a_step_replays_a_graph_of_triton_kernels_and_waits_once(core, config, device):
    [runner], [facts] = core.runners.values(), core.describe().values()
    if device.type == "cpu":
        pytest.skip("needs a GPU")
    assert facts["kernels"] == "triton" and runner.graphs
    for command in commands_for(config, 1):
        core.submit(command)
    while not any(request.generated for request in core.scheduler.requests.values()):
        assert core.busy
        core.step()

    with waits_for_the_gpu() as waits:
        core.step()
    assert len(waits) == 1


def test_the_benchmark_runs(tmp_path, kernels, device, capsys):
    benchmark.attention(kernels, device, "a small case", 2, 3, 20, dummies.SMALL_LLAMA)
    for config in (dummies.SMALL_LLAMA, dummies.SMALL_WHISPER):
        benchmark.throughput(tmp_path / config["model_type"], config, device, callers=2)
    for config in (dummies.SMALL_WHISPER, dummies.SMALL_PARAKEET):
        benchmark.live(tmp_path / config["model_type"], config, device, crowds=[2], turns=1)
    assert len(capsys.readouterr().out.splitlines()) == 5
