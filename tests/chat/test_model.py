"""Replies for voice sessions, from the default model: the smallest that can choose a tool."""

import contextlib
import json

import pytest

from antiphon.chat.args import ChatArgs
from antiphon.chat.model import ChatModel
from antiphon.chat.replies import ArgumentsDelta, CallStarted, ReplyRequest, TextDelta
from antiphon.engine.args import EngineArgs
from antiphon.engine.client import Engine
from antiphon.engine.text_worker import MODEL, TextWorker
from antiphon.errors import RequestError
from tests.chat.support import WEATHER, assistant, result, user


@pytest.fixture(scope="module")
def model():
    args = EngineArgs(max_model_len=512)
    with contextlib.closing(Engine(args, {MODEL: TextWorker})) as engine:
        yield ChatModel(engine, args, ChatArgs())


async def reply(model, *messages):
    request = ReplyRequest(messages=messages, tools=[WEATHER], max_tokens=32)
    return [event async for event in model.reply(request)]


def joined(events, kind):
    return "".join(event.text for event in events if isinstance(event, kind))


async def test_a_tool_is_called_unprompted_and_its_result_is_told(model):
    question = user("What's the weather in Paris?")
    first = started, *_, ended = await reply(model, question)
    arguments = joined(first, ArgumentsDelta)
    assert (started.name, json.loads(arguments)) == ("get_weather", {"city": "Paris"})
    assert ended.finish_reason == "tool_calls"

    told = result("get_weather", '{"temperature": 18, "sky": "cloudy"}')
    second = await reply(model, question, assistant(get_weather=arguments), told)
    assert "18" in joined(second, TextDelta)
    assert second[-1].cached_tokens > ended.prompt_tokens - 16


@pytest.mark.parametrize("remark", ["Hello, how are you?", "What is the capital of France?"])
async def test_small_talk_calls_no_tool(model, remark):
    events = await reply(model, user(remark))
    assert joined(events, TextDelta) and "Intent" not in joined(events, TextDelta)
    assert not any(isinstance(event, CallStarted) for event in events)


async def test_room_is_what_the_prompt_leaves_of_the_context(model):
    request = ReplyRequest(messages=[user("Hi")], max_tokens=1)
    ended = [event async for event in model.reply(request)][-1]
    assert await model.room(request) == 512 - ended.prompt_tokens
    assert await model.room(ReplyRequest(messages=[user("word " * 600)])) < 0


@pytest.mark.parametrize(
    ("message", "cause"), [({"role": "narrator"}, "role"), (user("\ud800"), "(?i)unicode")]
)
async def test_a_bad_message_is_a_request_error(model, message, cause):
    with pytest.raises(RequestError, match=cause):
        await reply(model, message)
