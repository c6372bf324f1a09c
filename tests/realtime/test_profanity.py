import re

import pytest

from antiphon.asr.language.codes import EVERY_LANGUAGE
from antiphon.realtime.dialects.deepgram.profanity import can_mask, mask
from antiphon.realtime.dialects.deepgram.profanity_lists import LISTS


def masked(text, language):
    return "".join(mask(re.findall(r"\s*\S+", text), language))


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", 'Shit, "FUCKING" dumb-ass shit\'s!', '****, "*******" dumb-*** ****\'s!'),
        ("de", "Scheiße, fuck!", "*******, ****!"),
        ("fr", "L'enculé.", "L'******."),
        ("ru", "Ну, блядь.", "Ну, *****."),
        ("hi", "वह चूतिया है।", "वह ****** है।"),
        ("ar", "يا ابن الكلب", "يا *** *****"),
        ("cy", "O, fuck.", "O, ****."),
        (None, "mierda, kurwa", "******, *****"),
    ],
)
def test_letters_are_masked_and_all_else_stays(language, text, expected):
    assert masked(text, language) == expected


def test_an_entry_is_found_across_the_words_of_a_script_without_spaces():
    words = ["真", "他", "妈的", "好", "fuck", "啊。"]
    assert mask(words, "zh-Hans") == ["真", "*", "**", "好", "****", "啊。"]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "Dickens assumed a classic cocktail and shiitake in Scunthorpe. He'll pass."),
        ("es", "El martillo negro está con la computadora."),
        ("sv", "Jag fick en kurva till slut."),
        ("fr", "Un pique-nique dans un cul-de-sac."),
        ("hr", "Dva puta."),
        ("tr", "Sık sık sıktığı için götürdü."),
        ("ru", "Три рубля за хлеба."),
        ("zh", "我操作电脑。"),
    ],
)
def test_harmless_words_stay_though_they_resemble_profanity(language, text):
    assert masked(text, language) == text


@pytest.mark.parametrize("language", LISTS)
def test_every_entry_can_match(language):
    assert EVERY_LANGUAGE.knows(language) and can_mask(language)
    for entry in LISTS[language].split():
        word = re.sub(r"\[(.).*?\]", r"\1", entry).replace("*", "").replace("_", " ")
        assert set(masked(word, language)) <= {"*", " "}, entry
