"""What a caller gets back, under vLLM's names."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from antiphon.chat.lora import LoRARequest


@dataclass(frozen=True, slots=True)
class Logprob:
    logprob: float  # before temperature, penalties and masks
    rank: int | None = None  # 1 is the likeliest
    decoded_token: str | None = None


# By token id: the token that stands at a position, then the likeliest others there.
Logprobs = dict[int, Logprob]


@dataclass(slots=True)
class RequestMetrics:
    """The times of one request's stages, from `time.time()`."""

    arrival_time: float
    time_in_queue: float | None = None
    first_token_time: float | None = None
    finished_time: float | None = None


class WeightVersion(NamedTuple):
    """The weights that made a continuation's tokens from `start` up to `end`."""

    version: str
    start: int
    end: int


def weight_versions(changes: Sequence[tuple[int, str]], tokens: int) -> list[WeightVersion]:
    """Returns the spans of a continuation of this length, from where each version took over."""
    spans: list[WeightVersion] = []
    for index, (start, version) in enumerate(changes, 1):
        end = min(changes[index][0], tokens) if index < len(changes) else tokens
        if start < end:
            start = spans.pop().start if spans and spans[-1].version == version else start
            spans.append(WeightVersion(version, start, end))
    return spans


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
    lora_request: LoRARequest | None = None
    weight_versions: Sequence[WeightVersion] = ()  # of all its tokens so far, even in a delta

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
    lora_request: LoRARequest | None = None
    num_cached_tokens: int = 0  # of the prompt, found in the prefix cache
