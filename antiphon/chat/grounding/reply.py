"""Runs one choice of a chat, and mends or retries it before the caller sees an invention.

The attempts come in this order, and the first that stands ends the reply:

1. If the user has answered a question, a call that the answer adds to.
2. The model's own call or reply.
3. If that claims a deed or spells out a call, the call.
4. Text alone: a question for what a call lacks, or a reply without the claim.
"""

import contextlib
import dataclasses
import enum
import functools
import math
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import NamedTuple

from antiphon.chat.conversation import Conversation
from antiphon.chat.frontend import Frontend
from antiphon.chat.grammars import compile_grammar
from antiphon.chat.grounding import prompts
from antiphon.chat.grounding.checker import CallChecker, CheckedCall
from antiphon.chat.grounding.claims import claims_deed, spells_out_call
from antiphon.chat.grounding.draft import Draft
from antiphon.chat.grounding.output import ReplyCut, ReplyOutput
from antiphon.chat.grounding.request import Grounding
from antiphon.chat.grounding.support import ALTERNATIVES
from antiphon.chat.params import StructuredOutputsParams
from antiphon.chat.parser import MARKERS, TAGS
from antiphon.chat.schema_prompt import prompt_json
from antiphon.engine.client import new_id
from antiphon.engine.messages import FinishReason, Generate, Sampling, Scores, Tokens
from antiphon.engine.threads import on_thread

_DRAFT_TOKENS = 128  # beyond `max_tokens`, for values that will be struck out
# How likely the model must be to open a call by itself, for one to be forced. Instructions that
# speak of asking make it reluctant even when it has been told everything.
_MIN_OPENING = math.log(0.02)

TokenStream = AsyncGenerator[Tokens, None]


class AttemptKind(enum.Enum):
    FOLDED_CALL = enum.auto()
    OWN_CALL = enum.auto()
    OWN_REPLY = enum.auto()
    REMINDED_CALL = enum.auto()
    QUESTION = enum.auto()
    TEXT = enum.auto()


class Attempt(NamedTuple):
    kind: AttemptKind
    conversation: Conversation
    refuses: Callable[[str], bool] | None = None  # judges its text
    fallback: str = prompts.APOLOGY  # if that is refused, and no attempt is left

    @property
    def is_forced(self) -> bool:
        return self.kind in (AttemptKind.FOLDED_CALL, AttemptKind.REMINDED_CALL)


