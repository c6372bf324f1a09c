"""ColBERT against a plain reference: a small encoder with a random projection, and the real one."""

import functools
import shutil

import httpx
import pytest
import safetensors.torch
import torch
import transformers

from antiphon import LLM
from antiphon.errors import RequestError
from antiphon.models.files import hub
from tests import support
from tests.pooling.support import DOCUMENTS, EMBEDDER, QUERY


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    source, folder = hub.fetch(EMBEDDER), tmp_path_factory.mktemp("colbert")
    weights = safetensors.torch.load_file(source / "model.safetensors")
    weights = {f"bert.{name}": tensor for name, tensor in weights.items()}
    weights["linear.weight"] = torch.randn(24, 384, generator=torch.manual_seed(0))
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    transformers.AutoConfig.from_pretrained(source, architectures=["HF_ColBERT"]).save_pretrained(
        folder
    )
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(source / name, folder)
    return folder


@functools.cache
def loaded(folder):
    projection = safetensors.torch.load_file(folder / "model.safetensors")["linear.weight"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer, transformers.BertModel.from_pretrained(folder), projection


@torch.inference_mode()
def vectors(folder, text):
    tokenizer, encoder, projection = loaded(folder)
    states = encoder(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]
    return torch.nn.functional.normalize(states @ projection.T)


def scores(folder):
    def score(document):
        others = vectors(folder, document)
        return sum(max(float(q @ d) for d in others) for q in vectors(folder, QUERY))

    return pytest.approx(list(map(score, DOCUMENTS)), abs=1e-3)


def test_the_routes_score_rank_and_give_the_vectors_of_tokens(small):
    with support.serve(*support.NO_MODELS, "--rerank-model", small) as server:

        def post(path, **body):
            return httpx.post(server.url + path, json=body, timeout=60).json()

        scored = post("/score", queries=QUERY, documents=DOCUMENTS, task="token_embed")["data"]
        assert [each["score"] for each in scored] == scores(small)
        assert post("/rerank", query=QUERY, documents=DOCUMENTS)["results"][0]["index"] == 1
        [rows] = post("/pooling", input=QUERY, task="token_embed")["data"]
        assert torch.allclose(torch.tensor(rows["data"]), vectors(small, QUERY), atol=1e-4)
        many = post("/rerank", query=QUERY, documents=["a " * 500] * 600)
        assert "late interaction takes" in many["error"]["message"]


@pytest.mark.parametrize(
    "name", [None, pytest.param("colbert-ir/colbertv2.0", marks=pytest.mark.slow)]
)
def test_llm_knows_a_colbert_by_its_checkpoint(small, name):
    llm = LLM(str(folder := hub.fetch(name) if name else small))
    assert [each.outputs.score for each in llm.score(QUERY, DOCUMENTS, use_tqdm=False)] == scores(
        folder
    )
    [output] = llm.encode(QUERY, pooling_task="token_embed", use_tqdm=False)
    assert torch.allclose(output.outputs.data, vectors(folder, QUERY), atol=1e-4)
    with pytest.raises(RequestError, match="a vector for each token"):
        llm.embed(QUERY)
