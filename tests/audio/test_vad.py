import asyncio

import numpy as np
import pytest

from antiphon.audio.vad import FRAME, VoiceState
from tests.support import silence, speak


def whole_frames(samples):
    return samples[: len(samples) // FRAME * FRAME]


async def test_streams_in_a_batch_get_what_they_would_alone(voice_detector):
    sounds = [whole_frames(each) for each in (speak("Good morning."), silence(0.5), speak("No."))]
    together = await asyncio.gather(*(voice_detector.detect(VoiceState(), each) for each in sounds))
    for sound, probabilities in zip(sounds, together, strict=True):
        alone = voice_detector.scan(VoiceState(), sound)
        np.testing.assert_allclose(probabilities, alone, atol=1e-4)
    assert together[0].max() > 0.9 > 0.1 > together[1].max()


@pytest.mark.timeout(20)
async def test_the_thread_outlives_a_failure_and_a_caller_who_leaves(voice_detector):
    broken = VoiceState()
    broken.memory = broken.memory[:, :5]
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT|dimension|shape"):
        await voice_detector.detect(broken, silence(0.032))
    for state in (broken, VoiceState()):
        leaving = asyncio.create_task(voice_detector.detect(state, silence(0.032)))
        await asyncio.sleep(0)
        leaving.cancel()
        await asyncio.sleep(0.05)
    assert len(await voice_detector.detect(VoiceState(), silence(0.064))) == 2
