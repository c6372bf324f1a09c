"""The English words in which digits and letters are said, and what models write for them."""

import string

DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
LETTERS = tuple(string.ascii_lowercase)


def _table(text: str) -> dict[str, str]:
    """Map each word to the symbol before it."""
    rows = (row.split() for row in text.split(","))
    return {word: symbol for symbol, *words in rows for word in words}


# Where a code is expected, these can be nothing else. Some are the digit in another language.
DIGIT_SOUNDS = _table(
    "0 cero sero zéro, 1 juan wan, 2 tu, 3 tree, 4 fore, 5 fife, 6 sex sicks, 8 ate, 9 nein niner"
)
LETTER_SOUNDS = _table(
    "A ay, B bee, C sea cee, D dee, E ee, F eff ef, G gee, H aitch haitch, I eye aye, J jay, K kay,"
    " L el ell, M em, N en, P pee pea, Q cue queue, R ar, S ess es, T tea tee, U ewe, V vee, X ex,"
    " Y wye, Z zee zed"
)
# These are symbols only among others, since they are also everyday words or names.
DIGIT_WORDS = _table("0 oh o, 1 won, 2 to too, 3 free, 4 for")
LETTER_WORDS = _table("B be, C see, O oh owe, R are our, U you, Y why, OK okay ok")
CODE_WORDS = _table(
    "A alpha alfa, B bravo, C charlie, D delta, E echo, F foxtrot, G golf, H hotel, I india,"
    " J juliet juliett, K kilo, L lima, M mike, N november, O oscar, P papa, Q quebec, R romeo,"
    " S sierra, T tango, U uniform, V victor, W whiskey whisky, X x-ray xray, Y yankee, Z zulu"
)
