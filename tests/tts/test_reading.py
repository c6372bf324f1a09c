"""The words that a voice is given. A round trip would hide faults that a recognizer mends."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon.tts.clauses import Clauses
from antiphon.tts.espeak import EspeakVoice
from antiphon.tts.normalization.verbalize import verbalize

# Languages in which Piper or Kokoro has a voice.
PIPER_LOCALES = """ar_JO bg_BG ca_ES cs_CZ cy_GB da_DK de_DE el_GR en_US es_ES fa_IR fi_FI fr_FR
he_IL hi_IN hu_HU id_ID is_IS it_IT ka_GE kk_KZ lb_LU lv_LV ml_IN ne_NP nl_NL no_NO pl_PL pt_BR
ro_RO ru_RU sk_SK sl_SI sr_RS sv_SE sw_CD te_IN tr_TR uk_UA vi_VN zh_CN"""
ENGLISH = {
    "It costs $12.50.": "It costs twelve dollars and fifty cents.",
    "£20 or £1.01": "twenty pounds or one pound and one penny",
    "The company raised $5.3 billion": "The company raised five point three billion dollars",
    "$0.99/month": "ninety nine cents per month",
    "20 EUR, $5M, $1.234": "twenty euros, five million dollars, one point two three four dollars",
    "at 8:00, 7:05 pm or 14:00": "at eight o'clock, seven oh five P.M or fourteen hundred",
    "9:00-17:30": "nine o'clock to seventeen thirty",
    "5-10 kg": "five to ten kilograms",
    "3/4/2025": "March fourth, twenty twenty five",
    "25/12/99": "December twenty fifth, nineteen ninety nine",
    "2025-13-45": "twenty twenty five-thirteen-forty five",
    "4 July 1776": "the fourth of July seventeen seventy six",
    "the 21st, in the 1990s": "the twenty first, in the nineteen nineties",
    "1500 people in 1905": "one thousand five hundred people in nineteen oh five",
    "-20°C, 1 km, 15%": "minus twenty degrees Celsius, one kilometer, fifteen percent",
    "1 1/2 tsp, 8/10": "one and a half teaspoons, eight out of ten",
    "He is 5'10\"": "He is five foot ten",
    "4155550123": "four one five, five five five, zero one two three",
    "Reach the office at (415) 555-0123": (
        "Reach the office at four one five, five five five, zero one two three"
    ),
    "Your code is 482913": "Your code is four eight two, nine one three",
    "1,200,067 and 2000000": "one million two hundred thousand sixty seven and two million",
    "221B Baker St. is near St. Paul's": "two twenty one B Baker Street is near Saint Paul's",
    "Dr. Lee lives on Elm Dr.": "Doctor Lee lives on Elm Drive.",
    "https://www.example.com/a-b": "w w w dot example dot com slash a dash b",
    "a.b@c.org": "a dot b at c dot org",
    "2**3 = 8": "two to the power of three equals eight",
    "dose < 5 grams, x >= 4": "dose less than five grams, x greater than or equal to four",
    "Press * to go back or # to **stop**": "Press star to go back or pound to stop",
    'Tom &amp; Jerry <break time="2s"/> eggs<br>milk': "Tom and Jerry, eggs milk",
    'A very long opening <a href="x y z">link</a> here': "A very long opening link here",
    "1 000 000 or 2 500 mg pills": "one million or two five hundred milligrams pills",
    "$-45.20": "minus forty five dollars and twenty cents",
    "CA$100 or $.99": "one hundred Canadian dollars or ninety nine cents",
    "$5-10 million, a $20 bill": "five to ten million dollars, a twenty dollar bill",
    "At 10:30 AM Dr. Patel": "At ten thirty A.M Doctor Patel",
    "On the 3rd Dr. Álvarez": "On the third Doctor Álvarez",
    "on Main St. After that": "on Main Street After that",
    "Seat 14L, 5m users, in 60s": "Seat fourteen L, five m users, in sixty seconds",
    "250-1250 mg": "two hundred fifty to one thousand two hundred fifty milligrams",
    "Call 555-1200": "Call five five five, one two zero zero",
    "Your verification code is: **4829**": "Your verification code is: four eight two nine",
    "on 5/6, rated 4/5": "on May sixth, rated four out of five",
    "10-3=7": "ten minus three equals seven",
    "Mon-Fri 9 AM - 5:00 PM": "Monday to Friday nine A.M to five P.M",
    "2025-03-04T10:30:00Z": "March fourth, twenty twenty five, ten thirty UTC",
    "25[2] or 10<sup>3</sup>": "twenty five or ten to the power of three",
    "You have 1250 left": "You have one thousand two hundred fifty left",
    "No. 5 of v2.1.10": "No. five of v two point one point ten",
}


def said(text, locale):
    cutter = Clauses()
    return " ".join(verbalize(clause, locale) for clause in cutter.push(text) + cutter.flush())


@pytest.mark.parametrize(("text", "words"), ENGLISH.items())
def test_english_is_read_as_people_read_it(text, words):
    assert said(text, "en_US") == words


@pytest.mark.parametrize(
    ("locale", "text", "words"),
    [
        ("en_GB", "3/4/2025", "the third of April twenty twenty five"),
        ("de_DE", "12,50 € am 03.04.2025 um 14:30 Uhr", "12 Euro 50 am 3. April 2025 um 14 Uhr 30"),
        ("de_DE", "1.234 km < 5-10 kg", "1234 Kilometer kleiner als 5 bis 10 Kilogramm"),
        ("es_ES", "el 3/4/2025 a las 8:00", "el 3 de abril de 2025 a las 8"),
        ("fr_FR", "25 % à 14:30", "25 pour cent à 14 heures 30"),
        ("fr_FR", "1\u202f050 € pour 10 000 habitants", "1050 euros pour 10 000 habitants"),
        ("pt_BR", "R$ 5 mil", "5 mil Reais brasileiros"),
        ("ru_RU", "5 km", "5 километров"),
        ("", "$5", "$5"),
    ],
)
def test_other_languages_get_their_own_words_and_orders(locale, text, words):
    assert said(text, locale) == words


CODES = {
    "I have 70023, is that right?": "I have seven zero zero two three, is that right?",
    "90210 is in LA": "nine zero two one zero is in LA",
    "Card ****4821": "Card four eight two one",
    "**Card ••••4821** or xxx-xx-1234": "Card four eight two one or one two three four",
    "4111 **** **** 1234": "four one one one, one two three four",
    "Your order 4821 has shipped": "Your order four eight two one has shipped",
    "It ends in 4821": "It ends in four eight two one",
    "ORD-48213 or #4821": "ORD four eight two one three or number four eight two one",
    # These count something.
    "70023 new users": "seventy thousand twenty three new users",
    "$70023, 70,023": "seventy thousand twenty three dollars, seventy thousand twenty three",
    "It is 70000": "It is seventy thousand",
    "The total is 12345": "The total is twelve thousand three hundred forty five",
    "x = 12345": "x equals twelve thousand three hundred forty five",
    "Order 1250 screws": "Order one thousand two hundred fifty screws",
    "***1250 people***": "one thousand two hundred fifty people",
    "It ends in 2025": "It ends in twenty twenty five",
}
ROMAN = {
    "World War II and WWI": "World War two and World War one",
    "World War I began": "World War one began",
    "Thutmose II": "Thutmose the second",
    "Henry VIII's wives": "Henry the eighth's wives",
    "Elizabeth I was queen": "Elizabeth the first was queen",
    "Pope John Paul II. Louis Ⅻ": "Pope John Paul the second. Louis the twelfth",
    "Rocky IV, Super Bowl LVIII": "Rocky four, Super Bowl fifty eight",
    "chapters IV-VI": "chapters four to six",
    "stage I cancer, type ii": "stage one cancer, type two",
    "IV. Methods (iii) MCMXC": "four. Methods (three) nineteen ninety",
    "Give IV fluids by an IV": "Give I-V fluids by an I-V",
    # These are no numerals.
    "The book I read. I told Henry I would.": "The book I read. I told Henry I would.",
    "John V. Smith, Malcolm X, Xi": "John V. Smith, Malcolm X, Xi",
    "Type X for size XL, a CD, grade C or MIX": "Type X for size XL, a CD, grade C or MIX",
}
SIGNS = {
    "–5, − 5, (-.5), -$5": "minus five, minus five, (minus point five), minus five dollars",
    "-5–-2 °C": "minus five to minus two degrees Celsius",
    "UTC-5": "UTC minus five",
    "COVID-19, well - 5 of them": "COVID-nineteen, well - five of them",
}


@pytest.mark.parametrize(("text", "words"), (CODES | ROMAN | SIGNS).items())
def test_what_stands_beside_a_number_decides_how_it_is_read(text, words):
    assert said(text, "en_US") == words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("the account number is 4821", "four eight two one"),
        ("**** **** 4821", "four eight two one"),
        ("a total of 12345", "twelve thousand"),
        ("chapter IV", "chapter four"),
        ("Henry VIII", "the eighth"),
    ],
)
def test_no_clause_ends_between_a_number_and_what_decides_its_reading(text, words):
    for lead in range(1, 60):
        assert words in said(f"{'so ' * (lead // 3)}{'m' * (lead % 3 + 1)} {text} then", "en_US")


@pytest.mark.parametrize(
    ("locale", "text", "words"),
    [
        ("fr_FR", "Il fait -1.5 °C.", "Il fait moins 1,5 degré Celsius."),
        ("es_ES", "Hace -0.4 °C.", "Hace menos 0,4 grados Celsius."),
        ("de_DE", "-3 €, 5 - 3 = 2", "minus 3 Euro, 5 minus 3 gleich 2"),
        ("zh_CN", "歼-20", "歼-20"),
        ("hi_IN", "सी-17", "सी-17"),
        ("", "-5", " minus 5"),
        ("zh_CN", "气温-5度", "气温 负 5度"),
        ("fr_FR", "J'ai 70023, et 70023 amis", "J'ai 7 0 0 2 3, et 70023 amis"),
        ("de_DE", "PLZ 10115, Karte ****4821", "PLZ 1 0 1 1 5, Karte 4 8 2 1"),
        ("fr_FR", "Louis XIV, François Ier", "Louis 14, François premier"),
        ("fr_FR", "Le XIXe siècle", "Le dix-neuvième siècle"),
        ("es_ES", "Isabel II, Alfonso XIII, siglo V", "Isabel segunda, Alfonso 13, siglo 5"),
        ("es_ES", "la II Guerra, rayos X, yo vi", "la segunda Guerra, rayos X, yo vi"),
        ("it_IT", "Carlo V, il XX secolo", "Carlo quinto, il ventesimo secolo"),
        ("pt_BR", "Dom Pedro II", "Dom Pedro segundo"),
        ("de_DE", "Karl V. starb", "Karl der fünfte starb"),
        ("de_DE", "im II. Weltkrieg", "im zweiten Weltkrieg"),
        ("ru_RU", "Пётр I, Екатерина II", "Пётр первый, Екатерина вторая"),
        ("hi_IN", "भाग II", "भाग 2"),
    ],
)
def test_signs_codes_and_roman_numerals_are_read_in_other_languages(locale, text, words):
    assert said(text, locale) == words


@pytest.mark.parametrize("locale", PIPER_LOCALES.split())
def test_a_minus_is_heard_in_every_language(locale):
    language = locale.partition("_")[0]
    voice = EspeakVoice({"no": "nb", "zh": "cmn"}.get(language, language))
    plain, *negative = (voice.phonemize(said(f"{sign}5", locale)) for sign in ("", "-", "−", "–"))
    assert negative[0] == negative[1] == negative[2] and len(negative[0]) > len(plain) + 2


@given(
    st.lists(
        st.sampled_from(
            [
                *"0159 .,:/-+$€%()*#<'½٣",
                "000",
                "9" * 15,
                "12",
                "km",
                "pm",
                "St",
                "Jan",
                "th",
                "M",
                *"IVXi−–•ↂⅫe",
                "****",
                "Henry ",
                "part ",
                "code ",
            ]
        ),
        max_size=30,
    ),
    st.sampled_from(["en_US", "en_GB", "de_DE", "fr_FR", "es_ES", "ru_RU", "zh_CN", "ar_JO"]),
)
@settings(max_examples=1500)
def test_any_text_can_be_read_and_english_keeps_no_figure(pieces, locale):
    words = verbalize("".join(pieces), locale)
    assert not (locale.startswith("en") and any(map(str.isdecimal, words)))
