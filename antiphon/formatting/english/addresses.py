"""Writes e-mail and web addresses."""

import re

from antiphon.formatting.english.letters import is_letter
from antiphon.formatting.english.numbers import may_start_number, read_joined
from antiphon.formatting.english.words import FUNCTION_WORDS
from antiphon.formatting.scanner import Cursor, Rewrite
from antiphon.formatting.tokens import word_set

SIGNS = {"dot": ".", "underscore": "_", "dash": "-", "hyphen": "-"}
PROVIDERS = word_set("gmail googlemail yahoo hotmail outlook icloud aol proton protonmail gmx")
# Words that lead up to an address, and are no part of it.
LEADS = FUNCTION_WORDS | word_set(
    "email e-mail mail address website site page visit see try use contact write send called"
)
_ENDINGS = word_set(
    "com org net edu gov mil int io ai co uk us ca de fr es it nl au nz in eu ch info biz dev app"
)
_DOT_COM_NOUNS = word_set(
    "era bubble boom bust crash days firm firms company companies stocks startup startups"
)
_PART = re.compile(r"[a-z0-9]+([._-][a-z0-9]+)*")
_MAIL = re.compile(r"\b(?:e-?mail\w*|mail|write to|send \w+ to)\b")
_MAX_WORDS = 3  # that are run together, as in "harper valley dot com"


def address(cursor: Cursor) -> Rewrite | None:
    key = cursor[0].key
    if (key in LEADS and len(key) > 1) or key in SIGNS or cursor[0].trail:
        return None
    if key in ("a", "i") and not (cursor.key(1) in SIGNS or is_letter(cursor.joined(1))):
        return None
    is_first = not cursor.previous or cursor.previous in LEADS  # so the name begins here
    is_announced = is_first and bool(_MAIL.search(cursor.context))
    if not (name := _read_name(cursor, 0, _MAX_WORDS if is_announced else 1)):
        return None
    text, end = name
    if cursor.key(end) == "at" and (host := _read_host(cursor, end + 1, _MAX_WORDS)):
        # A number is no mark of a name, as "it costs twenty at example dot com" shows.
        is_marked = not text.isalnum() or (end > 1 and is_letter(cursor[0]))
        is_marked |= host[0].partition(".")[0] in PROVIDERS
        if is_first and (is_announced or is_marked) and not host[0].startswith("www."):
            return cursor.rewrite(host[1], f"{text}@{host[0]}")
    is_web = text.startswith("www.")
    if not (is_first or is_web) or not (host := _read_host(cursor, 0, 1)):
        return None
    text, end = host
    is_prose = cursor.previous in ("a", "an") or cursor.key(end) in _DOT_COM_NOUNS
    is_prose |= text.count(".") == 1 and text.rpartition(".")[2] in FUNCTION_WORDS
    if is_prose and not is_web:  # as in "the early dot com era" and "draw one dot in"
        return None
    while cursor.key(slash := end + (cursor.key(end) == "forward")) == "slash":
        if not (path := _read_name(cursor, slash + 1, 1)):
            break
        text, end = f"{text}/{path[0]}", path[1]
    return cursor.rewrite(end, text) if end > 1 else None


def _read_host(cursor: Cursor, at: int, words: int) -> tuple[str, int] | None:
    """Read the longest name that has a known ending."""
    best, name = None, _read_name(cursor, at, words, stop=".")
    text, at = name or ("", at)
    while name:
        labels = text.removeprefix("www.").split(".")
        is_word = labels[-1] in FUNCTION_WORDS and cursor.key(at)  # as in "a polka dot in red"
        if len(labels) > 1 and labels[-1] in _ENDINGS and not is_word:
            best = text, at
        if cursor.key(at) != "dot":
            break
        if name := _read_name(cursor, at + 1, _MAX_WORDS if text == "www" else 1, stop="."):
            text, at = f"{text}.{name[0]}", name[1]
    return best


def _read_name(cursor: Cursor, at: int, words: int, stop: str = "") -> tuple[str, int] | None:
    """Read parts that signs join, or that are letters, digits and at most so many `words`."""
    text, best, is_signed = "", None, cursor[at - 1].key in SIGNS if at else False
    while part := _read_part(cursor, at):
        key = cursor[at].key
        is_word = len(key) > 1 and not may_start_number(key)
        is_lead = key in LEADS and text + key not in PROVIDERS  # as "mail" is, but not in "g mail"
        if key in SIGNS or key == "slash" or (is_word and not is_signed and is_lead):
            break
        if is_word and not (is_signed and text) and (words := words - 1) < 0:
            break
        if text and key in ("a", "i") and not is_signed and not is_letter(cursor[at - 1]):
            break
        text, at = text + part[0], part[1]
        best = text, at
        if stop and text.rpartition(".")[2] in _ENDINGS and (is_signed or "." in text):
            break
        if is_signed := SIGNS.get(cursor.key(at), stop) != stop:
            text, at = text + SIGNS[cursor.key(at)], at + 1
    return best


def _read_part(cursor: Cursor, at: int) -> tuple[str, int] | None:
    key = cursor.key(at)
    number = read_joined(cursor, at) if key != "o" else None
    if number and number.form in ("cardinal", "digits"):
        return number.digits, number.end
    if re.fullmatch(r"[a-z](-[a-z0-9])+", key):
        return key.replace("-", ""), at + 1
    return (key, at + 1) if _PART.fullmatch(key) else None
