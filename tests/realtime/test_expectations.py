"""What a session tells recognition to expect."""

import base64

import pytest

from antiphon.audio import pcm
from antiphon.realtime.commands import Feed
from antiphon.realtime.vocabulary import MAX_PHRASES
from tests import fakes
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


@pytest.fixture(scope="module")
def http():
    with fakes.client() as http:
        yield http


@pytest.fixture(autouse=True)
def vocabulary(monkeypatch):
    monkeypatch.setattr(fakes, "WORDS", ["zero", "two", "tree", "seven", "for", "dog", "is", "b"])


def asking(text):
    item = {"role": "assistant", "content": [{"type": "output_text", "text": text}]}
    return {"type": "conversation.item.create", "item": item}


def expect(answer, **fields):
    return {"type": "antiphon.expect", "answer": answer, **fields}


def turns(http, *steps, vad="server_vad", type="realtime"):
    """Send events and sounds. Returns each turn's text, and the seconds at which it has ended."""
    detection = vad and {"type": vad, "create_response": False}
    format = {"type": "audio/pcm", "rate": 16_000}
    audio = {"input": {"format": format, "transcription": {}, "turn_detection": detection}}
    with http.websocket_connect("/v1/realtime?intent=transcription") as socket:
        socket.send_json({"type": "session.update", "session": {"type": type, "audio": audio}})
        for step in steps:
            if isinstance(step, tuple):
                data = base64.b64encode(pcm.encode(fakes.tones(*step))).decode()
                step = {"type": "input_audio_buffer.append", "audio": data}
            socket.send_json(step)
        socket.send_json({"type": "antiphon.mark", "name": "end"})
        events = list(iter(lambda: (e := socket.receive_json()).get("name") or e, "end"))
    assert not [event for event in events if event["type"] == "error"]
    ends = [event["audio_end_ms"] / 1e3 for event in events if "audio_end_ms" in event]
    return [event["transcript"] for event in events if "transcript" in event], ends


SLOW = "seven", 1.4, "zero", 2.5, "zero", 0.8, "for", 1.4, "tree", 4.5  # it ends at 7.8 s


@pytest.mark.parametrize(("vad", "wait"), [("server_vad", 0.5), ("semantic_vad", 0.3)])
def test_a_slow_code_is_one_turn_that_ends_with_its_last_digit(http, vad, wait):
    texts, ends = turns(http, asking("What is your ZIP code?"), SLOW, vad=vad)
    assert (texts, ends) == (["70043"], [pytest.approx(7.8 + wait, abs=0.07)])


def test_a_code_may_follow_its_lead_in_after_a_pause(http):
    texts, _ = turns(http, asking("What is your account number?"), ("is", 1.2, "two zero", 2.5))
    assert texts == ["is 20"]


def test_another_answer_is_not_held_and_an_unfinished_code_not_for_ever(http):
    texts, ends = turns(http, asking("What is your ZIP code?"), ("dog", 1, "seven zero", 4))
    assert (texts, ends) == (["dog", "70"], pytest.approx([0.8, 5.0], abs=0.07))


@pytest.mark.parametrize("type", ["realtime", "transcription"])
def test_a_client_states_the_answer_for_one_turn(http, type):
    twice = "two for", 1, "two for", 1
    texts, _ = turns(http, expect("digits", length=2), twice, twice, type=type)
    assert texts == ["24", "two for", "two for", "two for"]


def test_a_turn_that_has_begun_keeps_its_expectation(http):
    texts, _ = turns(http, ("two for dog",), expect("spelling"), ("for", 1, "b for", 2.5))
    assert texts == ["two for dog for", "B4"]


def test_a_client_that_commits_gets_its_code_too(http):
    commit = {"type": "input_audio_buffer.commit"}
    assert turns(http, expect("digits"), SLOW, commit, vad=None)[0] == ["70043"]


def test_a_client_overrules_the_question_for_one_turn_or_takes_that_back(http):
    question, answer = asking("What is the two-digit code?"), ("two for", 1)
    assert turns(http, question, expect("any"), answer, answer)[0] == ["two for", "24"]
    assert turns(http, question, expect("any"), expect(None), answer)[0] == ["24"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({}, "answer"),
        ({"answer": "date"}, "answer"),
        ({"answer": "yes_no", "length": 2}, "length"),
        *(({"answer": "digits", "length": bad}, "length") for bad in (0, 33, "5", [4, True])),
    ],
)
def test_a_wrong_expectation_is_refused_and_changes_nothing(fields, param):
    script = Script()
    assert script.send("antiphon.expect", answer="digits", length=[4, 6]) == []
    [refusal] = script.send("antiphon.expect", **fields)
    assert refusal["error"]["param"].startswith(param)
    assert listening(script).expected.lengths == (4, 6)
