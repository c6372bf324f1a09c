import base64
import functools
import io
import json
import socket
import time
from typing import Literal
from urllib.parse import urlsplit

import httpx
import openai
import pydantic
import pytest
import soundfile

from tests import support
from tests.chat.support import WEATHER, assistant, result, tool, user

FRANCE = [user("What is the capital of France?")]
LAMP = tool("set_lamp", "Switch a lamp.", on="boolean", room={"enum": ["hall", "café"]})


@pytest.fixture
def chat(client):
    create = client.chat.completions.create
    return functools.partial(
        create, model=support.CHAT_MODEL, messages=FRANCE, temperature=0, max_tokens=12
    )


def test_a_reply_is_the_same_whole_and_streamed(chat):
    whole = chat()
    [choice] = whole.choices
    assert "Paris" in choice.message.content
    assert whole.system_fingerprint.startswith("antiphon-")

    *chunks, last = chat(stream=True, stream_options={"include_usage": True})
    deltas = [chunk.choices[0] for chunk in chunks]
    assert deltas[0].delta.role == "assistant"
    assert "".join(d.delta.content or "" for d in deltas) == choice.message.content
    assert [d.finish_reason for d in deltas] == [None] * (len(deltas) - 1) + [choice.finish_reason]
    assert last.choices == [] and last.usage.total_tokens == whole.usage.total_tokens


def test_usage_can_come_with_every_chunk(chat):
    options = {"include_usage": True, "continuous_usage_stats": True}
    counts = [c.usage.completion_tokens for c in chat(stream=True, stream_options=options)]
    assert counts == sorted(counts) and counts[0] > 0


def test_a_stop_string_may_span_tokens(chat, server):
    [choice] = chat(stop=["al of Fr"], max_tokens=None, extra_body={"ignore_eos": True}).choices
    assert (choice.message.content, choice.stop_reason) == ("The capit", "al of Fr")
    server.wait_until_idle()


def test_a_seed_repeats_choices_that_differ_from_each_other(chat):
    def texts():
        reply = chat(messages=[user("Name a fruit.")], n=3, seed=7, temperature=1.5, max_tokens=6)
        assert [choice.index for choice in reply.choices] == [0, 1, 2]
        return [choice.message.content for choice in reply.choices]

    first = texts()
    assert len(set(first)) == 3 and texts() == first


def test_a_second_turn_finds_the_first_in_the_cache_unless_salted_apart(chat):
    first = chat(extra_body={"cache_salt": "one"})
    messages = [*FRANCE, first.choices[0].message, user("And of Spain?")]

    def cached(salt):
        reply = chat(messages=messages, max_tokens=1, extra_body={"cache_salt": salt})
        return reply.usage.prompt_tokens_details.cached_tokens

    assert cached("one") > first.usage.prompt_tokens - 16 and cached("two") == 0


def test_logprobs_and_token_ids_describe_the_reply(chat):
    extras = {"return_token_ids": True, "prompt_logprobs": 1}
    reply = chat(logprobs=True, top_logprobs=3, max_tokens=4, extra_body=extras)
    [choice] = reply.choices
    entries = choice.logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == choice.message.content
    for entry in entries:
        scores = [other.logprob for other in entry.top_logprobs]
        assert len(scores) == 3 and scores == sorted(scores, reverse=True)
        assert entry.logprob == scores[0] <= 0
    assert len(reply.prompt_logprobs) == len(reply.prompt_token_ids) == reply.usage.prompt_tokens
    assert reply.prompt_logprobs[1][str(reply.prompt_token_ids[1])]["rank"] >= 1

    extras = {"return_token_ids": True, "return_tokens_as_token_ids": True}
    first, *chunks = chat(logprobs=True, max_tokens=4, stream=True, extra_body=extras)
    names = [entry.token for chunk in chunks for entry in chunk.choices[0].logprobs.content]
    assert names == [f"token_id:{token}" for token in choice.token_ids]
    assert first.prompt_token_ids == reply.prompt_token_ids


def test_the_caller_s_request_id_comes_back(client):
    raw = client.chat.completions.with_raw_response.create(
        model="gpt-4o", messages=FRANCE, max_tokens=1, extra_headers={"X-Request-Id": "mine"}
    )
    assert (raw.headers["x-request-id"], raw.parse().id) == ("mine", "chatcmpl-mine")


def test_the_sdk_parses_a_structured_reply(client):
    class Answer(pydantic.BaseModel):
        city: Literal["Paris", "Rome"]
        is_large: bool

    reply = client.chat.completions.parse(model="gpt-4o", messages=FRANCE, response_format=Answer)
    assert isinstance(reply.choices[0].message.parsed, Answer)


def test_reasoning_comes_apart_from_the_answer(chat):
    forced = {"structured_outputs": {"choice": ["<think>\nEasy.\n</think>\n\nParis"]}}
    message = chat(max_tokens=40, extra_body=forced).choices[0].message
    assert (message.reasoning, message.content) == ("Easy.", "Paris")
    deltas = [c.choices[0].delta for c in chat(max_tokens=40, stream=True, extra_body=forced)]
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == "Easy."
    assert "".join(delta.content or "" for delta in deltas) == "Paris"


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "function": {"name": "set_lamp"}},
        {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [LAMP]}},
    ],
)
def test_a_chosen_tool_is_called_with_arguments_that_fit(chat, choice):
    reply = chat(tools=[WEATHER, LAMP], tool_choice=choice, max_tokens=60)
    call = reply.choices[0].message.tool_calls[0]
    assert (call.function.name, reply.choices[0].finish_reason) == ("set_lamp", "tool_calls")
    fitting = [{"on": on, "room": room} for on in (True, False) for room in ("hall", "café")]
    assert json.loads(call.function.arguments) in fitting


