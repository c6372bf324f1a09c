import pytest

from antiphon.asr.transcript import Hypothesis, Piece, Word
from antiphon.asr.whisper.hints import reconcile


def decode(text):
    """A word that ends in ~ is unlikely, and a long one is two tokens."""
    words = [
        Word(
            f" {word.rstrip('~')}",
            (Piece(1, b"a", -2.0 if "~" in word else -0.1),) * (1 + (len(word) > 6)),
        )
        for word in text.split()
    ]
    return Hypothesis(tuple(words), "en")


@pytest.mark.parametrize(
    ("hinted", "plain", "best"),
    [
        ("Ask Siobhan~ today.", "Ask shove on today.", "Ask Siobhan today."),
        ("Grafana,~", "Go.", "Go."),
        ("Grafana,~ no", "no", "no"),
        ("Siobhan", "Chevy~ on~", "Siobhan"),
        ("27, 28,", "twenty seven twenty eight", "27, 28,"),
        ("60, 60,~ 1,~", "60 61", "60, 61"),
        ("59, 60, 60, 61", "59 60 61", "59, 60, 61"),
        ("and", "Stop.~", "Stop."),
        ("and yes", "yes", "yes"),
        ("the colour", "the color~", "the colour"),
        ("通车。~", "通車", "通车。"),
        ("26, 27,", "26, 27, 27~", "26, 27,"),
        ("um, ask her", "Ask her.", "um, ask her"),
        ("It costs ten", "It costs 10~", "It costs ten"),
        ("we went home", "Then at last we went home to bed", "Then at last we went home to bed"),
        (
            "I saw Grafana",
            "I saw that the graph was going down",
            "I saw that the graph was going down",
        ),
    ],
)
def test_hints_steer_spelling_and_style_and_cost_no_words(hinted, plain, best):
    assert reconcile(decode(hinted), decode(plain), "Grafana and Siobhan").text.strip() == best
