import functools
import json
from typing import Literal

import httpx
import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests import support
from tests.chat.support import TAGGED_TEMPLATE, WEATHER, assistant, result, user

FRANCE = "What is the capital of France?"
TOOL = {"type": "function", **WEATHER["function"]}
ENDLESS = {"max_output_tokens": 4000, "extra_body": {"ignore_eos": True}}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


@pytest.fixture
def respond(client):
    create = client.responses.create
    return functools.partial(
        create, model="gpt-5", input=FRANCE, temperature=0, max_output_tokens=12
    )


@pytest.fixture
def chat(client):
    create = client.chat.completions.create
    return functools.partial(create, model="gpt-5", temperature=0, max_tokens=12)


def test_a_response_says_what_the_chat_route_says(respond, chat):
    response = respond(instructions="Be brief.", top_logprobs=2, metadata={"a": "b"})
    Response.model_validate(response.to_dict())
    expected = chat(messages=[{"role": "system", "content": "Be brief."}, user(FRANCE)])
    assert response.output_text == expected.choices[0].message.content
    assert response.usage.total_tokens == expected.usage.total_tokens
    scores = response.output[0].content[0].logprobs
    assert "".join(score.token for score in scores) == response.output_text
    assert (response.instructions, response.metadata) == ("Be brief.", {"a": "b"})


def test_a_stream_has_the_sdks_events_in_order(client):
    with client.responses.stream(
        model="gpt-5", input=FRANCE, max_output_tokens=3, temperature=0
    ) as stream:
        events = list(stream)
    types = [event.type.removeprefix("response.") for event in events]
    assert list(dict.fromkeys(types)) == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *("output_text.delta", "output_text.done", "content_part.done", "output_item.done"),
        "incomplete",
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    final = events[-1].response
    assert final.incomplete_details.reason == "max_output_tokens"
    assert "".join(e.delta for e in events if e.type.endswith("delta")) == final.output_text
    assert client.responses.retrieve(final.id).output_text == final.output_text


def test_a_call_is_answered_through_the_previous_response(respond, chat):
    question, forced = "What is the weather in Paris?", {"type": "function", "name": "get_weather"}
    options = {"input": question, "tools": [TOOL], "tool_choice": forced, "max_output_tokens": 40}
    events = [EVENT.validate_python(e.to_dict()) for e in respond(**options, stream=True)]
    [call] = events[-1].response.output
    assert (call.name, list(json.loads(call.arguments))) == ("get_weather", ["city"])
    assert "".join(e.delta for e in events if e.type.endswith("delta")) == call.arguments

    output = {"type": "function_call_output", "call_id": call.call_id, "output": "sunny"}
    chained = respond(previous_response_id=events[0].response.id, input=[output], tools=[TOOL])
    by_hand = respond(input=[user(question), call.to_dict(), output], tools=[TOOL])
    referred = respond(input=[user(question), {"id": call.id}, output], tools=[TOOL])
    messages = [
        user(question),
        assistant(get_weather=call.arguments),
        result("get_weather", "sunny"),
    ]
    expected = chat(messages=messages, tools=[WEATHER])
    for response in (chained, by_hand, referred):
        assert response.usage.input_tokens == expected.usage.prompt_tokens
        assert response.output_text == expected.choices[0].message.content


def test_structured_output_parses(client):
    class Capital(pydantic.BaseModel):
        city: Literal["Paris", "Rome"]

    response = client.responses.parse(model="gpt-5", input=FRANCE, text_format=Capital)
    assert response.status == "completed"
    assert isinstance(response.output_parsed, Capital)


def test_a_conversation_outlives_its_deleted_start_and_drops_its_instructions(client, respond):
    first = respond(instructions="Be brief.", max_output_tokens=2)
    second = respond(previous_response_id=first.id, input="And Spain?", max_output_tokens=2)
    client.responses.delete(first.id)
    third = respond(previous_response_id=second.id, input="Italy?", max_output_tokens=1)
    items = list(client.responses.input_items.list(third.id, order="asc", limit=2))
    said = [FRANCE, first.output_text, "And Spain?", second.output_text, "Italy?"]
    assert [item.content[0].text for item in items] == said
    for gone in (first, respond(store=False, max_output_tokens=1)):
        with pytest.raises(openai.NotFoundError, match="in memory"):
            client.responses.retrieve(gone.id)


