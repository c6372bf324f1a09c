"""Repairs the order of a chat's messages. OpenAI takes any order, but a chat template may not."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from antiphon.chat.tools.intents import Turn

_OPENING = {"role": "user", "content": "(The conversation begins.)"}


def in_strict_order(messages: Iterable[Mapping[str, Any]]) -> list[Turn]:
    """Applies every repair, for a template that cannot be inspected."""
    turns = [{**m, "role": "system" if m["role"] == "developer" else m["role"]} for m in messages]
    kept = int(turns[0]["role"] == "system")
    return alternating(turns[:kept] + without_system(turns[kept:]))


def without_system(turns: list[Turn]) -> list[Turn]:
    """Moves each system message to the start of the next user message."""
    merged: list[Turn] = []
    instructs = False
    for turn in turns:
        if instructs and turn["role"] in ("system", "user"):
            merged[-1] = _joined(merged[-1], turn)
        else:
            merged.append({**turn, "role": "user" if turn["role"] == "system" else turn["role"]})
        instructs = turn["role"] == "system"
    return merged


def alternating(turns: list[Turn]) -> list[Turn]:
    """Makes the user begin, after any instructions, and joins or drops repeats and empty turns."""
    spoken = (
        turn
        for turn in turns
        if turn["content"] or turn.get("tool_calls") or turn["role"] == "tool"
    )
    merged: list[Turn] = []
    for role, group in itertools.groupby(spoken, lambda turn: turn["role"]):
        run = list(group)
        if role == "assistant" and all(turn["role"] == "system" for turn in merged):
            merged.append(_OPENING)
        if role == "tool" or any("tool_calls" in turn for turn in run):
            merged += run
        else:
            merged.append(_joined(*run))
    return merged if any(turn["role"] == "user" for turn in merged) else [*merged, _OPENING]


def _joined(*turns: Turn) -> Turn:
    """Returns the first message with the content of all, each of which is text or parts."""
    contents = [turn["content"] for turn in turns]
    if all(isinstance(content, str) for content in contents):
        return {**turns[0], "content": "\n\n".join(contents)}
    parts = ([{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents)
    return {**turns[0], "content": list(itertools.chain.from_iterable(parts))}
