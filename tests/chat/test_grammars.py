import functools

import llguidance
import pytest

from antiphon import SamplingParams
from antiphon.chat.conversation import Conversation
from antiphon.chat.template import Template
from antiphon.errors import RequestError
from tests.chat.support import TAGGED_TEMPLATE, WEATHER, assistant, result, tool, user

ROME = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Rome"}}\n</tool_call>'
THOUGHT = "<think>\nHm.\n</think>\n\n"


@functools.cache
def guidance(tokenizer):
    pretrained = tokenizer.pretrained
    serialised = pretrained.backend_tokenizer.to_str()
    return llguidance.LLTokenizer(serialised, eos_token=pretrained.eos_token_id, slices=[])


def allowing(frontend, template=None, answer=None, messages=None, proposed="", **fields):
    """A test of whether a whole reply fits the grammar that the engine would be given."""
    conversation = Conversation(messages=messages or [user("Hi")], **fields)
    template = template and Template(frontend.tokenizer, template)
    chat = frontend.render(
        conversation, SamplingParams(structured_outputs=answer), template, proposed
    )
    [command] = frontend.prepare("id", chat.prompt, chat.params).commands

    def allows(reply):
        tokenizer = frontend.tokenizer
        matcher = llguidance.LLMatcher(guidance(tokenizer), command.sampling.grammar, log_level=0)
        return matcher.consume_tokens(tokenizer.encode(reply)) and matcher.is_accepting()

    return allows


@pytest.fixture(params=["frontend", "marked_frontend"])
def tagged(request):
    """Tags are one token each in some vocabularies, and are spelt out in others."""
    frontend = request.getfixturevalue(request.param)
    return lambda **fields: allowing(frontend, TAGGED_TEMPLATE, **fields)


def test_auto_allows_text_and_calls_that_fit(tagged):
    allows = tagged(tools=[WEATHER])
    assert all(map(allows, ["1 < 2", ROME, f"Wait.\n{ROME}\n{ROME}", THOUGHT + ROME]))
    wrong = [ROME.replace(a, b) for a, b in [('"Rome"', "1"), ("get", "set"), ("city", "town")]]
    assert not any(map(allows, [*wrong, "<tool_call> no", ROME.replace('"}', '", "x": 1}')]))


def test_required_allows_nothing_but_calls_after_reasoning(tagged):
    allows = tagged(tools=[WEATHER], tool_choice="required", parallel_tool_calls=False)
    assert allows(ROME) and allows(THOUGHT + ROME)
    assert not any(map(allows, ["Hello", f"Wait.\n{ROME}", f"{ROME}\n{ROME}"]))


def test_none_allows_no_call(tagged):
    allows = tagged(tools=[WEATHER], tool_choice="none")
    assert allows("Hello") and not allows(ROME)


def test_an_answer_s_form_applies_after_reasoning_and_beside_calls(tagged):
    allows = tagged(tools=[WEATHER], answer={"regex": "[0-9]+"})
    assert all(map(allows, ["12", THOUGHT + "12", ROME])) and not allows("twelve")


def test_reasoning_that_the_prompt_opened_must_close(tagged):
    allows = tagged(answer={"choice": ["yes"]}, chat_template_kwargs={"thinking": True})
    assert allows("Hm.\n</think>\n\nyes") and not allows("yes")


def test_a_tool_s_label_is_followed_by_its_arguments_and_any_other_by_words(frontend):
    allows = allowing(frontend, tools=[WEATHER])
    call = ' weather\n{"city": "Rome"}'
    assert all(map(allows, [call, f"{call}\nIntent:{call}", " weatherman\nHi", " joke\nHa"]))
    assert not any(map(allows, [" weather\nSunny", ' joke\n{"city": "Rome"}', "Hello"]))


def test_a_history_s_calls_cannot_be_copied_once_their_tools_are_gone(frontend):
    earlier = assistant(**{"get_weather": "{}", 'odd "náme"\n': "{"})
    messages = [user("Rain?"), earlier, result("get_weather", "no"), user("And in Rome?")]
    allows = allowing(frontend, messages=messages)
    assert allows(" reply\nIt is dry.") and not allows(' weather\n{"city": "Rome"}')


PARIS, OSLO = (f' weather\n{{"city": "{city}"}}' for city in ("Paris", "Oslo"))


def after_paris(*results):
    call = assistant(get_weather='{"city":"paris"}')
    return [user("Rain?"), *(m for told in results for m in (call, result("get_weather", told)))]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_an_answered_tool_is_called_again_only_with_new_arguments(frontend, choice):
    fields = {"tools": [WEATHER, tool("finish")], "tool_choice": choice}
    messages = after_paris('{"sky": "clear", "error": null}')
    allows = allowing(frontend, messages=messages, proposed=f"{PARIS}\nIntent:{OSLO}", **fields)
    assert allows(OSLO) and allows(" finish\n{}") and not allows(PARIS)
    allows = allowing(frontend, messages=messages, proposed=PARIS, **fields)
    assert allows(" finish\n{}") and not allows(OSLO) and not allows(PARIS)
    assert allowing(frontend, messages=[*messages, user("And now?")], **fields)(PARIS)


def test_a_call_that_is_required_of_the_only_tool_is_still_made(frontend):
    fields = {"tools": [WEATHER], "tool_choice": "required"}
    assert allowing(frontend, messages=after_paris("dry"), **fields)(OSLO)


