"""Checks the calls of a draft against the conversation, with the model's help."""

import contextlib
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from antiphon.chat.conversation import Conversation, Function
from antiphon.chat.grounding import prompts
from antiphon.chat.grounding.arguments import Argument
from antiphon.chat.grounding.draft import Draft
from antiphon.chat.grounding.history import History
from antiphon.chat.grounding.support import (
    ScoredCalls,
    gain,
    named_instead,
    plain_verdict,
    respelled,
)
from antiphon.engine.messages import Scores, Urgency
from antiphon.engine.threads import on_thread

# How far words must raise a value's odds to count as the answer that gave it, to support it, and to
# need no second baseline.
_ANSWERING_GAIN, _SUPPORTING_GAIN, _CLEAR_GAIN = math.log(10), math.log(50), math.log(3000)

# Scores tokens as the reply to a conversation, from an index on.
Scorer = Callable[[Conversation, Sequence[int], int], Awaitable[list[Scores]]]


class CheckedCall(NamedTuple):
    name: str
    arguments: dict[str, Any]
    missing: list[str]  # the required fields that have no support
    is_changed: bool


class CallChecker:
    """Serves one draft that has calls, and that answers this `conversation`."""

    def __init__(
        self, draft: Draft, conversation: Conversation, score: Scorer, urgency: Urgency
    ) -> None:
        self._draft, self._conversation = draft, conversation
        self._score, self._urgency = score, urgency
        self._scored = ScoredCalls((), ())
        self._tokens: list[int] = []
        self.supported: list[Argument] = []

    async def check(self, history: History) -> list[CheckedCall]:
        """Returns the whole calls, without the optional values that have no support."""
        if not (calls := await on_thread(self._urgency, self._parse)):
            return []
        draft, first = self._draft, self._draft.first_call_token
        self._tokens, scores = draft.tokens[first:], draft.scores[first:]
        values = [value for _, tree in calls for value in tree.values()]
        written = [value.data for value in values]
        evidence = await on_thread(self._urgency, lambda: history.without_echoes(written))
        if evidence or draft.has_preamble:  # what the model itself has thought or said is none
            evidence = prompts.without_thought(evidence or self._conversation)
            scores = await self._score(evidence, self._tokens, 0)
        self._scored = ScoredCalls(draft.spans[first:], scores)

        verdicts = await on_thread(self._urgency, lambda: self._judge(values, history))
        plain = [value for value in values if verdicts[value]]
        doubtful = [value for value in values if verdicts[value] is None]
        gained = await self._beyond_baselines(doubtful, calls[0][0], plain)
        guesses: list[tuple[str, Any]] = []  # a further item or call copies them with confidence
        for value in values:
            if verdicts[value] or (value in gained and (value.name, value.data) not in guesses):
                self.supported.append(value)
            else:
                guesses.append((value.name, value.data))
        checked, supported = [], set(self.supported)
        for function, tree in calls:
            arguments = tree.prune(supported, missing := list[str]())
            checked.append(CheckedCall(function.name, arguments, missing, arguments != tree.data))
        return checked

    async def owes_to_answer(self, history: History, unanswered: Conversation) -> bool:
        """Returns whether the checked calls have a value from the user's last message."""
        is_named = await on_thread(
            self._urgency, lambda: any(history.is_news(value.data) for value in self.supported)
        )
        gains = {} if is_named else await self._gains(self.supported, unanswered)
        return is_named or any(each > _ANSWERING_GAIN for each in gains.values())

    def _judge(self, values: Sequence[Argument], history: History) -> dict[Argument, bool | None]:
        rivals = list({repr(o): o for value in values for o in value.schema.options}.values())
        verdicts: dict[Argument, bool | None] = {}
        for value in values:
            named = respelled(value, rivals, history, self._scored, self._draft.tokenizer)
            if named is None:
                named = named_instead(value, rivals, history, self._scored)
            if named is None or any(other.data == named for other in values if other is not value):
                verdicts[value] = plain_verdict(value, rivals, history, self._scored)
            else:
                value.data, verdicts[value] = named, True
        return verdicts

    async def _beyond_baselines(
        self, values: Sequence[Argument], function: Function, plain: Sequence[Argument]
    ) -> set[Argument]:
        """Returns the values that neither a bare request nor the `plain` values account for."""
        gains = await self._gains(values, prompts.baseline(self._conversation, function))
        if plain:
            close = [value for value in values if _SUPPORTING_GAIN < gains[value] < _CLEAR_GAIN]
            named = prompts.baseline(self._conversation, function, [each.data for each in plain])
            gains |= await self._gains(close, named)
        return {value for value in values if gains[value] > _SUPPORTING_GAIN}

    async def _gains(
        self, values: Sequence[Argument], baseline: Conversation
    ) -> dict[Argument, float]:
        if not values:
            return {}
        spans, tokenizer = self._scored.spans, self._draft.tokenizer
        first, last = min(v.span.start for v in values), max(v.span.stop for v in values)
        start = sum(span.stop <= first for span in spans)
        end = sum(span.start < last for span in spans)
        untold = ScoredCalls(spans[start:], await self._score(baseline, self._tokens[:end], start))
        return await on_thread(
            self._urgency, lambda: {v: gain(v, self._scored, untold, tokenizer) for v in values}
        )

    def _parse(self) -> list[tuple[Function, Argument]]:
        functions = {function.name: function for function in self._conversation.allowed_functions}
        data, calls = self._draft.data, []
        for name, span in self._draft.calls:
            with contextlib.suppress(ValueError, RecursionError):  # it was cut off
                function = functions[name]
                calls.append((function, Argument.parse(data, span, function.parameters)))
        return calls
