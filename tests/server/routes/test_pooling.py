import base64
import concurrent.futures

import httpx
import numpy as np
import openai
import pytest
from numpy.testing import assert_allclose

from tests import support
from tests.pooling.support import CLASSIFIER, DOCUMENTS, EMBEDDER, QUERY, RERANKER, TEXTS, reference

KEY = "sesame"
LONG = "one two three four five six seven eight nine ten " * 60


@pytest.fixture(scope="module")
def pooling():
    flags = (
        "--embedding-model",
        EMBEDDER,
        "--rerank-model",
        RERANKER,
        "--classify-model",
        CLASSIFIER,
    )
    with support.serve(*support.NO_MODELS, *flags, "--api-key", KEY) as running:
        yield running


@pytest.fixture(scope="module")
def http(pooling):
    headers = {"authorization": f"Bearer {KEY}"}
    hooks = support.conforming(pooling.url, headers=headers)
    with httpx.Client(
        base_url=pooling.url, headers=headers, timeout=120, event_hooks=hooks
    ) as session:
        yield session


@pytest.fixture
def post(http):
    return lambda path, **body: http.post(path, json=body).raise_for_status().json()


def close(actual, expected):
    assert_allclose(actual, expected, atol=2e-4)


@pytest.mark.parametrize("form", [openai.omit, "float"])
def test_embeddings_equal_the_reference(pooling, form):
    with openai.OpenAI(base_url=f"{pooling.url}/v1", api_key=KEY) as sdk:
        reply = sdk.embeddings.create(
            model="text-embedding-3-small", input=TEXTS, encoding_format=form
        )
    assert (reply.model, [entry.index for entry in reply.data]) == (EMBEDDER, [0, 1, 2, 3, 4])
    close([entry.embedding for entry in reply.data], [reference(EMBEDDER, t) for t in TEXTS])


def test_fewer_dimensions_are_the_first_ones_at_unit_length(post):
    options = {"encoding_format": "base64", "embed_dtype": "float16", "endianness": "big"}
    reply = post("/v1/embeddings", input="hello", dimensions=32, **options)
    start = reference(EMBEDDER, "hello")[:32]
    vector = np.frombuffer(base64.b64decode(reply["data"][0]["embedding"]), ">f2")
    assert_allclose(vector, start / start.norm(), atol=1e-3)
    assert reply["usage"] == {"prompt_tokens": 3, "total_tokens": 3}


def test_token_ids_stand_for_their_text(post):
    close(
        post("/v1/embeddings", input=[101, 7592, 102])["data"][0]["embedding"],
        reference(EMBEDDER, "hello"),
    )


def test_concurrent_callers_each_get_their_own_vectors(post):
    texts = [f"Caller {n} says {'hello ' * n}" for n in range(12)]
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda text: post("/v1/embeddings", input=text), texts))
    close([r["data"][0]["embedding"] for r in replies], [reference(EMBEDDER, t) for t in texts])


def test_long_texts_are_cut_on_request_as_transformers_cuts_them(post):
    [entry] = post("/v1/embeddings", input=LONG, truncate_prompt_tokens=-1)["data"]
    close(entry["embedding"], reference(EMBEDDER, LONG, truncation=True, max_length=256))
    for query in (QUERY, LONG[:200]):
        [entry] = post("/score", queries=query, documents=LONG, truncate_prompt_tokens=32)["data"]
        close(entry["score"], reference(RERANKER, query, LONG, truncation=True, max_length=32)[0])


def test_coheres_embed_cuts_by_default_and_packs_signs(post):
    forms = ["float", "ubinary", "binary"]
    reply = post(
        "/v2/embed", texts=[LONG], input_type="search_query", embedding_types=forms, max_tokens=20
    )
    [floats], [unsigned], [signed] = (reply["embeddings"][form] for form in forms)
    close(floats, reference(EMBEDDER, LONG, truncation=True, max_length=20))
    assert np.unpackbits(np.uint8(unsigned)).tolist() == [value > 0 for value in floats]
    assert signed == [byte - 128 for byte in unsigned]
    assert reply["meta"]["billed_units"] == {"input_tokens": 20}


def test_classes_equal_the_reference(post):
    data = post("/classify", input=TEXTS)["data"]
    close([entry["probs"] for entry in data], [reference(CLASSIFIER, t).softmax(0) for t in TEXTS])
    assert [entry["label"] for entry in data[:2]] == ["POSITIVE", "NEGATIVE"]


@pytest.mark.parametrize("path", ["/rerank", "/v1/rerank", "/v2/rerank"])
def test_reranking_puts_the_answer_first(post, path):
    results = post(path, query=QUERY, documents=[{"text": d} for d in DOCUMENTS], top_n=2)[
        "results"
    ]
    assert [(r["index"], r["document"]["text"]) for r in results] == [
        (1, DOCUMENTS[1]),
        (0, DOCUMENTS[0]),
    ]
    close(results[0]["relevance_score"], reference(RERANKER, QUERY, DOCUMENTS[1])[0])


