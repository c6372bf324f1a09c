"""Which calls a labelled reply may make of tools that it has called since the user last spoke.

Shown a result, a small model often makes the same call again, and would do so for ever. No grammar
can say "any arguments but these". So the model first proposes its calls in a greedy trial, and the
real reply may then use only those proposals that are new, or try again what has failed.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from antiphon.chat.conversation import Conversation, FunctionCall
from antiphon.chat.reader import ReplyForm, ReplyReader
from antiphon.chat.replies import ArgumentsDelta, CallStarted

MOST_ATTEMPTS = 3  # of one call that keeps failing

# Chat completions have no mark for a failure, so it is known by how frameworks word one.
_ERROR = r"""(error|exception)s?\b(?!["']?\s*[:=]\s*(null|none|false|0\b|\[\]|""))"""
_MAY_BE_FAILURE = re.compile(rf"{_ERROR}|\bfailed\b|\btimed out\b", re.IGNORECASE)
_OPENS_AS_ERROR = re.compile(rf"\W*(an )?\w*{_ERROR}", re.IGNORECASE)
_INVITATION = re.compile(r"\btry again\b|\bplease retry\b", re.IGNORECASE)
_EDGE = 120  # characters at the start or end of a result that tell


def just_called(conversation: Conversation) -> set[str]:
    return {call.name for call, _ in _attempts(conversation)}


def allowed_again(conversation: Conversation, form: ReplyForm, trial: str) -> dict[str, list[str]]:
    """For each function that was just called: the arguments, as JSON, that it may still have."""
    attempts = list(_attempts(conversation))
    failed = Counter(_key(call) for call, result in attempts if _is_failure(result))
    closed = {_key(call) for call, result in attempts if not _is_failure(result)}
    closed |= {key for key, count in failed.items() if count >= MOST_ATTEMPTS}
    allowed: dict[str, list[str]] = {call.name: [] for call, _ in attempts}
    for call in [*_proposed(form, trial), *(call for call, _ in attempts)]:
        if call.name in allowed and isinstance(call.parsed, dict) and _key(call) not in closed:
            closed.add(_key(call))
            allowed[call.name].append(json.dumps(call.parsed, ensure_ascii=False))
    return allowed


def invites_retry(result: str) -> bool:
    """Whether it is a failure beyond doubt."""
    start, end = result[:_EDGE], result[-_EDGE:]
    return bool(_OPENS_AS_ERROR.match(start) or _INVITATION.search(f"{start} {end}"))


def _attempts(conversation: Conversation) -> Iterator[tuple[FunctionCall, str]]:
    """Each call since the user last spoke, with its result."""
    results: dict[str | None, str] = {}
    for message in itertools.takewhile(lambda m: m.role != "user", reversed(conversation.messages)):
        if message.role == "tool":
            results[message.tool_call_id] = message.text
        yield from ((call.function, results.get(call.id, "")) for call in message.tool_calls)


def _proposed(form: ReplyForm, trial: str) -> list[FunctionCall]:
    calls: list[Any] = []
    for piece in ReplyReader(form).read(trial, last=True):
        if isinstance(piece, CallStarted):
            calls.append(FunctionCall(name=piece.name, arguments=""))
        elif isinstance(piece, ArgumentsDelta):
            calls[-1].arguments += piece.text
    return [call for call in calls if call.arguments]


def _key(call: FunctionCall) -> str:
    return json.dumps([call.name, call.parsed], sort_keys=True).casefold()


def _is_failure(result: str) -> bool:
    return bool(_MAY_BE_FAILURE.search(result[:_EDGE])) or invites_retry(result)
