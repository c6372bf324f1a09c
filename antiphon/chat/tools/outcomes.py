"""Tells from a tool's name and its result what a call has come to."""

import re

from pydantic_core import from_json

LOOKUP_VERBS = {"check", "fetch", "find", "get", "list", "look", "lookup", "retrieve", "search"}

# Chat completions have no mark for a failure, so it is known by how frameworks word one. A result
# that merely speaks of errors or of trying again is none: its call may have had an effect.
_ERROR = re.compile(
    r"\A\s*((an|tool|mcp) )?\w*(error|exception)\b( occurred| executing|\s*[:(-]|\s*\Z)"
    r"|Fix the errors and try again\.\s*\Z",
    re.IGNORECASE,
)
_FINAL = re.compile(r"(not|never|n't) (try again|retry)", re.IGNORECASE)


def is_error(result: str) -> bool:
    try:
        fields = from_json(result)
    except (TypeError, ValueError):  # a lone surrogate gives a TypeError
        fields = None
    return bool(fields.get("error") if isinstance(fields, dict) else _ERROR.search(result))


def is_retriable(result: str) -> bool:
    return is_error(result) and not _FINAL.search(result)


def is_lookup(name: str) -> bool:
    """Returns whether a tool only reads, as far as its name says."""
    return not LOOKUP_VERBS.isdisjoint(words_in_name(name)[:1])


def words_in_name(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", name)]
