"""The English words that the rules go by."""

import re

from antiphon.formatting.scanner import Cursor
from antiphon.formatting.tokens import word_set


def _below_100(units: str, tens: str) -> dict[str, int]:
    values = {word: value for value, word in enumerate(units.split())}
    for ten, (cardinal, word) in enumerate(zip(_TENS.split(), tens.split(), strict=True), 2):
        values[word] = 10 * ten
        values |= {f"{cardinal}-{unit}": 10 * ten + n for unit, n in values.items() if 0 < n < 10}
    return values


_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
CARDINALS = _below_100(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
    " sixteen seventeen eighteen nineteen",
    _TENS,
)
ORDINALS = _below_100(
    "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
    " thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth",
    _TENS.replace("y", "ieth"),
)
DECADES = {f"{word[:-1]}ies": CARDINALS[word] for word in _TENS.split()}
SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
ZEROS = word_set("oh o nought naught")
REPEATS = {"double": 2, "triple": 3, "treble": 3, "quadruple": 4}
DASHES = word_set("dash hyphen")
FILLER = re.compile(r"u+[hm]+|erm?|hmm+|mmm+")

CURRENCIES = {"dollar": "$", "dollars": "$", "euro": "€", "euros": "€"}
MEASURES = {*CURRENCIES, "cent", "cents", "percent"}  # even a small number of these is a figure
MONTHS = word_set(
    "january february march april may june july august september october november december"
)
WEEKDAYS = word_set("monday tuesday wednesday thursday friday saturday sunday")
DETERMINERS = word_set(
    "a an the this that these those my your his her its our their no any every each some which"
)
# These are never what a number counts, nor a part of an address.
FUNCTION_WORDS = DETERMINERS | word_set(
    "i you he she it we they me him us them there here is are was were am be been has have had do"
    " does did will would can could should and or but so if as because when then not in on at to"
    " of for from with by about into it's that's i'm i'll i'd you're we're there's what what's"
    " please thanks thank yes yeah okay ok right correct sorry well just again now like"
)
# After any other word, an amount that follows a pause may begin a clause of its own.
AFTER_AMOUNT = word_set("and to from please thanks thank okay ok right correct") | {""}
_STREETS = word_set(
    "street st avenue ave road rd lane drive boulevard blvd way court place terrace circle parkway"
    " highway square"
)
_IRREGULAR_PLURALS = word_set("people men women children feet")


def is_plural(key: str) -> bool:
    is_regular = len(key) > 3 and key[-1] == "s" and key[-2] not in "su'"
    return (is_regular and key not in FUNCTION_WORDS) or key in _IRREGULAR_PLURALS


def may_be_counted(cursor: Cursor, at: int) -> bool:
    """Whether the word at this index may be what a number before it counts."""
    token = cursor.joined(at)
    is_word = token.core.islower() and not FILLER.fullmatch(token.key)
    return is_word and token.key not in FUNCTION_WORDS


def is_street(cursor: Cursor, at: int) -> bool:
    return bool(street_end(cursor, at))


def street_end(cursor: Cursor, at: int) -> int:
    """Return the end of a name such as "North Main Street" that begins at this index, or 0."""
    for index in range(at, at + 4):
        token = cursor.joined(index)
        if token.key in _STREETS:
            return index + 1 if index > at else 0
        if not (token.is_capitalized or token.key in ORDINALS) or token.key in FUNCTION_WORDS:
            break
    return 0
