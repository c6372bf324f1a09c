"""Tool calls for a model whose template has no tags for them.

Each reply opens by naming the user's intent in a word. If the word is a tool's, arguments
follow; after any other word comes text. Asked to decide whether to call, a small model copies
whatever its last reply did. Naming a topic is something that it can do.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from antiphon.chat.conversation import Conversation, Function, Message
from antiphon.chat.reader import INTENTS

Turn = dict[str, Any]

# A model that is asked about rain says "weather", and does not think of "get_current_weather".
_LOOKING_UP = re.compile(
    r"^((get|fetch|look_?up|check|find|read|query|retrieve|current|the)([_-]|(?=[A-Z])))+"
)


def labels(functions: Sequence[Function]) -> dict[str, str]:
    """The intent that stands for each function: its topic, where that is its own."""
    topics = {f.name: _LOOKING_UP.sub("", f.name).lower() or f.name for f in functions}
    uses = Counter([*topics.values(), *(name for name, topic in topics.items() if name != topic)])
    return {name: topic if uses[topic] == 1 else name for name, topic in topics.items()}


def just_called(conversation: Conversation) -> set[str]:
    """The functions that have been called since the user last spoke."""
    since = itertools.takewhile(lambda m: m.role != "user", reversed(conversation.messages))
    return {call.function.name for message in since for call in message.tool_calls}


def turns(conversation: Conversation) -> list[Turn]:
    """The conversation in system, user and assistant text alone.

    A message is written the same whatever follows it, so a history stays in the prefix cache.
    """
    functions = [tool.function for tool in conversation.tools]
    label_of = labels(functions)
    messages = conversation.messages
    written: list[Turn] = []
    if functions:
        opening = list(itertools.takewhile(lambda m: m.role in ("system", "developer"), messages))
        messages = messages[len(opening) :]
        system = "\n\n".join([*(m.text for m in opening), _instructions(functions, label_of)])
        written = [_turn("system", system), *_examples(functions, label_of)]

    free_label = _free("reply", label_of) if functions else None
    for is_result, group in itertools.groupby(messages, key=lambda m: m.role == "tool"):
        if is_result:  # one turn, since many templates want the speakers to alternate
            written.append(_turn("user", _results([message.text for message in group])))
        else:
            written += [_written(message, label_of, free_label) for message in group]
    return written


def _written(message: Message, label_of: dict[str, str], free_label: str | None) -> Turn:
    if message.role != "assistant":
        return _turn("system" if message.role == "developer" else message.role, message.text)
    calls = [call.function for call in message.tool_calls]
    lines = [_reply(label_of.get(call.name, call.name), _json(call.parsed)) for call in calls]
    if message.text or not lines:
        lines.insert(0, _reply(free_label, message.text) if free_label else message.text)
    return _turn("assistant", INTENTS.closing.join(lines))


def _instructions(functions: Sequence[Function], label_of: dict[str, str]) -> str:
    lines = ["Start each reply with the user's intent. These intents call a tool:"]
    for function in functions:
        lines.append(f"- {label_of[function.name]}: {function.description}".rstrip(": "))
        for name, schema in _properties(function).items():
            lines.append(f"  {name}: {_described(schema)}")
    return "\n".join(lines)


def _described(schema: Any) -> str:
    """An argument in few words where it is simple, since every word is paid for in latency."""
    match schema:
        case {"enum": list(values)}:
            kind = " or ".join(map(_json, values))
        case {"type": "string" | "integer" | "number" | "boolean" as kind}:
            pass
        case _:
            return _json(schema)
    return f"{kind}. {schema.get('description', '')}".rstrip(". ")


def _examples(functions: Sequence[Function], label_of: dict[str, str]) -> list[Turn]:
    exchanges = [("Hi there!", _reply(_free("greeting", label_of), "Hello! How can I help?"))]
    for function in functions:
        request = function.description.strip().partition("\n")[0] or function.name.replace("_", " ")
        blanks = _json(dict.fromkeys(_properties(function), "..."))
        exchanges.append((request, _reply(label_of[function.name], blanks)))
    exchanges.append(("Who wrote Hamlet?", _reply(_free("trivia", label_of), "Shakespeare did.")))
    return [
        turn
        for request, reply in exchanges
        for turn in (_turn("user", request), _turn("assistant", reply))
    ]


def _results(results: Sequence[str]) -> str:
    return "\n".join(f"Tool result: {result}" for result in results)


def _free(label: str, label_of: dict[str, str]) -> str:
    """`label`, changed if a tool has it."""
    while label in label_of or label in label_of.values():
        label += "_only"
    return label


def _properties(function: Function) -> dict[str, Any]:
    properties = function.parameters.get("properties")
    return properties if isinstance(properties, dict) else {}


def _reply(label: str, body: str) -> str:
    return f"{INTENTS.opening}{INTENTS.before_label}{label}{INTENTS.after_label}{body}"


def _turn(role: str, content: str) -> Turn:
    return {"role": role, "content": content}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
