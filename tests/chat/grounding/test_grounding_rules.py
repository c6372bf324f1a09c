import datetime
import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.chat.conversation import Conversation
from antiphon.chat.grounding.arguments import Argument
from antiphon.chat.grounding.claims import claims_deed, spells_out_call
from antiphon.chat.grounding.mentions import Mentions
from antiphon.chat.grounding.times import with_times
from tests.chat.support import tool, user

SCALARS = st.none() | st.booleans() | st.integers() | st.text(min_size=1)
DATA = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
ITEM = {
    "type": "object",
    "properties": {"dish": {"type": "string"}, "count": {"type": "integer", "default": 1}},
    "required": ["dish", "count"],
}
MEAL = {
    "type": "object",
    "$defs": {"item": ITEM},
    "properties": {
        "items": {"type": "array", "items": {"$ref": "#/$defs/item"}},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "kind": {"const": "meal"},
        "side": {"$ref": "#/$defs/item"},
    },
    "required": ["items", "note", "kind"],
}


def parsed(data, schema):
    reply = b"x " + json.dumps(data, ensure_ascii=False).encode()
    return reply, Argument.parse(reply, range(2, len(reply)), schema)


@given(st.dictionaries(st.text(), DATA, max_size=4))
def test_each_value_knows_its_place(data):
    reply, tree = parsed(data, {})
    assert tree.data == data
    for value in tree.values():
        written = json.dumps(value.data, ensure_ascii=False)
        bare = written[1:-1] if isinstance(value.data, str) else written
        assert reply[value.span.start : value.span.stop].decode() == bare


@pytest.mark.parametrize(
    ("said", "items", "missing"),
    [
        (["soup", 3], [{"dish": "soup", "count": 3}], []),
        (["soup", "pie"], [{"dish": "soup", "count": 1}, {"dish": "pie", "count": 1}], []),
        ([3], [{"dish": "soup", "count": 3}], ["dish"]),
        ([], [{"dish": "soup", "count": 3}, {"dish": "pie", "count": 2}], ["items"]),
    ],
)
def test_pruning_leaves_a_valid_call_and_names_what_is_missing(said, items, missing):
    drafted = [{"dish": "soup", "count": 3}, {"dish": "pie", "count": 2}]
    side = {"dish": "rice", "count": 5}
    _, tree = parsed({"items": drafted, "note": "hot", "kind": "meal", "side": side}, MEAL)
    pruned = tree.prune({v for v in tree.values() if v.data in said}, lacking := [])
    assert (pruned, lacking) == ({"items": items, "note": None, "kind": "meal"}, missing)
    jsonschema.validate(pruned, MEAL)


def test_a_schema_that_refers_to_itself_is_read_once():
    _, tree = parsed({"a": 1}, {"anyOf": [{"$ref": "#"}, {"$ref": "#"}], "required": ["a"]})
    assert tree.prune(set(), missing := []) == {"a": 1} and missing == ["a"]


@pytest.mark.parametrize(
    ("text", "value", "is_there"),
    [
        ("a 12-ounce one", "twelve ounce", True),
        ("a doubleshot", "double shot", True),
        ("in the Living Room", "living_room", True),
        ("it is 715-139-0787", "7151390787", True),
        ("$250, please", 250.0, True),
        ("with an olive", "olives", True),
        ("北京的天气怎么样", "北京", True),
        ("steam it", "tea", False),
        ("it is 250", 25, False),
        ("true enough", True, False),
    ],
)
def test_a_mention_is_of_whole_words_however_they_are_written(text, value, is_there):
    assert Mentions([text]).has(value) == is_there


@pytest.mark.parametrize(
    ("text", "is_claim"),
    [
        ("I\u2019ve gone ahead and booked it.", True),
        ("Your payment of $13.50 has been successfully sent.", True),
        ("Okay. Timer set for ten minutes.", True),
        ("You're all set!", True),
        ("Sure, I'll transfer that now.", True),
        ("Ordering a latte.", True),
        ("Your taxi is on its way.", True),
        ("Your order number is 12345.", True),
        ("The lights are now off.", True),
        ("It has not been booked.", False),
        ("Once your order has been placed, you can pay.", False),
        ("I can book that. Shall I?", False),
        ("Have you ordered before?", False),
        ("I'll need your name.", False),
        ("It was completed in 1937.", False),
        ("It is set in Paris.", False),
        ("Starting a business is hard.", False),
        ("Let me start by saying hello.", False),
        ("The bridge was completed in 1937.", False),
        ("Your card is blocked.", False),  # as a result says
    ],
)
def test_claims(text, is_claim):
    assert claims_deed(text, '{"card": "blocked"}') == is_claim


@pytest.mark.parametrize(
    ("text", "is_call"),
    [("Hang up.", True), ("I will call hang_up.", True), ("Please do not hang up.", False)],
)
def test_a_call_may_be_spelled_out(text, is_call):
    assert spells_out_call(text, ["hang_up"]) == is_call


def test_dates_and_times_are_worked_out_only_for_tools_that_take_them():
    def texts(messages, **fields):
        conversation = Conversation(messages=messages, tools=[tool("f", **fields)])
        return [each.text for each in with_times(conversation, datetime.date(2031, 2, 28)).messages]

    words = "A quarter to one, half past 6 or twenty five past two?"
    week, question = texts([user(words)], start_date="string", time="string")
    assert "Tomorrow is Saturday 2031-03-01" in week
    assert question == "12:45, 6:30 or twenty five past two?"
    clock = {"type": "string", "description": "HH:MM"}
    for said, read in {
        "At 5 p.m., no wait, 5:30.": "At 5:30 p.m. (17:30).",
        "12 AM. Sorry, I mean 12 PM": "12 PM (12:00)",
        "At 7 PM, no, make it 6 people": "At 7 PM (19:00), no, make it 6 people",
    }.items():
        assert texts([user(said)], time=clock) == [read]
    assert texts([user(words)], update="string") == [words]
    dated = [{"role": "system", "content": "It is 3 May 2030."}, user("Hi")]
    assert texts(dated, date="string") == ["It is 3 May 2030.", "Hi"]


@pytest.mark.parametrize("form", [{"minItems": 2}, {"prefixItems": [{}, {}]}])
def test_an_array_that_cannot_lose_an_item_is_asked_for(form):
    _, tree = parsed({"place": [1, 2]}, {"properties": {"place": form}})
    pruned = tree.prune({v for v in tree.values() if v.data == 2}, missing := [])
    assert (pruned, missing) == ({"place": [1, 2]}, ["place"])


def test_a_null_default_does_not_stand_in_for_a_string():
    schema = {"properties": {"a": {"type": "string", "default": None}}, "required": ["a"]}
    _, tree = parsed({"a": "x"}, schema)
    assert tree.prune(set(), missing := []) == {"a": "x"} and missing == ["a"]


@pytest.mark.parametrize(
    "text", ["Nothing has been booked.", "No bill has been paid.", "Well done!"]
)
def test_a_denial_or_praise_is_no_claim(text):
    assert not claims_deed(text, "")


def test_a_part_of_a_result_s_word_reports_no_deed():
    assert claims_deed("No problem, it has been paid.", '{"status": "unpaid"}')
