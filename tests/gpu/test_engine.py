"""Small models through the whole engine, to the tokens of the reference on a CPU."""

import collections

import pytest
import torch

from antiphon.asr.whisper import worker
from antiphon.engine import loading
from antiphon.engine.execution import graphs
from antiphon.kernels.reference import Kernels
from antiphon.models.device.platform import Platform
from tests.gpu import dummies
from tests.gpu.tape import Tape

LLAMA = dummies.SMALL_LLAMA
WHISPER = dummies.SMALL_WHISPER | {"max_source_positions": 40}


def chats(drafts):
    return [
        dummies.chat("chunked", list(range(10, 25)), max_tokens=4, draft=drafts["chunked"]),
        dummies.chat("drawn", [5, 6], max_tokens=4, temperature=1, top_k=9, presence_penalty=1),
        dummies.chat("scored", [7, 8, 9], max_tokens=2, prompt_logprobs=1),
    ]


def passes(drafts):
    return [
        *dummies.speech("short", dummies.noise(0.1), max_tokens=4, draft=drafts["short"]),
        *dummies.speech("long", dummies.noise(0.2, seed=1), max_tokens=4),
    ]


@pytest.fixture
def start(tmp_path, monkeypatch, device):
    monkeypatch.setattr(worker, "POSITIONS", WHISPER["max_source_positions"])
    # Weights so large that attention, and not the last token alone, decides what comes next.
    small = loading.random_source(0)
    monkeypatch.setattr(
        loading,
        "random_source",
        lambda _: lambda name, shape: small(name, shape) * (1 if "norm" in name else 12),
    )
    if device.type == "cpu":
        monkeypatch.setattr(graphs, "Recorder", Tape)

    def start(config, kernels, device=device, *, graphs=False):
        platform = Platform(kernels, device, torch.float32, torch.float32, False, graphs)
        monkeypatch.setattr(loading, "platform_for", lambda _, **__: platform)
        limits = {"max_num_seqs": 3, "max_num_batched_tokens": 8, "kv_cache_memory_bytes": 2**20}
        return dummies.engine_for(tmp_path, config, max_model_len=64, **limits)

    return start


def logprobs(output):
    scores = [score.logprob for each in output.scores + output.prompt_scores for score in each]
    return scores + output.probed


@pytest.mark.parametrize("replayed", [False, True], ids=["eager", "graphs"])
@pytest.mark.parametrize(
    ("config", "commands"), [(LLAMA, chats), (WHISPER, passes)], ids=["llama", "whisper"]
)
def test_a_model_decodes_to_the_tokens_of_the_reference(
    start, kernels, monkeypatch, config, commands, replayed
):
    plain = start(config, Kernels(), torch.device("cpu"))
    expected = dummies.run(plain, commands(collections.defaultdict(list)))
    half_right = {id: [output.tokens[0], 1] for id, output in expected.items()}

    core = start(config, kernels, graphs=replayed)
    [runner] = core.runners.values()
    if replayed:
        monkeypatch.setattr(runner.model, "forward", None)  # so every step must be a replay
    outputs = dummies.run(core, commands(half_right))

    for id, output in expected.items():
        assert outputs[id].tokens == output.tokens
        assert logprobs(outputs[id]) == pytest.approx(logprobs(output), abs=2e-3)


def test_parakeet_gives_the_tokens_of_the_reference(start, kernels):
    def heard(*how):
        outputs = dummies.run(start(dummies.SMALL_PARAKEET, *how), dummies.hearings(4))
        return [figure for id in "01" for emission in outputs[id].plain for figure in emission]

    expected = heard(Kernels(), torch.device("cpu"))
    assert expected and heard(kernels) == pytest.approx(expected, abs=2e-3)


def test_a_graph_that_is_wrong_is_dropped_with_a_warning(start, monkeypatch, caplog):
    class Stale:
        def record(self, run):
            return lambda: None, run()

    monkeypatch.setattr(graphs, "Recorder", Stale)
    core = start(LLAMA, Kernels(), graphs=True)

    assert "CUDA graphs are off" in caplog.text and "a CUDA graph is wrong" in caplog.text
    outputs = dummies.run(core, [dummies.chat("a", [5, 6], max_tokens=3)])
    assert len(outputs["a"].tokens) == 3 and not core.runners["chat"].graphs
