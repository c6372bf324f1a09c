"""Which model decodes a stretch, and in which language, with members that are scripted."""

import dataclasses

import pytest

from antiphon.asr.context import SpeechHistory
from antiphon.asr.language.tracker import LanguageState
from antiphon.asr.recognizer import Options, Prior
from antiphon.asr.router import Router
from antiphon.errors import RequestError
from tests import fakes
from tests.asr.scripted import FOX, Scripted, stretch_of, written
from tests.support import silence

STRETCH = stretch_of(fakes.hum(FOX))
GARBLED = written("Ko ni chi wa o gen ki des ka", -0.7)


def sounds_like(language, probability=0.98):
    return lambda _: (
        dict.fromkeys(["en", "de", "ja"], (1 - probability) / 2) | {language: probability}
    )


def pair(spoken="en", **narrow):
    wide = Scripted("wide", ["en", "de", "ja"], sound=sounds_like(spoken), translates=True)
    return Router([Scripted("narrow", ["en", "de"], **narrow), wide])


async def decode(router, held=None, stretch=STRETCH, **options):
    """Returns the models and the languages of the words."""
    prior = Prior(LanguageState(probs={held: 1.0} if held else {}))
    words = (await router.decode(stretch, Options(**options), prior)).words
    return list(dict.fromkeys((word.model, word.language) for word in words))


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ({}, "narrow"),
        ({"model": "whisper-1", "language": "en"}, "narrow"),
        ({"model": "wide"}, "wide"),
        ({"language": "ja"}, "wide"),
        ({"languages": ("ja",)}, "wide"),
        ({"translate": True}, "wide"),
    ],
)
async def test_the_first_that_can_do_the_job_takes_it_alone(options, model):
    [(writer, _)] = await decode(router := pair(), **options)
    assert {writer} == {model} == {member.name for member in router.members if member.passes}


async def test_a_foreign_language_in_latin_letters_goes_to_the_next_unless_one_was_named():
    router = pair("ja", fault=lambda *_: GARBLED)
    assert await decode(router) == await decode(router, "en") == [("wide", "ja")]
    assert (await decode(router, model="narrow"))[0][0] == "narrow"


async def test_a_model_is_passed_over_only_while_a_language_that_it_lacks_is_spoken():
    router = pair("ja")
    assert await decode(router, "ja") == [("wide", "ja")] and not router.members[0].passes
    assert await decode(pair("en"), "ja") == [("narrow", "en")]


async def test_a_foreign_sentence_beside_an_english_one_is_the_only_one_that_is_handed_on():
    def sound(samples):
        return sounds_like("ja" if "light" in str(list(fakes.words_in(samples))) else "en")(samples)

    def japanese(words, _):
        return [dataclasses.replace(word, text="はい") for word in words]

    narrow = Scripted("narrow", ["en", "de"], lambda words, _: words[:9])
    router = Router([narrow, Scripted("wide", ["en", "de", "ja"], japanese, sound)])
    both = stretch_of(fakes.hum(FOX), silence(0.5), fakes.hum("please turn on kitchen light"))
    assert await decode(router, stretch=both) == [("narrow", "en"), ("wide", "ja")]


async def test_with_one_model_a_default_language_that_it_lacks_is_passed_over():
    router = Router(pair().members, default_language="ja")
    assert router.expected_language(Options(), router.first_language) == "ja"
    assert router.expected_language(Options(model="narrow"), router.first_language) in ("en", "de")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"translate": True}, "not trained to translate"),
        ({"dictation": True, "language": "ja"}, "ja"),
    ],
)
def test_a_job_that_cannot_be_done_is_refused_by_name(options, cause):
    router = pair().only("narrow" if "translate" in options else None)
    with pytest.raises(RequestError, match=cause):
        router.check(Options(**options))


