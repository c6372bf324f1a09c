"""What a conversation has said and done so far."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from antiphon.chat.conversation import Conversation, FunctionCall
from antiphon.chat.grounding.mentions import Mentions
from antiphon.chat.grounding.times import spellings
from antiphon.chat.replies import NO_RESULT
from antiphon.chat.tools.outcomes import is_error, is_lookup

_RETRACTION = re.compile(
    r"\b(actually|allergic|change|except|free|hold|instead|make (it|that)|never|no|not|rather|skip"
    r"|sorry|wait|without)\b|n['\u2019]t\b",
    re.IGNORECASE,
)
_YES = re.compile(
    r"\W*(that['\u2019]s |that is )?(yes|yeah|yep|sure|ok|okay|right|correct|exactly|fine)\b",
    re.IGNORECASE,
)
_CALLING_OFF = re.compile(r"\b(never ?mind|(forget|cancel|leave) (it|that))\b", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")


class Deed(NamedTuple):
    """A call that has changed something."""

    call: FunctionCall
    position: int  # of its result among the messages


class History:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._messages = messages = conversation.messages
        calls = {call.id: call.function for message in messages for call in message.tool_calls}
        results = [(at, each) for at, each in enumerate(messages) if each.role == "tool"]
        succeeded = [(at, each) for at, each in results if _has_succeeded(each.text)]
        self.results = "\n".join(each.text for _, each in succeeded).lower()
        self.deeds = [
            Deed(call, at)
            for at, each in succeeded
            if (call := calls.get(each.tool_call_id or "")) and not is_lookup(call.name)
        ]
        last_user = max((at for at, each in enumerate(messages) if each.role == "user"), default=0)
        self.has_just_acted = bool(self.deeds) and self.deeds[-1].position > last_user
        latest = (call for each in messages[last_user:] for call in each.tool_calls)
        self.just_called = {call.function.name for call in latest}
        self.is_called_off = bool(_CALLING_OFF.search(messages[last_user].text))
        self.has_just_failed = messages[-1].role == "tool" and is_error(messages[-1].text)

        # The user's words, but for those that an earlier call has used up.
        said = self._texts("user", since=self.deeds[-1].position if self.deeds else 0)
        self.unused, self._answer, self._earlier = map(Mentions, (said, said[-1:], said[:-1]))
        self.has_retraction = any(map(_RETRACTION.search, said))
        self.told = Mentions(self._texts("user", "tool"))

    def is_news(self, value: Any) -> bool:
        """Returns whether the user has just said this for the first time."""
        return self._answer.has(value) and not self._earlier.has(value)

    def without_echoes(self, values: Sequence[Any]) -> Conversation | None:
        """Returns the conversation less the agent's own statements of these values, if it has any.

        "The amount is $150" is no evidence, unless the user has said yes to it.
        """
        untold = [
            s for v in values if not any(map(self.told.has, each := spellings(v))) for s in each
        ]
        messages = list(self._messages)
        for at, (message, answer) in enumerate(itertools.pairwise(self._messages)):
            if untold and message.role == "assistant" and not _YES.match(answer.text):
                sentences = _SENTENCE_END.split(message.text)
                kept = [s for s in sentences if "?" in s or not any(map(Mentions([s]).has, untold))]
                messages[at] = message if kept == sentences else message.rewritten(" ".join(kept))
        is_same = messages == self._messages
        return None if is_same else self._conversation.model_copy(update={"messages": messages})

    def has_done(self, name: str, arguments: dict[str, Any]) -> bool:
        """Returns whether an earlier call has done this, perhaps with further details."""
        earlier = (deed.call.parsed for deed in self.deeds if deed.call.name == name)
        return any(isinstance(each, dict) and each == each | arguments for each in earlier)

    def _texts(self, *roles: str, since: int = 0) -> list[str]:
        return [message.text for message in self._messages[since:] if message.role in roles]


def _has_succeeded(result: str) -> bool:
    return result != NO_RESULT and not is_error(result)
