"""What every recognizer must do. A new one joins the `subject` fixture."""

import asyncio
import contextlib
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from antiphon.asr.live import events
from antiphon.asr.live.listener import Listener
from antiphon.asr.recognizer import Options
from antiphon.asr.recordings import Transcription
from antiphon.audio.files import AudioArray
from antiphon.runtime.streams import measure_stream_cost
from tests import fakes
from tests.support import silence, speak, words

FOX, LIGHT = "The quick brown fox jumps over the lazy dog.", "Please turn on the kitchen light."


@pytest.fixture(scope="module", params=["tones", "whisper"])
def subject(request):
    """A recognizer, the voice detector that goes with it, and a way to make speech for it."""
    if request.param == "whisper":
        model, detector = map(request.getfixturevalue, ("router", "voice_detector"))
        yield SimpleNamespace(model=model, detector=detector, say=speak)
    else:
        with fakes.runtime() as runtime:
            yield SimpleNamespace(
                model=runtime.recognizer(), detector=fakes.Loudness(), say=fakes.hum
            )


def upload(subject, *sounds):
    audio = AudioArray(np.concatenate(sounds))
    return Transcription(subject.model, subject.detector, audio, Options(times=True)).run()


def listener(subject):
    listening = events.StreamConfig(events.TurnDetection(silence=1.2), language="en")
    return contextlib.closing(Listener(subject.model, subject.detector, listening))


async def test_a_recording_gives_its_words_in_order_and_on_time(subject):
    transcript = await upload(
        subject, silence(40), subject.say(FOX), silence(5), subject.say(LIGHT)
    )
    assert words(transcript.text) == words(f"{FOX} {LIGHT}") and transcript.language == "en"
    assert transcript.words[0].start == pytest.approx(40, abs=0.3)
    assert transcript.words[-1].end == pytest.approx(transcript.duration, abs=0.6)
    assert all(a.start <= a.end <= b.end for a, b in itertools.pairwise(transcript.words))


async def test_silence_gives_no_word(subject):
    assert (await upload(subject, silence(3))).text == ""


async def test_a_stream_s_stable_words_and_preview_are_its_final(subject):
    with listener(subject) as live:
        await live.feed(np.concatenate([subject.say(FOX), silence(0.6)]))
        heard = []
        async with asyncio.timeout(30):
            while not heard or not isinstance(heard[-1], events.Paused):
                heard.append(await anext(live))
        preview = heard[-1].text
        await live.feed(silence(1))
        heard += live.take()
    stable = "".join(w.text for e in heard if isinstance(e, events.Partial) for w in e.stable)
    assert heard[-1].text == preview == stable and words(stable) == words(FOX)


async def test_closing_a_stream_frees_its_work(subject):
    with listener(subject) as live:
        await live.feed(np.concatenate([subject.say(FOX), silence(0.6)]))
        await asyncio.sleep(0)
    async with asyncio.timeout(30):
        while len(asyncio.all_tasks()) > 1 or not subject.model.members[0].engine.load.idle:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    assert not any(
        isinstance(event, events.Paused) for event in live.take()
    )  # its pass never ended


async def test_its_cost_can_be_measured(subject, monkeypatch):
    monkeypatch.setattr("antiphon.runtime.streams._FRAMES_COST", 0)
    assert await measure_stream_cost(subject.model.members[0]) > 0
