"""Finds e-mail addresses to hide, written or in words. In doubt an address begins earlier."""

import re

from antiphon.formatting.english.addresses import LEADS, PROVIDERS, SIGNS
from antiphon.formatting.english.letters import is_letter
from antiphon.formatting.english.words import FUNCTION_WORDS
from antiphon.formatting.scanner import Cursor
from antiphon.formatting.tokens import Token, word_set

HIDDEN_ADDRESS = "[EMAIL_ADDRESS]"

_AT = word_set("@ at arroba arobase chiocciola apenstaartje snabel-a ät")
_DOTS = word_set("dot punkt punto point ponto punt punktum")
_SIGNS = _DOTS | SIGNS.keys()
_EMAIL_IS = re.compile(r"\be-?mail(?: address)?(?: is|'s)(?: u[hm])?$")
_LEADS_UP = re.compile(r"(?:mail|address|reach|contact|send|write).*(?:\b(?:is|be|to|at)|'s)$")
_SPELT_AGAIN = re.compile(r"\[email_address\](?: (?:that's|that|is|it's|spel+[et]d?))*$")
_TOPICS = word_set("email e-mail address")
# "Will" is also a name, and the others lead up to an address in other languages.
_LEADS = (LEADS - {"will"}) | word_set("ist lautet est es è é er")
# These may stand within a name, as in "john the builder" and "J as in John".
_INNER = word_set("a i the of and my as in for like")
_MAX_LEADS = 2  # other such words within a name that was led up to, as in "born to run"
_MAX_HOST, _MAX_PLAIN_HOST = 6, 3  # words, as in "first national bank of ohio dot com"
_NO_HOST = LEADS - word_set("my the of")


def address_end(cursor: Cursor) -> int:
    """Return the end of an address that begins at the cursor, or of a part of one, or 0."""
    context = cursor.context
    if cursor[0].key in _AT:  # a pause has parted the host from the name
        is_rest = cursor[0].apart or context.endswith(HIDDEN_ADDRESS.lower())
        return _host_end(cursor, 1) if is_rest else 0
    if _LEADS_UP.search(context) and (end := _with_host(cursor, _loose_name_end(cursor))):
        return end
    name = _name_end(cursor)
    if end := _with_host(cursor, name):
        return end
    if _SPELT_AGAIN.search(context) and _is_spelt(cursor, 0):
        return next((at for at in range(1, name) if not _is_spelt(cursor, at)), name)
    if not (_EMAIL_IS.search(context) or (_awaits_host(cursor) and not cursor[name].text)):
        return 0
    while name and cursor[name - 1].key in _INNER and not _is_joined(cursor, name - 1):
        name -= 1
    return name


def _name_end(cursor: Cursor) -> int:
    """Return the end of the words that may be a name, however many they are."""
    at = 0
    while _may_go_on(cursor, at) and (
        _may_be_name(cursor, at) or (at and cursor[at].key in _INNER)
    ):
        at += 1
        if _has_stop(cursor[at - 1]) and cursor[at].key not in _SIGNS:
            break
    return at


def _loose_name_end(cursor: Cursor) -> int:
    """Return the end of a name that was led up to, which may hold a full stop or a common word."""
    at = leads = 0
    while _may_go_on(cursor, at):
        if not (_may_be_name(cursor, at) or cursor[at].key in _INNER):
            leads += 1
            is_new = cursor[at].key in _TOPICS or (at and _has_stop(cursor[at - 1]))
            if is_new or leads > _MAX_LEADS:
                return 0
        at += 1
    return at


def _may_go_on(cursor: Cursor, at: int) -> bool:
    is_whole = at and "@" in cursor[at - 1].key
    return not is_whole and bool(cursor[at].text) and cursor[at].key not in _AT


def _has_stop(token: Token) -> bool:
    return token.has_stop and len(token.key) > 1 and token.key not in _SIGNS


def _may_be_name(cursor: Cursor, at: int) -> bool:
    key = cursor[at].key
    if key not in _LEADS or cursor[at].change or _is_joined(cursor, at):
        return True
    following = cursor[at + 1].key
    is_last = key not in FUNCTION_WORDS and following in _AT  # as in "contact at"
    return is_last or following in SIGNS


def _is_joined(cursor: Cursor, at: int) -> bool:
    """Whether the token is a spelt letter, or follows a sign."""
    if at and cursor[at - 1].key in _SIGNS:
        return True
    return len(cursor[at].key) == 1 and len(cursor[at - 1 if at else 1].key) == 1


def _is_spelt(cursor: Cursor, at: int) -> bool:
    token = cursor[at]
    if token.change == "figure":
        return token.core[:1].isalpha() and token.core.isupper()
    return is_letter(token) and _is_joined(cursor, at)


def _awaits_host(cursor: Cursor) -> bool:
    """Whether the cursor follows a pause, and before that the hidden name of an address."""
    if not (cursor[0].apart and cursor.history and cursor.history[-1].core == HIDDEN_ADDRESS):
        return False
    return not any(each.key in _AT or "@" in each.key for each in cursor.history[-1].said)


def _with_host(cursor: Cursor, name_end: int) -> int:
    """Return the end of the address whose name ends there, or 0 if no host follows."""
    if not name_end or "@" in cursor[name_end - 1].key:
        return name_end
    return _host_end(cursor, name_end + 1) if cursor[name_end].key in _AT else 0


def _host_end(cursor: Cursor, start: int) -> int:
    end = 0
    for at in range(start, start + _MAX_HOST):
        key = cursor[at].key
        if key in PROVIDERS or re.search(r"\w\.[a-z]{2,}$", key) or _is_dot(cursor[at + 1]):
            end = at + 1
        is_parted = at >= start + _MAX_PLAIN_HOST and cursor[at].trail
        if end or not key or key in _NO_HOST or is_parted:
            break
    while end and _is_dot(cursor[end]) and cursor[end + 1].key:
        end += 2
    return end


def _is_dot(token: Token) -> bool:
    return token.key in _DOTS and (token.key, token.language) != ("point", "en")
