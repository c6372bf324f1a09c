"""Grounding on the real engine, with the small default model and its intent labels."""

import contextlib
import json

import openai
import pytest
from starlette.testclient import TestClient

from antiphon import create_app
from antiphon.chat.conversation import Conversation
from antiphon.chat.frontend import Frontend
from antiphon.config.engine import DEFAULT_CHAT_MODEL, LARGE_CHAT_MODEL, EngineArgs
from antiphon.config.models import ChatArgs
from antiphon.errors import NotOnHub
from antiphon.models.files import hub
from antiphon.runtime import defaults, specs
from tests.chat.support import tool, user

WEATHER = tool(
    "get_weather", "Get the weather.", city="string", unit={"enum": ["kelvin", "rankine"]}
)
WEATHER["function"]["parameters"]["required"] = ["city"]
PAY = tool("pay", "Pay a bill.", amount="integer")
PARIS = {"model": "gpt-4o", "messages": [user("What is the weather in Paris?")], "tools": [WEATHER]}


@pytest.fixture(scope="module")
def sdk():
    """A default server on a host that can run the large model, but cannot get it."""
    fetch = specs.fetch_chat

    def only_small(args):
        if args.model == LARGE_CHAT_MODEL:
            raise NotOnHub("it is not here")
        return fetch(args)

    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(specs, "fetch_chat", only_small)
        patch.setattr(specs, "cached_tokenizer", lambda _: None)
        patch.setattr(specs, "can_run", lambda *_: True)
        patch.setattr(defaults, "usable_memory", lambda: 2**36)
        app = create_app(speech_model="none", voice="none", max_model_wait_seconds=600)
        http = stack.enter_context(TestClient(app, base_url="http://localhost"))
        yield openai.OpenAI(base_url="http://localhost/v1", api_key="unused", http_client=http)


def test_the_small_model_stands_in_unless_the_large_one_is_named(sdk):
    hello = {"messages": [user("Hi")], "max_tokens": 1}
    assert sdk.chat.completions.create(model="gpt-4o", **hello).model == DEFAULT_CHAT_MODEL
    with pytest.raises(openai.InternalServerError, match="it is not here"):
        sdk.with_options(max_retries=0).chat.completions.create(model=LARGE_CHAT_MODEL, **hello)


def test_each_choice_has_the_mended_call_and_the_logprobs_of_its_tokens(sdk):
    reply = sdk.chat.completions.create(
        **PARIS,
        tool_choice="required",
        parallel_tool_calls=False,
        n=2,
        logprobs=True,
        top_logprobs=2,
    )
    for choice in reply.choices:
        [call] = choice.message.tool_calls
        assert json.loads(call.function.arguments) == {"city": "Paris"}
        assert choice.finish_reason == "tool_calls"
        assert "".join(each.token for each in choice.logprobs.content).endswith('{"city": "Paris"}')
        assert {len(each.top_logprobs) for each in choice.logprobs.content} == {2}
    assert reply.usage.completion_tokens == 2 * len(choice.logprobs.content)


def test_a_response_invents_no_amount(sdk):
    function = {"type": "function", **PAY["function"]}
    fields = {"model": "gpt-4o", "tools": [function], "max_output_tokens": 24}
    reply = sdk.responses.create(input="I would like to pay a bill.", **fields)
    assert [item.type for item in reply.output] == ["message"] and reply.output_text
    [call] = sdk.responses.create(input="Pay a bill of 135.", **fields).output
    assert json.loads(call.arguments) == {"amount": 135}


def test_a_chat_that_is_rendered_for_elsewhere_keeps_its_own_schema(sdk):
    rendered = sdk.post("/chat/completions/render", body=PARIS, cast_to=object)
    grammar = json.loads(rendered["sampling_params"]["structured_outputs"]["grammar"])
    assert grammar["grammars"][1]["json_schema"]["required"] == ["city"]


@pytest.mark.parametrize(
    ("flag", "advice", "in_sessions", "in_chat"),
    [
        ("auto", {}, True, True),
        ("auto", None, True, False),
        ("on", None, True, True),
        ("off", {}, False, False),
    ],
)
def test_the_flag_and_who_chose_the_model_decide(flag, advice, in_sessions, in_chat):
    folder = hub.fetch(DEFAULT_CHAT_MODEL, weights=False)
    facts = {"max_model_len": 64, "vocab_size": 49_152, "eos_tokens": [2]}
    facts |= {"folder": folder, "tokenizer_folder": folder}
    frontend = Frontend(facts, EngineArgs(advised_sampling=advice), ChatArgs(grounding=flag))
    chat = Conversation(**PARIS)
    assert (frontend.grounds(chat, live=True), frontend.grounds(chat)) == (in_sessions, in_chat)
