import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.asr.expectation import NO_EXPECTATION, expected_after
from antiphon.asr.live import smart_turn
from antiphon.asr.live.completeness import silence_share
from antiphon.asr.live.events import TurnDetection
from antiphon.config.server import SessionArgs
from antiphon.errors import StartupError
from tests.support import silence, speak

PHONE, HELP = "What is your phone number?", "How can I help you?"


def test_without_a_model_words_that_lead_on_sound_unfinished():
    texts = "I want to go to.", "Well,", "What is it for?", "Stop.", "so then"
    assert [silence_share(text, NO_EXPECTATION, TurnDetection(), None) for text in texts] == [
        1,
        1,
        0,
        0,
        0.25,
    ]


@pytest.mark.parametrize(
    ("asked", "text"),
    [
        ("", "My number is four one five."),
        (PHONE, "415-555."),
        ("What is your card number?", "4242, 1818."),
        (HELP, "Hi, my name is Dana Whitfield."),
        (HELP, "Yeah."),
        ("Can you repeat that zip code?", "Sure, it's seven."),
        ("Could you spell that?", "Yes."),
        ("What is your address?", "Twelve Orchard Lane, Springfield."),
        ("", "I lost my card and."),
        ("", "One second please."),
        ("", "At the moment it works"),
    ],
)
def test_some_words_hold_a_turn_that_sounds_over(asked, text):
    assert silence_share(text, expected_after(asked), TurnDetection(), 0.99) > 0


@pytest.mark.parametrize(
    ("asked", "text"),
    [
        (PHONE, "Four one five, double five five, oh one twenty three."),
        ("And your zip code?", "94107."),
        ("What is your name?", "My name is Dana."),
        ("Shall I book it?", "Yes."),
        ("It was sent to your address. Is there anything else?", "No."),
        ("What is your address?", "Twelve Orchard Lane, Springfield, 94107."),
        (HELP, "I would like to change my address."),
        ("What day would suit you?", "Um, Tuesday."),
        ("", "Is my phone an iPhone 15?"),
        ("", "No, that's all, thank you."),
        ("", "What is it for?"),
    ],
)
def test_some_words_end_a_turn_that_sounds_unfinished(asked, text):
    assert silence_share(text, expected_after(asked), TurnDetection(), 0.01) == 0


@pytest.mark.parametrize(
    "text", ["I lost my card.", "Yes it is.", "Option A.", "It was $250.", "我的卡丢了。"]
)
def test_otherwise_the_sound_decides(text):
    assert (
        silence_share(text, NO_EXPECTATION, TurnDetection(), 0.9)
        == 0
        < silence_share(text, NO_EXPECTATION, TurnDetection(), 0.1)
    )


@given(st.text(), st.text(), st.floats(0, 1))
def test_more_eagerness_never_waits_longer(text, asked, sound):
    low, high = (
        silence_share(text, expected_after(asked), TurnDetection(eagerness=e), sound)
        for e in (-0.7, 0.5)
    )
    assert 0 <= high <= low <= 1


async def test_the_model_hears_a_sentence_break_off():
    model = smart_turn.SmartTurn(smart_turn.find_turn_model(SessionArgs(), None))
    whole = speak("I would like to book a table for this evening.")
    ends = whole, whole[: len(whole) * 2 // 5]
    over, broken = [await model.predict(np.concatenate([each, silence(0.2)])) for each in ends]
    model.close()
    assert broken < 0.5 < over


def test_only_the_default_model_may_be_missing(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert smart_turn.find_turn_model(SessionArgs(), str(tmp_path)) is None
    assert "by the words alone" in caplog.text
    with pytest.raises(StartupError, match="--turn-model"):
        smart_turn.find_turn_model(SessionArgs(turn_model=str(tmp_path)), None)
