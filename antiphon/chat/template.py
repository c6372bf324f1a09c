"""Renders a conversation as the text that its model was trained to continue."""

import inspect
from collections.abc import Collection
from pathlib import Path
from typing import Any

from antiphon.chat.conversation import Conversation, Message
from antiphon.chat.ordering import alternating, without_system
from antiphon.chat.parser import END_THINK, INTENTS, MARKERS, TAGS, THINK, ReplyFormat
from antiphon.chat.schema_prompt import prompt_json
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.tools.intents import Intents, Turn, called_functions
from antiphon.errors import RequestError, StartupError

_HELLO = {"role": "user", "content": "Hello"}
_RULES = {"role": "system", "content": "Rules"}
_EMPTY_REASONING = f"\n{END_THINK}\n\n"


class Template:
    """Applies the model's own chat template, or `source`, which is a template or its file."""

    def __init__(
        self, tokenizer: Tokenizer, source: str | None = None, variables: Turn | None = None
    ) -> None:
        self._tokenizer, self._pretrained = tokenizer, tokenizer.pretrained
        self._reserved = {*inspect.signature(self._pretrained.apply_chat_template).parameters}
        self._source = _read(source) if source else None
        self._variables = variables or {}
        if reserved := self._variables.keys() & self._reserved:
            raise StartupError(f"default_chat_template_kwargs cannot set {min(reserved)}")
        if source:
            try:
                self._apply([_HELLO])
            except RequestError as error:
                raise StartupError(f"chat_template cannot be used. {error}") from None

        call = {"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {}}}
        tool = {"type": "function", "function": {"name": "g_tool", "description": ""}}
        text = self._try([_HELLO, {"role": "assistant", "content": "", "tool_calls": [call]}], tool)
        self.labels_calls = not ("g_tool" in text and TAGS.opening in text)
        self._writes_calls = TAGS.opening + TAGS.heading("f") in text
        self._knows_system = "Rules" in self._try([_RULES, _HELLO])
        exchange = [_HELLO, {"role": "assistant", "content": "Hi"}]
        self._knows_later_system = "Rules" in self._try([*exchange, _RULES, _HELLO])
        self._thinks = tokenizer.special_token_id(THINK) is not None or END_THINK in str(
            self._source or self._pretrained.chat_template
        )

    def render(self, conversation: Conversation) -> tuple[str, ReplyFormat]:
        """Returns the prompt, with callers' control tokens escaped, and its reply's format."""
        if reserved := sorted(conversation.chat_template_kwargs.keys() & self._reserved):
            raise RequestError(
                f"chat_template_kwargs cannot set {reserved[0]}.", param="chat_template_kwargs"
            )
        functions = [tool.function for tool in conversation.tools]
        effort = conversation.reasoning_effort
        options = {
            **self._variables,
            **({"reasoning_effort": effort, "enable_thinking": effort != "none"} if effort else {}),
            **self._escape(conversation.chat_template_kwargs),
            "add_generation_prompt": conversation.starts_reply,
            "continue_final_message": conversation.continue_final_message,
        }
        if not self.labels_calls:
            markup, by_label = TAGS, {function.name: function.name for function in functions}
            turns = [_tagged(message) for message in conversation.prompt_messages]
            described = [f.model_dump(exclude_unset=True, exclude={"strict"}) for f in functions]
            tools = [{"type": "function", "function": f} for f in self._escape(described)]
            options["tools"] = tools or None
        else:
            # A model copies the labels in its history, so they are read even with no tools offered.
            functions = functions or called_functions(conversation)
            intents = Intents(functions)
            markup, by_label = INTENTS, intents.functions
            turns = intents.turns(conversation.prompt_messages)
        # A reply that is sent back as it was written still has the model's own markup.
        turns = [self._escape(turn, MARKERS if _is_raw_reply(turn) else ()) for turn in turns]
        if markup is TAGS and not self._writes_calls:
            turns = list(map(_with_tags_written, turns))
        text = self._apply_reordered(turns, options)

        if options.get("enable_thinking") is False and text.endswith(f"{THINK}\n"):
            text += _EMPTY_REASONING  # some templates open a thought whatever they are told
        ending = text.rstrip("\n")
        prefill = THINK if ending.endswith(THINK) and conversation.starts_reply else ""
        may_think = self._thinks and conversation.starts_reply and not ending.endswith(END_THINK)
        if not functions or not conversation.starts_reply:
            return text, ReplyFormat(prefill=prefill, may_think=may_think)
        if markup is INTENTS and not (may_think or prefill):  # cheaper to read than to generate
            text, prefill = text + markup.opening, markup.opening
        return text, ReplyFormat(
            prefill=prefill, may_think=may_think, markup=markup, functions=by_label
        )

    def _escape(self, value: Any, keep: Collection[str] = ()) -> Any:
        if isinstance(value, dict):
            return {
                self._escape(k): self._escape(v, keep if k == "content" else ())
                for k, v in value.items()
            }
        if isinstance(value, list):
            return list(map(self._escape, value))
        return self._tokenizer.escape(value, keep) if isinstance(value, str) else value

    def _apply_reordered(self, turns: list[Turn], options: dict[str, Any]) -> str:
        """Applies the template, and repairs the order of the messages if it is refused."""
        if not self._knows_later_system:
            kept = int(self._knows_system and turns[0]["role"] == "system" and len(turns) > 1)
            turns = turns[:kept] + without_system(turns[kept:])
        try:
            return self._apply(turns, **options)
        except RequestError:
            if (repaired := alternating(turns)) == turns:
                raise
            return self._apply(repaired, **options)

    def _apply(self, turns: list[Turn], **options: Any) -> str:
        if not (self._source or self._pretrained.chat_template):
            raise RequestError(
                "This model has no chat template. Give it one with --chat-template, or send "
                "plain prompts to /v1/completions."
            )
        try:
            return self._pretrained.apply_chat_template(
                turns, chat_template=self._source, tokenize=False, **options
            )
        except Exception as error:  # a template is a program, and may raise anything
            cause = self._tokenizer.unescape(str(error))[:300]
            message = f"The chat template refuses these messages: {cause}"
            raise RequestError(message, param="messages") from None

    def _try(self, turns: list[Turn], tool: Turn | None = None) -> str:
        try:
            return self._apply(turns, tools=[tool] if tool else None)
        except RequestError:
            return ""


def _read(source: str) -> str:
    if "{{" in source or "{%" in source:
        return source
    try:
        return Path(source).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not UTF-8"
        raise StartupError(f"cannot read the chat template {source}: {cause}") from None


def _is_raw_reply(turn: Turn) -> bool:
    return turn["role"] == "assistant" and not turn["content"].startswith(INTENTS.opening)


def _with_tags_written(turn: Turn) -> Turn:
    """Returns a message for a template that asks for tags but writes none, as SmolLM3's."""
    if turn["role"] == "tool":
        return turn | {"content": f"<tool_response>\n{turn['content']}\n</tool_response>"}
    calls = (call["function"] for call in turn.get("tool_calls", ()))
    written = (TAGS.write(call["name"], prompt_json(call["arguments"])) for call in calls)
    content = "\n".join(filter(None, [turn["content"], *written]))
    return {"role": turn["role"], "content": content}


def _tagged(message: Message) -> Turn:
    """Returns a message for a template that writes calls and results itself."""
    turn = message.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
    turn["role"] = "system" if message.role == "developer" else message.role
    turn["content"] = message.text
    if reasoning := message.reasoning or message.reasoning_content:
        turn["reasoning_content"] = reasoning
    if message.tool_calls:
        turn["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.function.name, "arguments": call.function.parsed},
            }
            for call in message.tool_calls
        ]
    return turn
