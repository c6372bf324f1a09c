"""Runs one choice of a chat, and mends or retries it before the caller sees an invention.

The attempts come in this order, and the first that stands ends the reply:

1. If the user has answered a question, a call that the answer adds to.
2. The model's own reply.
3. If that claims a deed, the call that would do it.
4. Text alone: a question for what a call lacks, or a reply without the claim.
"""

import contextlib
import dataclasses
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


class Attempt(NamedTuple):
    conversation: Conversation
    refuses: Callable[[str], bool] | None = None  # judges its text
    min_opening: float | None = None  # a logprob, if it is a forced call
    is_folded: bool = False
    is_question: bool = False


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
        is_exempt = self._history.has_just_acted or grounding.params.structured_outputs
        self._plain = Attempt(conversation, None if is_exempt else self._is_no_reply)
        # Under intent labels a reply is text or calls, and its first tokens have said which.
        is_free = conversation.allowed_functions and not conversation.must_call
        self._may_force = bool(is_free) and grounding.form.markup is TAGS

    async def run(self) -> TokenStream:
        attempt: Attempt | None = self._after_answer() or self._plain
        reason: FinishReason | None = None
        try:
            while attempt:
                draft = Draft(self._tokenizer, self._grounding.form, self._output.tokens)
                draft.refuses, draft.min_opening = attempt.refuses, attempt.min_opening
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

    def _after_answer(self) -> Attempt | None:
        form = self._grounding.form
        thinks = form.prefill or (form.may_think and self._conversation.reasoning_effort != "none")
        if not self._may_force or thinks or self._command.sampling.prompt_logprobs is not None:
            return None
        if not (folded := prompts.folded(self._conversation)):
            return None
        return Attempt(prompts.forced(folded), None, _MIN_OPENING, is_folded=True)

    def _after_failure(self, attempt: Attempt) -> Attempt | None:
        """Returns what follows an attempt whose text is refused, or whose call is not wanted."""
        if attempt.is_folded:
            return self._plain
        has_failed = self._history.has_just_failed
        if attempt is self._plain and self._may_force and not has_failed:
            reminded = prompts.with_reminder(self._conversation)
            return Attempt(prompts.forced(reminded), None, _MIN_OPENING)
        if attempt is self._plain or attempt.min_opening:
            # If it makes the claim again, that may be of an earlier call.
            refuses = None if self._history.deeds else self._is_claim
            note = prompts.FAILED if has_failed else prompts.NOT_DONE
            return Attempt(prompts.text_after(self._conversation, note), refuses)
        return None

    def _is_no_reply(self, text: str) -> bool:
        return self._is_claim(text) or spells_out_call(text)

    def _gives_up_on(self, draft: Draft) -> bool:
        return draft.is_stuck and not self._conversation.must_call

    async def _review(
        self, draft: Draft, attempt: Attempt, reason: FinishReason | None
    ) -> Attempt | None:
        """Sends the rest of a draft that can stand. Otherwise returns what to try instead."""
        if draft.is_refused:
            if not (retry := self._after_failure(attempt)):
                await self._write(" " * draft.has_cleared_text + prompts.APOLOGY)
            return retry
        if not draft.is_calling or draft.asks_before_calling:
            return None
        if self._gives_up_on(draft):
            return Attempt(prompts.text_after(self._conversation), self._is_claim)

        checker = CallChecker(draft, attempt.conversation, self._score_after, self._command.urgency)
        calls = await checker.check(self._history)
        if attempt.is_folded:
            unanswered = prompts.folded(self._conversation, with_answer=False)
            if not (unanswered and await checker.owes_to_answer(self._history, unanswered)):
                return self._plain
        elif attempt.min_opening and any(self._history.has_done(*call[:2]) for call in calls):
            return Attempt(prompts.text_after(self._conversation))  # the claim was true

        ready = [call for call in calls if not call.missing or self._conversation.must_call]
        if ready and len(ready) == len(draft.calls) and not any(c.is_changed for c in ready):
            self._output.extend(draft.tokens[draft.cleared :], draft.scores[draft.cleared :])
        elif ready:
            await self._write(self._spelled(ready, draft.held_preamble))
        elif calls and reason == "stop":
            note = prompts.ask_for(calls[0].missing)
            return Attempt(
                prompts.text_after(self._conversation, note), self._is_claim, is_question=True
            )
        return None

    # Running the model

    async def _command_for(self, attempt: Attempt) -> Generate:
        grounding, command = self._grounding, self._command

        params = grounding.params
        if attempt.is_question and not (params.structured_outputs or self._output.tokens):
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
            begun = [] if attempt.min_opening else self._output.tokens  # words put it off a call
            return self._continuing(chat.prompt.tokens, begun, sampling)

        return command if attempt is self._plain else await on_thread(command.urgency, render)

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
