"""Writes the code or the spelling that was asked for as one word, across any pauses in it.

The other rules must guess whether words are a code. Here that is known, so "to" among digits is 2
and "are" among letters is R. Words that are no code are left to those rules.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from antiphon.asr import symbols
from antiphon.asr.expectation import MAX_CODE, Expectation
from antiphon.formatting import figures, other_languages
from antiphon.formatting.english import codes, letters
from antiphon.formatting.english.numbers import may_start_number, read_number
from antiphon.formatting.english.times import read_meridiem
from antiphon.formatting.english.words import (
    DASHES,
    FILLER,
    MEASURES,
    REPEATS,
    ZEROS,
    may_be_counted,
)
from antiphon.formatting.scanner import Cursor, Rewrite
from antiphon.formatting.tokens import Token, word_set

_CAPITALS = re.compile(r"(?=.*[A-Z])[A-Z0-9]+([-.][A-Z0-9]+)*|[a-z](-[a-z])+")
_ACRONYMS = word_set("ok id pin zip")
_SIGNS = {**dict.fromkeys(DASHES, "-"), "apostrophe": "'", "space": " "}
_CASES = word_set("capital uppercase lowercase")
_LEADS = word_set("is it's that's was be spelled spelt yes yeah okay sure um uh")
_RHYMES = "BCDEGPTVZ", "MN", "FSX", "AJK", "IY", "QU"  # letters that are taken for each other
_UNFINISHED = {*_SIGNS, *_CASES, *REPEATS, *word_set("as in like and then")}


class Symbol(NamedTuple):
    text: str  # one or more digits or capitals, after any spoken sign
    start: int
    end: int
    sure: bool = True  # False if it may be an everyday word


def answer(cursor: Cursor) -> Rewrite | None:
    if not cursor.expected.is_code or not (run := _read_code(cursor)):
        return None
    text, end, topic = _text(run), run[-1].end, cursor.expected.topic
    if len(run) == 1 and (cursor[0].key in ZEROS or cursor[0].key in symbols.CODE_WORDS):
        return cursor.keep(end) if end == 1 else cursor.rewrite(end, text)
    if topic == "name" and not any(map(str.isdigit, text)):
        text = text.title()
    return cursor.rewrite(end, codes.laid_out(text, topic) if text.isdecimal() else text)


def code_at_end(tokens: Sequence[Token], expected: Expectation) -> str:
    """Return the digits and letters of the code that these tokens end in, or break off in."""
    count = len(tokens)
    while count and (tokens[count - 1].key in _UNFINISHED or _is_filler(tokens[count - 1])):
        count -= 1
    at, whole = 0, Cursor(tokens[:count], (), True, expected)
    while at < count:
        run = _read_code(cursor := whole.after(at))
        at += run[-1].end if run else 1
        if run and at == count:
            return "+" * (cursor.previous == "plus") + "".join(filter(str.isalnum, _text(run)))
    return ""


def _read_code(cursor: Cursor) -> list[Symbol]:
    """Read the symbols that begin here, without the words at their end that are none after all."""
    run = _read_run(cursor)
    while run and _is_prose(cursor, run):
        run.pop()
    lengths = cursor.expected.lengths
    if run and lengths and len(_text(run)) > max(lengths):  # it is repeated, or something follows
        ends = (n for n in range(1, len(run)) if cursor[run[n].start - 1].trail or not run[n].sure)
        run = run[: next((n for n in ends if len(_text(run[:n])) in lengths), None)]
    if not run or not _opens_code(cursor, run):
        return []
    end = run[-1].end
    numbers = list(itertools.takewhile(lambda symbol: symbol.text.isdecimal(), run))
    is_time = numbers and (found := read_meridiem(cursor, numbers[-1].end)) and found[1] >= end
    if is_time or cursor.key(end) in MEASURES:
        return []
    is_alone = cursor.opens_sentence and not cursor[end].key and "?" not in cursor[end - 1].trail
    if any(symbol.sure for symbol in run):
        return run if len(run) > 1 or not (cursor.key(end) or figures.is_pronoun(cursor)) else []
    are_code_words = all(cursor[symbol.start].key in symbols.CODE_WORDS for symbol in run)
    return run if (is_alone and len(run) == 1) or (are_code_words and len(run) > 1) else []


def _read_run(cursor: Cursor) -> list[Symbol]:
    run: list[Symbol] = []
    at, sign = 0, ""
    while len(run) < MAX_CODE and (found := _read_symbol(cursor, at, run)):
        run.append(found._replace(text=sign + found.text))
        at, sign = found.end, ""
        while _is_filler(cursor[at]) or cursor[at].key in _SIGNS or _is_link(cursor, at):
            at, sign = at + 1, _SIGNS.get(cursor[at].key, sign)
    return run


def _read_symbol(cursor: Cursor, at: int, before: Sequence[Symbol]) -> Symbol | None:
    token = cursor[at]
    if token.change or not token.key:
        return None
    if token.language in other_languages.CONVENTIONS and not token.key.isdecimal():
        figure = other_languages.figure_of(token.key, token.language)
        if figure and (found := other_languages.read_figure(cursor.after(at), 0)):
            return Symbol(found[0], at, at + found[1]) if found[0].isdecimal() else None
    if cursor.expected.answer == "spelling" and (letter := _read_letter(cursor, at, before)):
        return letter
    if token.key in symbols.DIGIT_WORDS:
        return Symbol(symbols.DIGIT_WORDS[token.key], at, at + 1, sure=False)
    if token.key in symbols.DIGIT_SOUNDS:
        return Symbol(symbols.DIGIT_SOUNDS[token.key], at, at + 1)
    number = read_number(cursor, at) if may_start_number(token.key) else None
    return Symbol(number.digits, at, number.end) if number and number.form != "ordinal" else None


def _read_letter(cursor: Cursor, at: int, before: Sequence[Symbol]) -> Symbol | None:
    token, start, count = cursor[at], at, 1
    if token.key in REPEATS or token.key in _CASES:
        count, at = REPEATS.get(token.key, 1), at + 1
        if (token := cursor.joined(at)).key == "you" and count == 2:
            return Symbol("W", start, at + 1)
    key, sure = token.key, True
    if letters.is_letter(token):
        text, sure = key.upper(), key not in ("a", "i")
    elif _CAPITALS.fullmatch(token.core) and key not in _ACRONYMS:
        text = re.sub("[-.]", "", token.core.upper())
    elif not (text := symbols.LETTER_SOUNDS.get(key, "")):
        text, sure = symbols.LETTER_WORDS.get(key) or symbols.CODE_WORDS.get(key, ""), False
    if not text:
        return None
    if example := _read_example(cursor, at + 1, _text(before) + text):
        return Symbol(text[:-1] + example[0] * count, start, example[1])
    if key in ZEROS and before and before[-1].text[-1].isdecimal():
        text = "0"
    return Symbol(text * count, start, at + 1, sure or at > start)


def _read_example(cursor: Cursor, at: int, spelt: str) -> tuple[str, int] | None:
    """Read "as in boy". Returns the letter that was meant, and the end.

    The word is heard more surely than the letter, and so it corrects one that rhymes.
    """
    is_plain = cursor[at].key == "as" and cursor[at + 1].key == "in"
    if not is_plain and cursor[at].key not in ("for", "like"):
        return None
    word = cursor[end := at + 1 + is_plain].key.upper()
    if len(word) < 3 or word == spelt:  # which names the whole word, and no letter
        return None
    rhymes = is_plain and any(word[0] in each and spelt[-1] in each for each in _RHYMES)
    return (word[0], end + 1) if rhymes or word[0] == spelt[-1] else None


def _is_prose(cursor: Cursor, run: Sequence[Symbol]) -> bool:
    """Return whether the last symbol belongs to the words after it, as in "70023, one moment"."""
    last = run[-1]
    token, following = cursor[last.start], cursor.key(last.end)
    is_apart = len(run) == 1 or bool(cursor[last.start - 1].trail)
    if last.sure and len(run) > 1 and _repeats(token, run[:-1]):
        return True
    if last.sure:
        return is_apart and last.text.isdecimal() and may_be_counted(cursor, last.end)
    if token.core in ("A", "I") and not is_apart:
        return token.core == "I" and following in letters.AFTER_I
    return bool(following) or last.text == "OK" or _repeats(token, run[:-1])


def _opens_code(cursor: Cursor, run: Sequence[Symbol]) -> bool:
    """Return whether the first symbol is one, unlike the "to" of "send it to 70023"."""
    first, token, rest = run[0], cursor[0], run[1:]
    if _repeats(token, rest):
        return False
    if first.sure or token.core in ("A", "I"):
        return True
    if first.text == "OK" or (rest and len(_text(rest)) in cursor.expected.lengths):
        return False
    is_exclamation = token.key == "oh" and token.trail and rest and not cursor[first.end].trail
    if is_exclamation and len(_text(run)) not in cursor.expected.lengths:
        return False
    return not cursor.previous or cursor.previous in _LEADS


def _repeats(token: Token, others: Sequence[Symbol]) -> bool:
    """Return whether the token is the word that the others spell, as in "Jay, J A Y"."""
    return len(others) > 1 and token.key.isalpha() and token.key.upper() == _text(others)


def _is_link(cursor: Cursor, at: int) -> bool:
    return cursor[at].key == "then" or (cursor[at].key == "and" and cursor[at + 1].key == "then")


def _is_filler(token: Token) -> bool:
    return bool(FILLER.fullmatch(token.key)) and not token.core.isupper()


def _text(run: Sequence[Symbol]) -> str:
    return "".join(symbol.text for symbol in run)
