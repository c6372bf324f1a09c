"""Finds the phrases that a caller is likely to say in the schemas of a session's tools."""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from antiphon.formatting.english.words import CARDINALS, SCALES

MAX_PHRASES = 500
_MAX_NODES = 20_000  # of all the schemas, which is far more than any prompt has room for
_MAX_VALUE, _MIN_LETTERS, _MAX_WORDS = 60, 4, 4
# The keywords under which a schema has others: by name, or else alone or in a list.
_NAMED = "properties", "patternProperties", "$defs", "definitions", "dependentSchemas"
_NESTED = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "then", "else"),
)
_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")
_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_OPAQUE = re.compile(r"://|@|[^\W\d_]\d+[^\W\d_]|\d[^\W\d_]+\d")


def phrases_of(schemas: Iterable[Any]) -> tuple[str, ...]:
    """Return the schemas' `enum` and `const` values as they are spoken.

    The enumerations take turns, so that a huge one does not crowd out the others.
    """
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*enumerations(schemas)))
    values = (value for value in itertools.islice(in_turn, _MAX_NODES) if isinstance(value, str))
    phrases = dict.fromkeys(phrase for value in values for phrase in _spoken(value))
    return tuple(phrases)[:MAX_PHRASES]


def enumerations(schemas: Iterable[Any]) -> Iterator[list[Any]]:
    """Yield the values of each `enum` and `const` in the schemas."""
    pending = deque(schemas)
    for _ in range(_MAX_NODES):
        match pending.popleft() if pending else None:
            case list(nodes):
                pending += nodes
            case dict(node):
                values = node.get("enum", [node["const"]] if "const" in node else None)
                if isinstance(values, list):
                    yield values[:MAX_PHRASES]
                pending += (node[key] for key in _NESTED if key in node)
                pending += (list(node[k].values()) for k in _NAMED if isinstance(node.get(k), dict))
        if not pending:
            return


def _spoken(value: str) -> Iterator[str]:
    """Yield a value's runs of plain words. A bias towards a number would change other numbers."""
    if len(value) > _MAX_VALUE or _OPAQUE.search(value):
        return
    words = _WORD.findall(_HUMP.sub(" ", value.replace("\u2019", "'")).lower())
    for is_plain, run in itertools.groupby(words, _is_plain):
        phrase = list(run)
        if is_plain and len(phrase) <= _MAX_WORDS and len("".join(phrase)) >= _MIN_LETTERS:
            yield " ".join(phrase)


def _is_plain(word: str) -> bool:
    is_number = word in CARDINALS or word in SCALES or any(map(str.isdigit, word))
    is_unspeakable = word.isascii() and not re.search("[aeiouy]", word)
    return not (is_number or is_unspeakable)
