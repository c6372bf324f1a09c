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

from antiphon.asr.language.codes import Languages
from antiphon.asr.recognizer import Options
from antiphon.asr.recordings import Transcription
from antiphon.asr.router import Router
from antiphon.asr.transcript import Hypothesis, Piece, Word
from antiphon.asr.whisper.recognizer import WhisperRecognizer
from antiphon.audio.files import AudioArray
from antiphon.audio.vad import FRAME
from antiphon.errors import RequestError
from tests.support import silence

WORD = 6_000  # samples
GERMAN = 5_000  # numbers from here on are in another language


def counting(first, last):
    return np.repeat(0.4 + np.arange(first, last, dtype=np.float32) / 2**15, WORD)


def numbers(first, last):
    return " ".join(map(str, range(first, last)))


def word(text, start=0.0, end=0.0):
    return Word(f" {text}", (Piece(1, f" {text}".encode(), -0.1),), start, end)


def is_german(word):
    return word.text != " uh" and int(word.text) >= GERMAN


def garbled(heard, seconds, decoding):
    """What is said in another language than the one asked for comes out wrong, and unlikely."""
    wrong = {"text": " ?", "pieces": (Piece(1, b" ?", -1.0),)}
    words = [
        w if is_german(w) == (decoding.language == "de") else dataclasses.replace(w, **wrong)
        for w in heard.words
    ]
    return dataclasses.replace(heard, words=tuple(words))


class Detector:
    sureness = 1.0

    def scan(self, state, samples):
        return (samples.reshape(-1, FRAME).max(axis=1) > 0.1) * np.float32(self.sureness)


class Whisper(WhisperRecognizer):
    """`fault` may change what is heard, given the clip's seconds and the decoding."""

    name, detects = "stand-in", True

    def __init__(self, fault=lambda heard, seconds, decoding: heard, translates=True):
        self.fault = fault
        self.vocabulary = SimpleNamespace(languages=["en", "de"])
        self.languages, self.translates = Languages(["en", "de"]), translates
        self.clips = SimpleNamespace(open=self.clip, vocabulary=self.vocabulary)
        self.open = self.most_open = 0

    @contextlib.contextmanager
    def clip(self, samples, urgency, live=False, naming=False):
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
        german = np.mean([is_german(word) for word in self.words])
        return {code: german if code == "de" else 1 - german for code in among or ["en", "de"]}

    async def decode(self, decoding, draft=()):
        await asyncio.sleep(0.001)
        return self.fault(
            Hypothesis(self.words, decoding.language, seconds=self.seconds), self.seconds, decoding
        )

    async def align(self, hypothesis, translated):
        attended = tuple((word.start, word.end) for word in hypothesis.words)
        return dataclasses.replace(hypothesis, covered=attended)


def transcription(whisper, *parts, **options):
    audio = AudioArray(np.concatenate(parts))
    return Transcription(Router([whisper]), Detector(), audio, Options(**options))


async def streamed(work):
    return [report.text async for report in work.progress()]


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


@pytest.mark.parametrize(("level", "seconds"), [(0.001, 29), (0.02, 30)], ids=["silent", "soft"])
async def test_a_clip_of_thirty_seconds_is_decoded_once_without_its_closing_silence(level, seconds):
    lengths, end = [], silence(1.5) + np.float32(level)
    whisper = Whisper(lambda heard, seconds, _: lengths.append(seconds) or heard)
    await transcription(whisper, end, counting(0, 72), end).run()
    assert lengths == [pytest.approx(seconds, abs=0.05)]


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


@given(st.lists(st.integers(1, 12), min_size=2, max_size=5), st.integers(0, 4))
def test_no_phrase_is_too_short_to_be_missed(counts, skipped):
    borders = list(itertools.pairwise(itertools.accumulate(counts, initial=0)))
    parts = [part for first, last in borders for part in (counting(first, last), silence(0.3))]
    lost = range(*borders[skipped % len(counts)])

    def fault(heard, *_):
        said = tuple(word for word in heard.words if int(word.text) not in lost)
        return dataclasses.replace(heard, words=said or heard.words)

    deltas = asyncio.run(streamed(transcription(Whisper(fault), *parts)))
    assert "".join(deltas) == numbers(0, sum(counts))


async def test_what_a_second_look_makes_of_a_murmur_is_not_taken(monkeypatch):
    def fault(heard, *_):
        said = tuple(word for word in heard.words if int(word.text) < 9)
        guess = dataclasses.replace(heard, no_speech_prob=0.7)
        return dataclasses.replace(heard, words=said) if said else guess

    monkeypatch.setattr(Detector, "sureness", 0.92)
    parts = counting(0, 9), silence(0.5), counting(9, 20)
    assert (await transcription(Whisper(fault), *parts).run()).text == numbers(0, 9)


async def test_times_are_true_after_an_hour_and_memory_does_not_grow():
    def blocks():
        for minute in range(62):
            yield counting(minute, minute + 1)
            yield from [silence(1)] * 59 + [silence(1)[WORD:]]

    audio = SimpleNamespace(seconds=None, blocks=blocks)
    tracemalloc.start()
    transcript = await Transcription(
        Router([Whisper()]), Detector(), audio, Options(times=True)
    ).run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [word.start for word in transcript.words] == pytest.approx(range(0, 3720, 60))
    assert transcript.duration == 3720
    assert peak < 50e6  # the hour's samples are 238 MB


async def test_a_model_that_needs_it_hears_beyond_a_cut_in_a_short_pause():
    def with_a_sequel(heard, seconds, decoding):
        return dataclasses.replace(heard, words=(*heard.words, word(999, seconds - 0.1, seconds)))

    model = Whisper(with_a_sequel)
    parts = counting(0, 60), silence(0.25), counting(60, 100)
    assert "59 999 60" in (await transcription(model, *parts).run()).text
    model.break_in_speech = 0.5
    assert (await transcription(model, *parts).run()).text == f"{numbers(0, 100)} 999"


async def test_an_opening_word_does_not_set_the_language():
    parts = counting(0, 2), silence(4), counting(GERMAN, GERMAN + 100)
    voted = await transcription(Whisper(), *parts).run()
    assert {segment.language for segment in voted.segments} == {"de"}


@pytest.mark.parametrize("pause", [0.4, 4])
async def test_a_clear_change_of_language_is_followed(pause):
    spans = (0, 20), (GERMAN, GERMAN + 6), (20, 30)
    parts = [part for span in spans for part in (counting(*span), silence(pause))]
    deltas = await streamed(transcription(Whisper(garbled), *parts))
    assert "".join(deltas) == " ".join(numbers(*span) for span in spans)


async def test_a_short_utterance_keeps_the_language_of_the_one_before():
    spans = (0, 60), (GERMAN, GERMAN + 6), (60, 62), (62, 70)
    parts = [part for span in spans for part in (counting(*span), silence(4))]
    transcript = await transcription(Whisper(), *parts).run()
    assert [segment.language for segment in transcript.segments][-3:] == ["de", "de", "en"]


async def test_each_utterance_may_have_its_own_language():
    parts = counting(0, 5), silence(0.7), counting(GERMAN, GERMAN + 9)
    transcript = await transcription(Whisper(), *parts, language_per_utterance=True).run()
    assert [segment.language for segment in transcript.segments] == ["en", "de"]
    assert transcript.language == "de"


async def test_stretches_are_batched_and_all_freed_when_the_caller_leaves():
    whisper = Whisper()
    release = asyncio.Event()

    async def stall(self, decoding, draft, real=Clip.decode):
        if self.words[0].text == " 0":  # the others start from the first one's language
            return await real(self, decoding)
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
