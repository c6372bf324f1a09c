"""Decides which calls a labelled reply may repeat since the user last spoke.

Shown a result, a small model often makes the same call again, and would do so for ever. No grammar
can say "any arguments but these". So the model first proposes its calls in a greedy trial, and the
real reply may then use only those proposals that are new, or try again what has failed.
"""

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from antiphon.chat.conversation import Conversation, FunctionCall
from antiphon.chat.parser import ReplyFormat, ReplyParser
from antiphon.chat.replies import ArgumentsDelta, CallStarted
from antiphon.chat.schema_prompt import prompt_json
from antiphon.chat.tools.outcomes import is_retriable

MAX_ATTEMPTS = 3  # of one call that keeps failing


def just_called(conversation: Conversation) -> set[str]:
    return {call.name for call, _ in _attempts(conversation)}


def allowed_again(
    conversation: Conversation, form: ReplyFormat, trial: str
) -> dict[str, list[str]]:
    """Returns the JSON arguments that each function that was just called may still have."""
    attempts = list(_attempts(conversation))
    failed = Counter(_key(call) for call, result in attempts if is_retriable(result))
    closed = {_key(call) for call, result in attempts if not is_retriable(result)}
    closed |= {key for key, count in failed.items() if count >= MAX_ATTEMPTS}
    allowed: dict[str, list[str]] = {call.name: [] for call, _ in attempts}
    for call in [*_proposed(form, trial), *(call for call, _ in attempts)]:
        if call.name in allowed and isinstance(call.parsed, dict) and _key(call) not in closed:
            closed.add(_key(call))
            allowed[call.name].append(prompt_json(call.parsed))
    return allowed


def _attempts(conversation: Conversation) -> Iterator[tuple[FunctionCall, str]]:
    """Yields each call since the user last spoke, with its result."""
    results: dict[str | None, str] = {}
    for message in itertools.takewhile(lambda m: m.role != "user", reversed(conversation.messages)):
        if message.role == "tool":
            results[message.tool_call_id] = message.text
        yield from ((call.function, results.get(call.id, "")) for call in message.tool_calls)


def _proposed(form: ReplyFormat, trial: str) -> list[FunctionCall]:
    calls: list[Any] = []
    for piece in ReplyParser(form).read(trial, last=True):
        if isinstance(piece, CallStarted):
            calls.append(FunctionCall(name=piece.name, arguments=""))
        elif isinstance(piece, ArgumentsDelta):
            calls[-1].arguments += piece.text
    return [call for call in calls if call.arguments]


def _key(call: FunctionCall) -> str:
    return json.dumps([call.name, call.parsed], sort_keys=True).casefold()
