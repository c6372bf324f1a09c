"""The conversations and schemas that grounding puts to the model."""

import itertools
import re
from collections.abc import Iterable
from typing import Any

from antiphon.chat.conversation import Conversation, Function, Message, Tool, split_rules
from antiphon.chat.grounding.schemas import ValueSchema
from antiphon.chat.tools.outcomes import is_error, words_in_name

NOT_DONE = "(You have no tool for that, so nothing has been done. Answer me honestly and briefly.)"
FAILED = "(That call has failed, so nothing has been done. Tell me so, briefly.)"
IN_WORDS = "(No tool is needed for that. Answer me in plain words.)"
QUESTION = r"[^:{<\n?\x{ff1f}]{3,300}[?\x{ff1f}]?"  # or it may write the answer: "Guests: 2"
APOLOGY = "Sorry, I have not been able to do that."

_SMALL_TALK = (
    "How far away is the moon?",
    "About 384,000 kilometres.",
    "Thanks.",
    "You are welcome!",
)
_REMINDER = "(If I have now given all that a tool requires, call it.)"
_HH_MM = re.compile(r"(?!.*(YY|\bor\b|\bif\b)).*\bHH:MM", re.DOTALL)
_CONFIRM = re.compile(r"confirm|(read|repeat)\b.{0,40}\bback", re.IGNORECASE)
_MAX_FOLDED_MESSAGES = 16
_MAX_DETAIL_CHARACTERS = 80
_MAX_DRAFTED_FIELDS = 8
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", "$defs", "$schema"}
_PLAIN_OBJECT |= {"title", "description"}


def folded(conversation: Conversation, *, with_answer: bool = True) -> Conversation | None:
    """Joins a request, the agent's questions and their answers into one message of the user's.

    A small model calls a tool for a whole request, but hardly ever after a question of its own.
    Returns None unless the last message answers a question.
    """
    messages, start = conversation.messages, len(conversation.messages) - 1
    if messages[start].role != "user" or "?" in messages[start].text:
        return None
    if any(each.instructs and _CONFIRM.search(each.text) for each in messages):
        return None
    for before in range(start - 1, max(start - _MAX_FOLDED_MESSAGES, -1), -1):
        each = messages[before]
        has_failed = each.tool_calls or (each.role == "tool" and is_error(each.text))
        if each.role == "user" and before < len(messages) - 2:
            start = before
        elif not has_failed and (each.role != "assistant" or "?" not in each.text):
            break
    # A call that was declined at its read-back is left out, so that a correction makes it anew.
    if len(run := [each for each in messages[start:] if each.text and each.role != "tool"]) < 2:
        return None
    parts = [each.text if each.role == "user" else f"({each.text})" for each in run]
    request = _message("user", " ".join(parts if with_answer else parts[:-1]))
    update = {"messages": [*messages[:start], request]}
    return without_thought(conversation.model_copy(update=update))


def without_thought(conversation: Conversation) -> Conversation:
    variables = conversation.chat_template_kwargs | {"enable_thinking": False}
    return conversation.model_copy(update={"chat_template_kwargs": variables})


def baseline(
    conversation: Conversation, function: Function, named: Iterable[Any] = ()
) -> Conversation:
    """Returns a request for the function, without instructions, that has only the `named` values.

    So a word supports one value, and "espresso" does not also mean a single shot.
    """
    details = ", ".join(str(value)[:_MAX_DETAIL_CHARACTERS] for value in named)
    request = _message("user", f"{function.summary} {details}".rstrip())
    return without_thought(Conversation(messages=[request], tools=conversation.tools))


def with_reminder(conversation: Conversation) -> Conversation:
    """Returns the conversation for one forced call, which the last message asks for."""
    conversation = folded(conversation) or conversation
    *earlier, last = conversation.messages
    reminded = last.rewritten(f"{last.text}\n\n{_REMINDER}")
    update = {"messages": [*earlier, reminded], "parallel_tool_calls": False}
    return forced(conversation.model_copy(update=update))


def with_opening(conversation: Conversation) -> Conversation:
    """Gives a greeting something to answer. Otherwise a small model keeps coming back to it."""
    rules, rest = split_rules(conversation.messages)
    if not rest or rest[0].role != "assistant":
        return conversation
    return conversation.model_copy(update={"messages": [*rules, _message("user", "Hello?"), *rest]})


def after_small_talk(conversation: Conversation) -> Conversation | None:
    """Puts plain answers before a first request. Returns None if the agent has answered before."""
    rules, rest = split_rules(conversation.messages)
    after_greeting = itertools.dropwhile(lambda each: each.role != "user", rest)
    if any(each.role == "assistant" for each in after_greeting):
        return None
    examples = map(_message, itertools.cycle(("user", "assistant")), _SMALL_TALK)
    return conversation.model_copy(update={"messages": [*rules, *examples, *rest]})


def forced(conversation: Conversation) -> Conversation:
    """Returns the conversation with a choice of tools that makes the reply open with a call."""
    tools = [{"function": {"name": each.name}} for each in conversation.allowed_functions]
    choice = {"allowed_tools": {"mode": "required", "tools": tools}}
    return without_thought(conversation.model_copy(update={"tool_choice": choice}))


def text_after(conversation: Conversation, note: str = "") -> Conversation:
    notes = [_message("user", note)] if note else []
    update = {"messages": [*conversation.messages, *notes], "tool_choice": "none"}
    return conversation.model_copy(update=update)


def ask_for(missing: Iterable[str]) -> str:
    names = _in_words(missing)
    return f"(You cannot do that yet, as I have not said the {names}. Reply with a short question.)"


def plain_question(missing: Iterable[str]) -> str:
    return f"Could you tell me the {_in_words(missing)}?"


def _in_words(names: Iterable[str]) -> str:
    return " and ".join(" ".join(words_in_name(name)) or name for name in dict.fromkeys(names))


def drafting_tools(conversation: Conversation) -> list[Tool]:
    """Returns the tools with the schemas that a draft's grammar enforces."""
    functions = (tool.function for tool in conversation.tools)
    return [Tool(function=f.model_copy(update={"parameters": _drafted(f)})) for f in functions]


def _drafted(function: Function) -> dict[str, Any]:
    """Makes the model choose for each enumeration, which is quicker than choosing among the keys.

    It then skips nothing that was said, and what was not said is struck out afterwards.
    """
    schema = function.parameters
    fields, required = schema.get("properties"), schema.get("required", [])
    if schema.keys() - _PLAIN_OBJECT or not isinstance(fields, dict) or type(required) is not list:
        return schema
    whole = ValueSchema([schema], schema)
    closed = [name for name in fields if name not in required and whole.field(name).options]
    return schema | {
        "properties": {name: _with_clock_pattern(each) for name, each in fields.items()},
        "required": required + (closed if len(closed) <= _MAX_DRAFTED_FIELDS else []),
    }


def _with_clock_pattern(schema: Any) -> Any:
    """Enforces the form of a time that a description asks for, or the model may write "0800"."""
    is_bare = isinstance(schema, dict) and schema.keys() <= {"type", "title", "description"}
    if is_bare and schema.get("type") == "string" and _HH_MM.match(str(schema.get("description"))):
        return schema | {"pattern": "^[0-9]{2}:[0-9]{2}"}
    return schema


def _message(role: str, text: str) -> Message:
    return Message.model_validate({"role": role, "content": text})
