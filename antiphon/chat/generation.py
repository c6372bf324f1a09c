"""Turns the engine's tokens for one request into the caller's outputs. It does no I/O."""

import codecs
import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from antiphon.chat.grounding.request import Grounding
from antiphon.chat.lora import LoRARequest
from antiphon.chat.outputs import (
    CompletionOutput,
    Logprob,
    Logprobs,
    RequestMetrics,
    RequestOutput,
    weight_versions,
)
from antiphon.chat.params import RequestOutputKind, SamplingParams
from antiphon.chat.scanner import scan
from antiphon.chat.tokenizer import Tokenizer
from antiphon.engine.messages import Generate, Scores, Tokens


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: list[int]
    text: str | None = None  # None if the caller gave tokens
    cache_salt: str | None = None
    embeds: Tensor | None = None  # with these, the tokens are zeros that only hold their places


class Choice:
    """Turns the tokens of one continuation into text, and ends it at a stop string."""

    def __init__(
        self, index: int, command: Generate, params: SamplingParams, tokenizer: Tokenizer
    ) -> None:
        self._stop_tokens = command.sampling.stop_tokens
        self._params = params
        self._tokenizer = tokenizer
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""  # may be the start of a stop string
        self._reported_text = self._reported_tokens = 0
        self._versions: list[tuple[int, str]] = []
        self._output = CompletionOutput(index, "", [])
        if params.logprobs is not None:
            self._output.logprobs, self._output.cumulative_logprob = [], 0.0

    @property
    def finished(self) -> bool:
        return self._output.finished()

    def extend(self, new: Tokens) -> int:
        """Returns how many of the tokens were taken: those after a stop string are not."""
        output, params = self._output, self._params
        self._versions += new.versions
        for position, token in enumerate(new.tokens):
            output.token_ids.append(token)
            if output.logprobs is not None:
                scores = new.scores[position]
                output.logprobs.append(_logprobs(scores, self._tokenizer))
                output.cumulative_logprob = (output.cumulative_logprob or 0) + scores[0].logprob
            stops = token in self._stop_tokens
            if stops and token in (params.stop_token_ids or ()):
                output.stop_reason = token
            if params.detokenize and (params.include_stop_str_in_output or not stops):
                piece = self._tokenizer.token_bytes(token, skip_special=params.skip_special_tokens)
                self._write(self._decoder.decode(piece))
            if self.finished:
                return position + 1
        if new.finish_reason:
            output.text += self._held + self._decoder.decode(b"", final=True)
            output.finish_reason = new.finish_reason
        return len(new.tokens)

    def report(self, *, delta: bool) -> CompletionOutput:
        """Returns a copy of the output: all of it, or what has come since the last report."""
        output = self._output
        characters, tokens = (self._reported_text, self._reported_tokens) if delta else (0, 0)
        self._reported_text, self._reported_tokens = len(output.text), len(output.token_ids)
        return dataclasses.replace(
            output,
            text=output.text[characters:],
            token_ids=output.token_ids[tokens:],
            logprobs=None if output.logprobs is None else output.logprobs[tokens:],
            weight_versions=weight_versions(self._versions, len(output.token_ids)),
        )

    def _write(self, text: str) -> None:
        output, params = self._output, self._params
        self._held += text
        while True:
            before, stop, self._held = scan(self._held, params.stop or ())
            output.text += before
            if stop is None:
                return
            if len(output.token_ids) > params.min_tokens:
                output.text += stop if params.include_stop_str_in_output else ""
                output.finish_reason, output.stop_reason = "stop", stop
                return
            output.text += stop


class Generation:
    """A driver sends `commands` to the engine and feeds each answer to `update`.

    It aborts a command that `has_finished` before the engine says so: a stop string ended it.
    """

    def __init__(
        self,
        request_id: str,
        prompt: Prompt,
        params: SamplingParams,
        commands: Sequence[Generate],
        tokenizer: Tokenizer,
        lora_request: LoRARequest | None = None,
    ) -> None:
        self.request_id = request_id
        self.names = {request_id}  # any of these aborts it
        self._lora_request = lora_request
        self.prompt = prompt
        self.params = params
        self.commands = commands
        self.aborted = False  # commands that are not yet sent must not be
        self.grounding: Grounding | None = None
        self.sent_ids: set[str] = set()  # of the commands in the engine
        self._tokenizer = tokenizer
        self._choices = {
            command.id: Choice(index, command, params, tokenizer)
            for index, command in enumerate(commands)
        }
        self._metrics = RequestMetrics(arrival_time=time.time())
        self._scoring = {c.id for c in commands if c.sampling.prompt_logprobs is not None}
        self._prompt_logprobs: list[Logprobs | None] | None = None
        self.cached_tokens = 0
        self.generated_tokens = 0  # by all its choices

    @property
    def finished(self) -> bool:
        return all(choice.finished for choice in self._choices.values())

    def has_finished(self, command_id: str) -> bool:
        return self._choices[command_id].finished

    def update(self, new: Tokens) -> RequestOutput | None:
        """Returns the output that the caller is owed for these tokens, if any."""
        choice = self._choices[new.id]
        if choice.finished:
            return None
        if new.tokens and self._metrics.first_token_time is None:
            self._metrics.first_token_time = time.time()
            self._metrics.time_in_queue = new.queued_seconds
        self._note_prompt(new)
        self.generated_tokens += choice.extend(new)
        if self.finished:
            self._metrics.finished_time = time.time()
        match self.params.output_kind:
            case RequestOutputKind.DELTA:
                return self._report([choice.report(delta=True)])
            case RequestOutputKind.FINAL_ONLY if not self.finished:
                return None
        return self.whole()

    def whole(self) -> RequestOutput:
        return self._report([choice.report(delta=False) for choice in self._choices.values()])

    def _note_prompt(self, new: Tokens) -> None:
        if new.id == self.commands[0].id:  # the others find the prompt that this one computed
            self.cached_tokens = max(self.cached_tokens, new.cached_tokens)
        if new.id in self._scoring and new.tokens and not self._prompt_logprobs:
            scored = (_logprobs(scores, self._tokenizer) for scores in new.prompt_scores)
            self._prompt_logprobs = [None, *scored]

    def _report(self, outputs: list[CompletionOutput]) -> RequestOutput:
        for output in outputs:
            output.lora_request = self._lora_request
        return RequestOutput(
            self.request_id,
            self.prompt.text,
            self.prompt.tokens,
            outputs,
            self.finished,
            prompt_logprobs=self._prompt_logprobs,
            metrics=dataclasses.replace(self._metrics),
            lora_request=self._lora_request,
            num_cached_tokens=self.cached_tokens,
        )


def _logprobs(scores: Scores, tokenizer: Tokenizer) -> Logprobs:
    return {s.token: Logprob(s.logprob, s.rank, tokenizer.text_of(s.token)) for s in scores}
