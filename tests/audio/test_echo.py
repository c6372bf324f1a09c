import numpy as np
import pytest

from antiphon.audio.echo import EchoCanceller
from tests.support import silence, speak

REPLY = "The morning train leaves at seven, so please bring a warm coat and something to eat."
RANDOM = np.random.default_rng(0)
LINES = {  # each as its response to a click
    "no echo": np.zeros(1),
    "a bridge": np.r_[np.zeros(1_600), 0.2, 0.1, -0.05],
    "a room": np.r_[
        np.zeros(2_400), 0.2, RANDOM.normal(0, 0.01, 3_000) * np.geomspace(1, 0.01, 3_000)
    ],
}


def cancelled(line, caller):
    reply, canceller = np.concatenate([speak(REPLY), silence(1)]), EchoCanceller()
    heard = np.convolve(reply, LINES[line])[: len(reply)] + RANDOM.normal(0, 2e-4, len(reply))
    heard[40_000 : 40_000 + len(caller)] += caller
    canceller.play(reply)
    return canceller.process(heard.astype(np.float32), flush=True)


@pytest.mark.parametrize("line", LINES)
def test_the_echo_goes(line):
    assert cancelled(line, silence(0)).std() < 0.002


@pytest.mark.parametrize(("line", "level"), [("no echo", 0.1), ("a bridge", 0.3), ("a room", 1.5)])
def test_a_caller_who_speaks_over_it_stays(line, level):
    caller = speak("Stop, that is wrong.") * level
    kept = cancelled(line, caller)[40_000 : 40_000 + len(caller)]
    assert np.corrcoef(kept, caller)[0, 1] > 0.9


def test_audio_between_replies_is_untouched_however_it_is_cut():
    canceller, sound = EchoCanceller(), speak(REPLY)
    parts = [canceller.process(part) for part in np.array_split(sound, 37)]
    assert np.array_equal(np.concatenate([*parts, canceller.process(sound[:0], flush=True)]), sound)


@pytest.mark.parametrize("jump", [-500, 700])
def test_the_echo_goes_although_its_delay_jumps_after_a_gap(jump):
    def reply(gap):
        return np.concatenate([speak(REPLY), np.zeros(gap, np.float32), speak(REPLY), silence(1)])

    canceller = EchoCanceller()
    canceller.play(reply(1_600))
    assert (
        canceller.process(0.3 * np.pad(reply(1_600 + jump), (2_000, 0)), flush=True).std() < 0.002
    )
