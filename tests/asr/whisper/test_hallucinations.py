import pytest

from antiphon.asr.transcript import Hypothesis, Piece, Word
from antiphon.asr.whisper.hallucinations import is_hallucination


@pytest.mark.parametrize(
    ("text", "certain_voice", "invented"),
    [(" Thank you.", False, True), (" Thank you.", True, False), (" Up.", False, False)],
)
def test_noise_is_caught_with_a_model_that_never_doubts_speech(text, certain_voice, invented):
    heard = Hypothesis((Word(text, (Piece(1, text.encode(), -0.4),)),), "en", no_speech_prob=1e-9)
    assert is_hallucination(heard, certain_voice=certain_voice) == invented
