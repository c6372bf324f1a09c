import pytest

from antiphon.engine.messages import Load
from antiphon.runtime.streams import LiveStreams, slow_machine_warning


def spent(finals=0.0, replies=0.0, partials=0.0):
    urgent = {"speech": finals, "chat": replies / 2, "voice": replies / 2}
    return Load({}, 0, urgent, partial_seconds={"speech": partials})


def capacity(cost, **limit):
    return LiveStreams(cost, **limit).capacity(0, spent())


def learned(guess, cost, callers):
    """The capacity after an hour of audio at this cost, from this many streams."""
    streams = LiveStreams(guess)
    for caller in range(callers):
        streams.join(caller, 0, spent())
    for utterance in range(1, 500):
        streams.learn(8.0, 0, spent(8 * cost * utterance))
    return streams.capacity(0, spent())


def test_dearer_streams_mean_fewer_and_a_given_limit_wins():
    assert capacity(0.01) > capacity(0.05) > capacity(50) > 0
    assert capacity(0.01, limit=2) == capacity(50, limit=2) == 2


def test_a_wrong_first_guess_is_forgotten():
    for guess in (0.001, 1.0):
        assert learned(guess, 0.044, callers=19) == capacity(0.044) == 19


def test_a_few_cheap_streams_do_not_open_the_door_to_a_crowd():
    assert learned(0.044, 0.02, callers=2) == capacity(0.044)
    assert learned(0.044, 0.09, callers=2) == capacity(0.09)


@pytest.mark.parametrize("partials_a_turn", [1, 20])
def test_room_is_kept_for_enough_partials_however_many_there_are_now(partials_a_turn):
    streams = LiveStreams(0.01)
    for turn in range(1, 500):
        partials = turn * partials_a_turn
        streams.learn(8.0, 0, spent(8 * 0.02 * turn, partials=0.11 * partials), partials)
    assert streams.capacity(0, spent()) == capacity(0.02 + 0.05)


def test_a_server_whose_finals_are_late_is_full_but_one_slow_caller_cannot_close_it():
    streams = LiveStreams(0.01)
    for caller in range(6):
        streams.join(caller, 0, spent())
    streams.waited(0, 20.0, now=1)
    assert streams.capacity(1, spent()) == capacity(0.01)
    for caller in range(6):
        streams.waited(caller, 2.0, now=2)
    assert streams.capacity(2, spent()) == 6
    assert streams.capacity(20, spent()) == capacity(0.01)


def test_spoken_replies_take_places_only_while_they_last():
    streams = LiveStreams(0.044)
    streams.join("caller", 0, spent())
    for second in range(10, 310, 10):
        load = spent(finals=0.044 * second, replies=0.3 * second)
        streams.learn(10.0, second, load)
    assert streams.capacity(300, load) == 12
    assert streams.capacity(600, load) == 19


def test_work_that_was_done_while_nobody_streamed_is_not_blamed_on_streams():
    streams = LiveStreams(0.35 / 8)
    streams.join("a", 0, spent(1000.0))
    streams.learn(8.0, 0, spent(1000.35))
    assert streams.capacity(0, spent(1000.35)) == capacity(0.35 / 8)


def test_a_stream_holds_a_place_while_someone_speaks_in_it():
    streams = LiveStreams(0.05, limit=2)
    for name in "ab":
        streams.join(name, 0, spent())
    assert (streams.count(now=1), streams.count(now=100)) == (2, 0)
    streams.spoke("a", now=100)
    assert streams.count(now=101) == 1
    streams.leave("a")
    assert streams.count(now=101) == 0


def test_a_machine_that_is_too_slow_is_told_the_flag():
    assert slow_machine_warning("nvidia/parakeet-tdt-0.6b-v3", 0.1) is None
    assert "--speech-model openai/whisper-base" in slow_machine_warning(
        "nvidia/parakeet-tdt-0.6b-v3", 0.5
    )


@pytest.mark.parametrize("cost", [0.01, 0.1, 50])
def test_the_idle_capacity_is_what_a_busy_server_comes_back_to(cost):
    streams = LiveStreams(cost)
    streams.capacity(0, spent())
    busy = streams.capacity(60, spent(replies=50))
    assert streams.idle_capacity == streams.capacity(6000, spent(replies=50)) >= busy
    assert (streams.idle_capacity > busy) == (cost < 1)
