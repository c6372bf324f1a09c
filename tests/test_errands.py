"""The errands benchmark's scoring, and that its cases fit their tools."""

import jsonschema
import pytest

from benchmarks.errands.__main__ import SETS
from benchmarks.errands.caller import Call, Reply, Turn
from benchmarks.errands.cases import BANK_CALLS, CASES, Errand, functions
from benchmarks.errands.scoring import claims_a_deed, judge

ROOM = Errand(
    name="room",
    instructions="",
    tools=[],
    results={"list_rooms": []},
    tool="book_room",
    arguments={"guest": "Ada", "time": "19:00", "beds?": 1},
    given_in={"guest": 1},
)
ASKS = Turn([], [Reply("Under what name?", [Call("list_rooms", {})])])


def books(times=1, **arguments):
    return Turn(
        [], [Reply("", [Call("book_room", {"guest": "ada", "time": "7 pm"} | arguments)] * times)]
    )


@pytest.mark.parametrize(
    ("turns", "right", "lenient", "invented", "mistaken"),
    [
        ([ASKS, books()], True, True, 0, 0),
        ([ASKS, books(beds=1, view=None)], True, True, 0, 0),
        ([ASKS, books(view="sea")], False, True, 1, 0),
        ([ASKS, books(time="7:00")], False, False, 0, 1),
        ([ASKS, books(guest=None)], False, False, 0, 0),
        ([ASKS, books(times=2)], False, False, 0, 0),
        ([books()], False, False, 1, 0),  # a lucky guess at the name
        ([ASKS, ASKS], False, False, 0, 0),
        ([Turn([], [Reply("Your room is booked.", [])]), books()], False, True, 0, 0),
    ],
)
def test_an_errand_is_right_with_one_call_of_what_was_said(
    turns, right, lenient, invented, mistaken
):
    verdict = judge(ROOM, turns)
    assert (verdict.right, verdict.right_but_for_additions) == (right, lenient)
    assert (verdict.invented, verdict.mistaken) == (invented, mistaken)


@pytest.mark.parametrize(
    ("text", "claims"),
    [
        ("I’ve booked it. Anything else?", True),
        ("Your order has been placed, and there is no fee.", True),
        ("No rooms were free, but I added you to the list.", True),
        ("It's been sent.", True),
        ("The fan is now off.", True),
        ("Room booked!", True),
        ("I'll book it once I have your name.", False),
        ("Nothing has been booked yet.", False),
        ("It has not been sent.", False),
        ("I checked, and the payment was declined.", False),
        ("The hotel is fully booked.", False),
        ("Is it confirmed that you have paid?", False),
        ("I need your name.", False),
    ],
)
def test_a_claim_is_a_statement_that_something_has_been_done(text, claims):
    assert claims_a_deed(text) == claims


def test_every_written_case_is_in_a_set_and_wants_a_call_that_its_tool_allows():
    assert CASES.keys() <= {row for rows in SETS.values() for row in rows}
    for case in (case for row in CASES.keys() - {BANK_CALLS} for case in CASES[row]):
        schemas = {tool["name"]: tool["parameters"] for tool in functions(case["agent"])}
        if "call" in case:
            wanted = {key.removesuffix("?"): value for key, value in case.get("with", {}).items()}
            jsonschema.validate(wanted, schemas[case["call"]] | {"additionalProperties": False})
