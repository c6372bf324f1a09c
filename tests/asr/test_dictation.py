import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.asr.dictation import apply_dictation, with_marks
from antiphon.asr.segments import TimedWord
from antiphon.asr.transcript import Hypothesis, Piece, Word, text_of
from antiphon.config.transcription import SpeechOptions
from antiphon.formatting.formatter import format_words


@pytest.mark.parametrize(
    ("language", "said", "text"),
    [
        ("en", "Dear Ann comma thank you period", "Dear Ann, thank you."),
        ("en", "Dear Ann, comma, is it true? Question mark. yes", "Dear Ann, is it true? Yes"),
        ("en", "It ends. New paragraph. it begins.", "It ends.\n\nIt begins."),
        ("en", "It was a period of calm.", "It was a period of calm."),
        ("en", "One of them paid twenty five dollars and five cents.", "One of them paid $25.05."),
        ("en", "On March third nineteen eighty four.", "On March 3, 1984."),
        ("en", "Two percent by ten thirty a.m.", "2% by 10:30 AM."),
        ("en", "It was a period. Then plan A comma please", "It was a period. Then plan A, please"),
        ("en", "Dear Tom, comma, new line, thank you, period.", "Dear Tom,\nThank you."),
        (
            "en",
            "one point five million dollars or $5 million dollars",
            "$1.5 million or $5 million",
        ),
        ("en", "two million people, two million three hundred", "2 million people, 2,000,300"),
        (
            "en",
            "One central issue: you may second two European",
            "One central issue: you may second two European",
        ),
        ("en", "on march third nineteen eighty four", "on March 3, 1984"),
        ("en", "at 5 p.m. comma yes period iPhone new l\u0131ne", "at 5 PM, yes. iPhone\n"),
        ("fr", "Oui point d\u2019interrogation", "Oui?"),
        ("de", "fünf Euro zwanzig Leute, fünf Euro zwanzig.", "5 € 20 Leute, 5,20 €."),
        ("de", "Es kostet zwanzig Euro Komma sagt sie Punkt", "Es kostet 20 €, sagt sie."),
        ("de", "Es sind drei Komma fünf Prozent.", "Es sind 3,5 %."),
        ("es", "Hola coma son veinte euros punto y aparte adiós", "Hola, son 20 €.\n\nAdiós"),
        ("fr", "Voici deux points vingt euros point", "Voici: 20 €."),
    ],
)
def test_what_is_dictated_is_written(language, said, text):
    parts = re.findall(r"\s*\S+\s*$|\s*\S+", with_marks(said, language))
    words = [Word(part, (), language=language) for part in parts]
    assert text_of(format_words(words, SpeechOptions())) == text


def timed(text, language="en"):
    return [
        TimedWord(f" {w}", i, i + 1, (Piece(i, f" {w}".encode(), -0.1),), Hypothesis((), language))
        for i, w in enumerate(text.split())
    ]


def test_a_mark_that_is_said_after_a_pause_is_not_doubled():
    parts = (apply_dictation(timed(text)) for text in ("Thank you.", "Period."))
    assert "".join(word.text for part in parts for word in part) == " Thank you."


def test_a_language_without_rules_is_left_alone():
    assert apply_dictation(words := timed("twenty comma", "fi")) == words


@given(
    st.lists(
        st.sampled_from(["a", "dog", "comma", "period", "new", "line", "two", "twenty", "dollars"]),
        min_size=1,
    )
)
def test_words_stay_in_order_and_their_tokens_spell_them(said):
    words = apply_dictation(spoken := timed(" ".join(said)))
    assert text_of(words).strip() == with_marks(text_of(spoken), "en").strip()
    assert all(a.start <= b.start for a, b in itertools.pairwise(words))
    assert all(b"".join(p.data for p in w.pieces).decode() == w.text for w in words)
