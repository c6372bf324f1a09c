"""Chooses the ways in which a grounded reply is asked for. It does no I/O."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from antiphon.chat.conversation import Conversation
from antiphon.chat.grounding import prompts
from antiphon.chat.grounding.claims import claims_deed, spells_out_call
from antiphon.chat.grounding.request import Grounding
from antiphon.chat.parser import TAGS


class AttemptKind(enum.Enum):
    """The kinds, in the order in which they can come. The first that stands ends the reply."""

    FOLDED_CALL = enum.auto()  # forced, after the user has answered a question
    OWN_CALL = enum.auto()  # the model's own reply, if that opens with a call
    OWN_REPLY = enum.auto()
    REMINDED_CALL = enum.auto()  # forced, after a claim or a call that was spelled out
    QUESTION = enum.auto()  # for what a call lacks
    TEXT = enum.auto()


class Attempt(NamedTuple):
    kind: AttemptKind
    conversation: Conversation
    refuses: Callable[[str], bool] | None = None  # judges its text
    fallback: str = prompts.APOLOGY  # if that is refused, and no attempt is left

    @property
    def is_forced(self) -> bool:
        return self.kind in (AttemptKind.FOLDED_CALL, AttemptKind.REMINDED_CALL)


class Attempts:
    """Serves one choice of a chat."""

    def __init__(self, grounding: Grounding) -> None:
        self._grounding, self._history = grounding, grounding.history
        self._conversation = conversation = grounding.conversation
        self._is_claim = functools.partial(claims_deed, results=self._history.results)
        self.has_claimed = False  # whether the model's own reply was refused as a claim
        # Under intent labels a reply is text or calls, and its first tokens have said which.
        is_free = conversation.allowed_functions and not conversation.must_call
        is_wanted = not (self._history.is_called_off or self._history.has_just_failed)
        self._may_force = bool(is_free) and is_wanted and grounding.form.markup is TAGS

    def first(self) -> Attempt:
        conversation, form = self._conversation, self._grounding.form
        thinks = form.prefill or (form.may_think and conversation.reasoning_effort != "none")
        if self._may_force and not thinks and self._grounding.params.prompt_logprobs is None:
            if folded := prompts.folded(conversation):
                return Attempt(AttemptKind.FOLDED_CALL, prompts.forced(folded))
            if self._grounding.for_words is not conversation:
                return Attempt(AttemptKind.OWN_CALL, conversation)
        return self._own_reply(conversation)

    def after(self, attempt: Attempt) -> Attempt | None:
        """Returns what follows an attempt whose text is refused, or whose call is not wanted."""
        history, for_words = self._history, self._grounding.for_words
        match attempt.kind:
            case AttemptKind.FOLDED_CALL | AttemptKind.OWN_CALL:
                return self._own_reply(for_words)
            case AttemptKind.OWN_REPLY if self._may_force:
                return Attempt(AttemptKind.REMINDED_CALL, prompts.with_reminder(self._conversation))
            case AttemptKind.OWN_REPLY | AttemptKind.REMINDED_CALL:
                note = prompts.FAILED if history.has_just_failed else prompts.NOT_DONE
                text = prompts.text_after(for_words, note if self.has_claimed else prompts.IN_WORDS)
                # If it makes the claim again, that may be of an earlier call.
                return Attempt(AttemptKind.TEXT, text, None if history.deeds else self._is_claim)
        return None

    def question(self, missing: Sequence[str]) -> Attempt:
        asking = prompts.text_after(self._conversation, prompts.ask_for(missing))
        refuses = None if self._grounding.params.structured_outputs else self._is_claim
        return Attempt(AttemptKind.QUESTION, asking, refuses, prompts.plain_question(missing))

    def text(self, *, may_claim: bool) -> Attempt:
        is_exempt = may_claim or self._grounding.params.structured_outputs
        conversation = prompts.text_after(self._conversation)
        return Attempt(AttemptKind.TEXT, conversation, None if is_exempt else self._is_claim)

    def _own_reply(self, conversation: Conversation) -> Attempt:
        names = [tool.function.name for tool in conversation.tools]

        def refuses(text: str) -> bool:
            self.has_claimed = self._is_claim(text)
            return self.has_claimed or spells_out_call(text, names)

        is_exempt = self._history.has_just_acted or self._grounding.params.structured_outputs
        return Attempt(AttemptKind.OWN_REPLY, conversation, None if is_exempt else refuses)
