"""The templates that each family ships, from trl's copies, on the small model's tokenizer."""

import importlib.metadata
import re

import pytest

from antiphon import SamplingParams
from antiphon.chat.conversation import Conversation
from antiphon.chat.parser import INTENTS, TAGS
from antiphon.chat.template import Template
from tests.chat.support import WEATHER, assistant, result, user

TAGGED = ["qwen2_5", "qwen3", "qwen3_instruct_2507", "qwen3_thinking_2507"]
LABELLED = ["smollm2", "qwen2", "llama3", "llama3_1", "llama3_2"]
LABELLED += ["mistral", "mistral_v2", "mistral_v3", "mistral_medium_3_5"]


def system(text):
    return {"role": "system", "content": text}


# Every message has a numbered word, and they are in order.
CALL = [user("w1"), assistant(get_weather='{"city": "w2"}'), result("get_weather", "w3")]
CONVERSATIONS = {
    "the agent greets first": [system("w1"), assistant("w2"), user("w3")],
    "the agent is to greet": [system("w1")],
    "a note in mid-call": [system("w1"), user("w2"), assistant("w3"), system("w4"), user("w5")],
    "a note comes last": [user("w1"), assistant("w2"), user("w3"), system("w4")],
    "speech after a result": [*CALL, user("w4")],
    "a result is told": [*CALL, assistant("w4"), assistant("w5"), user("w6")],
    "a reply was cut to nothing": [user("w1"), assistant(""), user("w2"), user("w3")],
}


def source_of(name):
    trl = importlib.metadata.distribution("trl")
    return trl.locate_file(f"trl/chat_templates/{name}.jinja").read_text()


@pytest.mark.parametrize("name", TAGGED + LABELLED)
def test_speakers_in_any_order_reach_the_model_whole_and_in_order(marked_frontend, name):
    template = Template(marked_frontend.tokenizer, source_of(name))
    for case, messages in CONVERSATIONS.items():
        for tools in ([], [WEATHER]):
            text, form = template.render(Conversation(messages=messages, tools=tools))
            assert re.findall(r"\bw\d", text) == re.findall(r"\bw\d", str(messages)), case
            assert not tools or form.markup is (TAGS if name in TAGGED else INTENTS)


@pytest.mark.parametrize("name", TAGGED + LABELLED)
def test_an_ordinary_chat_is_rendered_as_transformers_renders_it(marked_frontend, name):
    messages, source = [user("a"), assistant("b"), user("c")], source_of(name)
    expected = marked_frontend.tokenizer.pretrained.apply_chat_template(
        messages, chat_template=source, tokenize=False, add_generation_prompt=True
    )
    template = Template(marked_frontend.tokenizer, source)
    assert template.render(Conversation(messages=messages))[0] == expected


@pytest.mark.parametrize("name", ["qwen3", "qwen3_thinking_2507"])
@pytest.mark.parametrize(("effort", "thinks"), [(None, True), ("low", True), ("none", False)])
def test_qwen3_thinks_unless_the_effort_is_none(marked_frontend, name, effort, thinks):
    template = Template(marked_frontend.tokenizer, source_of(name))
    conversation = Conversation(messages=[user("Hi")], reasoning_effort=effort)
    chat = marked_frontend.render(conversation, SamplingParams(), template)
    assert chat.form.may_think == thinks
    assert chat.prompt.text.endswith("<think>\n\n</think>\n\n") != thinks
