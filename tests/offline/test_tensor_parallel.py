"""Several ranks and stages on the CPU against one."""

import gc
import re
import time

import httpx
import psutil
import pytest
import safetensors.torch
import torch

from antiphon import LLM, LoRARequest, SamplingParams, weight_checksums
from antiphon.errors import EngineError, RequestError, StartupError
from antiphon.models.weights.checksums import merged
from tests import support, training
from tests.training import PROMPT, announce, meanwhile, small_llama

GREEDY = SamplingParams(temperature=0, max_tokens=24, logprobs=0, ignore_eos=True)
PROMPTS = [PROMPT, PROMPT[:35], [7, 8, 9] * 60]  # a shared prefix, drafts, and a chunked prefill
BIASED = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False}


def biased_llama(seed):
    model = small_llama(seed, **BIASED)
    for name, tensor in model.state_dict().items():
        if name.endswith("bias"):
            torch.nn.init.normal_(tensor, std=0.1)
    return model


def start(folder, ranks, **args):
    args = {"quantization": "none", "max_num_batched_tokens": 64} | args
    return LLM(str(folder), tensor_parallel_size=ranks, **args)


def assert_same(one, other, **options):
    runs = (llm.generate(PROMPTS, GREEDY, use_tqdm=False, **options) for llm in (one, other))
    for a, b in zip(*runs, strict=True):
        assert a.outputs[0].token_ids == b.outputs[0].token_ids
        assert a.outputs[0].cumulative_logprob == pytest.approx(
            b.outputs[0].cumulative_logprob, abs=1e-3
        )


def followers(pid=None):
    children = psutil.Process(pid).children()
    running = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    found = [child for child in running if "follower" in child.cmdline()[-1]]
    return sorted(found, key=lambda child: (child.create_time(), child.pid))  # ids wrap around


def test_two_ranks_equal_one_through_adapters_an_update_and_sleep(tmp_path):
    base = training.save(biased_llama(0), tmp_path / "base")
    one, two = (start(base, ranks, enable_lora=True) for ranks in (1, 2))
    assert_same(one, two)
    assert two.get_world_size() == two.get_world_size(include_dp=False) == 2

    training.save_adapter(tmp_path / "adapter", 1)
    assert_same(one, two, lora_request=[LoRARequest("a", 1, str(tmp_path / "adapter")), None, None])

    trained = biased_llama(1)
    fresh = start(training.save(trained, tmp_path / "trained"), 1)
    two.start_weight_update()
    two.update_weights({"path": tmp_path / "trained"})
    two.finish_weight_update()
    assert_same(fresh, two)
    checksums = two.check_weights("checksum")["checksums"]
    assert checksums == weight_checksums(trained.state_dict(), tensor_parallel_size=2)
    query = "model.layers.0.self_attn.q_proj.weight"
    assert checksums[f"dp0:pp0:pcp0:tp0:{query}"] != checksums[f"dp0:pp0:pcp0:tp1:{query}"]

    two.sleep(2)
    two.wake_up()
    assert_same(fresh, two)

    del two
    gc.collect()
    assert not followers()


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_two_stages_equal_one_hold_their_own_layers_and_fail_clearly(tmp_path, ranks):
    base = training.save(biased_llama(0), tmp_path / "base")
    one = start(base, 1, enable_lora=True)
    two = start(base, ranks, pipeline_parallel_size=2, enable_lora=True)
    training.save_adapter(tmp_path / "adapter", 1)
    assert_same(one, two, lora_request=[LoRARequest("a", 1, str(tmp_path / "adapter")), None, None])
    assert two.get_world_size() == 2 * ranks
    misshapen = {"model.layers.1.mlp.up_proj.lora_A.weight": torch.ones(1, 3)}
    safetensors.torch.save_file(misshapen, tmp_path / "adapter/adapter_model.safetensors")
    with pytest.raises(RequestError, match="but its factors are"):
        two.add_lora(LoRARequest("b", 2, str(tmp_path / "adapter")))

    trained = biased_llama(1)
    fresh = start(training.save(trained, tmp_path / "trained"), 1)
    two.start_weight_update()
    two.update_weights({"path": tmp_path / "trained"})
    two.finish_weight_update()
    two.sleep(2)
    two.wake_up()
    assert_same(fresh, two)
    held = two.check_weights("checksum")["checksums"]
    sizes = {"tensor_parallel_size": ranks, "pipeline_parallel_size": 2}
    assert held == weight_checksums(trained.state_dict(), **sizes)
    assert set(re.findall(r"pp(\d)\S*layers\.(\d)", " ".join(held))) == {("0", "0"), ("1", "1")}

    followers()[-1].kill()
    with pytest.raises(EngineError, match=f"Rank {2 * ranks - 1} .* in stage 1, is lost"):
        two.generate(PROMPT, GREEDY, use_tqdm=False)


@pytest.mark.slow
def test_a_trainer_broadcasts_to_both_ranks_of_a_quantised_model(tmp_path):
    wide = {"intermediate_size": 128}
    llm = start(training.save(small_llama(0, **wide), tmp_path), 2, quantization="int8")
    tensors = small_llama(1, **wide).state_dict()
    trainer = training.Trainer(llm.init_weight_transfer_engine, 1 + llm.get_world_size())
    llm.start_weight_update()
    meanwhile(
        lambda: llm.update_weights(announce(tensors)), lambda: trainer.broadcast(tensors.values())
    )
    llm.finish_weight_update()
    expected = weight_checksums(tensors, quantization="int8", tensor_parallel_size=2)
    assert llm.check_weights("compare", expected) == {"match": True, "mismatches": []}

    followers()[-1].kill()
    with pytest.raises(EngineError, match="Rank 1 of the chat model is lost"):
        llm.generate(PROMPT, GREEDY, use_tqdm=False)
    llm.shutdown_weight_transfer_engine()


@pytest.mark.slow
def test_a_rank_that_is_lost_while_idle_fails_health_and_ends_the_server(tmp_path):
    flags = "--chat-model", training.save(small_llama(0), tmp_path), "--tensor-parallel-size", 2
    with support.serve(*support.NO_MODELS, *flags) as server:
        assert httpx.post(f"{server.url}/v1/completions", json={"prompt": "a"}).json()["choices"]
        [follower] = followers(server.process.pid)
        follower.kill()
        while httpx.get(f"{server.url}/health").status_code != 503:
            time.sleep(0.05)
        assert server.process.wait(30) == 1
        assert "Rank 1 of the chat model is lost" in server.log


def test_sizes_that_cannot_work_are_refused(tmp_path):
    with pytest.raises(StartupError, match=r"does not divide the model's 4 heads.*from 1, 2$"):
        start(training.save(small_llama(0), tmp_path), 4)
    with pytest.raises(StartupError, match="the model has 2 layers"):
        start(tmp_path, 1, pipeline_parallel_size=3)


def test_two_ranks_under_one_key_are_an_error():
    with pytest.raises(EngineError, match="Two ranks gave a checksum for dp0:x"):
        merged([{"dp0:x": "a"}, {"dp0:x": "a"}])
