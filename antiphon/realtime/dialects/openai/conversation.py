"""The items of a conversation, and the chat messages that they make."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from antiphon.chat.replies import NO_RESULT, REPEATED_CALL
from antiphon.errors import RequestError
from antiphon.realtime.commands import ChatTurn, Event, Message, Outputs, new_id

_ITEM_CHARS = 256  # what an item weighs beside its text
_WORD = re.compile(r"\s*(?:[\u0e00-\u0eff\u3000-\u9fff]|\S+)")  # without spaces, a character


@dataclass(slots=True)
class ItemPart:
    type: str  # input_text, input_audio, output_text or output_audio
    text: str | None = ""  # None while it is being transcribed
    clauses: list[tuple[str, float]] = field(default_factory=list)  # as spoken, with seconds
    played: float | None = None  # seconds, once the client has said where playback stopped
    language: str | None = None  # in which it was spoken

    @property
    def seconds(self) -> float:
        return sum(seconds for _, seconds in self.clauses)

    @property
    def words(self) -> str | None:
        """The text, up to where its playback stopped."""
        if self.played is None:
            return self.text
        words, left = "", self.played
        for clause, seconds in self.clauses:
            if left < seconds:
                # Speech runs at about the same number of characters a second throughout a clause.
                reached = len(clause) * left / seconds
                begun = (w[0] for w in _WORD.finditer(clause) if sum(w.span()) / 2 <= reached)
                return words + "".join(begun)
            words, left = words + clause, left - seconds
        return words

    def take_back(self, unplayed: str) -> None:
        """Count the last clauses as not played, since another item will say them."""
        kept = list(self.clauses)
        while kept and unplayed.endswith(kept[-1][0]):
            unplayed = unplayed.removesuffix(kept.pop()[0])
        self.played = sum(seconds for _, seconds in kept)

    def describe(self) -> Event:
        return {"type": self.type, "transcript" if "audio" in self.type else "text": self.words}


@dataclass(slots=True, eq=False, kw_only=True)
class Item:
    id: str = field(default_factory=lambda: new_id("item"))
    type: str = "message"
    status: str = "completed"
    role: str = ""
    parts: list[ItemPart] = field(default_factory=list)
    call_id: str = ""
    name: str = ""
    payload: str = ""  # a call's arguments or its output
    placeholder: str = ""  # what the model reads if the item has no words
    hidden: bool = False  # from the model
    details: Event = field(default_factory=dict)  # the fields of an MCP item
    result: str | None = None  # of a call that the server runs, as the model reads it
    started: float | None = None  # when such a call did, or a turn
    ended: float | None = None

    @property
    def pending(self) -> bool:
        return any(part.text is None for part in self.parts)

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (part.words for part in self.parts))) or self.placeholder

    @property
    def size(self) -> int:
        parts = sum(len(part.text or "") + _ITEM_CHARS // 8 for part in self.parts)
        return _ITEM_CHARS + parts + len(self.payload) + len(self.result or "")

    def describe(self) -> Event:
        if self.type.startswith("mcp_"):
            arguments = {"arguments": self.payload} if self.call_id else {}
            return {"id": self.id, "type": self.type, **self.details, **arguments}
        item: Event = {"id": self.id, "object": "realtime.item", "type": self.type}
        item["status"] = self.status
        if self.type == "message":
            return item | {"role": self.role, "content": [part.describe() for part in self.parts]}
        if self.type == "function_call":
            return item | {"call_id": self.call_id, "name": self.name, "arguments": self.payload}
        return item | {"call_id": self.call_id, "output": self.payload}


class ItemHistory:
    """Holds the items. Past `max_chars` it forgets the oldest, and system messages last."""

    def __init__(self, out: Outputs, max_chars: int) -> None:
        self._out = out
        self._max_chars = max_chars
        self.id = new_id("conv")
        self.items: list[Item] = []
        self.log: Callable[[Item], None] = lambda _: None  # is given each new item

    @property
    def last_id(self) -> str:
        return self.items[-1].id if self.items else "root"

    def find(self, id: str) -> Item | None:
        return next((item for item in reversed(self.items) if item.id == id), None)

    def require(self, id: str, code: str, param: str = "item_id") -> Item:
        if not (item := self.find(id)):
            raise RequestError(f"The conversation has no item {id!r}.", code=code, param=param)
        return item

    def insert(self, item: Item, after: str | None = None) -> None:
        """Insert `after` the item with this id, at the head for "root", or else at the tail."""
        self.log(item)
        ids = ["root", *(known.id for known in self.items)]
        self.items.insert(ids.index(after) if after in ids else len(self.items), item)
        excess = sum(known.size for known in self.items) - self._max_chars
        for old in sorted(self.items, key=lambda known: known.role == "system"):
            if excess <= 0:
                break
            if old is not item:
                self.items.remove(old)
                excess -= old.size

    def add(self, item: Item, after: str | None = None) -> None:
        """Insert an item that is whole, and tell the client."""
        self.insert(item, after)
        self.announce("added", item)
        self.announce("done", item)

    def announce(self, stage: str, item: Item) -> None:
        if item in self.items:
            position, shown = self.items.index(item), item.describe()
            previous = self.items[position - 1].id if position else None
            self._out.emit(f"conversation.item.{stage}", previous_item_id=previous, item=shown)


def turns_of(items: Sequence[Item]) -> list[ChatTurn]:
    """Make chat messages, grouped into turns that truncation can drop one by one."""
    turns: list[ChatTurn] = []
    for id, message in _messages(items):
        if not turns or message["role"] in ("user", "system"):
            turns.append(ChatTurn(id, []))
        turns[-1].messages.append(message)
    return turns


def _as_function_calls(items: Sequence[Item]) -> Iterator[Item]:
    """Show the model a call that the server runs as any other, with its result right after it."""
    for item in (each for each in items if not each.hidden):
        if not (item.call_id and item.type.startswith("mcp_")):
            yield item
            continue
        yield replace(item, type="function_call")
        if item.result is not None:
            yield replace(item, type="function_call_output", payload=item.result)


def _with_late_calls_repeated(items: Iterable[Item]) -> Iterator[Item]:
    """A result follows its call, so one that came after the assistant spoke again gets a new call.

    Moved up beside the first, it would seem to have been told already.
    """
    calls: dict[str, tuple[Item, int]] = {}
    replies = 0
    for item in items:
        replies += item.role == "assistant" and bool(item.text)
        if item.type == "function_call":
            calls[item.call_id] = item, replies
        call, before = calls.get(item.call_id, (item, replies))
        if item.type == "function_call_output" and replies > before:
            item = replace(item, call_id=item.call_id + REPEATED_CALL)
            yield replace(call, id=item.id, call_id=item.call_id)
        yield item


def _messages(items: Sequence[Item]) -> Iterable[tuple[str, Message]]:
    """The assistant's neighbouring items are joined, and each call is followed by its result."""
    items = list(_with_late_calls_repeated(_as_function_calls(items)))
    results = {i.call_id: i.payload for i in items if i.type == "function_call_output"}
    groups: list[tuple[str, dict[str, Any]]] = []
    answered = False  # whether a result has come since the last group began
    for item in items:
        is_call = item.type == "function_call" and item.status == "completed"
        answered |= item.type == "function_call_output"
        if not is_call and not item.text:
            continue
        role = "assistant" if is_call else item.role
        last = groups[-1][1] if groups else {}
        after_calls = "tool_calls" in last and (answered or not is_call)
        if role != "assistant" or last.get("role") != role or after_calls:
            last, answered = {"role": role, "content": ""}, False
            groups.append((item.id, last))
        if is_call:
            function = {"name": item.name, "arguments": item.payload}
            call = {"id": item.call_id, "type": "function", "function": function}
            last.setdefault("tool_calls", []).append(call)
        else:
            last["content"] += ("\n" if last["content"] else "") + item.text
    for id, message in groups:
        yield id, message
        for call in message.get("tool_calls", ()):
            result = results.get(call["id"], NO_RESULT)
            yield id, {"role": "tool", "tool_call_id": call["id"], "content": result}
