"""Tool calls for a model whose template has no tags for them.

Each reply opens by naming the user's intent in a word. If the word is a tool's, arguments
follow; after any other word comes text. Asked to decide whether to call, a small model copies
whatever its last reply did. Naming a topic is something that it can do.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from antiphon.chat.conversation import MAX_TOOLS, Conversation, Function, Message, split_rules
from antiphon.chat.parser import INTENTS
from antiphon.chat.schema_prompt import prompt_json
from antiphon.chat.tools.outcomes import LOOKUP_VERBS, is_retriable, words_in_name

Turn = dict[str, Any]

# A model that is asked about rain says "weather", and does not think of "get_current_weather".
_NO_TOPICS = LOOKUP_VERBS | {"current", "up"}
_GREETING, _STOCK, _TRIVIA, _REPLY = ("greeting", "stock", "trivia", "reply")


class Intents:
    """Labels a set of tools with intents, and writes a conversation with those labels."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self._functions = functions
        guesses = {function.name: _guesses(function.name) for function in functions}
        uses = Counter([*guesses, *itertools.chain(*guesses.values()), _GREETING, _TRIVIA, _REPLY])
        own = {name: [g for g in each if uses[g] == 1] for name, each in guesses.items()}
        topics = {name: _topic(name) for name in own}
        self._label = {
            name: topic if topic in own[name] else name for name, topic in topics.items()
        }
        # Every label that calls a function: its name, and the guesses that fit nothing else.
        self.functions = {label: name for name, labels in own.items() for label in (name, *labels)}

    def turns(self, messages: Sequence[Message]) -> list[Turn]:
        """Returns the conversation in system, user and assistant text alone.

        A message is written the same whatever follows it, so a history stays in the prefix cache.
        """
        written: list[Turn] = []
        if self._functions:
            system, messages = split_rules(messages)
            rules = "\n\n".join([*(message.text for message in system), self._instructions()])
            written = [_turn("system", rules), *self._examples()]
        called: dict[str | None, str] = {}
        retried: set[str] = set()  # since the user last spoke
        for earlier, message in zip([None, *messages], messages, strict=False):
            called |= {call.id: call.function.name for call in message.tool_calls}
            if message.role == "user":
                retried.clear()
            if message.role != "tool":
                written.append(self._written(message))
                continue
            name = called.get(message.tool_call_id, "the tool")
            result = _result(name, message.text)
            if name in self._label and name not in retried and is_retriable(message.text):
                retried.add(name)
                result += f"\nCall {self._label[name]} again."  # or it just reads the error out
            if earlier and earlier.role == "tool":  # many templates want speakers to alternate
                written[-1]["content"] += "\n" + result
            else:
                written.append(_turn("user", result))
        return written

    def _written(self, message: Message) -> Turn:
        if message.role != "assistant":
            return _turn("system" if message.role == "developer" else message.role, message.text)
        calls = [call.function for call in message.tool_calls]
        lines = [_labelled(self._label.get(c.name, c.name), prompt_json(c.parsed)) for c in calls]
        if message.text or not calls:
            lines.insert(0, self._plain(_REPLY, message.text) if self._functions else message.text)
        return _turn("assistant", INTENTS.closing.join(lines))

    def _instructions(self) -> str:
        lines = ["Start each reply with the user's intent. These intents call a tool:"]
        for function in self._functions:
            lines.append(f"- {self._label[function.name]}: {function.description}".rstrip(": "))
            properties = function.parameters.get("properties")
            if isinstance(properties, dict):
                lines += [f"  {name}: {_described(schema)}" for name, schema in properties.items()]
            if definitions := function.parameters.get("$defs"):
                lines.append(f"  $defs: {prompt_json(definitions)}")
        return "\n".join(lines)

    def _examples(self) -> list[Turn]:
        """Returns few-shot turns. Only an imaginary tool has arguments, as they get copied."""
        exchanges = [
            ("Hi there!", self._plain(_GREETING, "Hello! How can I help?")),
            ("How much is Nokia stock?", self._plain(_STOCK, '{"company": "Nokia"}')),
            (
                _result("get_stock", '{"price": 4, "currency": "euro"}'),
                self._plain(_REPLY, "Nokia stock costs 4 euros."),
            ),
            *((f.summary, _labelled(self._label[f.name], "")) for f in self._functions),
            ("Who wrote Hamlet?", self._plain(_TRIVIA, "Shakespeare did.")),
        ]
        roles = itertools.cycle(("user", "assistant"))
        return list(map(_turn, roles, itertools.chain(*exchanges)))

    def _plain(self, label: str, text: str) -> str:
        while label in self.functions:
            label += "_only"
        return _labelled(label, text)


def called_functions(conversation: Conversation) -> list[Function]:
    """Returns the functions of the history's calls, of which only the names are known."""
    calls = (call for message in conversation.messages for call in message.tool_calls)
    names = list(dict.fromkeys(call.function.name for call in calls))
    return [Function.model_construct(name=name) for name in names[:MAX_TOOLS]]


def _guesses(name: str) -> list[str]:
    """Returns the labels that a model may use for a function: its topic, and each noun in it."""
    nouns = [word for word in words_in_name(name)[1:] if len(word) > 3 and word not in _NO_TOPICS]
    return [guess for guess in dict.fromkeys([_topic(name), *nouns]) if guess and guess != name]


def _topic(name: str) -> str:
    return "_".join(itertools.dropwhile(_NO_TOPICS.__contains__, words_in_name(name)))


def _described(schema: Any) -> str:
    """Describes an argument in few words where it is simple, as every word adds latency."""
    match schema:
        case {"enum": list(values)}:
            kind = " or ".join(map(prompt_json, values))
        case {"type": "string" | "integer" | "number" | "boolean"}:
            kind = schema["type"]
        case _:
            return prompt_json(schema)
    return f"{kind}. {schema.get('description', '')}".rstrip(". ")


def _result(name: str, text: str) -> str:
    return f"Result of {name}: {text}"


def _labelled(label: str, body: str) -> str:
    return INTENTS.opening + INTENTS.heading(label) + body


def _turn(role: str, content: str) -> Turn:
    return {"role": role, "content": content}
