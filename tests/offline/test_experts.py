"""Qwen3-MoE under a trainer, whose `state_dict` fuses the experts."""

import pytest
import safetensors.torch
import torch

from antiphon import LoRARequest, weight_checksums
from antiphon.errors import RequestError
from tests import training
from tests.models.tiny import random_llama
from tests.offline.test_tensor_parallel import GREEDY, start
from tests.training import PROMPT, announce, meanwhile

SIZES = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}


@pytest.fixture
def model(tmp_path):
    model = random_llama(tmp_path / "raw", "Qwen3Moe", vocab_size=257, **SIZES)
    training.save(model, tmp_path / "base")
    return model


def error_of(llm, model):
    output = llm.generate(PROMPT, GREEDY, use_tqdm=False)[0].outputs[0]
    ours = [
        scores[token].logprob
        for token, scores in zip(output.token_ids, output.logprobs, strict=True)
    ]
    theirs = training.logprobs(model, PROMPT, output.token_ids)
    return (torch.tensor(ours) - torch.tensor(theirs)).abs()


def test_two_ranks_equal_transformers_also_after_a_broadcast(tmp_path, model):
    llm = start(tmp_path / "base", 2)
    assert error_of(llm, model).max() < 1e-3
    tensors = {
        name: t.add_(0.1 * torch.randn_like(t))
        for name, t in model.state_dict().items()
        if "mlp" in name
    }
    trainer = training.Trainer(llm.init_weight_transfer_engine, 2)
    llm.start_weight_update()
    meanwhile(
        lambda: llm.update_weights(announce(tensors)), lambda: trainer.broadcast(tensors.values())
    )
    llm.finish_weight_update()
    llm.shutdown_weight_transfer_engine()
    assert error_of(llm, model).max() < 1e-3
    expected = weight_checksums(model.state_dict(), tensor_parallel_size=2)
    assert llm.check_weights("compare", expected)["match"]


def test_int8_stays_near_and_an_adapter_for_an_expert_is_refused(tmp_path, model):
    llm = start(tmp_path / "base", 1, quantization="int8", enable_lora=True)
    assert error_of(llm, model).median() < 0.1
    expected = weight_checksums(model.state_dict(), quantization="int8")
    assert llm.check_weights("compare", expected)["match"]

    (tmp_path / "adapter_config.json").write_text("{}")
    factor = {"model.layers.0.mlp.experts.0.up_proj.lora_A.weight": torch.ones(1, 64)}
    safetensors.torch.save_file(factor, tmp_path / "adapter_model.safetensors")
    with pytest.raises(RequestError, match="adapts an expert"):
        llm.add_lora(LoRARequest("a", 1, str(tmp_path)))
