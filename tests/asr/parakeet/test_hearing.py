"""What is made of Parakeet's answers, with a stand-in whose faults can be chosen."""

import numpy as np
import pytest

from antiphon.asr.cutting import Cutting, Stretch
from antiphon.asr.parakeet.hearing import Hearing
from antiphon.asr.parakeet.vocabulary import ALPHABET_OF
from antiphon.asr.recognizer import Options, Prior
from antiphon.asr.segments import text_of
from antiphon.asr.transcript import Piece, Word
from antiphon.audio.vad import FRAME
from tests import fakes
from tests.support import silence

FOX = "the quick brown fox jumps over the lazy dog"


def stretch_of(*sounds):
    samples = np.concatenate(sounds)
    samples = samples[: len(samples) // FRAME * FRAME]
    return Stretch(0, samples, fakes.Loudness().scan(None, samples), Cutting())


def written(text, logprob=-0.01, pace=0.35):
    return tuple(
        Word(f" {w}", (Piece(1, f" {w}".encode(), logprob),), pace * i, pace * (i + 1))
        for i, w in enumerate(text.split())
    )


async def decode(stretch, whole, part=lambda samples: (), sound=None, **options):
    async def hear(rules):
        return whole(rules) if callable(whole) else whole

    async def hear_part(rules, samples):
        return part(samples)

    async def detector(samples):
        return sound

    prior = Prior(detector=detector if sound else None)
    return await Hearing(hear, hear_part, list(ALPHABET_OF), Options(**options), prior).decode(
        stretch
    )


def sharp(samples):
    return tuple(fakes.words_in(samples * 0.3 / np.abs(samples).max()))


def only_when_faint(samples):
    return sharp(samples) if np.abs(samples).max() < 0.1 else ()


@pytest.mark.parametrize("part", [sharp, only_when_faint])
@pytest.mark.parametrize("kept", [0, 9])
async def test_speech_to_which_it_was_deaf_is_heard_again_in_pieces(part, kept):
    stretch = stretch_of(*[fakes.hum(FOX), silence(0.4)] * 5)
    decoded = await decode(stretch, sharp(stretch.samples)[:kept], part, language="en")
    assert text_of(decoded.words).split() == FOX.split() * 5 and not decoded.missed
    assert decoded.words[-9].start == pytest.approx(4 * 3.55, abs=0.1)


async def test_speech_to_which_it_stays_deaf_is_left_to_the_next_model():
    stretch = stretch_of(fakes.hum(FOX), silence(0.4), fakes.hum(FOX))
    [missed] = (await decode(stretch, written(FOX))).missed
    assert stretch.part(*missed).spoken == pytest.approx(3, abs=0.3)
    assert (await decode(stretch, ())).declined


@pytest.mark.parametrize(
    ("last", "logprob", "pause", "kept"),
    [
        ("and", -1, 0.3, False),
        ("and", -0.01, 0.3, True),
        ("it.", -1, 0.3, True),
        ("and", -1, 0, True),
    ],
    ids=["a guess", "sure", "closed", "a quick word at a commit"],
)
async def test_only_a_guess_at_the_next_word_is_dropped(last, logprob, pause, kept):
    stretch = stretch_of(fakes.hum(FOX)[:-800], silence(pause))
    words = (*written(FOX.title(), pace=0.32), written(f"{FOX} {last}", logprob, 0.32)[-1])
    assert ((await decode(stretch, words)).words[-1].text == f" {last}") == kept


async def test_a_slip_into_another_alphabet_is_decoded_again():
    def whole(rules):
        return written("Yes please." if rules.alphabets == {"LATIN"} else "Йес плиз.", -0.3)

    stretch = stretch_of(fakes.hum("the dog"))
    for how in ({"language": "en"}, {"sound": {"en": 0.99, "ru": 0.01}}):
        assert text_of((await decode(stretch, whole, **how)).words).strip() == "Yes please."


async def test_text_in_another_language_than_the_one_given_is_declined():
    stretch, words = stretch_of(fakes.hum(FOX)), written(FOX)
    assert (await decode(stretch, words, language="de")).declined
    assert not (await decode(stretch, words, language="en")).declined


async def test_a_foreign_language_in_latin_letters_is_declined():
    stretch, words = stretch_of(fakes.hum(FOX)), written("Ko ni chi wa o gen ki des ka", -0.6)
    assert (await decode(stretch, words, sound={"ja": 0.95, "en": 0.05})).declined
    assert not (await decode(stretch, words, sound={"ja": 0.05, "fi": 0.95})).declined
