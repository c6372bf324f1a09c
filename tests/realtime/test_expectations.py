"""What a session tells recognition to expect."""

import pytest

from antiphon.realtime.commands import Feed
from antiphon.realtime.vocabulary import MAX_PHRASES
from tests.realtime.script import Script


def listening(script):
    script.append()
    return script.commands(Feed)[-1].config


def phrases(parameters):
    script = Script()
    script.update(tools=[{"type": "function", "name": "act", "parameters": parameters}])
    return listening(script).phrases


def test_values_are_found_in_any_schema():
    side = {"anyOf": [{"const": "fries"}, {"oneOf": [{"enum": ["salad", None, 3]}]}]}
    schema = {
        "$defs": {"Side": side, "Self": {"$ref": "#/$defs/Self"}},
        "properties": {
            "enum": {"type": "array", "items": {"properties": {"const": {"enum": ["burger"]}}}},
            "side": {"$ref": "#/$defs/Side", "default": {"enum": ["unsaid"]}},
            "broken": {"enum": "text", "properties": [], "items": True},
        },
    }
    assert set(phrases(schema)) == {"burger", "fries", "salad"}


@pytest.mark.parametrize(
    ("value", "spoken"),
    [
        ("iced_mocha", ["iced mocha"]),
        ("SAVINGS", ["savings"]),
        ("livingRoom", ["living room"]),
        ("Crème brûlée", ["crème brûlée"]),
        ("twelve-ounce", ["ounce"]),
        ("large 14 inch", ["large", "inch"]),
        *((value, []) for value in ("42", "fifteen", "B", "XXL", "USD", "SKU-99812", "no")),
        *((value, []) for value in ("cafe1a2b-face-4c1d", "https://example.com/menu", "word " * 9)),
    ],
)
def test_values_are_taken_as_they_are_spoken(value, spoken):
    assert list(phrases({"enum": [value]})) == spoken


def test_a_huge_enumeration_crowds_out_no_other():
    letters = "abcdefghijklmnopqrstuvwxyz"
    many = [f"town{one}{other}" for one in letters for other in letters]
    found = phrases({"properties": {"town": {"enum": many}, "seat": {"enum": ["aisle", "window"]}}})
    assert len(found) == MAX_PHRASES and {"aisle", "window"} <= set(found)


def test_phrases_follow_updates_and_leave_the_client_s_keywords():
    script = Script()
    tool = {"type": "function", "name": "order", "parameters": {"enum": ["latte"]}}
    script.update(tools=[tool], audio={"input": {"transcription": {"keywords": ["Siobhan"]}}})
    assert ((config := listening(script)).phrases, config.hotwords) == (("latte",), "Siobhan")
    script.update(tools=[])
    assert ((config := listening(script)).phrases, config.hotwords) == ((), "Siobhan")
