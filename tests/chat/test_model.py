"""Replies for voice sessions, from the default model: the smallest that can choose a tool."""

import asyncio
import contextlib
import dataclasses
import json
import threading

import pytest

from antiphon.chat.grammars import compile_grammar
from antiphon.chat.model import ChatModel
from antiphon.chat.params import StructuredOutputsParams
from antiphon.chat.replies import ArgumentsDelta, CallStarted, ReplyRequest, TextDelta
from antiphon.config.engine import EngineArgs
from antiphon.config.models import ChatArgs
from antiphon.engine.client import Engine, new_id
from antiphon.engine.messages import Generate, Sampling, Urgency
from antiphon.engine.text_worker import MODEL, TextWorker
from antiphon.errors import RequestError
from antiphon.server.routes.chat.request import ChatRequest
from tests.chat.support import WEATHER, assistant, result, user
from tests.chat.test_real_templates import source_of


@pytest.fixture(scope="module")
def model():
    args = EngineArgs(max_model_len=512)
    with contextlib.closing(Engine(args, {MODEL: TextWorker})) as engine:
        yield ChatModel(engine, MODEL, args, ChatArgs())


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


async def test_a_second_city_is_asked_for_and_the_first_is_not_asked_for_twice(model):
    paris = assistant(get_weather='{"city": "Paris"}'), result("get_weather", "sunny, 21 C")
    both = await reply(model, user("Weather in Paris and Rome?"), *paris)
    assert json.loads(joined(both, ArgumentsDelta)) == {"city": "Rome"}
    one = await reply(model, user("What is the weather in Paris?"), *paris)
    assert "21" in joined(one, TextDelta) and not joined(one, ArgumentsDelta)


async def test_a_spoken_reply_does_not_wait_for_other_callers_threads(model):
    release, loop = threading.Event(), asyncio.get_running_loop()
    busy = [loop.run_in_executor(None, release.wait) for _ in range(40)]
    request = ReplyRequest(messages=[user("Hi")], max_tokens=2, urgency=Urgency.FINAL)
    try:
        async with asyncio.timeout(60):
            assert await model.remaining_tokens(request) > 0
            assert joined([event async for event in model.reply(request)], TextDelta)
    finally:
        release.set()
        await asyncio.gather(*busy)


async def test_a_session_s_model_thinks_only_if_it_is_told_to(model):
    chat = ChatArgs(chat_template=source_of("qwen3_thinking_2507"))
    thinker = ChatModel(model._engine, MODEL, EngineArgs(), chat)
    request = ReplyRequest(messages=[user("Hi")], max_tokens=2)
    assert joined([event async for event in thinker.reply(request)], TextDelta)
    request = dataclasses.replace(request, reasoning_effort="low")
    assert not joined([event async for event in thinker.reply(request)], TextDelta)


@pytest.mark.parametrize("remark", ["Hello, how are you?", "What is the capital of France?"])
async def test_small_talk_calls_no_tool(model, remark):
    events = await reply(model, user(remark))
    assert joined(events, TextDelta) and "Intent" not in joined(events, TextDelta)
    assert not any(isinstance(event, CallStarted) for event in events)


async def test_a_field_is_filled_as_its_description_says(model):
    schema = {"properties": {"a": {"type": "string", "description": "The city"}}, "required": ["a"]}
    form = {"type": "json_schema", "json_schema": {"schema": schema | {"type": "object"}}}
    body = ChatRequest(messages=[user("Bob is 41 and lives in Oslo.")], response_format=form)
    chat = await model.render(body, body.params({"temperature": 0}), Urgency.CHAT)
    output = await model.complete(await model.prepare("id", chat, Urgency.CHAT))
    assert json.loads(output.outputs[0].text)["a"] == "Oslo"


async def test_room_is_what_the_prompt_leaves_of_the_context(model):
    request = ReplyRequest(messages=[user("Hi")], max_tokens=1)
    ended = [event async for event in model.reply(request)][-1]
    assert await model.remaining_tokens(request) == 512 - ended.prompt_tokens
    assert await model.remaining_tokens(ReplyRequest(messages=[user("word " * 600)])) < 0


@pytest.mark.parametrize(
    ("message", "cause"), [({"role": "narrator"}, "role"), (user("\ud800"), "(?i)unicode")]
)
async def test_a_bad_message_is_a_request_error(model, message, cause):
    with pytest.raises(RequestError, match=cause):
        await reply(model, message)


async def test_an_earlier_output_is_scored_alone_and_its_grammar_goes_on(model):
    async def run(prompt, given, **sampling):
        fields = {"prompt": prompt, "given_output": given, "sampling": Sampling(**sampling)}
        command = Generate(id=new_id(), model=MODEL, stream=False, **fields)
        [output] = [each async for each in model._engine.generate(command)]
        return output

    tokenizer = model.frontend.tokenizer
    prompt = tokenizer.encode("The river runs past the mill. " * 6 + "Cold water")
    whole = await run(prompt, 0, max_tokens=1, prompt_logprobs=1)
    tail = await run(prompt, 5, max_tokens=1, prompt_logprobs=1)
    assert tail.prompt_scores == whole.prompt_scores[-5:] and tail.cached_tokens >= 32

    grammar = compile_grammar(StructuredOutputsParams(choice=[" water pump", "ice"]), tokenizer)
    rest = await run(prompt, 1, max_tokens=8, grammar=grammar)
    assert tokenizer.decode(rest.tokens).startswith(" pump")
