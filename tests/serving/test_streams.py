from antiphon.realtime.ration import Ration
from antiphon.serving.streams import LiveStreams, try_a_sentence


def test_dearer_streams_mean_fewer_and_a_given_limit_wins():
    assert LiveStreams(0.01).capacity > LiveStreams(0.05).capacity > LiveStreams(50).capacity > 0
    assert LiveStreams(0.01, limit=2).capacity == LiveStreams(50, limit=2).capacity == 2


def test_a_wrong_first_guess_is_forgotten():
    for guess in (0.001, 1.0):
        streams = LiveStreams(guess)
        for utterance in range(1, 500):
            streams.learn(8.0, urgent=0.35 * utterance)
        assert streams.capacity == LiveStreams(0.35 / 8).capacity


def test_work_that_was_done_while_nobody_streamed_is_not_blamed_on_streams():
    streams = LiveStreams(0.35 / 8)
    before = streams.capacity
    streams.join("a", now=0, urgent=1000.0)
    streams.learn(8.0, urgent=1000.35)
    assert streams.capacity == before


def test_a_stream_holds_a_place_while_someone_speaks_in_it():
    streams = LiveStreams(limit=2)
    for name in "ab":
        streams.join(name, now=0, urgent=0)
    assert (streams.count(now=1), streams.count(now=100)) == (2, 0)
    streams.spoke("a", now=100)
    assert streams.count(now=101) == 1
    streams.leave("a")
    assert streams.count(now=101) == 0


async def test_the_trial_measures_something(recognizer):
    assert await try_a_sentence(recognizer) > 0


def test_a_flood_is_held_to_its_share_of_the_loop_and_a_speaker_never_rests():
    flood, now = Ration(), 0.0
    for _ in range(10_000):
        now += 0.001 + flood.spend(0.001, now)
    assert 90 < now < 110  # for 10 s of work

    speaker = Ration()
    assert not any(speaker.spend(0.0005, frame * 0.02) for frame in range(10_000))
