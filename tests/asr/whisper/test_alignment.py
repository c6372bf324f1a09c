import numpy as np
import pytest

from antiphon.asr.whisper.alignment import align


def test_words_keep_their_place_when_the_decode_stops_long_before_the_audio():
    starts = [0, 10, 20, 40, 60]
    weights = np.full((2, 4, 300), 1e-5, np.float32)
    weights[:, 0] = 1e-3  # the first token glances at the whole clip, as in Whisper
    for token in range(4):
        weights[:, token, starts[token] : starts[token + 1]] = 0.04
    found = align(weights, punctuation=[])
    assert found.starts == pytest.approx(starts[:4], abs=2)
    assert found.attended[:40].all() and not found.attended[60:].any()