@pytest.mark.parametrize("model", [RERANKER, EMBEDDER])
def test_documents_can_be_cut_to_their_first_tokens(post, model):
    cut = post("/score", model=model, queries=QUERY, documents=LONG, max_tokens_per_doc=3)
    short = post("/score", model=model, queries=QUERY, documents="one two three")
    assert (cut["data"], cut["usage"]) == (short["data"], short["usage"])


def test_scores_come_from_the_cross_encoder_or_are_cosines(post):
    crossed = post("/v1/score", text_1=QUERY, text_2=DOCUMENTS)["data"]
    close([e["score"] for e in crossed], [reference(RERANKER, QUERY, d)[0] for d in DOCUMENTS])
    paired = post("/score", model=EMBEDDER, queries=[QUERY, "cat"], documents=DOCUMENTS[1:])["data"]
    pairs = zip([QUERY, "cat"], DOCUMENTS[1:], strict=True)
    close(
        [e["score"] for e in paired],
        [reference(EMBEDDER, q) @ reference(EMBEDDER, d) for q, d in pairs],
    )


def test_pooling_gives_logits_and_the_states_of_tokens(post):
    [logits] = post("/pooling", model=CLASSIFIER, input="Fine.", use_activation=False)["data"]
    close(logits["data"], reference(CLASSIFIER, "Fine."))
    [states] = post("/pooling", input="Fine.", task="token_embed", use_activation=False)["data"]
    mean = np.mean(states["data"], 0)
    close(mean / np.linalg.norm(mean), reference(EMBEDDER, "Fine."))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"input": "Hi"}),
        ("/classify", {"input": "Hi", "model": CLASSIFIER}),
        ("/score", {"text_1": "Hi", "text_2": "Hello"}),
        ("/rerank", {"query": "Hi", "documents": ["Hello"]}),
    ],
)
def test_invocations_go_by_the_bodys_shape(post, path, body):
    direct, invoked = post(path, **body), post("/invocations", **body)
    field = "results" if "results" in direct else "data"
    assert invoked[field] == direct[field]


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/v1/embeddings", {"input": []}, "input"),
        ("/v1/embeddings", {"input": [[]]}, "empty"),
        ("/v1/embeddings", {"input": ["a"] * 2049}, "2048"),
        ("/v1/embeddings", {"input": ["a", LONG]}, "256 tokens, but input 1 has 602"),
        ("/v1/embeddings", {"input": [99_999]}, "token ids"),
        ("/v1/embeddings", {"input": [9906], "model": "text-embedding-3-small"}, "LangChain"),
        ("/v1/embeddings", {"input": "a", "dimensions": 385}, "1 to 384"),
        ("/v1/embeddings", {"input": "a", "truncate_prompt_tokens": 0}, "3 to 256"),
        ("/v1/embeddings", {"input": "a", "model": RERANKER}, "not this server's embedding"),
        ("/v2/embed", {"images": ["data:,"]}, "images is not supported"),
        ("/v2/embed", {"texts": [LONG], "truncate": "NONE"}, "256 tokens"),
        ("/pooling", {"data": {"a": 1}}, "processor plugins"),
        ("/score", {"queries": ["a", "b"], "documents": ["c"]}, "2 queries for 1"),
        ("/score", {"queries": "a", "documents": "b", "task": "token_embed"}, "late interaction"),
        ("/rerank", {"query": "a", "documents": [{"content": [{"image_url": {}}]}]}, "images"),
        ("/invocations", {"what": 1}, "one of messages"),
        ("/v1/responses", {"input": "a"}, "--chat-model"),
        ("/inference/v1/generate", {"token_ids": [1]}, "--chat-model"),
        ("/scale_elastic_ep", {}, "--enable-elastic-ep"),
        ("/v1/images/generations", {}, "Images"),
    ],
)
def test_a_bad_request_names_its_cause(http, path, body, cause):
    reply = http.post(path, json=body)
    assert reply.status_code in (400, 404)
    assert cause in reply.json()["error"]["message"]


def test_the_routes_need_the_key(pooling):
    paths = "/v1/embeddings", "/v2/embed", "/pooling", "/classify", "/score", "/invocations"
    with httpx.Client(base_url=pooling.url) as stranger:
        assert {stranger.post(path, json={}).status_code for path in paths} == {401}
        assert stranger.get("/ping").status_code == 200


@pytest.mark.parametrize(
    ("path", "flag"),
    [
        ("/v1/embeddings", "--embedding-model"),
        ("/rerank", "--rerank-model"),
        ("/classify", "--classify-model"),
    ],
)
def test_a_route_without_its_model_names_the_flag(server, path, flag):
    reply = httpx.post(server.url + path, json={"input": "a", "query": "a", "documents": ["b"]})
    assert reply.status_code == 404
    assert flag in reply.json()["error"]["message"]


@pytest.mark.parametrize("name", ["activation", "normalize", "softmax"])
def test_an_old_name_for_use_activation_is_refused_with_the_new(server, name):
    reply = httpx.post(f"{server.url}/v1/embeddings", json={"input": "a", name: False})
    assert f"{name} is not supported; use use_activation" in reply.text
