import json

import httpx
import pytest

from tests import support
from tests.chat.support import WEATHER, user

CHAT = {"messages": [user("What is the capital of France?")], "temperature": 0, "max_tokens": 10}
CALL = {
    "messages": [user("Weather in Paris?")],
    "tools": [WEATHER],
    "tool_choice": "required",
    "max_tokens": 30,
}
GENERATE, DERENDER = "/inference/v1/generate", "/v1/chat/completions/derender"


@pytest.fixture(scope="module")
def http(server):
    hooks = support.conforming(server.url)
    with httpx.Client(base_url=server.url, timeout=120, event_hooks=hooks) as session:
        yield session


@pytest.fixture
def post(http):
    def post(path, body):
        reply = http.post(path, json=body)
        assert reply.status_code == 200, reply.text
        if "json" in reply.headers["content-type"]:
            return reply.json()
        return [json.loads(line[6:]) for line in reply.text.split("\n\n")[:-2]]

    return post


def essence(reply):
    """Without what differs from one run to the next."""
    for choice in reply["choices"]:
        for call in choice.get("message", {}).get("tool_calls", ()):
            del call["id"]
    choices = json.loads(
        json.dumps(reply["choices"]), parse_float=lambda text: pytest.approx(float(text), abs=0.05)
    )
    return reply["object"], choices, reply["usage"]["total_tokens"]


@pytest.mark.parametrize(
    "options",
    [
        {"stop": " is", "logprobs": True},
        {"n": 2, "temperature": 1, "seed": 3, "max_tokens": 4},
        CALL,
    ],
)
def test_render_generate_and_derender_equal_the_chat_route(post, options):
    request = CHAT | options
    generated = post(GENERATE, post("/v1/chat/completions/render", request))
    reply = post(DERENDER, {"generate_response": generated, "chat_request": request})
    assert essence(reply) == essence(post("/v1/chat/completions", request))


def test_they_equal_the_completions_route(post):
    request = {
        "prompt": ["One, two,", "Red and"],
        "temperature": 0,
        "max_tokens": 3,
        "echo": True,
        "logprobs": 0,
    }
    generated = [post(GENERATE, each) for each in post("/v1/completions/render", request)]
    reply = post(
        "/v1/completions/derender", {"generate_responses": generated, "completion_request": request}
    )
    assert essence(reply) == essence(post("/v1/completions", request))


def test_a_stream_is_derendered_chunk_by_chunk(post):
    request, state, choices = CHAT | CALL, None, []
    for chunk in post(GENERATE, post("/v1/chat/completions/render", request | {"stream": True})):
        body = {"stream": True, "generate_chunk": chunk, "stream_state": state}
        reply = post(DERENDER, body | {"chat_request": request})
        state, choices = reply["stream_state"], choices + reply["chunk"]["choices"]
    [whole] = post("/v1/chat/completions", request)["choices"]
    calls = [call for choice in choices for call in choice["delta"].get("tool_calls", ())]
    assert [choice["delta"].get("role") for choice in choices].count("assistant") == 1
    assert ["id" in call for call in calls].count(True) == 1
    arguments = "".join(call["function"]["arguments"] for call in calls)
    assert arguments == whole["message"]["tool_calls"][0]["function"]["arguments"]
    assert choices[-1]["finish_reason"] == "tool_calls"


def test_tokens_alone_are_enough_to_generate_and_derender(post):
    tokens = post("/tokenize", {"prompt": "One, two,"})["tokens"]
    params = {"max_tokens": 2, "temperature": 0, "logprobs": 1}
    generated = post("/invocations", {"token_ids": tokens, "sampling_params": params})
    [choice] = generated["choices"]
    assert choice["weight_versions"] == [{"version": "default", "start": 0, "end": 2}]
    assert choice["logprobs"]["content"][0]["token"] == f"token_id:{choice['token_ids'][0]}"
    text = post("/detokenize", {"tokens": choice["token_ids"]})["prompt"]
    reply = post(DERENDER, {"generate_response": generated})
    assert reply["choices"][0]["message"]["content"] == text
    assert reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"][0]["token"] in text
    assert reply["usage"] == generated["usage"]
    reply = post("/v1/completions/derender", {"generate_responses": [generated]})
    assert reply["choices"][0]["text"] == text


def test_invocations_chat_and_complete_whole_or_streamed(post):
    assert "Paris" in post("/invocations", CHAT)["choices"][0]["message"]["content"]
    [chunk] = post("/invocations", {"prompt": "One,", "max_tokens": 1, "stream": True})
    assert chunk["object"] == "text_completion"


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (GENERATE, {"token_ids": []}, "token_ids"),
        (GENERATE, {"token_ids": [10**6]}, "token id 1000000"),
        (GENERATE, {"token_ids": [1], "sampling_params": {"top_p": 2}}, "top_p"),
        (GENERATE, {"token_ids": [1], "features": {"mm_hashes": {}}}, "images"),
        ("/v1/completions/render", {"prompt": "word " * 9000}, "maximum context length"),
        (DERENDER, {}, "generate_response"),
        (DERENDER, {"generate_response": {"choices": [{"token_ids": [-1]}]}}, "token id -1"),
        (DERENDER, {"generate_response": {"choices": [{}, {}]}}, "as n says"),
        (
            DERENDER,
            {
                "generate_response": {"choices": [{"token_ids": [5]}]},
                "chat_request": CHAT | {"logprobs": True},
            },
            "each token needs one",
        ),
    ],
)
def test_a_bad_request_names_its_cause(http, path, body, cause):
    reply = http.post(path, json=body)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]
