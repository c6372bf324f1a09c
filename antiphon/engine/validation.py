"""Refuses a request that could harm a step, before it gets near one."""

import itertools

from antiphon.engine.execution.runner import Runner
from antiphon.engine.messages import Generate
from antiphon.errors import RequestError


def validate(command: Generate, runner: Runner) -> None:
    sampling, length, limit = command.sampling, len(command.prompt), runner.capacity.max_length
    size = runner.model.vocab_size
    if not length:
        raise RequestError("The prompt is empty.")
    if length >= limit:
        raise RequestError(
            f"The prompt has {length} tokens, but the context holds {limit} with the reply."
        )
    if sampling.max_tokens < 1:
        raise RequestError(f"max_tokens must be at least 1, not {sampling.max_tokens}.")
    for count in (sampling.logprobs, sampling.prompt_logprobs):
        if not 0 <= (count or 0) <= size:
            raise RequestError(f"From 0 to {size} logprobs are offered, not {count}.")
    if sampling.grammar and not runner.grammars:
        raise RequestError("This model cannot be held to a grammar.")
    if command.adapter and not runner.capacity.adapters:
        raise RequestError("LoRA adapters are off: start with --enable-lora.")
    if bool(runner.capacity.context_blocks) != (command.context is not None):
        raise RequestError("A request names a context if, and only if, its model has an encoder.")
    if not all(sampling.banned_phrases):
        raise RequestError("A banned phrase is empty.")

    tokens = itertools.chain(
        command.prompt,
        command.draft,
        command.probe.tokens if command.probe else (),
        sampling.stop_tokens,
        sampling.logit_bias,
        sampling.allowed_tokens,
        sampling.banned_openings,
        *sampling.banned_phrases,
    )
    if (stray := next((token for token in tokens if not 0 <= token < size), None)) is not None:
        raise RequestError(f"The token id {stray} is outside the vocabulary of {size}.")
