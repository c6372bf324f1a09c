import json

import pytest
import torch
import transformers

from antiphon.config.engine import EngineArgs
from antiphon.engine.core import EngineCore
from antiphon.engine.text_worker import TextWorker
from antiphon.errors import StartupError
from antiphon.models.files import hub
from tests import support
from tests.engine import toy
from tests.models.tiny import random_llama

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
    "rope_theta": 1e4,
}
YARN = {
    "rope_type": "yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 64,
    "rope_theta": 1e4,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
ARCHITECTURES = {
    "llama 3": ("Llama", {"rope_parameters": LLAMA3}),
    "biases, tied": (
        "Llama",
        {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    ),
    "linear rope": (
        "Llama",
        {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}},
    ),
    "mistral": ("Mistral", {"sliding_window": 9}),
    "qwen2": ("Qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    "qwen3": ("Qwen3", {"head_dim": 32, "rope_parameters": YARN}),
    "experts": ("Qwen3Moe", EXPERTS | {"norm_topk_prob": True}),
    "some experts": (
        "Qwen3Moe",
        EXPERTS | {"mlp_only_layers": [0], "use_sliding_window": True, "sliding_window": 9},
    ),
    "smollm3": ("SmolLM3", {"no_rope_layers": [1, 0], "pad_token_id": 0, "bos_token_id": 1}),
    "odd heads": ("Llama", {"head_dim": 24}),
}


def core_for(model, **args):
    return EngineCore(EngineArgs(model, **{"quantization": None} | args), {"chat": TextWorker})


def generate(id, prompt, count, **sampling):
    return toy.generate(id, prompt, count, model="chat", sampling=sampling)


@torch.no_grad()
def logprobs_of(model, tokens):
    return model(torch.tensor([tokens])).logits[0].log_softmax(-1)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_architecture_scores_and_generates_as_transformers_does(tmp_path, name):
    kind, settings = ARCHITECTURES[name]
    reference = random_llama(tmp_path, kind, **settings)
    prompts = {str(n): torch.randint(3, 300, (n,)).tolist() for n in (2, 17, 70)}
    commands = [generate(id, p, 12, prompt_logprobs=0, logprobs=0) for id, p in prompts.items()]

    outputs = toy.run(core_for(tmp_path, max_num_batched_tokens=32), *commands)
    assert outputs.keys() == prompts.keys()
    for id, output in outputs.items():
        tokens = prompts[id] + output.tokens
        logprobs = logprobs_of(reference, tokens[:-1])
        assert logprobs[-12:].argmax(-1).tolist() == output.tokens
        ours = [scores[0].logprob for scores in output.prompt_scores + output.scores]
        assert ours == pytest.approx(logprobs[range(len(ours)), tokens[1:]].tolist(), abs=1e-4)


@pytest.mark.slow
def test_smollm2_equals_transformers_and_int8_keeps_its_perplexity():
    folder = hub.fetch(support.CHAT_MODEL)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    encode = transformers.AutoTokenizer.from_pretrained(folder).encode
    prompts = {"a": encode("The capital of France is"), "b": encode("One, two, one, two, one,")}
    text = encode((support.ROOT / "LICENSE").read_text()[3000:5000])

    results = toy.run(core_for(folder), *(generate(id, p, 10) for id, p in prompts.items()))
    for id, prompt in prompts.items():
        likeliest = logprobs_of(reference, prompt + results[id].tokens[:-1]).argmax(-1)
        assert likeliest[-10:].tolist() == results[id].tokens

    int8 = toy.run(core_for(folder, quantization="int8"), generate("t", text, 1, prompt_logprobs=0))
    ours = torch.tensor([scores[0].logprob for scores in int8["t"].prompt_scores]).mean()
    theirs = logprobs_of(reference, text[:-1])[range(len(text) - 1), text[1:]].mean()
    assert (theirs - ours).exp() == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_int4_takes_fewer_bytes_and_still_knows_the_language():
    folder, sizes, logprobs = hub.fetch(support.CHAT_MODEL), [], []
    text = transformers.AutoTokenizer.from_pretrained(folder).encode(
        (support.ROOT / "LICENSE").read_text()[3000:4000]
    )
    for quantization in ("int8", "int4"):
        core = core_for(folder, quantization=quantization)
        assert core.describe()["chat"]["quantization"] == quantization
        scores = toy.run(core, generate("t", text, 1, prompt_logprobs=0))["t"].prompt_scores
        logprobs.append(torch.tensor([each[0].logprob for each in scores]).mean())
        sizes.append(sum(each.nbytes for each in core.runners["chat"].model.weights.tensors))
    assert sizes[1] < 0.75 * sizes[0]
    assert (logprobs[0] - logprobs[1]).exp() < 1.5


@pytest.mark.parametrize(
    ("name", "taped"), [("mistral", True), ("qwen3", False), ("odd heads", False)]
)
def test_a_tape_gives_what_single_calls_do_and_is_not_made_where_torch_computes(
    tmp_path, name, taped
):
    kind, settings = ARCHITECTURES[name]
    random_llama(tmp_path, kind, **settings)
    commands = [generate(str(n), list(range(5, 5 + n)), n % 7 + 2, logprobs=2) for n in (1, 9, 150)]
    with_tape, without = (core_for(tmp_path, quantization="int8") for _ in range(2))
    without.runners["chat"].taped_layers = None
    for some in (commands[:1], commands):
        ours, theirs = (toy.run(core, *some) for core in (with_tape, without))
        assert all(ours[id].scores == theirs[id].scores for id in theirs)
    assert bool(with_tape.runners["chat"].taped_layers.tape) is taped


def test_seeded_outputs_survive_batching_and_preemption(tmp_path):
    random_llama(tmp_path)
    rules = {"temperature": 1.0, "top_p": 0.9, "frequency_penalty": 0.3, "repetition_penalty": 1.2}
    commands = [generate(str(seed), [5, 6, 7] * 5, 60, seed=seed, **rules) for seed in range(4)]
    roomy = core_for(tmp_path, quantization="int8")
    cramped = core_for(
        tmp_path, quantization="int8", max_model_len=96, kv_cache_memory_bytes=32_768
    )

    alone = {c.id: toy.run(roomy, c)[c.id].tokens for c in commands}

    assert {id: output.tokens for id, output in toy.run(cramped, *commands).items()} == alone
    assert cramped.load().models["chat"].preemptions > 0
    assert len({tuple(tokens) for tokens in alone.values()}) == 4


def test_penalties_and_masks_choose_what_their_definitions_do(tmp_path):
    reference, prompt = random_llama(tmp_path), [5, 6, 7]
    rules = {"presence_penalty": 0.5, "frequency_penalty": 0.25, "repetition_penalty": 1.3}
    masks = {
        "allowed_tokens": range(4, 10),
        "logit_bias": {8: 2.0},
        "banned_phrases": [[9], [8, 8]],
    }
    output = toy.run(core_for(tmp_path), generate("a", prompt, 30, **rules | masks))["a"].tokens

    assert len(output) == 30
    for at, token in enumerate(output):
        with torch.no_grad():
            logits = reference(torch.tensor([prompt + output[:at]])).logits[0, -1].tolist()
        logits[8] += 2
        scores = {}
        for each in (4, 5, 6, 7) if output[:at][-1:] == [8] else (4, 5, 6, 7, 8):
            score, count = logits[each], output[:at].count(each)
            if each in prompt or count:
                score = score / 1.3 if score > 0 else score * 1.3
            scores[each] = score - 0.5 * bool(count) - 0.25 * count
        assert token == max(scores, key=scores.get)


def test_another_architecture_is_refused_by_name(tmp_path):
    config = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(StartupError, match="GPT2LMHeadModel"):
        core_for(tmp_path, load_format="dummy")


def test_the_tokenizer_s_end_token_stops_a_reply_beside_the_model_s_own(tmp_path):
    random_llama(tmp_path, eos_token_id=7)
    core = core_for(tmp_path, tokenizer=support.CHAT_MODEL)  # whose <|im_end|> is 2
    assert core.describe()["chat"]["eos_tokens"] == [7, 2]
