"""Which model hears a stretch, with members whose answers are scripted."""

from types import SimpleNamespace

import numpy as np
import pytest

from antiphon.asr.cutting import Cutting, Stretch, frames
from antiphon.asr.doubts import Span
from antiphon.asr.language_id import Belief
from antiphon.asr.recognizer import Decoded, Options, Prior, Recognizer
from antiphon.asr.router import Router
from antiphon.asr.segments import TimedWord
from antiphon.asr.transcript import Hypothesis
from antiphon.errors import RequestError
from tests.support import silence

STRETCH = Stretch(0, silence(8), np.ones(frames(8), np.float32), Cutting())


class Member(Recognizer):
    """It hears its own name at a stretch's start and end."""

    def __init__(self, name, languages, *, translates=False, spoken="en", **answer):
        facts = {"name": name, "languages": languages}
        super().__init__(SimpleNamespace(models={name: facts}), name)
        self.translates, self.spoken, self.answer, self.calls = translates, spoken, answer, 0

    async def decode(self, stretch, options, prior):
        self.calls += 1
        heard = Hypothesis((), options.language or self.spoken)
        times = stretch.start, stretch.end - 0.5
        words = [TimedWord(f" {self.name}", time, time + 0.5, (), heard) for time in times]
        return Decoded(words, Belief(heard.language, sure=True), **self.answer)


def pair(spoken="en", **answer):
    wide = Member("wide", ["en", "de", "ja"], translates=True, spoken=spoken)
    return Router([Member("narrow", ["en", "de"], **answer), wide])


async def models(router, belief=None, **options):
    decoded = await router.decode(STRETCH, Options(**options), Prior(belief or Belief()))
    assert all(word.text == f" {word.model}" for word in decoded.words)
    return [word.model for word in decoded.words]


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ({}, "narrow"),
        ({"model": "whisper-1", "language": "de"}, "narrow"),
        ({"model": "wide"}, "wide"),
        ({"language": "ja"}, "wide"),
        ({"languages": ("ja",)}, "wide"),
        ({"translate": True}, "wide"),
    ],
)
async def test_the_first_that_can_do_the_job_takes_it_alone(options, model):
    assert await models(router := pair(), **options) == [model] * 2
    assert sum(member.calls for member in router.members) == 1


async def test_what_one_declines_goes_to_the_next_unless_it_was_named():
    assert await models(pair(declined=True)) == ["wide"] * 2
    assert await models(pair(declined=True), model="narrow") == ["narrow"] * 2


async def test_words_that_may_be_noise_stand_only_if_the_next_hears_any(monkeypatch):
    async def deaf(stretch, options, prior):
        return Decoded([], Belief())

    router = pair(maybe_noise=True)
    assert await models(router) == ["narrow"] * 2
    monkeypatch.setattr(router.members[1], "decode", deaf)
    assert await models(router) == []


async def test_speech_that_one_missed_is_filled_in_by_the_next():
    router = pair(missed=[Span(frames(2), frames(5))])
    assert await models(router) == ["narrow", "wide", "wide", "narrow"]


async def test_a_model_is_passed_over_only_while_a_language_that_it_lacks_is_spoken():
    router, japanese = pair("ja"), Belief("ja", sure=True)
    assert await models(router, japanese) == ["wide"] * 2 and not router.members[0].calls
    assert await models(pair("en"), japanese) == ["narrow"] * 2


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
