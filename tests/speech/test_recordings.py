"""Long recordings, through a stand-in for Whisper whose faults can be chosen.

In its audio, the word "7" is a sample value that stands for 7, held for as long as a word lasts.
"""

import asyncio
import contextlib
import dataclasses
import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.audio.files import AudioArray
from antiphon.audio.vad import FRAME
from antiphon.errors import RequestError
from antiphon.speech.recordings import Transcription
from antiphon.speech.stretch_decoder import Options
from antiphon.speech.transcript import Hypothesis, Piece, Word
from tests.support import silence

WORD = 6_000  # samples
GERMAN = 5_000  # numbers from here on are in another language


def counting(first, last):
    return np.repeat(0.4 + np.arange(first, last, dtype=np.float32) / 2**15, WORD)


def numbers(first, last):
    return " ".join(map(str, range(first, last)))


def word(text, start=0.0, end=0.0):
    return Word(f" {text}", (Piece(1, f" {text}".encode(), -0.1),), start, end)


class Detector:
    def scan(self, state, samples):
        return (samples.reshape(-1, FRAME).max(axis=1) > 0.1).astype(np.float32)


class Whisper:
    """`fault` may change what is heard, given the clip's seconds and the decoding."""

    name = "stand-in"

    def __init__(self, fault=lambda heard, seconds, decoding: heard, translates=True):
        self.fault = fault
        self.vocabulary = SimpleNamespace(languages=["en", "de"], translates=translates)
        self.open = self.most_open = 0

    @contextlib.contextmanager
    def clip(self, samples, urgency):
        assert 0 < len(samples) <= 30 * 16_000
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            yield Clip(self.fault, samples)
        finally:
            self.open -= 1


class Clip:
    def __init__(self, fault, samples):
        self.fault, self.seconds = fault, len(samples) / 16_000
        edges = [0, *(np.flatnonzero(np.diff(samples)) + 1), len(samples)]
        self.words = tuple(
            word(round((samples[a] - 0.4) * 2**15) if b - a == WORD else "uh", a / 16e3, b / 16e3)
            for a, b in itertools.pairwise(edges)
            if samples[a]
        )

    async def languages(self, among=()):
        german = np.mean([w.text != " uh" and int(w.text) >= GERMAN for w in self.words])
        return {code: german if code == "de" else 1 - german for code in among or ["en", "de"]}

    async def decode(self, decoding):
        await asyncio.sleep(0.001)
        return self.fault(
            Hypothesis(self.words, decoding.language, seconds=self.seconds), self.seconds, decoding
        )

    transcribe = decode

    async def stream(self, decoding):
        whole = await self.decode(decoding)
        for count in range(1, len(whole.words)):
            yield dataclasses.replace(whole, words=whole.words[:count], finish_reason=None)
            await asyncio.sleep(0)
        yield whole

    async def align(self, hypothesis, translated):
        return hypothesis


def transcription(whisper, *parts, **options):
    audio = AudioArray(np.concatenate(parts))
    return Transcription(whisper, Detector(), audio, Options(**options))


async def streamed(work):
    return [report.text async for report in work.progress(eager=True)]


def looping(heard):
    words = heard.words[:8] + (word("thank"), word("you")) * 20
    return dataclasses.replace(heard, words=words, finish_reason="repetition")


@given(st.lists(st.tuples(st.integers(1, 120), st.floats(0, 6)), min_size=1, max_size=5))
def test_each_word_comes_once_and_on_time_wherever_the_pauses_fall(phrases):
    parts, starts = [], []
    for count, pause in phrases:
        parts.append(silence(pause))
        first = sum(map(len, parts))
        parts.append(counting(len(starts), len(starts) + count))
        starts += [(first + index * WORD) / 16_000 for index in range(count)]
    work = transcription(Whisper(), *parts, times=True, language="en")
    deltas = asyncio.run(streamed(work))
    assert "".join(deltas) == work.transcript.text == numbers(0, len(starts))
    assert [word.start for word in work.transcript.words] == pytest.approx(starts, abs=0.001)


