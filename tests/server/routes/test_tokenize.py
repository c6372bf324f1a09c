import httpx
import pytest

from tests.chat.support import WEATHER, user


def post(server, path, **body):
    return httpx.post(server.url + path, json=body)


def test_text_survives_the_round_trip(server):
    text = " Héllo , <|im_end|>バ\n"
    counted = post(server, "/tokenize", prompt=text, return_token_strs=True).json()
    assert counted["count"] == len(counted["tokens"]) == len(counted["token_strs"])
    assert counted["max_model_len"] == 8192
    assert post(server, "/detokenize", tokens=counted["tokens"]).json() == {"prompt": text}


@pytest.mark.parametrize("tools", [None, [WEATHER]])
def test_messages_become_the_tokens_that_a_chat_would_use(server, tools):
    body = {"messages": [user("Hi")], "tools": tools}
    chat = post(server, "/v1/chat/completions", **body, max_tokens=1, return_token_ids=True)
    assert post(server, "/tokenize", **body).json()["tokens"] == chat.json()["prompt_token_ids"]


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/tokenize", {}, "either prompt or messages"),
        ("/tokenize", {"messages": "Hi"}, "messages"),
        ("/detokenize", {"tokens": [-1]}, "token id -1"),
        ("/detokenize", {"tokens": ["a"]}, "tokens.0"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, path, body, cause):
    reply = post(server, path, **body)
    assert reply.status_code == 400 and cause in reply.json()["error"]["message"]
