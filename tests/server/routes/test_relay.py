"""Chat completions and responses that another server writes, as the openai SDK sees them."""

import base64
import io
import json
import threading

import httpx
import openai
import pydantic
import pytest
import soundfile

from tests import fakes
from tests.chat.scripted_server import calls, chunk, says, scripted_server, stalls_after
from tests.chat.support import tool, user
from tests.server.routes.test_monitoring import scrape

KEY = "sk-remote-secret"
HELLO = {"model": "gpt-4o", "messages": [user("Hello")]}
USAGE = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}


@pytest.fixture(scope="module")
def pair():
    with scripted_server() as other:
        remote = "--chat-url", other.url, "--chat-url-key", KEY, "--chat-url-model", "large"
        with fakes.serve("--chat-model", fakes.chat_model(), *remote) as running:
            yield running, other


@pytest.fixture
def server(pair):
    return pair[0]


@pytest.fixture
def other(pair):
    pair[1].script, pair[1].hung_up = lambda _: [*says("Hi there"), USAGE], threading.Event()
    pair[1].requests.clear()
    return pair[1]


def test_a_reply_comes_whole_or_streamed_with_the_usage_that_is_counted(server, client, other):
    before = scrape(server)("antiphon:key_prompt_tokens_total")
    whole = client.chat.completions.create(**HELLO, temperature=0.3, extra_body={"top_k": 5})
    with client.chat.completions.stream(**HELLO, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    for reply in (whole, streamed):
        [choice] = reply.choices
        assert (choice.message.role, choice.message.content) == ("assistant", "Hi there")
        assert (reply.model, choice.finish_reason, reply.usage.total_tokens) == ("large", "stop", 9)
    assert other.requests[0] == {
        "model": "large",
        "messages": [user("Hello")],
        "temperature": 0.3,
        "top_k": 5,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    assert other.keys[-1] == f"Bearer {KEY}"
    assert scrape(server)("antiphon:key_prompt_tokens_total") - before == 14


def test_choices_and_logprobs_are_put_together(client, other):
    def piece(index, text, reason=None):
        scores = {"content": [{"token": text, "logprob": -1.0, "top_logprobs": []}]}
        news = {"delta": {"content": text}, "logprobs": scores, "finish_reason": reason}
        return {"choices": [{"index": index, **news}]}

    other.script = lambda _: [
        piece(1, "B"),
        piece(0, "A"),
        piece(1, "b", "length"),
        piece(0, "a", "stop"),
    ]
    choices = client.chat.completions.create(**HELLO, n=2, logprobs=True).choices
    assert [(c.message.content, c.finish_reason) for c in choices] == [
        ("Aa", "stop"),
        ("Bb", "length"),
    ]
    assert [score.token for score in choices[1].logprobs.content] == ["B", "b"]


def test_the_local_model_still_answers_to_its_own_name(client, other):
    asked = HELLO | {"model": fakes.chat_model(), "max_tokens": 2}
    assert client.chat.completions.create(**asked).model == fakes.chat_model()
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(**asked | {"model": "dearer"})
    with pytest.raises(openai.NotFoundError, match="--chat-url"):
        client.completions.create(model="large", prompt="Hi")
    with pytest.raises(openai.BadRequestError, match="--chat-url"):
        client.responses.input_tokens.count(model="gpt-5", input="Hi")
    assert not other.requests
    assert client.models.list().data[0].id == client.models.retrieve("gpt-4o").id == "large"


def test_sound_is_heard_and_made_here(client, other):
    soundfile.write(clip := io.BytesIO(), fakes.hum("the lazy dog"), 16_000, format="WAV")
    sound = {"data": base64.b64encode(clip.getvalue()).decode(), "format": "wav"}
    messages = [{"role": "user", "content": [{"type": "input_audio", "input_audio": sound}]}]
    spoken = {"model": "gpt-4o-audio-preview", "modalities": ["text", "audio"]}
    spoken["audio"] = {"voice": "alloy", "format": "mp3"}
    audio = client.chat.completions.create(messages=messages, **spoken).choices[0].message.audio
    assert audio.transcript == "Hi there"
    messages += [{"role": "assistant", "audio": {"id": audio.id}}, user("Thanks")]
    client.chat.completions.create(messages=messages, **spoken)
    sent = other.requests[-1]
    assert [m["content"] for m in sent["messages"]] == [
        "the lazy dog",
        "Hi there",
        "Thanks",
    ]
    assert "audio" not in json.dumps(sent)


def test_a_response_calls_a_tool_and_goes_on_from_its_result(client, other):
    other.script = lambda _: calls("look", {"at": "sky"})
    tools = [{"type": "function", **tool(name)["function"]} for name in ("look", "book")]
    named = {"type": "function", "name": "look"}
    first = client.responses.create(model="gpt-5", input="Look", tools=tools, tool_choice=named)
    [call] = first.output
    assert (call.name, json.loads(call.arguments)) == ("look", {"at": "sky"})
    assert [each["function"]["name"] for each in other.requests[0]["tools"]] == ["look"]

    class Colour(pydantic.BaseModel):
        name: str

    other.script = lambda _: [chunk(reasoning_content="Hm."), *says('{"name": "blue"}')]
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "blue"}
    second = client.responses.parse(
        model="gpt-5", input=[result], previous_response_id=first.id, text_format=Colour
    )
    assert second.output_parsed == Colour(name="blue") and second.output[0].type == "reasoning"
    sent = other.requests[1]
    assert sent.keys() == {"model", "messages", "response_format", "stream", "stream_options"}
    assert sent["response_format"]["json_schema"]["name"] == "Colour"
    assert [m["role"] for m in sent["messages"]] == ["user", "assistant", "tool"]
    assert sent["messages"][1]["tool_calls"][0]["id"] == sent["messages"][2]["tool_call_id"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["chat/completions", "responses"])
@pytest.mark.parametrize(("theirs", "ours"), [(400, 400), (429, 429), (401, 502), (500, 502)])
def test_an_error_reaches_the_caller_and_the_key_does_not(
    server, other, path, stream, theirs, ours
):
    other.script = lambda _: (theirs, {"error": {"message": f"No, {KEY}.", "code": f"no_{KEY}"}})
    body = {"stream": stream} | (HELLO if "chat" in path else {"input": "Hello"})
    reply = httpx.post(f"{server.url}/v1/{path}", json=body)
    assert reply.status_code == ours and f"--chat-url failed: status {theirs}" in reply.text
    assert ("No, " in reply.text) == (theirs != 401)
    assert KEY not in reply.text + server.log


def test_a_response_is_truncated_until_the_other_server_takes_it(client, other):
    too_long = 400, {"error": {"message": "Too long.", "code": "context_length_exceeded"}}
    other.script = lambda body: too_long if len(body["messages"]) > 1 else says("Hi")
    turns = [user("One"), {"role": "assistant", "content": "Two"}, user("Three")]
    assert (
        client.responses.create(model="gpt-5", input=turns, truncation="auto").output_text == "Hi"
    )


def test_a_reply_that_breaks_off_is_an_error_and_no_short_answer(client, other):
    other.script = lambda _: [chunk(content="Half")]
    with pytest.raises(openai.InternalServerError, match="ended before the reply did"):
        client.chat.completions.create(**HELLO)
    with pytest.raises(openai.APIError, match="ended before the reply did"):
        list(client.chat.completions.create(**HELLO, stream=True))


@pytest.mark.parametrize("path", ["chat/completions", "responses"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_that_leaves_cancels_the_other_request(server, other, path, stream):
    other.script = lambda _: stalls_after("Well")
    body = {"stream": stream} | (HELLO if "chat" in path else {"input": "Hello"})
    if stream:
        with httpx.stream("POST", f"{server.url}/v1/{path}", json=body) as reply:
            next(reply.iter_lines())
    else:
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(f"{server.url}/v1/{path}", json=body, timeout=1)
    assert other.hung_up.wait(20)


def test_each_choice_ends_at_the_limit_that_the_other_server_ignores(client, other):
    pieces = [{"index": index, "delta": {"content": "a"}} for index in (0, 1) for _ in range(3)]
    other.script = lambda _: [{"choices": [piece]} for piece in pieces]
    choices = client.chat.completions.create(**HELLO, n=2, max_tokens=2).choices
    assert [(c.message.content, c.finish_reason) for c in choices] == [("aa", "length")] * 2


def test_a_response_tells_of_a_refusal_and_of_a_filter(client, other):
    other.script = lambda _: [chunk(refusal="I cannot."), chunk("content_filter")]
    response = client.responses.create(model="gpt-4o", input="Hi")
    assert response.output_text == "I cannot."
    assert response.incomplete_details.reason == "content_filter"


def test_an_error_within_the_stream_keeps_its_code(client, other):
    other.script = lambda _: [{"error": {"message": "Long.", "code": "context_length_exceeded"}}]
    with pytest.raises(openai.APIStatusError) as failure:
        client.chat.completions.create(**HELLO)
    assert failure.value.code == "context_length_exceeded"


def test_a_reply_with_nothing_to_say_has_audio_unless_it_calls_a_tool(client, other):
    aloud = HELLO | {"modalities": ["text", "audio"], "audio": {"voice": "ash", "format": "pcm16"}}
    other.script = lambda _: [chunk(content="\n\n"), *calls("look", {})]
    assert client.chat.completions.create(**aloud).choices[0].message.audio is None
    other.script = lambda _: says("")
    with client.chat.completions.stream(**aloud) as stream:
        assert stream.get_final_completion().choices[0].message.audio.id
