"""A small random Parakeet on a real engine."""

import asyncio
import contextlib
import functools

import numpy as np
import pytest

from antiphon.asr.context import SpeechContext
from antiphon.asr.cutting import Cutting, Stretch, frames
from antiphon.asr.parakeet.recognizer import ParakeetRecognizer
from antiphon.asr.parakeet.worker import ParakeetWorker
from antiphon.asr.recognizer import Options, Prior, WindowCache
from antiphon.asr.transcript import Piece, Word
from antiphon.audio.vad import FRAME
from antiphon.config.engine import EngineArgs
from antiphon.config.models import SpeechArgs
from antiphon.engine.client import Engine
from antiphon.engine.messages import Urgency
from antiphon.models.parakeet.conformer import Conformer
from tests.gpu.dummies import noise
from tests.models.tiny import random_parakeet

PARTIAL = Options(urgency=Urgency.PARTIAL, language="en", live=True, partial=True)


@pytest.fixture(scope="module")
def parakeet(tmp_path_factory):
    random_parakeet(folder := tmp_path_factory.mktemp("parakeet"))
    speech = SpeechArgs(speech_model=str(folder), encoder_cache_windows=2)
    args = EngineArgs(download_dir=str(folder / "cache"))
    loaders = {"speech": functools.partial(ParakeetWorker, speech)}
    with contextlib.closing(Engine(args, loaders)) as engine:
        yield ParakeetRecognizer(engine, "speech")


def decode(parakeet, cache, seconds, *, to_checkpoint=False):
    checkpoint = parakeet.checkpoint(seconds * 16_000)
    samples = noise(20)[: checkpoint if to_checkpoint else seconds * 16_000]
    stretch = Stretch(0, samples, np.ones(len(samples) // FRAME, np.float32), Cutting())
    return parakeet.decode(stretch, PARTIAL, Prior(checkpoint=checkpoint, cache=cache))


async def idle(engine):
    async with asyncio.timeout(30):
        while not engine.load.idle:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("seconds", [5, 19])
async def test_a_turn_s_last_pass_encodes_a_few_seconds_however_long_it_is(
    parakeet, monkeypatch, seconds
):
    def encode(self, excerpts, real=Conformer.encode):
        encoded.extend(each.frames - each.past.frames for each in excerpts)
        return real(self, excerpts)

    encoded = []
    with WindowCache() as cache:
        await decode(parakeet, cache, seconds, to_checkpoint=True)
        monkeypatch.setattr(Conformer, "encode", encode)
        assert (await decode(parakeet, cache, seconds)).words
    assert len(encoded) == 1 and encoded[0] * 0.08 < 4.2


async def test_a_checkpoint_s_pass_also_serves_as_a_partial(parakeet):
    with WindowCache() as cache:
        made = parakeet.passes_made[Urgency.PARTIAL]
        heard = await decode(parakeet, cache, 6, to_checkpoint=True)
    assert parakeet.passes_made[Urgency.PARTIAL] == made + 1
    assert heard.words[-1].end > heard.seconds - 1  # beyond the frozen frames


async def test_streams_beyond_the_room_are_still_heard_and_all_state_is_freed(parakeet):
    await idle(parakeet.engine)
    with contextlib.ExitStack() as stack:
        caches = [stack.enter_context(WindowCache()) for _ in range(4)]
        heard = await asyncio.gather(*(decode(parakeet, cache, 6) for cache in caches))
        assert all(each.words for each in heard) and parakeet.free_streams == 0
        leaving = asyncio.create_task(decode(parakeet, caches[0], 19))
        await asyncio.sleep(0)
        leaving.cancel()
    await idle(parakeet.engine)
    assert parakeet.free_streams == 2


def scripted(parakeet, monkeypatch, *words):
    """Has the engine answer with these words, each a text, a start and a logprob."""

    async def run(task, *_):
        return tuple(Word(t, (Piece(1, t.encode(), p),), at, at + 0.16) for t, at, p in words)

    monkeypatch.setattr(parakeet, "run", run)


def spoken(seconds, quiet):
    voice = np.repeat(np.float32([1, 0]), [frames(seconds), frames(quiet)])
    return Stretch(0, noise(20)[: len(voice) * FRAME], voice, Cutting())


@pytest.mark.parametrize(
    ("border", "text"),
    [
        ([(" two.", 1.7, 0)], " Is it?"),
        ([(" two.", 1.2, 0), (" So", 1.7, 0)], " So is it?"),
        ([(" two.", 1.2, 0), (" two", 1.95, 0)], " Two is it?"),
    ],
    ids=["the context's last word, late", "an own word, early", "the same word said again"],
)
async def test_no_word_of_the_context_is_part_of_the_result(parakeet, monkeypatch, border, text):
    own = (" is", 2.2, 0), (" it?", 2.5, 0)
    scripted(parakeet, monkeypatch, (" One", 0.3, 0), *border, *own, (" The", 3.6, 0))
    context = SpeechContext(noise(2), " two.", noise(2))
    heard = await parakeet.decode(spoken(1, 0.3), Options(), Prior(context=context))
    assert heard.text == text and heard.words[-1].start == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("start", "logprob", "kept"),
    [(1.5, -2, False), (1.5, -0.01, True), (0.6, -2, True)],
    ids=["a guess in the quiet", "too soft for the detector", "unsure, but spoken"],
)
async def test_only_unsure_words_after_the_voice_are_dropped(
    parakeet, monkeypatch, start, logprob, kept
):
    scripted(parakeet, monkeypatch, (" As", 0.2, 0), (" if", start, logprob))
    heard = await parakeet.decode(spoken(1, 1), Options(), Prior())
    assert heard.text == (" As if" if kept else " As")


async def test_a_term_that_opens_a_turn_keeps_its_capitals(parakeet, monkeypatch):
    scripted(parakeet, monkeypatch, (" two.", 1.2, 0), (" iPhone", 2.2, 0))
    prior = Prior(context=SpeechContext(noise(2), " two.", noise(2)))
    assert (await parakeet.decode(spoken(1, 0.3), Options(), prior)).text == " iPhone"
