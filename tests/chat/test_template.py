import pytest

from antiphon.chat.conversation import Conversation
from antiphon.chat.parser import TAGS
from antiphon.chat.template import Template
from antiphon.errors import RequestError, StartupError
from tests.chat.support import TAGGED_TEMPLATE, WEATHER, assistant, result, tool, user

ALTERNATING = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}[{{ m.content }}]{% endfor %}"
)
HISTORY = [
    {"role": "developer", "content": "Be brief."},
    user("Hello"),
    assistant("Hi."),
    user("Weather and time in Zürich?"),
    assistant(get_weather='{"city":"Zürich"}', get_time=""),
    result("get_weather", "rain"),
    result("get_time", "noon"),
    assistant("Rain at noon."),
]


def render(template, messages, **fields):
    return template.render(Conversation(messages=messages, **fields))


def test_a_plain_chat_is_rendered_as_transformers_renders_it(frontend):
    messages = [{"role": "system", "content": "Be brief."}, user("a\nb")]
    expected = frontend.tokenizer.pretrained.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True
    )
    parts = [{"type": "text", "text": "a"}, {"type": "input_text", "text": "b"}]
    assert render(frontend.template, [HISTORY[0], user(parts)])[0] == expected


@pytest.mark.parametrize("source", [None, TAGGED_TEMPLATE, ALTERNATING])
def test_each_turn_starts_with_the_text_of_the_turn_before(frontend, source):
    template = Template(frontend.tokenizer, source)
    tools = [WEATHER, tool("get_time")]
    whole, _ = render(template, [*HISTORY, user("Thanks")], tools=tools, tool_choice="none")
    for length in (2, 4, 7):
        text, form = render(template, HISTORY[:length], tools=tools)
        assert whole.startswith(text.removesuffix(form.prefill))
    assert all(part in whole for part in ('{"city": "Zürich"}', "rain", "noon", "Be brief."))


def test_a_template_that_writes_calls_in_tags_is_given_the_tools(frontend):
    text, form = render(Template(frontend.tokenizer, TAGGED_TEMPLATE), HISTORY, tools=[WEATHER])
    assert form.markup == TAGS
    assert '{"type": "function", "function": {"name": "get_weather", "description"' in text


def test_a_label_calls_only_the_one_tool_that_it_fits(frontend):
    tools = [tool(name) for name in ("getCurrentWeather", "get_light", "set_light", "get_reply")]
    _, form = render(frontend.template, [user("Hi")], tools=tools)
    assert form.functions["weather"] == "getCurrentWeather"
    assert not {"light", "reply"} & form.functions.keys()


def test_a_final_message_can_be_continued(frontend):
    messages = [user("Count"), assistant("One, two,")]
    assert render(frontend.template, messages, continue_final_message=True)[0].endswith("two,")


def test_a_template_s_own_refusal_reaches_the_caller(frontend):
    curt = "{% if 'b' in messages[-1].content %}{{ raise_exception('no b, please') }}{% endif %}"
    with pytest.raises(RequestError, match="no b, please"):
        render(Template(frontend.tokenizer, curt), [user("a"), user("b")])


def test_template_variables_cannot_replace_the_template(frontend):
    with pytest.raises(RequestError, match="cannot set chat_template"):
        render(frontend.template, [user("a")], chat_template_kwargs={"chat_template": "{{ 1 }}"})


def test_a_template_file_saved_on_windows_reads_as_a_clean_one(frontend, tmp_path):
    path = tmp_path / "chat.jinja"
    path.write_bytes(b"\xef\xbb\xbf" + TAGGED_TEMPLATE.replace("\n", "\r\n").encode())
    texts = [render(Template(frontend.tokenizer, s), HISTORY) for s in (str(path), TAGGED_TEMPLATE)]
    assert texts[0] == texts[1]


@pytest.mark.parametrize(("source", "cause"), [("no.jinja", "No such file"), ("{% if", "used")])
def test_a_bad_template_is_refused_at_the_start(frontend, source, cause):
    with pytest.raises(StartupError, match=cause):
        Template(frontend.tokenizer, source)


def test_calls_are_written_for_a_template_that_only_asks_for_tags(marked_frontend):
    source = (
        "{{ tools }} Call in <tool_call> tags."
        "{% for m in messages %}[{{ m.role }}: {{ m.content }}]{% endfor %}"
    )
    template = Template(marked_frontend.tokenizer, source)
    history = [user("Hi"), assistant(get_weather='{"city": "</tool_call>"}'), result("x", "rain")]
    text, form = render(template, history, tools=[WEATHER])
    assert form.markup == TAGS and text.count("</tool_call>") == 1
    assert marked_frontend.tokenizer.unescape(text).endswith(
        '[assistant: <tool_call>\n{"name": "get_weather", "arguments": {"city": "</tool_call>"}}\n'
        "</tool_call>][tool: <tool_response>\nrain\n</tool_response>]"
    )
