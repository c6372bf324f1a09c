"""Parses a model's text into reasoning, answer and tool calls, as it streams. It does no I/O."""

import enum
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from antiphon.chat.replies import ArgumentsDelta, CallStarted, ReasoningDelta, TextDelta
from antiphon.chat.scanner import scan

THINK, END_THINK = "<think>", "</think>"
CALL, END_CALL = "<tool_call>", "</tool_call>"
MARKERS = (THINK, END_THINK, CALL, END_CALL)

ParsedDelta = TextDelta | ReasoningDelta | CallStarted | ArgumentsDelta


@dataclass(frozen=True, slots=True)
class ToolCallFormat:
    """How a call is written: opening, before_label, label, after_label, arguments, closing.

    The closing has a line break, which the arguments' JSON never has.
    """

    opening: str
    before_label: str
    after_label: str
    closing: str

    def heading(self, label: str) -> str:
        return self.before_label + label + self.after_label

    def write(self, label: str, arguments: str) -> str:
        return self.opening + self.heading(label) + arguments + self.closing


# Qwen and Hermes write their calls in these tags.
TAGS = ToolCallFormat(CALL, '\n{"name": "', '", "arguments": ', "}\n" + END_CALL)
INTENTS = ToolCallFormat("Intent:", " ", "\n", "\n")  # ours, for templates that know no tags


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplyFormat:
    """The format that a prompt leads its reply to have."""

    prefill: str = ""  # the reply's first words, if the prompt already holds them
    may_think: bool = False
    markup: ToolCallFormat | None = None
    functions: Mapping[str, str] = field(default_factory=dict)  # by the labels that call them


class _State(enum.Enum):
    START = enum.auto()
    REASONING = enum.auto()
    AFTER_REASONING = enum.auto()
    TEXT = enum.auto()  # a call may yet open
    PLAIN = enum.auto()  # none can
    LABEL = enum.auto()
    ARGUMENTS = enum.auto()
    AFTER_CALL = enum.auto()


class ReplyParser:
    """Parses one reply. The result does not depend on how the text is cut into pieces."""

    def __init__(self, form: ReplyFormat) -> None:
        self._form = form
        self._state = _State.START
        self._unread = form.prefill
        self._reasoned = False
        self._called = False

    def read(self, text: str, *, last: bool = False) -> list[ParsedDelta]:
        self._unread += text
        pieces: list[ParsedDelta] = []
        state = None
        while state != self._state:
            state = self._state
            pieces += self._advance()
        if last:
            pieces += self._emit(self._unread)
        return pieces

    @property
    def is_in_markup(self) -> bool:
        return self._state is _State.LABEL

    @property
    def may_open_markup(self) -> bool:
        """Returns whether the text so far ends in what may be the start of a call."""
        return self._state in (_State.START, _State.TEXT) and bool(self._unread.strip())

    def finish_reason(self, reason: str) -> str:
        """Returns the engine's reason, or "tool_calls" if the reply stopped after a call."""
        return "tool_calls" if reason == "stop" and self._called else reason

    def _advance(self) -> Iterator[ParsedDelta]:
        markup = self._form.markup
        answer = _State.TEXT if markup else _State.PLAIN
        match self._state:
            case _State.START:
                start = self._unread.lstrip()
                if start.startswith(THINK):
                    self._state, self._unread = _State.REASONING, start.removeprefix(THINK)
                elif not THINK.startswith(start):
                    self._state = answer
            case _State.REASONING:
                if not self._reasoned:
                    self._unread = self._unread.lstrip("\n")
                yield from self._until(_State.AFTER_REASONING, "\n" + END_THINK, END_THINK)
            case _State.AFTER_REASONING:
                self._unread = self._unread.lstrip("\n")
                self._state = answer if self._unread else self._state
            case _State.TEXT | _State.AFTER_CALL if markup:
                yield from self._until(_State.LABEL, "\n" + markup.opening, markup.opening)
            case _State.LABEL if markup and markup.after_label in self._unread:
                label, _, self._unread = self._unread.partition(markup.after_label)
                self._state = _State.PLAIN
                if name := self._form.functions.get(label.removeprefix(markup.before_label)):
                    self._state, self._called = _State.ARGUMENTS, True
                    yield CallStarted(f"call_{secrets.token_hex(12)}", name)
            case _State.ARGUMENTS if markup:
                yield from self._until(_State.AFTER_CALL, markup.closing)
            case _State.PLAIN:
                yield from self._emit(self._unread)
                self._unread = ""

    def _until(self, then: _State, *markers: str) -> Iterator[ParsedDelta]:
        before, marker, self._unread = scan(self._unread, markers)
        yield from self._emit(before)
        if marker:
            self._state = then

    def _emit(self, text: str) -> Iterator[ParsedDelta]:
        match self._state if text else None:
            case _State.START | _State.TEXT | _State.PLAIN:
                yield TextDelta(text)
            case _State.REASONING:
                self._reasoned = True
                yield ReasoningDelta(text)
            case _State.ARGUMENTS:
                yield ArgumentsDelta(text)
