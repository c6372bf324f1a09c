"""LoRA adapters against PEFT."""

import json

import pytest
import safetensors.torch
import torch

from antiphon import LLM, AsyncEngineArgs, AsyncLLM, LoRARequest, SamplingParams
from antiphon.engine.execution.adapters import Adapters
from tests import training
from tests.training import PROMPT, small_llama

GREEDY = SamplingParams(temperature=0, max_tokens=8, logprobs=0, ignore_eos=True)
CONFIGS = {
    "all": {},
    "some": {"target_modules": ["q_proj", "v_proj"], "layers_to_transform": [1], "lora_alpha": 32},
    "scaled": {"use_rslora": True, "rank_pattern": {"k_proj": 2}, "alpha_pattern": {"up_proj": 3}},
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return training.save(small_llama(0), tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    """PEFT's model for each request, and the plain model for none."""
    models = {None: small_llama(0)}
    for number, (name, config) in enumerate(CONFIGS.items(), 1):
        folder = tmp_path_factory.mktemp(name)
        model = training.save_adapter(folder, number, **config)
        models[LoRARequest(name, number, str(folder))] = model
    return models


def start(base, **args):
    return LLM(base, **{"enable_lora": True, "quantization": "none"} | args)


def run(llm, lora):
    return llm.generate(PROMPT, GREEDY, use_tqdm=False, lora_request=lora)[0]


def error(output, model):
    [choice] = output.outputs
    served = [at[t].logprob for t, at in zip(choice.token_ids, choice.logprobs, strict=True)]
    expected = training.logprobs(model, PROMPT, choice.token_ids)
    return max(abs(a - b) for a, b in zip(served, expected, strict=True))


@pytest.mark.parametrize("most", [1, 2, 3])
def test_adapters_share_steps_up_to_max_loras_and_each_equals_peft(
    base, references, most, monkeypatch
):
    counts, place = [], Adapters.place
    monkeypatch.setattr(Adapters, "place", lambda *a: counts.append(len(r := place(*a))) or r)
    loras = [*references] * 2
    llm = start(base, max_loras=most)
    outputs = llm.generate([PROMPT] * len(loras), GREEDY, use_tqdm=False, lora_request=loras)
    for lora, output in zip(loras, outputs, strict=True):
        assert output.lora_request == output.outputs[0].lora_request == lora
        assert error(output, references[lora]) < 1e-4
        assert lora is None or error(output, references[None]) > 0.1
    assert max(counts) == most


def test_an_adapter_works_on_int8_weights(base, references):
    lora = list(references)[1]
    output = run(start(base, quantization="int8"), lora)
    assert error(output, references[lora]) < 0.3 < error(output, references[None])


def test_a_prefix_is_shared_within_an_adapter_and_never_between_two(base, references):
    llm = start(base)
    assert [run(llm, lora).num_cached_tokens for lora in [*references] * 2] == [0] * 4 + [32] * 4


def test_an_adapter_that_is_trained_further_is_used_only_once_it_is_loaded_again(
    base, references, tmp_path
):
    llm, lora = start(base, max_loras=1), LoRARequest("policy", 9, str(tmp_path))
    first = training.save_adapter(tmp_path, 1)
    assert llm.add_lora(lora) and not llm.add_lora(lora)
    second = training.save_adapter(tmp_path, 2)
    assert error(run(llm, lora), first) < 1e-4

    run(llm, list(references)[2])  # takes its place in memory
    with pytest.raises(ValueError, match="files have changed"):
        run(llm, lora)
    assert error(run(llm, LoRARequest("policy", 9, str(tmp_path), True)), second) < 1e-4
    assert llm.remove_lora(9) and not llm.remove_lora(9)
    assert llm.list_loras() == {2}


@pytest.mark.parametrize(
    ("settings", "tensors", "cause"),
    [
        ({"use_dora": True}, {}, "use_dora is not supported"),
        ({"peft_type": "IA3"}, {}, "type IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, {}, "changes the base model"),
        ({"lora_alpha": "high"}, {}, "Cannot use the adapter"),
        ({}, {"lm_head.lora_A": torch.ones(4, 64)}, "not a factor for a projection"),
        ({}, {"model.layers.7.mlp.up_proj.lora_A": torch.ones(4, 64)}, "not a factor"),
        ({}, {"model.layers.0.mlp.up_proj.lora_A": torch.ones(4, 65)}, r"is \[112, 64\] here"),
        ({}, {"model.layers.0.mlp.up_proj.lora_A": torch.ones(4, 64) / 0}, "not finite"),
    ],
)
def test_an_adapter_that_would_not_equal_peft_is_refused(base, tmp_path, settings, tensors, cause):
    training.save_adapter(tmp_path, 1)
    config, file = tmp_path / "adapter_config.json", tmp_path / "adapter_model.safetensors"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings), "utf-8-sig")
    changed = {f"base_model.model.{name}.weight": tensor for name, tensor in tensors.items()}
    file.write_bytes(safetensors.torch.save(safetensors.torch.load(file.read_bytes()) | changed))
    with pytest.raises(ValueError, match=cause):
        start(base).add_lora(LoRARequest("bad", 1, str(tmp_path)))


def test_the_limits_name_their_settings(base, references, tmp_path):
    lora = list(references)[1]
    with pytest.raises(ValueError, match="rank is 4, and max_lora_rank is 2"):
        run(start(base, max_lora_rank=2), lora)
    with pytest.raises(ValueError, match="--enable-lora"):
        run(start(base, enable_lora=False), lora)
    with pytest.raises(ValueError, match=r"adapter_config\.json: No such file"):
        run(start(base), LoRARequest("none", 1, str(tmp_path)))
    with pytest.raises(ValueError, match="max_cpu_loras must be at least"):
        start(base, max_loras=3, max_cpu_loras=2)


async def test_async_llm_takes_a_lora_request(base, references):
    llm, lora = (
        AsyncLLM(AsyncEngineArgs(base, enable_lora=True, quantization="none")),
        [*references][3],
    )
    try:
        outputs = [output async for output in llm.generate(PROMPT, GREEDY, "a", lora_request=lora)]
        assert error(outputs[-1], references[lora]) < 1e-4
    finally:
        llm.shutdown()
