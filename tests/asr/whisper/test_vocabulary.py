import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.asr.language.scripts import in_script
from antiphon.asr.transcript import Hypothesis, Piece
from antiphon.asr.whisper.hallucinations import is_looping, without_loop
from antiphon.asr.whisper.vocabulary import group_words
from antiphon.errors import RequestError


def bytewise(data):
    return [Piece(byte, bytes([byte]), 0.0) for byte in data]


@given(st.text(), st.sampled_from(["en", "ja"]))
def test_words_hold_whole_characters_and_join_to_the_text(text, language):
    pieces = bytewise(text.encode())
    for count in range(len(pieces) + 1):
        assert text.startswith("".join(w.text for w in group_words(pieces[:count], language)))
    assert "".join(word.text for word in group_words(pieces, language)) == text


def test_an_invalid_byte_holds_nothing_back():
    words = group_words(bytewise(b"\xe3" + "你好バ".encode()), "zh")
    assert [word.text for word in words] == ["你", "好", "バ"]


@pytest.mark.parametrize("name", ["de", "DE", "German", "de-AT", " de_DE "])
def test_a_language_is_known_by_code_or_name(recognizer, name):
    assert recognizer.languages.code(name) == "de"


def test_an_unknown_language_is_refused_with_the_known_ones(recognizer):
    with pytest.raises(RequestError, match=r"'klingon'.*en, zh"):
        recognizer.languages.code("klingon")


def test_a_prompt_cannot_bring_special_tokens(recognizer):
    vocabulary = recognizer.clips.vocabulary
    assert max(vocabulary.hints("<|endoftext|><|de|>\ud800", "")[1:]) < vocabulary.end


def test_a_loop_is_cut_after_its_first_round_but_a_speaker_may_repeat():
    text = " So I said" + " go on" * 30 + " g"
    pieces = [Piece(0, f" {word}".encode(), 0.0) for word in text.split()]
    hurried, spoken = (Hypothesis(group_words(pieces, "en"), "en", seconds=s) for s in (3, 25))
    assert without_loop(hurried).text == " So I said go on"
    assert not is_looping(spoken)


def test_a_script_of_many_bytes_a_letter_is_not_taken_for_a_loop():
    text = (
        "இன்று காலை நான் என் குடும்பத்துடன் சந்தைக்குச் சென்றேன் அங்கே நாங்கள் புதிய "
        "காய்கறிகளையும் பழங்களையும் வாங்கினோம். வழியில் கூட்டம் அதிகமாக இருந்ததால் "
        "வீட்டிற்குத் திரும்ப தாமதமானது. மாலையில் என் சகோதரி எல்லோருக்கும் சமைத்தாள்."
    )
    spoken, looping = (
        Hypothesis(group_words(bytewise(said.encode()), "ta"), "ta", seconds=15)
        for said in (text, text[:25] * 9)
    )
    assert not is_looping(spoken)
    assert is_looping(looping)


def test_a_loop_of_a_long_period_is_one_too_though_its_rounds_differ():
    sentence = " ".join(f"w{index * 7919:x}" for index in range(28))
    pieces = [Piece(0, f" {w}".encode(), 0.0) for w in f"{sentence} {sentence} and so".split()]
    hurried = Hypothesis(group_words(pieces, "en"), "en", seconds=8)
    assert without_loop(hurried).text == f" {sentence}"


@pytest.mark.parametrize(
    ("language", "text"), [("zh", "汉语"), ("zh-Hant", "漢語"), ("ja", "漢语")]
)
def test_chinese_is_simplified_unless_traditional_is_asked_for(language, text):
    words = group_words(bytewise("漢语".encode()), "zh")
    assert "".join(word.text for word in in_script(words, language)) == text
