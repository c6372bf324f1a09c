from hypothesis import given
from hypothesis import strategies as st

from antiphon.tts.worker import split_phonemes


@given(st.lists(st.integers(1, 400), max_size=30))
def test_phonemes_are_all_said_in_short_passes_that_cut_only_a_word_too_long_for_one(lengths):
    phonemes = " ".join("a" * length for length in lengths)
    passes = list(split_phonemes(phonemes))
    assert "".join(passes) == phonemes and all(0 < len(each) <= 160 for each in passes)
    if max(lengths, default=0) < 159:
        assert all(each.startswith(" ") for each in passes[1:])
