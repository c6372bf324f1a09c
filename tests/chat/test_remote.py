import asyncio
import contextlib
import dataclasses

import psutil
import pytest

from antiphon.chat.remote.client import RemoteChat
from antiphon.chat.replies import ArgumentsDelta, CallStarted, ReplyEnded, ReplyRequest, TextDelta
from antiphon.config.models import RemoteChatArgs
from antiphon.errors import RequestError, StartupError
from tests.chat.scripted_server import chunk, says, scripted_server, stalls_after
from tests.chat.support import tool
from tests.realtime.caller import eventually

HELLO = ReplyRequest(messages=[{"role": "user", "content": "Hello"}])


@pytest.fixture
def other():
    with scripted_server() as server:
        yield server


@pytest.fixture
async def remote(other):
    args = RemoteChatArgs(chat_url=f"{other.url}/", chat_url_key="sk-key", chat_url_model="large")
    async with contextlib.aclosing(RemoteChat(args)) as backend:
        yield backend


async def events_of(remote, request=HELLO):
    return [event async for event in remote.reply(request)]


async def test_text_and_usage_come_through(other, remote):
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": None}
    other.script = lambda _: [": alive\r\n\r\n", *says("Hi there"), {"choices": [], "usage": usage}]
    assert await events_of(remote) == [
        TextDelta("Hi"),
        TextDelta(" there"),
        ReplyEnded("stop", 9, 2),
    ]
    assert other.keys == ["Bearer sk-key"]
    assert other.requests[0]["model"] == "large"
    assert "tool_choice" not in other.requests[0]


async def test_only_a_thought_that_opens_a_reply_is_kept_from_its_text(other, remote):
    other.script = lambda _: says("<think>Hm. Let me see.</think>\n\nUse the <think> tag.")
    text = "".join(e.text for e in await events_of(remote) if isinstance(e, TextDelta))
    assert text == "Use the <think> tag."


async def test_text_may_hold_any_line_separator(other, remote):
    frame = 'data: {"choices":[{"delta":{"content":"a\u2028b\x85c"},"finish_reason":"stop"}]}\n\n'
    other.script = lambda _: [frame]
    assert (await events_of(remote))[0] == TextDelta("a\u2028b\x85c")


async def test_calls_whose_pieces_come_mixed_are_sorted_out(other, remote):
    def piece(index, id=None, **function):
        return chunk(tool_calls=[{"index": index, "id": id, "function": function}])

    other.script = lambda _: [
        piece(0, "a", name="f", arguments='{"x"'),
        piece(1, "b", name="g"),
        piece(0, arguments=":1}"),
        chunk("tool_calls"),
    ]
    assert (await events_of(remote))[:-1] == [
        CallStarted("a", "f"),
        ArgumentsDelta('{"x":1}'),
        CallStarted("b", "g"),
        ArgumentsDelta("{}"),
    ]


async def test_closing_a_reply_hangs_up(other, remote):
    other.script = lambda _: stalls_after("Well")
    async with contextlib.aclosing(remote.reply(HELLO)) as events:
        assert await anext(events) == TextDelta("Well")
    assert await asyncio.to_thread(other.hung_up.wait, 20)


async def test_a_reply_cancelled_at_any_step_leaves_no_connection(other, remote):
    def connections():
        ends = (each.raddr for each in psutil.Process().net_connections())
        return sum(end == other.server_address for end in ends)

    await events_of(remote)
    for steps in list(range(40)) * 3:
        reply = asyncio.create_task(events_of(remote))
        for _ in range(steps):
            await asyncio.sleep(0)
        reply.cancel()
        await asyncio.wait([reply])
    await eventually(lambda: connections() == 0, seconds=10)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((404, {"error": {"message": "no model for sk-key"}}), "status 404: no model for …"),
        ((401, {"error": "bad key sk-k**"}), "status 401; check --chat-url-key$"),
        ([chunk(content="Hi"), {"error": {"message": "out of memory"}}], "out of memory"),
        ([chunk(content="Hi")], "ended before the reply did"),
        (["data: <html>\n\n"], "not a chat completion"),
    ],
)
async def test_a_failure_names_its_cause_and_never_the_key(other, remote, reply, cause):
    other.script = lambda _: reply
    with pytest.raises(RequestError, match=cause):
        await events_of(remote)


async def test_room_shrinks_as_the_prompt_grows(remote):
    long = ReplyRequest(messages=[{"role": "user", "content": "word " * 9000}])
    assert await remote.remaining_tokens(long) < 0 < await remote.remaining_tokens(HELLO)


@pytest.mark.parametrize("options", [{"chat_url": "localhost:8001"}, {"chat_url_model": "large"}])
def test_flags_that_cannot_work_are_refused(options):
    with pytest.raises(StartupError, match="--chat-url"):
        RemoteChatArgs(**options)


async def test_a_server_that_ignores_the_limit_is_hung_up_on(other, remote):
    other.script = lambda _: says("one two three four five")
    *text, ended = await events_of(remote, dataclasses.replace(HELLO, max_tokens=2))
    assert (text, ended.finish_reason) == ([TextDelta("one"), TextDelta(" two")], "length")


async def test_a_server_is_shown_only_the_tools_that_may_be_called(other, remote):
    other.script, tools = lambda _: says("Hi"), [tool("look"), tool("book")]
    for choice in ("none", {"type": "function", "function": {"name": "book"}}):
        await events_of(remote, dataclasses.replace(HELLO, tools=tools, tool_choice=choice))
    none, named = other.requests
    assert "tools" not in none
    assert (named["tools"], named["tool_choice"]) == ([tool("book")], "required")
