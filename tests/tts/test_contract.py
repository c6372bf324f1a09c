"""What every synthesizer must do. A new one joins the `synthesizer` fixture."""

import contextlib

import numpy as np
import pytest

from antiphon.config.settings import Settings
from antiphon.engine.messages import Urgency
from antiphon.runtime.specs import specs_of
from antiphon.tts.synthesizer import Say
from tests import fakes, support

FOX = "The quick brown fox jumps over the lazy dog."


@pytest.fixture(scope="module", params=["tones", support.VOICE, "kokoro"])
def synthesizer(request):
    options = {"speech_model": "none", "chat_model": "none", "voice": request.param}
    specs = () if request.param == "tones" else specs_of(Settings.from_options(options))
    with fakes.runtime(*specs) as runtime:
        yield runtime.known_voices().find(None).synthesizer


def say(synthesizer, speed=1.0, rate=16_000):
    return synthesizer.synthesize(Say(FOX, synthesizer.voices[0], speed, rate), Urgency.FINAL)


@pytest.mark.parametrize(("speed", "rate"), [(1, 8_000), (1, 48_000), (2, 24_000)])
async def test_a_clause_is_audible_and_as_long_as_its_speed_and_rate_make_it(
    synthesizer, speed, rate
):
    samples = np.concatenate([part async for part in say(synthesizer, speed, rate)])
    assert samples.dtype == np.float32 and 0.1 < np.abs(samples).max() < 1.1
    assert 2.2 < len(samples) / rate * speed < 4.2
    assert np.abs(samples[: rate // 10]).max() > 0.005


async def test_a_listener_who_leaves_disturbs_no_later_one(synthesizer):
    async with contextlib.aclosing(say(synthesizer)) as sounds:
        await anext(sounds)
    assert sum([len(part) async for part in say(synthesizer)]) > 16_000


async def test_sound_starts_before_the_clause_is_done(synthesizer):
    first, *later = [len(part) async for part in say(synthesizer)]
    assert 0 < first < sum(later)
