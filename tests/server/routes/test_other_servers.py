"""The ways in which the servers at --chat-url differ, through routes and sessions."""

import asyncio
import contextlib
import hashlib
import json
import threading
import time

import httpx
import jinja2
import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests import fakes, support
from tests.chat.scripted_server import chunk, says, scripted_server, stalls_after
from tests.chat.support import assistant, result, user
from tests.chat.test_real_templates import CONVERSATIONS, source_of, system
from tests.realtime.wire import message
from tests.server.test_access import bearer

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
HELLO = {"messages": [user("Hello")]}
KEY = "sk-remote-0123456789"
SIGNED = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}


@pytest.fixture
def other():
    with scripted_server() as server:
        yield server


@pytest.fixture
def http(other):
    with fakes.client(chat_url=other.url, chat_url_key=KEY, api_key=["a", "b"]) as client:
        client.headers.update(bearer("a"))
        yield client


def behave(other, script):
    """A real server treats a probe like any other request."""
    other.script = other.probe_script = script


def until_done(socket, **response):
    socket.send_json({"type": "response.create", "response": response})
    while (event := socket.receive_json())["type"] != "response.done":
        assert event["type"] != "error", event
    assert event["response"]["status"] == "completed", event["response"]["status_details"]
    return event["response"]["output"]


def spoken(http, *items, **response):
    """What a session says to these items."""
    with http.websocket_connect("/v1/realtime?model=gpt-realtime") as socket:
        [item] = until_done(socket, input=list(items), **response)
    return item["content"][0]["transcript"]


def content(reply):
    assert reply.is_success, reply.text
    return reply.json()["choices"][0]["message"]["content"]


def templated(name, status, prompts):
    def script(body):
        try:
            [prompt], _ = render_jinja_template(
                [body["messages"]], chat_template=source_of(name), add_generation_prompt=True
            )
        except jinja2.TemplateError as error:
            return status, {"error": {"message": str(error)}}
        prompts.append(prompt)
        return says("the fox")

    return script


@pytest.mark.parametrize(("name", "status"), [("qwen3_5_think", 400), ("gemma3", 500)])
def test_a_strict_template_gets_every_word_of_any_order_of_speakers(http, other, name, status):
    behave(other, templated(name, status, prompts := []))
    for case, messages in CONVERSATIONS.items():
        if "tool_calls" in str(messages):  # Gemma has no tools
            continue
        words = [each["content"] for each in messages if each["content"]]
        items = [message(each["content"], each["role"]) for each in messages]
        assert spoken(http, *items) == "the fox"
        assert sorted(words, key=prompts[-1].index) == words, case
        assert content(http.post(CHAT, json={"messages": messages})) == "the fox"
    notes = [{"role": "developer", "content": text} for text in ("w1", "w2")]
    assert http.post(RESPONSES, json={"instructions": "w0", "input": notes}).is_success
    assert all(word in prompts[-1] for word in ("w0", "w1", "w2"))


def test_a_caller_s_own_order_reaches_a_server_that_takes_it(http, other):
    messages = CONVERSATIONS["a note in mid-call"]
    http.post(CHAT, json={"messages": messages})
    assert [body["messages"] for body in other.requests] == [messages]


def test_a_session_s_request_never_ends_with_the_assistant_which_servers_would_continue(
    http, other
):
    other.script = lambda _: says("the fox")
    spoken(http, message("Hi"), message("Hello", "assistant"))
    assert [each["role"] for each in other.requests[-1]["messages"]][-2:] == ["assistant", "user"]


def refusing(is_refused, status=400):
    """Its errors name no field."""
    return lambda body: (status, {"error": "Bad request"}) if is_refused(body) else says("the fox")


@pytest.mark.parametrize("status", [400, 422, 500])
@pytest.mark.parametrize(
    ("efforts", "fields", "expected"),
    [
        (["none", "low"], ["chat_template_kwargs", "cache_salt"], "none"),
        (["none", "low"], [], "none"),
        (["minimal", "low"], [], "minimal"),
        (["low"], ["cache_salt"], "low"),
        ([], ["chat_template_kwargs"], None),
        ([], [], None),
    ],
)
def test_a_server_is_sent_the_least_effort_and_the_salt_as_far_as_it_takes_them(
    http, other, status, efforts, fields, expected
):
    unknown = {"chat_template_kwargs", "cache_salt"} - {*fields}

    def is_refused(body):
        return unknown & body.keys() or body.get("reasoning_effort") not in (None, *efforts)

    behave(other, refusing(is_refused, status))
    assert spoken(http, message("Hi")) == "the fox"
    probes = len(other.probes)
    assert spoken(http, message("Hi")) == "the fox"
    assert len(other.probes) == probes and not any(map(is_refused, other.requests))
    assert other.requests[-1].get("reasoning_effort") == expected
    assert {*fields} <= other.requests[-1].keys()


