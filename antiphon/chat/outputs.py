"""What a caller gets back, under vLLM's names."""

from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Logprob:
    logprob: float  # before temperature, penalties and masks
    rank: int | None = None  # 1 is the likeliest
    decoded_token: str | None = None


# By token id: the token that stands at a position, then the likeliest others there.
Logprobs = dict[int, Logprob]


@dataclass(slots=True)
class RequestMetrics:
    """Times are those of `time.time()`."""

    arrival_time: float
    time_in_queue: float | None = None
    first_token_time: float | None = None
    finished_time: float | None = None


@dataclass
class CompletionOutput:
    """One of a request's `n` continuations."""

    index: int
    text: str
    token_ids: list[int]
    finish_reason: str | None = None  # stop, length, repetition or abort
    _: KW_ONLY
    stop_reason: int | str | None = None  # the caller's own stop token or string, if one ended it
    cumulative_logprob: float | None = None
    logprobs: list[Logprobs] | None = None
    lora_request: Any = None

    def finished(self) -> bool:
        return self.finish_reason is not None


@dataclass
class RequestOutput:
    """A request's prompt and its continuations, so far or since the last output."""

    request_id: str
    prompt: str | None  # None if it came as token ids
    prompt_token_ids: list[int]
    outputs: list[CompletionOutput]
    finished: bool
    _: KW_ONLY
    prompt_logprobs: list[Logprobs | None] | None = None  # the first token has none
    metrics: RequestMetrics | None = None
    lora_request: Any = None
    num_cached_tokens: int = 0  # of the prompt, found in the prefix cache
