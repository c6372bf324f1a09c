"""Reads calls back to the user, and judges their answer."""

from collections.abc import Iterator
from typing import Literal

from antiphon.agents.file import VARIABLE
from antiphon.agents.phrases import Phrases, is_unclear, is_yes, spoken
from antiphon.asr.live.interruption import is_backchannel
from antiphon.formatting.english.words import CARDINALS
from antiphon.realtime.dialects.openai.conversation import Item
from antiphon.realtime.dialects.openai.response import Response, ServerCall
from antiphon.realtime.vocabulary import enumerations

TAIL_SECONDS = 1.0  # of a reply, over which a caller may speak and still have heard it
_MAX_UNCLEAR = 2  # answers, after which the model gets the next one

Verdict = Literal["approve", "decline", "ask", "wait"]


class Confirmation:
    """Lasts from the first call that needs the user's yes until all such calls are decided."""

    def __init__(self) -> None:
        self.question: Response | None = None  # the latest read-back
        self.was_cut = False  # whether the user has spoken over it
        self._asked_in: Phrases | None = None  # a short answer's own language is often misheard
        self._judged: set[Item] = set()
        self._unclear = 0

    def ask(self, calls: list[ServerCall], phrases: Phrases) -> str:
        self._asked_in, self.was_cut = phrases, False
        return " ".join([*map(_read_back, calls), phrases.confirm])

    def judge(self, calls: list[ServerCall], items: list[Item], phrases: Phrases) -> Verdict:
        """Judge what the user has said since the calls were made, and since the last verdict."""
        if calls[0].item not in items:
            return "decline"
        later = items[items.index(calls[0].item) :]
        answers = [item for item in later if item.role == "user" and item not in self._judged]
        self._judged.update(answers)
        both = Phrases(*map(",".join, zip(phrases, self._asked_in or phrases, strict=True)))
        agreeing = [item for item in answers if is_yes(item.text, both)]
        others = [i for i in answers if i not in agreeing and not is_backchannel(i.text)]
        if others:
            self._unclear += 1
            may_ask = all(_is_unclear(item, both, calls) for item in others)
            return "ask" if may_ask and self._unclear <= _MAX_UNCLEAR else "decline"
        if agreeing and self._was_heard:
            return "approve"
        is_due = not self.question or any(item.text or self.was_cut for item in answers)
        return "ask" if is_due else "wait"

    @property
    def _was_heard(self) -> bool:
        if not self.question or self.question.status != "completed" or self.was_cut:
            return False
        parts = (part for item in self.question.items for part in item.parts)
        return any(p.played is None or p.seconds - p.played <= TAIL_SECONDS for p in parts)


def _is_unclear(answer: Item, phrases: Phrases, calls: list[ServerCall]) -> bool:
    """Only speech can be misheard. A silence that has timed out is no answer either."""
    is_spoken = all(part.type == "input_audio" for part in answer.parts)
    said = " ".join(part.text or "" for part in answer.parts)
    return is_spoken and is_unclear(said, phrases, _values(calls))


def _values(calls: list[ServerCall]) -> Iterator[str]:
    """Yield the words that would correct an argument, even if they were said alone."""
    yield from CARDINALS
    for values in enumerations(call.tool.listed.input_schema for call in calls):
        yield from map(spoken, values)


def _read_back(call: ServerCall) -> str:
    """Put a call into words. Arguments that the file's sentence leaves out follow it."""
    listed, template, arguments = call.tool.listed, call.tool.read_back, call.arguments or {}
    if not template:
        name = spoken(listed.name).capitalize()
        return f"{name}, with {spoken(arguments)}." if spoken(arguments) else f"{name}."
    fields = listed.input_schema.get("properties", {})
    values = {k: v.get("default") for k, v in fields.items() if isinstance(v, dict)} | arguments
    named = VARIABLE.findall(template)
    rest = spoken({name: value for name, value in arguments.items() if name not in named})
    sentence = VARIABLE.sub(lambda found: spoken(values.get(found[1])), template)
    return f"{sentence} {rest}." if rest else sentence