@pytest.mark.parametrize(
    "told",
    ["TimeoutError: 5 s", '{"ok": false, "error": "busy"}', "No.\n\nFix the errors and try again."],
)
def test_a_call_that_failed_is_tried_up_to_three_times(frontend, told):
    again = PARIS.lower()
    assert allowing(frontend, tools=[WEATHER], messages=after_paris(told, told))(again)
    assert not allowing(frontend, tools=[WEATHER], messages=after_paris(told, told, told))(again)
    assert not allowing(frontend, tools=[WEATHER], messages=after_paris(told, "dry"))(again)


@pytest.mark.parametrize(
    "told",
    [
        "Order placed. If it has not arrived in an hour, try again.",
        "Error: card declined. Do not try again.",
        "Error reports were sent.",
        '{"sent": "Error: please try again", "failed": 0}',
    ],
)
def test_a_result_that_only_speaks_of_failure_is_not_tried_again(frontend, told):
    assert not allowing(frontend, tools=[WEATHER], messages=after_paris(told))(PARIS.lower())


def test_a_look_around_is_skipped_wherever_it_stands(frontend):
    odd = tool("odd", enum={"type": "string", "pattern": "^(?!a)"})
    odd["function"]["parameters"]["patternProperties"] = {"^(?!enum)": {"type": "integer"}}
    assert allowing(frontend, tools=[odd])(' odd\n{"enum": "b", "x": 1}')


@pytest.mark.parametrize("pattern", [r"^(?!\.)(?!.*\.\.)[a-z.]+@[a-z]+$", r"^[^]+$", r"(a)\1"])
def test_a_pattern_that_cannot_be_enforced_is_skipped_or_blamed_on_its_tool(frontend, pattern):
    mail = tool("mail", to={"type": "string", "pattern": pattern})
    tools = [WEATHER, tool("dial", pattern={"type": "string", "pattern": "^[0-9]+$"}), mail]
    allows = allowing(frontend, tools=tools)
    assert allows(' mail\n{"to": "a@b"}') and not allows(' mail\n{"to": 1}')
    assert allows(' dial\n{"pattern": "1"}') and not allows(' dial\n{"pattern": "one"}')
    mail["function"]["strict"] = True
    with pytest.raises(RequestError, match="schema of the tool mail"):
        allowing(frontend, tools=tools)


def test_only_a_strict_tool_is_refused_for_a_keyword_that_cannot_be_enforced(frontend):
    tagging = tool("tag", names={"type": "array", "uniqueItems": True})
    assert allowing(frontend, tools=[tagging])(' tag\n{"names": [1]}')
    tagging["function"]["strict"] = True
    with pytest.raises(RequestError, match="uniqueItems"):
        allowing(frontend, tools=[tagging])


CHAIN = "start: r0\n" + "".join(f"r{n}: r{n + 1}\n" for n in range(12_000)) + 'r12000: "a"'
SPAN = {"begin": "<sum=a>", "schema": {"type": "integer"}, "end": "</sum>"}


@pytest.mark.parametrize(
    ("answer", "good", "bad"),
    [
        ({"json": '{"type": "array", "maxItems": 2}'}, "[1, 2]", "[1, 2, 3]"),
        ({"json_object": True}, '{"a": null}', "[]"),
        ({"regex": "a/b+"}, "a/bb", "ab"),
        ({"choice": ['"sí"', "😀\n", "no", "none"]}, "😀\n", "non"),
        ({"grammar": 'root ::= "a" [0-9]+'}, "a12", "a"),
        ({"grammar": 'start: "(" start ")" | "x"'}, "((x))", "((x)"),
        (
            {"structural_tag": {"triggers": ["<sum"], "structures": [SPAN]}},
            "So <sum=a>3</sum> it is",
            "So <sum=a>x</sum>",
        ),
    ],
)
def test_each_kind_of_structured_output_holds(frontend, answer, good, bad):
    allows = allowing(frontend, answer=answer)
    assert allows(good) and not allows(bad)


@pytest.mark.timeout(60, method="thread")  # a signal cannot interrupt llguidance
def test_a_billion_forced_letters_are_taken_a_token_at_a_time(frontend):
    params = SamplingParams(structured_outputs={"regex": "[xy]((a{1000}){1000}){1000}"})
    [command] = frontend.prepare("id", "Hi", params).commands
    matcher = llguidance.LLMatcher(guidance(frontend.tokenizer), command.sampling.grammar)
    assert matcher.consume_tokens(frontend.tokenizer.encode("x"))
    assert any(matcher.compute_bitmask())


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"json": "{"}, "not valid JSON"),
        ({"json": "[]"}, "must be a JSON object"),
        ({"json": {"type": "colour"}}, "colour"),
        ({"json": {"$ref": "#/nowhere"}}, "nowhere"),
        ({"regex": "(a"}, "unclosed group"),
        ({"regex": "a" * 300_000}, "300000 characters"),
        (
            {"grammar": "start: <|im_start|> <[9]> | /" + "a?" * 60_000 + "/"},
            "more than 1 s|too large",
        ),
        ({"grammar": CHAIN}, "nested too deeply"),
        ({"grammar": "start: missing"}, "missing"),
        ({"grammar": "root ::= ("}, "cannot be used"),
        ({"grammar": '{"grammars": [{"lark_grammar": 1}]}'}, "cannot be used"),
        ({"structural_tag": {"structures": [SPAN]}}, "triggers"),
    ],
)
def test_a_bad_grammar_is_refused_with_its_cause(frontend, answer, cause):
    with pytest.raises(RequestError, match=cause):
        allowing(frontend, answer=answer)