@pytest.mark.parametrize(
    ("loudness", "bump", "text", "kept"),
    [(200, 0, "fox", False), (1, 200, "fox", True), (200, 0, FOX, True)],
    ids=["a faint blip", "the same voice after a bump", "a much quieter speaker"],
)
async def test_only_a_brief_sound_far_below_the_voice_is_line_noise(loudness, bump, text, kept):
    router, samples = pair(), loudness * fakes.hum(FOX)
    samples[4000:5000] *= bump or 1
    words = (await router.decode(STRETCH, Options(), Prior())).words
    prior = Prior(history=SpeechHistory().after(stretch_of(samples), words))
    decoded = await router.decode(stretch_of(fakes.hum(text)), Options(), prior)
    assert [word.text.strip() for word in decoded.words] == (text.split() if kept else [])


async def test_sure_words_stand_against_a_doubtful_pass_with_context():
    def fault(_, run):
        return written("This.", -0.8) if any(run.prior.context.lengths) else written("Yes.", -0.15)

    router = Router([Scripted("narrow", ["en"], fault, uses_context=True)])
    decoded = await router.decode(stretch_of(fakes.hum("the")), Options(), Prior())
    assert [word.text for word in decoded.words] == [" Yes."] and router.members[0].passes[1:]


class TestWithALargeModel:
    """The quick model names the language, and the large one writes what the first cannot."""

    @staticmethod
    def trio(quick, large, **narrow):
        codes = ["en", "de", "ja"]
        wide = Scripted("large", codes, sound=large), Scripted("quick", codes, sound=quick)
        return Router([Scripted("narrow", ["en", "de"], **narrow), *wide])

    async def test_sure_english_never_reaches_it(self):
        router = self.trio(sounds_like("en"), sounds_like("ja"), fault=lambda *_: GARBLED)
        [(_, language)] = await decode(router)
        assert language == "en" and not router.members[1].passes

    @pytest.mark.parametrize("spoken", ["ja", "en"])
    async def test_it_settles_a_doubt_with_the_pass_that_writes(self, spoken):
        router = self.trio(sounds_like("en", 0.4), sounds_like(spoken), fault=lambda *_: GARBLED)
        large = router.members[1]
        large.fault = lambda *_: written("今日は とても 良い 天気 です ね そう 思い ます")
        large.hypothesis = in_language(large, spoken)
        [(writer, language)] = await decode(router)
        assert (language, writer == "large", len(large.passes)) == (spoken, spoken == "ja", 1)

    async def test_its_guess_does_not_outweigh_the_quick_model(self):
        def unsure(_):
            return {"en": 0.45, "de": 0.0, "ja": 0.1}

        def guess(_):
            return {"en": 0.1, "de": 0.0, "ja": 0.2}

        router = self.trio(unsure, guess, fault=lambda *_: GARBLED)
        assert "large" not in dict(await decode(router)) and router.members[1].passes

    async def test_the_quick_model_never_fills_its_gaps(self):
        router = self.trio(sounds_like("ja"), sounds_like("ja"))
        router.members[1].fault = lambda *_: ()
        assert not await decode(router, language="ja") and not router.members[2].passes

    async def test_a_partial_does_not_load_it_on_a_guess_and_stays_tentative(self):
        router = self.trio(sounds_like("ja"), sounds_like("ja"), fault=lambda *_: GARBLED)
        guess = await router.decode(STRETCH, Options(partial=True), Prior())
        assert guess.words and not guess.sure and not router.members[1].passes
        assert await decode(router, held="ja", partial=True) == [("large", "ja")]

    async def test_english_beside_a_foreign_passage_stays_with_the_first(self):
        def by_words(samples):
            said = {word.text.strip() for word in fakes.words_in(samples)}
            return sounds_like("ja" if "kitchen" in said else "en", 0.998)(samples)

        router = self.trio(by_words, by_words)
        both = stretch_of(fakes.tones("please turn on kitchen light", 0.5, FOX))
        assert await decode(router, "ja", both) == [("large", "ja"), ("narrow", "en")]


def in_language(member, language):
    hypothesis = member.hypothesis
    return lambda *pass_: dataclasses.replace(hypothesis(*pass_), language=language)
