"""What keys and a caller's voice do to a call's session, without a line."""

from types import SimpleNamespace

import pytest

from antiphon.asr.live import events as live
from antiphon.config.server import SessionArgs
from antiphon.realtime.calls import line
from antiphon.realtime.commands import DTMF, Feed, Outputs, PcmFormat, Reply, Spoken
from antiphon.realtime.dialects.openai.call import CallDialect
from antiphon.realtime.dialects.openai.setup import Setup
from antiphon.realtime.session import Session
from tests.realtime.script import FakeCapabilities, Script
from tests.realtime.wire import only

LINE, SECOND = PcmFormat(8000), 16_000


def call(**turn_detection):
    script, capabilities, out = Script(), FakeCapabilities(), Outputs()
    capabilities.track = LINE
    turns = {"turn_detection": {"type": "server_vad", **turn_detection}}
    setup = Setup.initial(capabilities, {"audio": {"input": turns}})
    script.session = Session(out, [], CallDialect(out, "s", setup, SessionArgs(), LINE, int, True))
    return script


def test_a_reply_pauses_for_a_voice_and_loses_nothing_if_that_was_a_false_alarm():
    script, sound = call(), bytes(range(250)) * 64
    script.user_says(0, "Count.")
    script.advance(Spoken("One.", sound, 1.0, 0.1))
    script.frame(bytes(320))
    assert script.commands(Feed)[-1].config.turns.reports_overlap
    output = script.session.dialect.output
    script.hear(live.ReplyOverlap(True))
    played = b"".join(output.take(320) for _ in range(50))
    assert len(played) == SECOND // 10
    script.hear(live.ReplyOverlap(False))
    assert played + output.take(SECOND) == sound


def test_keys_in_a_row_are_one_turn_which_a_noise_between_them_does_not_end():
    script = call()
    script.send(DTMF, event="1")
    script.frame(bytes(SECOND))
    assert not only(script.user_says(0, "Hm."), "response.created")
    script.send(DTMF, event="*")
    assert not script.frame(bytes(SECOND * 3 // 2))
    assert only(script.frame(bytes(SECOND)), "response.created")
    assert script.prompt[-1][1].endswith("(Keypad: 1*)")


def test_keys_follow_the_settings_for_turns():
    script = call(create_response=False, interrupt_response=False)
    script.send("response.create")
    script.advance(Spoken("One.", bytes(SECOND), 1.0, 0.1))
    script.frame(bytes(320))
    assert not script.commands(Feed)[-1].config.turns.reports_overlap
    events = script.send(DTMF, event="#")
    assert only(events, "conversation.item.done") and not only(events, "response.done")
    assert script.session.dialect.output.take(320) and not script.commands(Reply)


@pytest.mark.parametrize("now", [0.999, 1.0, 1.015])
def test_a_tick_that_comes_early_is_not_repeated(monkeypatch, now):
    monkeypatch.setattr(line, "time", SimpleNamespace(monotonic=lambda: now))
    assert line.next_tick(0.02) == pytest.approx(1.02)


@pytest.mark.parametrize("key", ["", "12", "x", 1, None])
def test_what_is_no_key_is_refused(key):
    [event] = call().send(DTMF, event=key)
    assert event["error"]["param"] == "event"
