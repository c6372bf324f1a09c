"""How a code or a spelling is written once it has been asked for."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.asr.expectation import Expectation, expected_after
from antiphon.asr.transcript import text_of
from antiphon.config.transcription import SpeechOptions
from antiphon.formatting.formatter import WordFormatter
from tests.formatting.support import cases, timed

ANSWERS = {
    "What is your ZIP code?": """
Seven. | Cero. | Cero. | Two. | Tree. > 70023.
It's 604. Seven, zero, > It's 60470,
Nine for one oh seven. > 94107.
To one to, oh for. > 21204.
Oh, two one three nine. > 02139.
Oh, seven zero zero two three. > Oh, 70023.
Seven, uh, double zero, twenty three. > 70023.
70023, 70023. > 70023, 70023.
Send it to 70023 too.
Seven zero zero two three for the office. > 70023 for the office.
Seven zero one, no, seven zero two. > 701, no, 702.
Seven zero, one moment. > 70, one moment.
Tree. > 3.
For. > 4.
Oh.
I don't know.
Hang on one second.
I need a new one.
What for?
It was twenty five dollars. > It was $25.
""",
    "What is your phone number?": """
Seven, two, zero. Seven. Zero. Nine. 6332. > 720-709-6332.
One eight hundred, five five five, oh one two three. > 1-800-555-0123.
Plus four four two zero seven nine four six zero nine five eight > +442079460958
""",
    "What is your account number?": """
One, two, three, four. > 1234.
Four one five five five five zero one two three. > 4155550123.
""",
    "Could you spell your last name?": """
Are, oh, dee, are, I, gee, you, E, zee. > Rodriguez.
It's S-M-I-T-H. > It's Smith.
B as in boy, E, double L. > Bell.
D as in boy, A, K for king, E, R. > Baker.
P E T E as in Pete. > Pete as in Pete.
Sierra, echo, november. > Sen.
Jay, J A Y. > Jay, Jay.
Mike. M I K E. > Mike. Mike.
Okay, L E E. > Okay, Lee.
A N N A is my name. > Anna is my name.
K I M I think. > Kim I think.
O apostrophe N E I L > O'Neil
Double you, U. > Wu.
It's Dana.
Let me see.
Oh, I see.
Why?
Are you a robot?
I don't know.
""",
    "What is your booking reference?": """
GMEF 39. > GMEF39.
NSVHT. | Six forty nine. > NSVHT649.
S Y F nine six O one. > SYF9601.
See, for, X, dash, two. > C4X-2.
My ID is B 4. > My ID is B4.
It was at eight fifteen AM. > It was at 8:15 AM.
Eight A M X. > 8AMX.
""",
}


def written(text, expected, language="en", cut=0, **options):
    formatter, words = WordFormatter(SpeechOptions(**options)), timed(text, language)
    formatter.expect(expected)
    return text_of(formatter.feed(words[:cut]) + formatter.feed(words[cut:], final=True)).strip()


@pytest.mark.parametrize("question", ANSWERS)
def test_a_code_is_one_word_and_any_other_answer_stays(question):
    table = dict(cases(ANSWERS[question]))
    for cut in range(4):
        assert {said: written(said, expected_after(question), cut=cut) for said in table} == table


def test_digits_are_joined_in_another_language():
    assert written("Ocho, cero. Veintitrés.", Expectation("digits"), "es") == "8023."


def test_the_question_tells_redaction_what_a_number_is():
    asked = expected_after("What is the CVV?")
    assert written("One, to, three.", asked, redact=("cvv",)) == "[CVV]."


def test_the_model_s_own_words_can_still_be_had():
    assert written("Nine for one", Expectation("digits"), numbers="unchanged") == "Nine for one"


_WORDS = sorted({word for table in ANSWERS.values() for word in table.split()} - {">"})


@given(st.lists(st.sampled_from(_WORDS)), st.sampled_from(list(ANSWERS)), st.integers(0, 9))
def test_it_does_not_matter_how_the_words_arrive(words, question, cut):
    text, expected = " ".join(words), expected_after(question)
    assert written(text, expected, cut=cut) == written(text, expected)