def test_a_streamed_call_is_the_whole_one_and_its_result_can_be_sent_back(client, chat):
    fields = {"tools": [LAMP], "tool_choice": "required", "parallel_tool_calls": False}
    fields |= {"messages": [user("Light the hall.")], "temperature": 0, "max_tokens": 60}
    with client.chat.completions.stream(model="gpt-4o", **fields) as stream:
        message = stream.get_final_completion().choices[0].message
    [call], [whole] = message.tool_calls, chat(**fields).choices[0].message.tool_calls
    assert (call.function.name, call.function.arguments) == ("set_lamp", whole.function.arguments)

    messages = [*fields["messages"], message, result(call.id, "done")]
    answer = chat(messages=messages, tools=[LAMP], tool_choice="none").choices[0].message
    assert answer.content and not answer.tool_calls
    bare = chat(messages=messages).choices[0].message  # as many clients send the result
    assert bare.content and "Intent" not in bare.content and not bare.tool_calls


def test_audio_in_a_message_is_heard(chat, server):
    file = io.BytesIO()
    soundfile.write(file, support.speak("What is the capital of France?"), 16_000, format="WAV")
    audio = {"data": base64.b64encode(file.getvalue()).decode(), "format": "wav"}
    reply = chat(messages=[user([{"type": "input_audio", "input_audio": audio}])])
    assert "Paris" in reply.choices[0].message.content


def heard(data):
    return {"messages": [user([{"type": "input_audio", "input_audio": {"data": data}}])]}


@pytest.mark.parametrize("stream", [False, True])
def test_too_long_a_prompt_is_refused_with_both_numbers(chat, stream):
    with pytest.raises(openai.BadRequestError, match=r"8192 tokens.* 9\d{3} tokens") as refusal:
        chat(messages=[user("word " * 9000)], stream=stream)
    assert refusal.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "narrator", "content": "Hi"}]}, "messages.0.role"),
        ({"messages": [user([{"type": "image_url", "image_url": {}}])]}, "'image_url' parts"),
        ({"messages": [user("a " * 2**21)]}, "characters"),
        (heard("!"), "not base64"),
        (heard("AAAA"), "audio"),
        ({"temperature": -1}, "temperature"),
        ({"top_k": "many"}, "top_k"),
        ({"seed": 2**63}, "seed"),
        ({"stop": [""]}, "stop"),
        ({"max_completion_tokens": 0}, "max_completion_tokens"),
        ({"min_tokens": 9, "max_tokens": 2}, "min_tokens"),
        ({"logprobs": True, "top_logprobs": 21}, "--max-logprobs"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"prompt_logprobs": 1, "stream": True}, "cannot be streamed"),
        ({"logit_bias": {"999999": 1}}, "logit_bias has the token id 999999"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tool_choice": "always"}, "tool_choice must be"),
        ({"tools": [LAMP], "tool_choice": {"function": {"name": "f"}}}, "not among tools"),
        ({"tools": [LAMP, LAMP]}, "two functions"),
        ({"tools": [LAMP], "ignore_eos": True}, "tools exclude"),
        ({"tools": [LAMP], "allowed_token_ids": [5]}, "tools exclude"),
        ({"tools": [LAMP], "stop": ["END", "\n"]}, "would end them there"),
        ({"tools": [tool("f", a="colour")]}, "colour"),
        ({"structured_outputs": {"regex": "a", "choice": ["b"]}}, "exactly one"),
        ({"response_format": {"type": "json_schema"}}, "lacks json_schema"),
        (
            {"response_format": {"type": "json_object"}, "structured_outputs": {"regex": "a"}},
            "not both",
        ),
        ({"guided_regex": "a"}, "use structured_outputs.regex"),
        ({"use_beam_search": True}, "use_beam_search is not supported"),
        ({"chat_template": "{{ 1 }}"}, "--chat-template"),
        ({"request_id": "a\r\nset-cookie: b"}, "printable ASCII"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, fields, cause):
    reply = httpx.post(f"{server.url}/v1/chat/completions", json={"messages": FRANCE, **fields})
    assert reply.status_code == 400 and cause in reply.json()["error"]["message"]


def test_nulls_and_unknown_fields_are_ignored(chat):
    nulls = dict.fromkeys(["tools", "tool_choice", "stop", "n", "stream", "stream_options"])
    messages = [user("Hi"), assistant(), *FRANCE]
    assert chat(messages=messages, max_tokens=1, extra_body=nulls | {"novel": 1}).choices


def test_another_model_is_not_found(chat):
    with pytest.raises(openai.NotFoundError, match="--model-alias"):
        chat(model="llama")


@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_frees_choices_that_run_and_that_wait(server, stream):
    body = json.dumps({"messages": FRANCE, "ignore_eos": True, "n": 80, "stream": stream})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: here\r\ncontent-length: {len(body)}"
    address = urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        deadline = time.monotonic() + 60
        while not ((load := server.load())["running"] and load["waiting"]):
            assert time.monotonic() < deadline
            time.sleep(0.02)
    server.wait_until_idle()
    assert "capital of France" not in server.log
