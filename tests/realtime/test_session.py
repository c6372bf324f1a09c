"""The choice of dialect, vLLM's dialect, and frames that make no sense."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon.asr.live import events as live
from antiphon.realtime.commands import Commit, Feed
from tests.realtime.script import Script, words
from tests.realtime.wire import validated

APPEND, COMMIT = "input_audio_buffer.append", "input_audio_buffer.commit"


@pytest.fixture
def vllm():
    script = Script(hinted=False, max_buffered_bytes=10_000)
    assert script.send("session.update", model="ears") == []
    return script


def test_the_greeting_suits_both_dialects():
    greeting = validated(Script(hinted=False).greeting)
    assert greeting["id"] == greeting["session"]["id"]
    assert greeting["created"] == 7
    assert greeting["session"]["audio"]["input"]["format"] == {"type": "audio/pcm", "rate": 24000}


@pytest.mark.parametrize(
    ("hinted", "event", "is_openai"),
    [
        (False, {"type": "session.update", "session": {}, "model": "ears"}, True),
        (True, {"type": "session.update", "model": "ears"}, False),
        (True, {"type": COMMIT, "final": False}, False),
        (True, {"type": COMMIT}, True),
        (False, {"type": COMMIT}, False),
        (False, {"type": "input_audio_buffer.clear"}, True),
        (False, {"type": "response.cancel"}, True),
    ],
)
def test_the_first_telling_event_decides_the_dialect(hinted, event, is_openai):
    script = Script(hinted=hinted, strict=False)
    script.frame(json.dumps(event))
    script.send("session.update", **({"model": "ears"} if is_openai else {"session": {}}))
    [refusal] = script.send("nonsense")
    assert isinstance(refusal["error"], dict if is_openai else str)


def test_audio_before_the_dialect_is_known_is_read_in_the_format_that_follows():
    script = Script(hinted=False)
    script.append(0.1)
    assert script.commands(Feed) == []
    script.update(audio={"input": {"format": {"type": "audio/pcmu"}}})
    [feed] = script.commands(Feed)
    assert (len(feed.audio), feed.format) == (4800, (8000, "pcmu"))


def test_audio_before_the_dialect_is_known_is_bounded():
    script = Script(hinted=False, max_buffered_bytes=5000)
    assert script.append(0.1) == []
    assert "session.update" in script.append(0.1)[0]["error"]


def test_a_run_hears_the_audio_queued_before_it(vllm):
    vllm.append(0.1)
    assert vllm.commands(Feed) == []
    vllm.send(COMMIT, final=True)
    feed, commit = vllm.commands(Feed, Commit)
    assert (len(feed.audio), feed.format.rate, feed.config.revise) == (4800, 16000, False)
    assert commit == Commit()


def test_vllm_s_dialect_heeds_the_delay(vllm):
    vllm.send("session.update", model="whisper-1", delay="high")
    vllm.append(0.1)
    vllm.send(COMMIT)
    assert [feed.config.stable_after for feed in vllm.commands(Feed)] == [2.5]


def test_a_full_queue_starts_the_run_rather_than_lose_audio(vllm):
    assert [vllm.append(0.1) for _ in range(4)] == [[]] * 4
    assert sum(len(feed.audio) for feed in vllm.commands(Feed)) == 4 * 4800


def test_runs_never_overlap_on_the_wire(vllm):
    events = vllm.hear(
        live.Committed(0, 0.0, 2.0),
        live.Partial(1, words("two"), ()),
        live.Committed(1, 2.0, 3.0),
        live.NothingToCommit(),
        live.Partial(0, words("one"), ()),
        live.Final(0, words("one"), "en"),
        live.Failed(1, "broken"),
    )
    assert [e.get("delta") or e.get("text", e.get("code")) for e in events] == [
        *("one", "one", "two", "processing_error", "")
    ]
    assert events[1]["usage"] == {"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 101}


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        ("{", "invalid_json"),
        ("[]", "invalid_json"),
        ("[" * 10_000, "invalid_json"),
        (b"\0\1", "invalid_json"),
        ('{"type": "dance"}', "unknown_event"),
        ('{"type": "session.update"}', "invalid_event"),
        ('{"type": "session.update", "model": "unknown"}', "model_not_found"),
        (json.dumps({"type": COMMIT}), "model_not_validated"),
        (json.dumps({"type": APPEND, "audio": "@@@@"}), "invalid_audio"),
        (json.dumps({"type": APPEND, "audio": ""}), "invalid_audio"),
    ],
)
def test_errors_on_a_bare_url_have_vllms_codes(frame, code):
    [refusal] = Script(hinted=False).frame(frame)
    assert (refusal["type"], refusal["code"], type(refusal["error"])) == ("error", code, str)


FIELDS = """type session audio input output format rate turn_detection transcription language item
    item_id previous_item_id role content text response response_id tools name parameters metadata
    audio_end_ms tool_choice voice output_modalities conversation event_id call_id id include
    """.split()  # noqa: SIM905
WORDS = ["message", "user", "input_audio", "semantic_vad", "function", "none", "root", "text", ""]
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 10**30, 0.5, base64.b64encode(b"abc").decode(), *WORDS]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=4)
    ),
    max_leaves=10,
)
TYPES = [APPEND, COMMIT, "session.update", "response.create", "response.cancel"]
TYPES += [f"conversation.item.{verb}" for verb in ("create", "retrieve", "delete", "truncate")]


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(TYPES), VALUES), max_size=5))
def test_no_event_breaks_a_session(events):
    script = Script()
    script.update()
    for type, value in events:
        fields = dict.fromkeys(
            ["session", "item", "response", "audio", "item_id", "event_id"], value
        )
        for event in script.send(type, **fields):
            assert event["type"] != "error" or event["error"]["type"] == "invalid_request_error"
    assert script.update()["type"] == "realtime"
