from hypothesis import given
from hypothesis import strategies as st

from antiphon.asr.joining import drop_overlap
from antiphon.asr.segments import TimedWord

TEXT = "and then the man ran to the end of a lane in the rain and there he sat on an old tin"


def timed(texts, first, shift=0.0):
    times = ((0.3 * at + shift, 0.3 * at + shift + 0.3) for at in range(first, 99))
    return [TimedWord(f" {text}", *next(times), (), None) for text in texts]


@given(st.integers(6, 17), st.integers(0, 5), st.floats(-0.1, 0.1), st.booleans())
def test_no_word_is_lost_or_doubled_whatever_the_second_decode_omits(
    cut, omitted, shift, stretched
):
    texts, first = TEXT.split(), cut - 5 + omitted
    later = timed(texts[first:], first, shift)
    if stretched and omitted < 5:  # alignment gives what was left out to the first word
        later[0] = TimedWord(later[0].text, 0.3 * (cut - 5), later[0].end, (), None)
    assert [word.text.strip() for word in drop_overlap(timed(texts[:cut], 0), later)] == texts[cut:]