def test_a_background_response_runs_on_and_can_be_streamed_again(client, respond):
    with respond(background=True, stream=True) as stream:
        created = next(stream)
    assert created.response.status == "queued"
    later = list(client.responses.retrieve(created.response.id, stream=True, starting_after=0))
    assert later[0].sequence_number == 1
    assert client.responses.retrieve(created.response.id).output_text == respond().output_text


def test_cancelling_deleting_or_hanging_up_frees_the_engine(server, client, respond):
    running = respond(background=True, **ENDLESS)
    with pytest.raises(openai.BadRequestError, match="still running"):
        respond(previous_response_id=running.id)
    assert client.responses.cancel(running.id).status == "cancelled"
    assert client.responses.cancel(running.id).status == "cancelled"
    client.responses.delete(respond(background=True, **ENDLESS).id)
    with respond(stream=True, **ENDLESS) as stream:
        next(event for event in stream if event.type.endswith("delta"))
    server.wait_until_idle()


def test_truncation_drops_the_oldest_exchanges(respond):
    overlong = [user("word " * 9000), {"role": "assistant", "content": "Yes."}, user(FRANCE)]
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        respond(input=overlong)
    assert "Paris" in respond(input=overlong, truncation="auto").output_text


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"input": None}, "input is required"),
        ({"tools": [{"type": "web_search"}]}, "'web_search' tools are not supported"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice"),
        ({"input": [user([{"type": "input_image", "image_url": "data:,"}])]}, "'input_image'"),
        ({"input": [{"type": "computer_call"}]}, "'computer_call' items"),
        ({"input": [{"type": "function_call_output", "call_id": "x", "output": ""}]}, "'x'"),
        ({"previous_response_id": "resp_0"}, "no response 'resp_0'"),
        ({"previous_input_messages": [{}]}, "Harmony"),
        ({"prompt_embeds": "AAAA"}, "prompt_embeds"),
        ({"background": True, "store": False}, "store"),
        ({"text": {"format": {"type": "json_schema"}}}, "needs a schema"),
        ({"temperature": -1, "stream": True}, "temperature"),
        ({"model": "other"}, "--model-alias"),
    ],
)
def test_a_bad_request_names_its_cause(server, body, cause):
    reply = httpx.post(f"{server.url}/v1/responses", json={"input": "Hi"} | body)
    assert reply.status_code in (400, 404)
    assert cause in reply.json()["error"]["message"]


@pytest.mark.slow
def test_reasoning_is_an_item_that_can_be_sent_back():
    flags = "--chat-model", support.CHAT_MODEL, "--chat-template", TAGGED_TEMPLATE
    with (
        support.serve(*support.NO_MODELS, *flags) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as sdk,
    ):
        respond = functools.partial(
            sdk.responses.create, model="o3", max_output_tokens=4, temperature=0
        )
        thinking = {"chat_template_kwargs": {"thinking": True}}
        response = respond(input=FRANCE, extra_body=thinking)
        [item] = response.output
        assert (item.type, item.content[0].type) == ("reasoning", "reasoning_text")
        assert response.usage.output_tokens_details.reasoning_tokens > 0
        assert respond(input=[user(FRANCE), item.to_dict(), user("Well?")]).output_text


def test_input_tokens_are_counted_as_a_response_counts_them(client):
    first = client.responses.create(model="gpt-4o", input="Hi", max_output_tokens=16)
    tools = [{"type": "function", "name": "get_time"}]
    body = {"model": "gpt-4o", "input": "Again", "previous_response_id": first.id, "tools": tools}
    counted = client.responses.input_tokens.count(**body).input_tokens
    assert counted == client.responses.create(**body, max_output_tokens=16).usage.input_tokens