class GroundedReply:
    """Stands in for the engine: `run` gives the tokens of a reply that has passed the checks."""

    def __init__(
        self,
        frontend: Frontend,
        generate: Callable[[Generate], TokenStream],
        grounding: Grounding,
        command: Generate,
    ) -> None:
        self._frontend, self._tokenizer, self._generate = frontend, frontend.tokenizer, generate
        self._grounding, self._history, self._command = grounding, grounding.history, command
        self._conversation = conversation = grounding.conversation
        self._output = ReplyOutput(command)
        self._is_claim = functools.partial(claims_deed, results=self._history.results)
        self._was_claim = False  # whether the model's own reply was refused as one
        # Under intent labels a reply is text or calls, and its first tokens have said which.
        is_free = conversation.allowed_functions and not conversation.must_call
        self._may_force = bool(is_free) and grounding.form.markup is TAGS

    async def run(self) -> TokenStream:
        attempt: Attempt | None = self._first_attempt()
        reason: FinishReason | None = None
        try:
            while attempt:
                draft = Draft(self._tokenizer, self._grounding.form, self._output.tokens)
                draft.refuses, draft.calls_only = (
                    attempt.refuses,
                    attempt.kind is AttemptKind.OWN_CALL,
                )
                draft.min_opening = _MIN_OPENING if attempt.is_forced else None
                command = _drafting(await self._command_for(attempt))
                async with contextlib.aclosing(self._generate(command)) as outputs:
                    async for output in outputs:
                        reason = self._read(output, draft)
                        if reason or draft.is_refused or self._gives_up_on(draft):
                            break
                        if self._output.has_unsent:
                            yield self._output.take()
                attempt = await self._review(draft, attempt, reason)
        except ReplyCut as cut:
            reason = cut.reason
        yield self._output.take(reason or "stop")

    # Choosing the next attempt

    def _first_attempt(self) -> Attempt:
        conversation, form = self._conversation, self._grounding.form
        thinks = form.prefill or (form.may_think and conversation.reasoning_effort != "none")
        if self._may_force and not thinks and self._command.sampling.prompt_logprobs is None:
            if folded := prompts.folded(conversation):
                return Attempt(AttemptKind.FOLDED_CALL, prompts.forced(folded))
            if self._frontend.small_talk_view(conversation):
                return Attempt(AttemptKind.OWN_CALL, conversation)
        return self._own_reply(conversation)

    def _own_reply(self, conversation: Conversation) -> Attempt:
        names = [tool.function.name for tool in conversation.tools]

        def refuses(text: str) -> bool:
            self._was_claim = self._is_claim(text)
            return self._was_claim or spells_out_call(text, names)

        is_exempt = self._history.has_just_acted or self._grounding.params.structured_outputs
        return Attempt(AttemptKind.OWN_REPLY, conversation, None if is_exempt else refuses)

    def _after_failure(self, attempt: Attempt) -> Attempt | None:
        """Returns what follows an attempt whose text is refused, or whose call is not wanted."""
        conversation, history = self._conversation, self._history
        for_words = self._frontend.small_talk_view(conversation) or conversation
        match attempt.kind:
            case AttemptKind.FOLDED_CALL | AttemptKind.OWN_CALL:
                return self._own_reply(for_words)
            case AttemptKind.OWN_REPLY if self._may_force and not history.has_just_failed:
                return Attempt(AttemptKind.REMINDED_CALL, prompts.with_reminder(conversation))
            case AttemptKind.OWN_REPLY | AttemptKind.REMINDED_CALL:
                note = prompts.FAILED if history.has_just_failed else prompts.NOT_DONE
                text = prompts.text_after(for_words, note if self._was_claim else prompts.IN_WORDS)
                # If it makes the claim again, that may be of an earlier call.
                return Attempt(AttemptKind.TEXT, text, None if history.deeds else self._is_claim)
        return None

    def _question(self, missing: Sequence[str]) -> Attempt:
        asking = prompts.text_after(self._conversation, prompts.ask_for(missing))
        refuses = None if self._grounding.params.structured_outputs else self._is_claim
        return Attempt(AttemptKind.QUESTION, asking, refuses, prompts.plain_question(missing))

    def _gives_up_on(self, draft: Draft) -> bool:
        return draft.is_stuck and not self._conversation.must_call

    async def _review(
        self, draft: Draft, attempt: Attempt, reason: FinishReason | None
    ) -> Attempt | None:
        """Sends the rest of a draft that can stand. Otherwise returns what to try instead."""
        conversation, history = self._conversation, self._history
        if draft.is_refused:
            if not (retry := self._after_failure(attempt)):
                await self._write(" " * draft.has_cleared_text + attempt.fallback)
            return retry
        if not draft.is_calling or draft.asks_before_calling:
            return None
        if self._gives_up_on(draft):
            return Attempt(AttemptKind.TEXT, prompts.text_after(conversation), self._is_claim)

        checker = CallChecker(draft, attempt.conversation, self._score_after, self._command.urgency)
        calls = await checker.check(history)
        ready = [call for call in calls if not call.missing or conversation.must_call]
        if attempt.kind is AttemptKind.FOLDED_CALL:
            unanswered = prompts.folded(conversation, with_answer=False)
            if not (unanswered and await checker.owes_to_answer(history, unanswered)):
                return self._after_failure(attempt)
        elif attempt.kind is AttemptKind.REMINDED_CALL:
            if any(history.has_done(call.name, call.arguments) for call in calls):
                return Attempt(
                    AttemptKind.TEXT, prompts.text_after(conversation)
                )  # the claim was true
            is_repeat = any(call.name in history.just_called for call in calls)
            if is_repeat or not (ready or (calls and self._was_claim)):
                return self._after_failure(attempt)

        if ready and len(ready) == len(draft.calls) and not any(c.is_changed for c in ready):
            self._output.extend(draft.tokens[draft.cleared :], draft.scores[draft.cleared :])
        elif ready:
            await self._write(self._spelled(ready, draft.held_preamble))
        elif calls and reason == "stop":
            return self._question(calls[0].missing)
        return None

    # Running the model

    async def _command_for(self, attempt: Attempt) -> Generate:
        grounding, command = self._grounding, self._command

        params = grounding.params
        is_question = attempt.kind is AttemptKind.QUESTION
        if is_question and not (params.structured_outputs or self._output.tokens):
            question = StructuredOutputsParams(regex=prompts.QUESTION)
            params = dataclasses.replace(params, structured_outputs=question)

        def render() -> Generate:
            chat = self._frontend.render(
                attempt.conversation,
                params,
                proposed=grounding.proposed,
                enforced=grounding.tools,
                live=command.live,
            )
            assert chat.params.structured_outputs
            grammar = compile_grammar(chat.params.structured_outputs, self._tokenizer)
            sampling = dataclasses.replace(command.sampling, grammar=grammar, prompt_logprobs=None)
            begun = [] if attempt.is_forced else self._output.tokens  # words put it off a call
            return self._continuing(chat.prompt.tokens, begun, sampling)

        is_given = attempt.conversation is self._conversation
        return command if is_given else await on_thread(command.urgency, render)

    def _read(self, output: Tokens, draft: Draft) -> FinishReason | None:
        """Sends the tokens that the draft clears. Returns why it has ended, if it has."""
        self._output.note(output)
        for count, (token, scores) in enumerate(zip(output.tokens, output.scores, strict=True), 1):
            is_end = bool(output.finish_reason) and count == len(output.tokens)
            is_over = len(draft.tokens) + 1 >= self._command.sampling.max_tokens
            draft.append(token, scores, last=is_end or (is_over and not draft.is_calling))
            if draft.is_refused:
                return None
            new = slice(len(self._output.tokens), draft.cleared)
            self._output.extend(draft.tokens[new], draft.scores[new])
        return output.finish_reason

    async def _score_after(
        self, conversation: Conversation, tokens: Sequence[int], start: int
    ) -> list[Scores]:
        urgency, live = self._command.urgency, self._command.live
        prompt = await on_thread(urgency, lambda: self._frontend.tokens_of(conversation, live=live))
        return await self._score([*prompt, *tokens[:start]], tokens[start:], ALTERNATIVES)

    async def _score(self, prompt: Sequence[int], tokens: Sequence[int], top: int) -> list[Scores]:
        command = self._continuing(prompt, tokens, Sampling(max_tokens=1, prompt_logprobs=top))
        async with contextlib.aclosing(self._generate(command)) as outputs:
            output = await anext(outputs)
        if output.finish_reason == "abort":
            raise ReplyCut("abort")
        return output.prompt_scores

    def _continuing(
        self, prompt: Sequence[int], output: Sequence[int], sampling: Sampling
    ) -> Generate:
        tokens, limit = [*prompt, *output], self._frontend.max_model_len - 1
        may_truncate = self._grounding.params.truncate_prompt_tokens and len(output) < limit
        if len(tokens) > limit and not may_truncate:
            raise ReplyCut("length")
        return dataclasses.replace(
            self._command,
            id=new_id(),
            prompt=tokens[-limit:],
            given_output=len(output),
            sampling=sampling,
        )

    # Writing in the model's place

    def _spelled(self, calls: Sequence[CheckedCall], preamble: str) -> str:
        form, escape = self._grounding.form, self._tokenizer.escape
        assert form.markup
        written = (form.markup.write(c.name, escape(prompt_json(c.arguments))) for c in calls)
        text = escape(preamble, MARKERS) + "\n".join(each.rstrip("\n") for each in written)
        return text if self._output.tokens else text.removeprefix(form.prefill)

    async def _write(self, text: str) -> None:
        """Sends text that the model has not generated, and scores it if that is wanted."""
        tokens, scores = self._tokenizer.encode(text), list[Scores]()
        if (top := self._command.sampling.logprobs) is not None:
            scores = await self._score([*self._command.prompt, *self._output.tokens], tokens, top)
        self._output.extend(tokens, scores)


def _drafting(command: Generate) -> Generate:
    sampling = dataclasses.replace(
        command.sampling,
        max_tokens=command.sampling.max_tokens + _DRAFT_TOKENS,
        logprobs=max(command.sampling.logprobs or 0, ALTERNATIVES),
    )
    return dataclasses.replace(command, sampling=sampling, stream=True)