async def test_a_clip_of_thirty_seconds_is_decoded_once_and_untouched():
    lengths = []
    whisper = Whisper(lambda heard, seconds, _: lengths.append(seconds) or heard)
    await transcription(whisper, silence(1.5), counting(0, 72), silence(1.5)).run()
    assert lengths == [30]


async def test_a_loop_is_decoded_again_without_the_prompt():
    whisper = Whisper(lambda heard, _, decoding: looping(heard) if decoding.prompt else heard)
    whole = await transcription(whisper, counting(0, 200), prompt="Hello.").run()
    deltas = await streamed(transcription(whisper, counting(0, 60), prompt="Hello."))
    assert whole.text == numbers(0, 200)
    assert "".join(deltas) == numbers(0, 60)


async def test_a_loop_that_nothing_cures_is_cut_off_and_the_rest_goes_on():
    whisper = Whisper(lambda heard, *_: looping(heard) if heard.words[0].text == " 0" else heard)
    text = (await transcription(whisper, counting(0, 8), silence(4), counting(8, 99)).run()).text
    assert text == f"{numbers(0, 8)} thank you {numbers(8, 99)}"


@pytest.mark.parametrize("unsaid", [(21, 30), (0, 6), (9, 15)], ids=["end", "start", "middle"])
async def test_speech_that_a_decode_leaves_out_is_decoded_again(unsaid):
    def fault(heard, seconds, _):
        said = [w for w in heard.words if seconds < 28 or not unsaid[0] <= w.start < unsaid[1]]
        return dataclasses.replace(heard, words=tuple(said))

    assert (await transcription(Whisper(fault), counting(0, 77)).run()).text == numbers(0, 77)


async def test_a_stream_that_stops_early_goes_on_from_where_it_was():
    def fault(heard, seconds, _):
        return dataclasses.replace(heard, words=heard.words[:56]) if seconds > 28 else heard

    deltas = await streamed(transcription(Whisper(fault), counting(0, 77)))
    assert "".join(deltas) == numbers(0, 77)
    assert len(deltas) > 10


async def test_times_are_true_after_an_hour_and_memory_does_not_grow():
    def blocks():
        for minute in range(62):
            yield counting(minute, minute + 1)
            yield from [silence(1)] * 59 + [silence(1)[WORD:]]

    audio = SimpleNamespace(seconds=None, blocks=blocks)
    tracemalloc.start()
    transcript = await Transcription(Whisper(), Detector(), audio, Options(times=True)).run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [word.start for word in transcript.words] == pytest.approx(range(0, 3720, 60))
    assert transcript.duration == 3720
    assert peak < 50e6  # the hour's samples are 238 MB


async def test_the_language_is_that_of_most_speech_and_not_of_the_opening():
    parts = counting(0, 10), silence(4), counting(GERMAN, GERMAN + 100)
    voted = await transcription(Whisper(), *parts).run()
    assert {segment.language for segment in voted.segments} == {"de"}


async def test_each_utterance_may_have_its_own_language():
    parts = counting(0, 5), silence(0.7), counting(GERMAN, GERMAN + 9)
    transcript = await transcription(Whisper(), *parts, language_per_utterance=True).run()
    assert [segment.language for segment in transcript.segments] == ["en", "de"]
    assert transcript.language == "de"


async def test_stretches_are_batched_and_all_freed_when_the_caller_leaves():
    whisper = Whisper()
    release = asyncio.Event()

    async def stall(self, decoding):
        if whisper.open == 8:
            release.set()
        await asyncio.Future()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Clip, "decode", stall)
        work = asyncio.create_task(transcription(whisper, counting(0, 2_000)).run())
        await release.wait()
        work.cancel()
        await asyncio.wait([work])
    assert (whisper.most_open, whisper.open) == (8, 0)


def test_a_model_that_cannot_translate_says_so():
    with pytest.raises(RequestError, match="not trained to translate"):
        transcription(Whisper(translates=False), counting(0, 1), translate=True)
