"""What the repair loop mends and what it leaves, with models whose faults can be chosen."""

import pytest

from antiphon.asr.context import SpeechHistory
from antiphon.asr.recognizer import Options, Prior
from antiphon.asr.router import Router
from antiphon.asr.transcript import text_of
from tests import fakes
from tests.asr.scripted import FOX, Scripted, stretch_of, written
from tests.support import silence

SPANISH = "¿Qué es lo que dice mi alquiler de este año?"


async def decode(stretch, *faults, **options):
    """Each fault is that of one model. The speaker has said something before."""
    models = [
        Scripted(f"model {number}", ["en", "es"], fault, uses_context=True)
        for number, fault in enumerate(faults)
    ]
    earlier, options = stretch_of(fakes.hum(FOX)), Options(language="en", **options)
    said = (await Router([Scripted("", ["en"])]).decode(earlier, options, Prior())).words
    prior = Prior(history=SpeechHistory().after(earlier, said))
    return (await Router(models).decode(stretch, options, prior)).words


def sharp(words, _):
    return words


@pytest.mark.parametrize("kept", [0, 9])
async def test_speech_to_which_a_model_was_deaf_is_heard_again_in_pieces(kept):
    def deaf_when_long(words, run):
        return words[:kept] if run.stretch.seconds > 6 else words

    words = await decode(stretch_of(*[fakes.hum(FOX), silence(0.4)] * 5), deaf_when_long)
    assert text_of(words).split() == FOX.split() * 5
    assert words[-9].start == pytest.approx(4 * 3.55, abs=0.1)


async def test_speech_to_which_it_stays_deaf_is_left_to_the_next_model():
    def deaf_to_the_second(words, run):
        return [word for word in words if run.stretch.start + word.start < 3.2]

    stretch = stretch_of(fakes.hum(FOX), silence(0.4), fakes.hum(FOX))
    words = await decode(stretch, deaf_to_the_second, sharp)
    assert text_of(words).split() == FOX.split() * 2
    assert [word.model for word in words] == ["model 0"] * 9 + ["model 1"] * 9


async def test_unlikely_words_do_not_fill_a_gap():
    stretch = stretch_of(fakes.hum("the lazy dog"))
    assert await decode(stretch, lambda *_: (), lambda *_: written("Oh, a pop.", -1.35)) == []


async def test_text_in_another_language_than_the_one_given_is_replaced():
    words = await decode(stretch_of(fakes.hum(FOX)), lambda *_: written(SPANISH), sharp)
    assert text_of(words).split() == FOX.split()


async def test_unsure_words_are_not_replaced_by_sure_ones_that_had_no_context():
    def fault(_, run):
        return written("Nine.", -0.5) if any(run.prior.context.lengths) else written("Nein.")

    stretch = stretch_of(fakes.hum("dog"))
    assert text_of(await decode(stretch, fault, lambda *_: written("No."))) == " Nine."


@pytest.mark.parametrize(("fault", "partial"), [(sharp, False), (lambda *_: (), True)])
async def test_neither_a_sound_result_nor_a_partial_gets_a_second_pass(fault, partial):
    passes = []
    await decode(
        stretch_of(fakes.hum(FOX)), lambda *run: passes.append(run) or fault(*run), partial=partial
    )
    assert len(passes) == 1