def test_an_effort_that_the_caller_chose_is_sent_or_refused_and_never_replaced(http, other):
    behave(other, refusing(lambda body: body.get("reasoning_effort") == "xhigh"))
    spoken(http, message("Hi"), reasoning={"effort": "high"})
    assert other.requests[-1]["reasoning_effort"] == "high"
    assert "chat_template_kwargs" not in other.requests[-1]
    assert http.post(CHAT, json=HELLO | {"reasoning_effort": "xhigh"}).status_code == 400
    assert content(http.post(CHAT, json=HELLO)) and "reasoning_effort" not in other.requests[-1]


def test_an_added_field_that_only_some_requests_may_have_is_left_out_of_the_others(http, other):
    refusal = 400, {"error": {"message": "No tools with that.", "param": "reasoning_effort"}}
    other.script = lambda b: refusal if {"tools", "reasoning_effort"} <= b.keys() else says("fox")
    assert spoken(http, message("Hi"), tools=[{"type": "function", "name": "look"}]) == "fox"
    spoken(http, message("Hi"))
    assert other.requests[-1]["reasoning_effort"] == "none"


@pytest.mark.parametrize("status", [400, 429, 500, 503])
def test_a_server_that_fails_for_a_while_is_not_thought_to_refuse_the_fields(http, other, status):
    behave(other, refusing(lambda _: True, status))
    assert not http.post(CHAT, json=HELLO).is_success
    behave(other, refusing(lambda _: False))
    spoken(http, message("Hi"))
    assert other.requests[-1]["reasoning_effort"] == "none" and other.requests[-1]["cache_salt"]


def test_each_tenant_has_a_salt_that_tells_nothing_of_its_key(http, other):
    def salt(key, path=CHAT, **more):
        body = HELLO if path == CHAT else {"input": "Hello"}
        http.post(path, json=body | more, headers=bearer(key)).raise_for_status()
        return other.requests[-1]["cache_salt"]

    ours = salt("a")
    others = [salt("b"), salt("b", cache_salt=ours), salt("a", cache_salt="x")]
    assert len({ours, *others, salt("b", cache_salt="x"), hashlib.sha256(b"a").hexdigest()}) == 6
    other.script = lambda _: says("the fox")
    spoken(http, message("Hi"))
    assert other.requests[-1]["cache_salt"] == salt("a", RESPONSES) == ours


def test_a_caller_s_own_salt_is_never_dropped(http, other):
    refusal = 400, {"error": "Unknown field: cache_salt"}
    behave(other, lambda body: refusal if "cache_salt" in body else says("Hi"))
    assert content(http.post(CHAT, json=HELLO)) == "Hi"
    assert "cache_salt" in http.post(CHAT, json=HELLO | {"cache_salt": "x"}).text


def test_a_thought_with_only_its_closing_tag_is_not_spoken_even_in_the_first_reply(http, other):
    pieces = ["lazy", " dog\n</th", "ink>\n\n", "the", " fox"]
    behave(other, lambda _: [*(chunk(content=piece) for piece in pieces), chunk("stop")])
    assert spoken(http, message("Hi")) == "the fox"
    aloud = {"modalities": ["text", "audio"], "audio": {"format": "wav"}}
    reply = http.post(CHAT, json=HELLO | aloud).json()["choices"][0]["message"]
    assert (reply["audio"]["transcript"], reply["reasoning"]) == ("the fox", "lazy dog")

    assert content(http.post(CHAT, json=HELLO | {"max_tokens": 1})) == ""
    other.script = lambda _: says("quick fox")  # this time without a thought
    assert spoken(http, message("Hi")) == "quick fox"
    as_json = {"max_tokens": 1, "response_format": {"type": "json_object"}}
    assert content(http.post(CHAT, json=HELLO | as_json)) == "quick"


def test_a_server_that_thinks_only_when_allowed_is_not_waited_for_otherwise(http, other):
    def thinks(body):
        return body.get("reasoning_effort") != "none"

    other.probe_script = lambda body: says("Hm.</think>OK" if thinks(body) else "OK")
    other.script = lambda body: says("Hm.</think>Hi") if thinks(body) else stalls_after("Well")
    assert content(http.post(CHAT, json=HELLO)) == "Hi"
    with http.websocket_connect("/v1/realtime?model=gpt-realtime") as socket:
        socket.send_json({"type": "response.create", "response": {"output_modalities": ["text"]}})
        while "delta" not in (event := socket.receive_json()):
            assert event["type"] not in ("error", "response.done"), event
        assert event["delta"] == "Well"


def test_unknown_fields_within_messages_go_there_and_come_back(http, other):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}} | SIGNED
    part = {"type": "text", "text": "Rules", "cache_control": {"type": "ephemeral"}}
    details = [{"type": "reasoning.text", "text": "Hm."}, {"type": "reasoning.encrypted"}]
    called = assistant("") | {"tool_calls": [call], "reasoning_details": details}
    messages = [system([part]), user("Hi"), called, result("c", "Done")]
    other.script = lambda _: [
        *(chunk(reasoning_details=[detail]) for detail in details),
        chunk(tool_calls=[{"index": 0, "id": "c", "function": call["function"]}]),
        chunk("tool_calls", tool_calls=[{"index": 0} | SIGNED]),
    ]
    # The openai package adds these to a message that it has put together.
    noted = call | {"index": 0, "function": call["function"] | {"parsed_arguments": {"a": 1}}}
    as_dumped = called | {"tool_calls": [noted], "annotations": [], "parsed": {"a": 1}}
    reply = http.post(CHAT, json={"messages": [*messages[:2], as_dumped, messages[3]]}).json()
    assert other.requests[-1]["messages"] == messages
    assert reply["choices"][0]["message"] == called | {"content": None}


