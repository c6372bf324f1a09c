"""The one path from streamed text to speech, on the fake voice."""

import numpy as np
import pytest

from antiphon.engine.messages import Urgency
from antiphon.tts.speaker import Speaker
from tests import fakes

TEXT = "The quick brown fox. Please turn on the kitchen light, lazy dog."


@pytest.fixture(scope="module")
def voices():
    with fakes.runtime(fakes.spec("voice", "hum")) as runtime:
        yield runtime.known_voices()


async def spoken(voices, pieces):
    speaker = Speaker(voices, None, 1.0, 16_000, Urgency.CHAT)
    chunks = [chunk for piece in pieces async for chunk in speaker.speak(piece)]
    return chunks + [chunk async for chunk in speaker.speak(flush=True)]


async def test_the_speech_is_the_same_however_the_text_arrives(voices):
    whole, by_letter = await spoken(voices, [TEXT]), await spoken(voices, TEXT)
    assert [chunk.text for chunk in whole] == [chunk.text for chunk in by_letter]
    assert "".join(chunk.text for chunk in whole) == TEXT
    assert all(np.array_equal(a.samples, b.samples) for a, b in zip(whole, by_letter, strict=True))


async def test_a_clause_brings_its_text_with_its_first_sound_and_ends_in_a_pause(voices):
    first, second, pause = await spoken(voices, ["Lazy dog."])
    assert (first.text, second.text, pause.text) == ("Lazy dog.", "", "")
    assert first.level == pytest.approx(first.samples.std(), rel=0.01)
    assert len(pause.samples) == 4000 and not pause.samples.any()
