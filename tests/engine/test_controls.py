"""Controls on the speech model, whose clips stay in the engine between requests."""

from antiphon.asr.recognizer import Options
from antiphon.engine.control.controls import Controls
from antiphon.engine.messages import Call, Urgency
from tests import support

FOX = "The quick brown fox jumps over the lazy dog."
ENGLISH = Options(language="en")


async def test_a_clip_in_use_is_encoded_again_when_the_weights_change(recognizer):
    engine, samples = recognizer.engine, support.speak(FOX)
    with recognizer.clips.open(samples, Urgency.FINAL) as clip:
        expected = await clip.decode(ENGLISH)
    try:
        engine.control(Call(Controls.zero_weights, "speech")).result()
        with recognizer.clips.open(samples, Urgency.FINAL) as clip:
            assert (await clip.decode(ENGLISH)).tokens != expected.tokens
            engine.control(Call(Controls.reload_weights, "speech")).result()
            assert await clip.decode(ENGLISH) == expected
    finally:
        engine.control(Call(Controls.reload_weights, "speech")).result()
