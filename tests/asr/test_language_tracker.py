import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.asr.language.codes import EVERY_LANGUAGE
from antiphon.asr.language.tracker import (
    LanguageState,
    is_written_in,
    sound_evidence,
    text_evidence,
)

ALL, KNOWN = EVERY_LANGUAGE.codes, ("en", "de", "pl", "es")


def after(state, seconds, **probs):
    return state.updated(ALL, sound_evidence(dict.fromkeys(ALL, 0.0) | probs, seconds))


@pytest.mark.parametrize("preferred", ["en", "de"])
def test_a_first_syllable_leans_to_the_preferred_language(preferred):
    state = after(LanguageState(preferred), 0.3, cy=0.8, en=0.1, de=0.1)
    assert state.likeliest() == preferred and not state.sure


@pytest.mark.parametrize(
    ("seconds", "english", "language"), [(0.4, 0.97, "de"), (4, 0.6, "de"), (2, 0.97, "en")]
)
def test_only_a_long_and_clear_utterance_changes_the_language(seconds, english, language):
    german = after(LanguageState(), 5, de=0.99)
    assert after(german, seconds, en=english, de=1 - english).likeliest() == language


@pytest.mark.parametrize(("confidence", "language"), [(0.7, "en"), (0.995, "pl")])
def test_unsure_text_does_not_outweigh_the_sound(confidence, language):
    text = text_evidence("Nie wiem, czy będę mógł przyjść", confidence, 2, KNOWN, ALL)
    sound = sound_evidence(dict.fromkeys(ALL, 0.0) | {"en": 0.6, "pl": 0.3}, 2)
    assert LanguageState().updated(ALL, text, sound).likeliest() == language


@given(st.lists(st.tuples(st.floats(0, 30), st.floats(0, 1)), max_size=20))
def test_a_language_that_was_given_is_never_left(utterances):
    state = LanguageState()
    for seconds, english in utterances:
        state = state.updated(["de"], sound_evidence({"en": english, "de": 1 - english}, seconds))
        assert state.likeliest() == "de" and state.sure


@pytest.mark.parametrize(
    ("text", "english"),
    [("¿Qué dice mi aluguel?", False), ("Йес плиз.", False), ("Bye.", True), ("70023", True)],
)
def test_a_text_is_foreign_only_if_that_is_clear(text, english):
    assert is_written_in(text, "en") == english