def signing(body):
    """Signs a call as Gemini does, and refuses one that comes back without its signature."""
    made = [call for each in body["messages"] for call in each.get("tool_calls", ())]
    if not all(SIGNED.items() <= call.items() for call in made):
        return 400, [{"error": {"message": "Function call is missing a thought_signature."}}]
    call = {"id": "c", "function": {"name": "look", "arguments": "{}"}} | SIGNED
    return says("the fox") if made else [chunk("stop", tool_calls=[call])]


OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "Done"}


@pytest.mark.parametrize("between", [[], [message("One moment.", "assistant")]])
def test_a_session_gives_a_call_s_signature_back(http, other, between):
    other.script = signing
    with http.websocket_connect("/v1/realtime?model=gpt-realtime") as socket:
        until_done(socket, tools=[{"type": "function", "name": "look"}])
        for item in (*between, OUTPUT):
            socket.send_json({"type": "conversation.item.create", "item": item})
        assert until_done(socket)[0]["content"][0]["transcript"] == "the fox"


def test_a_signature_that_a_client_drops_is_put_back_for_its_tenant_alone(http, other):
    other.script = signing
    http.post(CHAT, json=HELLO)
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    again = {"messages": [user("Hello"), assistant() | {"tool_calls": [call]}, result("c", "Done")]}
    assert content(http.post(CHAT, json=again)) == "the fox"
    refusal = http.post(CHAT, json=again, headers=bearer("b")).json()["error"]["message"]
    assert refusal.endswith("status 400: Function call is missing a thought_signature.")


def test_a_response_s_items_carry_a_signature_to_another_replica(http, other):
    other.script = signing
    output = http.post(RESPONSES, json={"input": "Hello"}).json()["output"]
    with fakes.client(chat_url=other.url) as replica:
        assert replica.post(RESPONSES, json={"input": [user("Hi"), *output, OUTPUT]}).is_success


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [402, 403, 429, 503])
def test_a_refusal_keeps_its_status_its_cause_and_its_time_to_wait(http, other, status, stream):
    error = {"error": {"message": "Flagged, for sk-re***6789.", "code": status}}
    behave(other, lambda _: (status, error, {"retry-after": 37}))
    for _ in ("in a probe", "in the request"):
        reply = http.post(CHAT, json=HELLO | {"stream": stream})
        assert (reply.status_code, reply.headers["retry-after"]) == (status, "37")
        assert "Flagged" in reply.text and "--chat-url-key" not in reply.text
        assert "6789" not in reply.text
        other.probe_script = lambda _: says("OK")
    other.script = lambda _: [error]
    assert http.post(CHAT, json=HELLO | {"stream": stream}).status_code == status


def test_clients_are_told_not_to_repeat_a_request_that_failed_for_the_key(http, other):
    behave(other, lambda _: (401, {}))
    assert http.post(CHAT, json=HELLO).headers["x-should-retry"] == "false"


def test_a_connection_outlasts_a_pause_and_is_replaced_if_it_was_closed_meanwhile(http, other):
    other.keeps_alive = True
    http.post(CHAT, json=HELLO)
    time.sleep(2.2)
    replies = iter([None, says("Again")])
    other.script = lambda _: next(replies)
    assert content(http.post(CHAT, json=HELLO)) == "Again"
    assert other.ports[0] == other.ports[1] != other.ports[2]
    other.script = lambda _: None
    assert http.post(CHAT, json=HELLO).status_code == 502


async def test_the_end_of_a_drain_is_a_503_or_an_error_frame(other):
    silence = threading.Event()
    other.script = lambda body: (
        stalls_after("Well") if body.get("top_k") else silence.wait() and None
    )
    flags = (*support.NO_MODELS, "--chat-url", other.url, "--drain-seconds", 0.5)
    with support.serve(*flags) as server, contextlib.ExitStack() as stack:
        stack.callback(silence.set)
        async with httpx.AsyncClient(base_url=server.url, timeout=60) as http:
            begun = {"top_k": 1, "stream": True}
            replies = asyncio.gather(
                http.post(CHAT, json=HELLO | begun),
                http.post(RESPONSES, json={"input": "Hi"} | begun),
                http.post(CHAT, json=HELLO | {"top_k": 1}),
                http.post(CHAT, json=HELLO | {"stream": True}),
            )
            while len(other.requests) < 4:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            server.process.terminate()
            chat, response, *unbegun = await replies
        *_, error, done = chat.text.split("data: ")
        assert json.loads(error)["error"]["code"] == "server_shutting_down" and "DONE" in done
        assert json.loads(response.text.split("data: ")[-1])["type"] == "response.failed"
        assert [reply.status_code for reply in unbegun] == [503, 503]
        assert server.process.wait(30) == 0 and "Traceback" not in server.log
