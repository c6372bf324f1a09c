import pytest

from antiphon.asr.expectation import expected_after

QUESTIONS = {
    ("digits", (5,)): [
        "What is your ZIP code? Say it slowly.",
        "I got everything up until California. Can you repeat that zip code, please?",
        "Thanks. Please tell me your zipcode.",
    ],
    ("digits", (10, 11)): [
        "And what's the best number to reach you at?",
        "Could I have your phone number?",
        "Do you have a mobile number?",
        "I\u2019ll need your phone number to continue.",
    ],
    ("digits", (4, 6)): ["Shall we start? Please say your PIN."],
    ("digits", (4,)): ["What are the last four digits of your card number?"],
    ("digits", (6,)): ["Can you read me the six-digit code?", "Enter the 6 digit code."],
    ("digits", (15, 16)): ["Your card number, please?"],
    ("digits", ()): ["What is your account number?", "What's the verification code?"],
    ("spelling", ()): [
        "Could you spell that?",
        "How do you spell your last name?",
        "Can you spell that for me, please?",
        "What is your booking reference?",
        "What's your confirmation number?",
        "And your postcode?",
    ],
    ("yes_no", ()): [
        "Shall I go ahead?",
        "One small latte. Is that right?",
        "Is your ZIP code 70023?",
        "Did you say four one nine one two?",
        "Would you like a new PIN?",
        "Is there anything else I can help you with?",
        "So that's Tuesday, correct?",
        "Do you want me to tell you what is on the menu?",
        "Please say yes or no.",
        "Do you have any allergies?",
        "Can you confirm the order?",
        "Can you confirm your ZIP code is 70023?",
    ],
    ("fact", ()): [
        "What kind of phone do you have?",
        "Would you like the code by phone or by email?",
        "What is the number of guests?",
        "Which card would you like to replace?",
        "What is your email address?",
    ],
    ("address", (5,)): ["What is your address?"],
    ("name", ()): ["And what is your last name?"],
    ("open", ()): ["How can I help you today?", "Could you repeat that?"],
    ("any", ()): ["Your ZIP code is 70023.", "I have sent you a new PIN.", "", "¿Algo más?"],
}


@pytest.mark.parametrize(("kind", "questions"), QUESTIONS.items(), ids=str)
def test_the_answer_is_inferred_from_the_last_question(kind, questions):
    found = {
        said: (e := expected_after(said)).answer and (e.answer, e.lengths) for said in questions
    }
    assert found == dict.fromkeys(questions, kind)


def test_a_question_in_any_language_is_asked():
    texts = "¿Algo más?", "好吗？", "Please tell me more.", "It is done."
    assert [expected_after(text).asked for text in texts] == [True, True, True, False]


def test_the_first_digit_may_rule_out_the_shorter_length():
    phone, card = map(expected_after, ("Your phone number?", "Your card number?"))
    assert phone.is_whole("7" * 10) and phone.is_whole("1" * 11) and not phone.is_whole("1" * 10)
    assert card.is_whole("3" * 15) and card.is_whole("4" * 16) and not card.is_whole("4" * 15)


def test_a_question_may_refer_to_the_one_before():
    zip_code, name = "What is your ZIP code?", "What is your name?"
    assert expected_after("Sorry, could you say that again?", zip_code).lengths == (5,)
    assert expected_after("Could you spell that?", name).topic == "name"
    assert expected_after("What day suits you?", zip_code).answer == "fact"
