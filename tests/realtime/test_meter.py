"""What a session's audio is entitled to, by a clock that the test winds."""

from types import SimpleNamespace

import pytest

from antiphon.asr.live.events import Final, StreamConfig
from antiphon.config.server import ServingArgs
from antiphon.engine.messages import Load
from antiphon.realtime import meter
from antiphon.realtime.commands import Feed, PcmFormat
from antiphon.runtime import metrics
from antiphon.runtime.accounts import Account
from antiphon.runtime.admission import Admission
from antiphon.runtime.streams import LiveStreams


class Caller:
    def __init__(self):
        self.now = 0.0
        engine = SimpleNamespace(load=Load({}, 0), alive=True)
        self.admission = Admission(
            ServingArgs(), engine, LiveStreams(0.05), max_sessions=99, rows=1
        )
        recognizer = SimpleNamespace(passes_made=lambda _: 0)
        self.runtime = SimpleNamespace(
            admission=self.admission, engine=engine, recognizer=lambda: recognizer
        )
        self.runtime.account = Account("")
        self.meter = meter.Meter(self.runtime)

    def send(self, seconds, *, speed=1.0):
        """Whether each second is heard as urgent."""
        urgent = []
        for _ in range(seconds):
            self.now += 1 / speed
            feed = Feed(bytes(8000), PcmFormat(8000, "pcmu"), StreamConfig())
            urgent.append(self.meter.admit(feed).config.urgent)
        return urgent


@pytest.fixture
def caller(monkeypatch):
    caller = Caller()
    monkeypatch.setattr(meter, "time", SimpleNamespace(monotonic=lambda: caller.now))
    return caller


def test_a_speaker_stays_urgent_with_a_fast_clock_and_after_a_stall(caller):
    assert all(caller.send(3600, speed=1.1))
    caller.now += 25
    assert all(caller.send(25, speed=1000) + caller.send(60))


def test_a_recording_gives_way_and_speech_after_it_is_soon_urgent_again(caller):
    assert caller.send(3600, speed=1000) == [True] * 30 + [False] * 3570
    assert all(caller.send(60)[21:])


def test_a_flood_is_held_to_its_share_of_the_loop(caller):
    for _ in range(10_000):
        caller.now += 0.001 + caller.meter.throttle(0.001, caller.now)
    assert 90 < caller.now < 110  # for 10 s of work


def test_a_speaker_is_never_throttled(caller):
    assert not any(caller.meter.throttle(0.0005, frame * 0.02) for frame in range(10_000))


@pytest.mark.parametrize(("speed", "full"), [(1, True), (1000, False)])
def test_only_a_speaker_s_late_final_closes_the_door(caller, speed, full):
    streams, load = caller.admission.streams, Load({}, 0)
    caller.send(20, speed=speed)
    caller.meter.begin_frame(caller.now - 2)
    caller.meter.on_asr_event(Final(0, (), None))
    caller.meter.end_frame()
    assert (streams.capacity(caller.now, load) == 4) is full


def test_a_recording_is_left_out_of_the_series_that_tell_of_speakers(caller):
    def waits():
        caller.meter.begin_frame(caller.now - 5)
        before = metrics.REGISTRY.get_sample_value("antiphon:commit_to_final_seconds_count")
        caller.meter.on_asr_event(Final(0, (), None))
        after = metrics.REGISTRY.get_sample_value("antiphon:commit_to_final_seconds_count")
        backlog = meter.Meter.backlog()
        caller.meter.end_frame()
        return after - before, round(backlog)

    caller.send(10)
    assert waits() == (1, 5)
    caller.send(60, speed=1000)
    assert waits() == (0, 0)


def test_a_recording_does_not_make_streams_look_cheap(caller):
    for other in range(100):
        caller.admission.streams.spoke(other, now=0)
    caller.send(40, speed=1000)
    caller.meter.on_asr_event(Final(0, (), None))
    capacity = caller.admission.stream_capacity
    for utterance in range(1, 100):
        caller.send(10, speed=1000)
        caller.meter.on_asr_event(Final(utterance, (), None))
    assert caller.admission.stream_capacity == capacity
