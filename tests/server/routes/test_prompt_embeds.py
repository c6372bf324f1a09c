import base64
import collections
import io
import os
import zipfile

import httpx
import openai
import pytest
import torch
import transformers

from antiphon import LLM, SamplingParams
from antiphon.chat import prompt_embeds
from antiphon.errors import RequestError
from antiphon.models.files import hub
from tests import support, training
from tests.training import PROMPT, small_llama

GREEDY = SamplingParams(temperature=0, max_tokens=16, ignore_eos=True)
TABLE = small_llama(0).get_input_embeddings().weight


def saved(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    return base64.b64encode(file.getvalue()).decode()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return training.save(small_llama(0), tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def complete(folder):
    flags = "--chat-model", folder, "--enable-prompt-embeds", "--quantization", "none"
    with (
        support.serve(*support.NO_MODELS, *flags) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as sdk,
    ):

        def complete(embeds, prompt="", **more):
            extra = {"prompt_embeds": embeds, "return_token_ids": True, "ignore_eos": True} | more
            return sdk.completions.create(
                model=folder, prompt=prompt, temperature=0, extra_body=extra
            )

        yield complete


def test_embeddings_give_the_tokens_of_their_ids_and_the_cache_tells_them_apart(complete):
    prompts = PROMPT, PROMPT[::-1], [0] * len(PROMPT)
    reply = complete([saved(TABLE[ids]) for ids in prompts], prompts)
    tokens = [tuple(choice.token_ids) for choice in reply.choices]
    assert tokens[:3] == tokens[3:] and len(set(tokens)) == 3
    again = complete(saved(TABLE[PROMPT][None].double()), None)
    assert tuple(again.choices[0].token_ids) == tokens[0]
    assert (
        again.usage.prompt_tokens
        == len(PROMPT)
        > again.usage.prompt_tokens_details.cached_tokens
        > 0
    )
    assert not complete(saved(TABLE[PROMPT] * 1.01)).usage.prompt_tokens_details.cached_tokens


@pytest.mark.parametrize(
    ("embeds", "more", "cause"),
    [
        ("not base64", {}, "not base64"),
        (saved(torch.ones(3, 5)), {}, r"shape \[tokens, 64\]"),
        (saved(torch.ones(3, 64)[:0]), {}, "shape"),
        (saved(torch.ones(3, 64, dtype=torch.int32)), {}, "floats"),
        (saved([1.0]), {}, "floats"),
        (saved(torch.full((3, 64), torch.nan)), {}, "finite"),
        (saved(torch.ones(64).expand(2**30, 64)), {}, "repeats"),
        (saved(torch.ones(3, 64).to_sparse()), {}, "dense"),
        (saved(torch.ones(3, 64)), {"echo": True}, "echo"),
        (saved(torch.ones(3, 64)), {"prompt_logprobs": 1}, "no tokens to score"),
    ],
    ids=range(10),
)
def test_what_is_no_prompt_is_refused_with_its_cause(complete, embeds, more, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        complete(embeds, **more)


def test_loading_runs_no_code_and_unpacks_no_more_than_was_sent(tmp_path):
    class Trap:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    rows = torch.ones(1).expand(200_000, 2)
    for trap in (Trap(os.mkdir, (str(tmp_path / "ran"), rows)), Trap(bytearray, (rows,))):
        with pytest.raises(RequestError, match="it holds"):
            prompt_embeds.load(saved(trap))
    assert prompt_embeds.load(saved(Trap(collections.OrderedDict, (rows,)))).stride() == (0, 0)
    assert not (tmp_path / "ran").exists()
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data/0", bytes(2**20))
    with pytest.raises(RequestError, match="compressed"):
        prompt_embeds.load(base64.b64encode(file.getvalue()).decode())


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_any_view_loads_as_torch_loads_it(dtype, protocol):
    whole = TABLE.detach().to(dtype)
    for view in (whole, whole.T, whole[200::3, 5:], whole[None], torch.nn.Parameter(whole)):
        assert torch.equal(prompt_embeds.load(saved(view, pickle_protocol=protocol)), view)


def test_without_the_flag_nothing_is_loaded(server):
    reply = httpx.post(f"{server.url}/v1/completions", json={"prompt_embeds": "AAAA"})
    assert "--enable-prompt-embeds" in reply.json()["error"]["message"]


def test_llm_takes_a_real_model_s_own_embeddings_in_chunks_and_cut_short():
    llm = LLM(
        support.CHAT_MODEL,
        enable_prompt_embeds=True,
        quantization="none",
        max_num_batched_tokens=16,
    )
    model = transformers.AutoModel.from_pretrained(hub.fetch(support.CHAT_MODEL))
    ids = llm.get_tokenizer().encode("One, two, three, four, five, six, seven, eight, nine, ten,")
    prompts = [ids, {"prompt_embeds": model.get_input_embeddings().weight[ids]}]
    short = SamplingParams(temperature=0, max_tokens=4, truncate_prompt_tokens=4)
    for params in (GREEDY, short):
        by_ids, by_embeds = llm.generate(prompts, params, use_tqdm=False)
        assert by_ids.outputs[0].text == by_embeds.outputs[0].text != ""
