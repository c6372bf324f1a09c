import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.chat.parser import INTENTS, TAGS, ReplyFormat, ReplyParser
from antiphon.chat.replies import CallStarted

PLAIN = ReplyFormat()
TAGGED = ReplyFormat(markup=TAGS, functions={"f": "f", "g": "g"})
LABELLED = ReplyFormat(prefill="Intent:", markup=INTENTS, functions={"weather": "get_weather"})


def call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def read(form, pieces):
    """The reply as (kind, text) pairs, with neighbours of one kind joined."""
    reader = ReplyParser(form)
    events = [event for piece in pieces for event in reader.read(piece)]
    events += reader.read("", last=True)
    return [
        (
            kind.__name__.removesuffix("Delta"),
            "".join(e.name if kind is CallStarted else e.text for e in group),
        )
        for kind, group in itertools.groupby(events, type)
    ]


CASES = [
    (PLAIN, " Hello <think>", [("Text", " Hello <think>")]),
    (PLAIN, "<thin", [("Text", "<thin")]),
    (PLAIN, call("f", "{}"), [("Text", call("f", "{}"))]),
    (PLAIN, "<think>\nHm.\n</think>\n\nYes", [("Reasoning", "Hm."), ("Text", "Yes")]),
    (PLAIN, "<think>\n\n</think>\n\nYes", [("Text", "Yes")]),
    (PLAIN, "<think>cut off </thi", [("Reasoning", "cut off </thi")]),
    (ReplyFormat(prefill="<think>"), "Hm</think>Yes", [("Reasoning", "Hm"), ("Text", "Yes")]),
    (TAGGED, "1 <tool 2\n", [("Text", "1 <tool 2\n")]),
    (
        TAGGED,
        "<think>Hm</think>Wait.\n" + call("f", '{"a": "}</tool_call>"}') + "\n" + call("g", "{}"),
        [
            ("Reasoning", "Hm"),
            ("Text", "Wait."),
            ("CallStarted", "f"),
            ("Arguments", '{"a": "}</tool_call>"}'),
            ("CallStarted", "g"),
            ("Arguments", "{}"),
        ],
    ),
    (LABELLED, " joke\nKnock.\nIntent: weather\n", [("Text", "Knock.\nIntent: weather\n")]),
    (LABELLED, " weat", []),
    (
        LABELLED,
        ' weather\n{"city": "Rome"}\nIntent: weather\n{"ci',
        [
            ("CallStarted", "get_weather"),
            ("Arguments", '{"city": "Rome"}'),
            ("CallStarted", "get_weather"),
            ("Arguments", '{"ci'),
        ],
    ),
]


@pytest.mark.parametrize(("form", "text", "expected"), CASES)
def test_a_reply_comes_apart_the_same_whole_or_letter_by_letter(form, text, expected):
    assert read(form, [text]) == read(form, text) == expected


FRAGMENTS = ["<think>", "</think>", "\n", " ", "x", "<", "Intent:", " weather\n", call("f", "{}")]


@given(
    st.sampled_from([PLAIN, TAGGED, LABELLED]),
    st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join),
    st.integers(1, 9),
)
def test_where_any_text_is_cut_makes_no_difference(form, text, size):
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    assert read(form, pieces) == read(form, [text])


def test_only_a_reply_that_ends_by_itself_finishes_with_tool_calls():
    reader = ReplyParser(TAGGED)
    assert reader.finish_reason("stop") == "stop"
    reader.read(call("f", "{}"))
    assert [reader.finish_reason(r) for r in ("stop", "length")] == ["tool_calls", "length"]
