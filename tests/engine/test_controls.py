"""Controls on the speech model, whose clips stay in the engine between requests."""

import pytest

from antiphon.asr.whisper.recognizer import MODEL, Decoding
from antiphon.engine.messages import Urgency
from tests import support

FOX = "The quick brown fox jumps over the lazy dog."
ENGLISH = Decoding(language="en")


async def test_a_clip_in_use_is_encoded_again_when_the_weights_change(recognizer):
    engine, samples = recognizer.engine, support.speak(FOX)
    with recognizer.clip(samples, Urgency.FINAL) as clip:
        expected = await clip.decode(ENGLISH)
    try:
        await engine.control("zero_weights", model=MODEL)
        with recognizer.clip(samples, Urgency.FINAL) as clip:
            assert (await clip.decode(ENGLISH)).tokens != expected.tokens
            await engine.control("reload_weights", model=MODEL)
            assert await clip.decode(ENGLISH) == expected
    finally:
        await engine.control("reload_weights", model=MODEL)


async def test_only_actions_can_be_called(recognizer):
    for name in ("submit", "_free", "dance"):
        with pytest.raises(ValueError, match="no control named"):
            await recognizer.engine.control(name)
