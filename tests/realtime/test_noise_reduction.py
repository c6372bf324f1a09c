"""`noise_reduction.strength`, from a client's update to the turns that are heard."""

import base64

import numpy as np
import pytest

from antiphon.audio import pcm
from antiphon.realtime.dialects.openai.translation import TranslationSetup
from tests import fakes
from tests.realtime.script import FakeCapabilities, Script
from tests.realtime.wire import COMPLETED, listening


@pytest.fixture(scope="module")
def http():
    with fakes.client() as http:
        yield http


@pytest.mark.parametrize(
    ("strength", "voices"), [(0, 4), (0.1, 4), (0.5, 3), (None, 2), (1, 2), (10, 1), (1e308, 1)]
)
def test_more_strength_shuts_out_louder_voices_and_never_the_caller(http, strength, voices):
    """The others are 6, 11 and 16 dB softer than the caller."""
    said = {"fox": 0, "dog": -6, "kitchen": -11, "light": -16}
    turns = [fakes.hum(f"{word} " * 8, 24_000) * 10 ** (db / 20) for word, db in said.items()]
    audio = pcm.encode(np.concatenate([np.pad(turn, (4_800, 14_400)) for turn in turns]))
    reduction = {"type": "near_field", "strength": strength}
    with http.websocket_connect("/v1/realtime?intent=transcription") as socket:
        socket.send_json(
            {"type": "session.update", "session": listening(noise_reduction=reduction)}
        )
        socket.send_json(
            {"type": "input_audio_buffer.append", "audio": base64.b64encode(audio).decode()}
        )
        socket.send_json({"type": "input_audio_buffer.clear"})
        heard = []
        while (event := socket.receive_json())["type"] != "input_audio_buffer.cleared":
            assert event["type"] != "error", event
            heard += event["transcript"].split() if event["type"] == COMPLETED else []
    assert set(heard) == set(list(said)[:voices])


def test_an_update_keeps_the_strength_until_noise_reduction_is_turned_off():
    script = Script()

    def updated(reduction):
        session = script.update(**listening(noise_reduction=reduction))
        return session["audio"]["input"]["noise_reduction"]

    assert updated({"type": "near_field"}) == {"type": "near_field", "strength": 1}
    assert updated({"type": "near_field", "strength": 0.4})["strength"] == 0.4
    assert updated({"type": "far_field"}) == {"type": "far_field", "strength": 0.4}
    refusal = script.update(**listening(noise_reduction={"type": "far_field", "strength": -1}))
    assert refusal["param"].endswith("noise_reduction.strength")
    assert updated(None) is None
    assert updated({"type": "far_field"})["strength"] == 1


def test_a_translation_takes_any_strength_and_keeps_it():
    given = listening(noise_reduction={"type": "near_field", "strength": 0.4})
    setup = TranslationSetup(FakeCapabilities(), given)
    turns = setup.updated(listening(noise_reduction={"type": "far_field"})).stream_config.turns
    assert (turns.noise, turns.noise_strength) == ("far_field", 0.4)
