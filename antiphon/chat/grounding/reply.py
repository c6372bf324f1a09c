"""Runs one choice of a chat, and mends or retries it before the caller sees an invention."""

import contextlib
import dataclasses
import math
from collections.abc import AsyncGenerator, Callable, Sequence

from antiphon.chat.conversation import Conversation
from antiphon.chat.frontend import Frontend
from antiphon.chat.grammars import compile_grammar
from antiphon.chat.grounding import prompts
from antiphon.chat.grounding.attempts import Attempt, AttemptKind, Attempts
from antiphon.chat.grounding.checker import CallChecker, CheckedCall
from antiphon.chat.grounding.draft import Draft
from antiphon.chat.grounding.output import ReplyCut, ReplyOutput
from antiphon.chat.grounding.request import Grounding
from antiphon.chat.grounding.support import ALTERNATIVES
from antiphon.chat.params import StructuredOutputsParams
from antiphon.chat.parser import MARKERS
from antiphon.chat.schema_prompt import prompt_json
from antiphon.engine.client import new_id
from antiphon.engine.messages import FinishReason, Generate, Sampling, Scores, Tokens
from antiphon.engine.threads import on_thread

_DRAFT_TOKENS = 128  # beyond `max_tokens`, for values that will be struck out
# With one value alone, "I had a latte" would pass for an order. So the model must be this ready.
_LONE_VALUE_OPENING = math.log(0.3)

TokenStream = AsyncGenerator[Tokens, None]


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
        self._conversation, self._attempts = grounding.conversation, Attempts(grounding)
        self._output = ReplyOutput(command)

    async def run(self) -> TokenStream:
        attempt: Attempt | None = self._attempts.first()
        reason: FinishReason | None = None
        try:
            while attempt:
                draft = Draft(self._tokenizer, self._grounding.form, self._output.tokens, attempt)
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

    # Reviewing a draft

    def _gives_up_on(self, draft: Draft) -> bool:
        return draft.is_stuck and not self._conversation.must_call

    async def _review(
        self, draft: Draft, attempt: Attempt, reason: FinishReason | None
    ) -> Attempt | None:
        """Sends the rest of a draft that can stand. Otherwise returns what to try instead."""
        attempts, history = self._attempts, self._history
        if draft.is_refused:
            if not (retry := attempts.after(attempt)):
                await self._write(" " * draft.has_cleared_text + attempt.fallback)
            return retry
        if not draft.is_calling or draft.asks_before_calling:
            return None
        if self._gives_up_on(draft):
            return attempts.text(may_claim=False)

        checker = CallChecker(draft, attempt.conversation, self._score_after, self._command.urgency)
        calls = await checker.check(history)
        if attempt.is_forced:  # nothing supports a further call that has no values
            calls[1:] = [call for call in calls[1:] if call.arguments]
        ready = [call for call in calls if not call.missing or self._conversation.must_call]
        if attempt.kind is AttemptKind.FOLDED_CALL and not await self._is_answered(draft, checker):
            return attempts.after(attempt)
        if attempt.kind is AttemptKind.REMINDED_CALL:
            if any(history.has_done(call.name, call.arguments) for call in calls):
                return attempts.text(may_claim=True)  # the claim was true
            is_repeat = any(call.name in history.just_called for call in calls)
            if is_repeat or not (ready or (calls and attempts.has_claimed)):
                return attempts.after(attempt)

        if ready and len(ready) == len(draft.calls) and not any(c.is_changed for c in ready):
            self._output.extend(draft.tokens[draft.cleared :], draft.scores[draft.cleared :])
        elif ready:
            await self._write(self._spelled(ready, draft.held_preamble))
        elif calls and reason == "stop":
            return attempts.question(calls[0].missing)
        return None

    async def _is_answered(self, draft: Draft, checker: CallChecker) -> bool:
        """Returns whether a folded call is what the user's last answer was about."""
        if len(checker.supported) < 2 and draft.scores[0][0].logprob < _LONE_VALUE_OPENING:
            return False
        unanswered = prompts.folded(self._conversation, with_answer=False)
        return bool(unanswered and await checker.owes_to_answer(self._history, unanswered))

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
