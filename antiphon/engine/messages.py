"""All that crosses the engine's boundary: plain commands in, plain outputs out."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Concatenate, Generic, Literal, NamedTuple, ParamSpec, TypeVar

from antiphon.errors import RequestError

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")
FinishReason = Literal["stop", "length", "repetition", "abort"]


class Urgency(IntEnum):
    """Who is waiting for a piece of work. Lower goes first."""

    FINAL = 0  # a final transcript, or the words that may stop a reply
    VOICE = 1  # the sound of a spoken reply
    REPLY = 2  # the text of a spoken reply, which is written ahead of its sound
    PARTIAL = 3  # words shown while a person speaks
    CHAT = 4
    BULK = 5  # uploads and batches


@dataclass(frozen=True, slots=True, kw_only=True)
class Sampling:
    """How tokens are chosen and when that ends, in terms of token ids alone."""

    max_tokens: int
    min_tokens: int = 0  # `stop_tokens` cannot be chosen sooner
    stop_tokens: frozenset[int] = frozenset()
    stop_looping: bool = False  # finish with "repetition" once the output only repeats itself

    temperature: float = 0.0
    top_k: int = 0  # 0 keeps all
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None

    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    allowed_tokens: Sequence[int] = ()  # empty allows all
    banned_phrases: Sequence[Sequence[int]] = ()  # none of these is ever completed
    banned_openings: Sequence[int] = ()  # none of these comes first
    grammar: str | None = None  # in llguidance's serialised form

    logprobs: int | None = None  # alternatives to report beside each chosen token
    prompt_logprobs: int | None = None  # the same for each prompt token but the first


class Probe(NamedTuple):
    """Asks how likely each of `tokens` is to follow the prompt's token at `position`."""

    position: int
    tokens: Sequence[int]


class Adapter(NamedTuple):
    """A LoRA adapter that the control `load_adapter` has checked."""

    folder: str
    digest: str  # the hash of its files when they were checked


@dataclass(frozen=True, slots=True, kw_only=True)
class Generate:
    """Continue a prompt. Answered by `Tokens` until one has a finish reason, or by a `Failure`.

    Requests that start alike and have the same `cache_salt` and `adapter` share cache blocks, also
    while they run. With prefix caching off, or with a `context`, only those of one `family` do.
    """

    id: str
    model: str
    prompt: Sequence[int]
    sampling: Sampling
    prompt_embeds: Any = None  # a tensor with a row in the place of each token of the prompt
    # The prompt ends in this many tokens of an earlier output. A grammar starts with them, and
    # `prompt_logprobs` scores them alone, so that the cache can supply the rest.
    given_output: int = 0
    urgency: Urgency = Urgency.CHAT
    priority: int = 0  # order within one urgency; lower goes first
    context: str | None = None  # the `Compute` whose encoder state the model attends to
    draft: Sequence[int] = ()  # a guess at the output; it saves steps and never changes a token
    probe: Probe | None = None
    cache_salt: str | None = None
    family: str | None = None
    adapter: Adapter | None = None
    live: bool = False  # a session's work, which is spared when all requests are aborted
    stream: bool = True  # False holds the tokens back until the last


@dataclass(frozen=True, slots=True, kw_only=True)
class Compute:
    """Run a job on a model's worker. Answered by `Result`s until the last, or by a `Failure`.

    A job with `context_tokens` is given room for that much encoder state. It stays there, for
    the commands that name the job as their `context`, until the job's id is aborted.
    """

    id: str
    model: str
    task: Any  # plain data that the worker understands
    urgency: Urgency = Urgency.BULK
    cost: float = 1.0  # share of a batch; queued tasks of one type run together up to 1
    context_tokens: int = 0
    context: str | None = None
    advances: bool = False  # it changes its `context`, so neither can ever be run again


@dataclass(frozen=True, slots=True)
class Abort:
    """Free whatever `id` holds. A running `Generate` is answered with finish reason "abort"."""

    id: str


class Call(Generic[T]):
    """A method and its arguments, for an object that is elsewhere. It can be pickled."""

    def __init__(
        self, method: Callable[Concatenate[Any, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self.method: Callable[..., T] = method
        self.args, self.kwargs = args, kwargs

    def on(self, target: Any) -> T:
        return self.method(target, *self.args, **self.kwargs)


@dataclass(frozen=True, slots=True)
class Control:
    """Act on the engine itself, between steps. Answered by one `Result` or `Failure`."""

    id: str
    call: Call[Any]  # it calls a method of `Controls`


@dataclass(frozen=True, slots=True)
class Attach:
    """Give the engine a worker for `model`, or None to take away one that has no work.

    Answered by a `Result` with the worker that was there. A new worker's first job is `Start`.
    """

    id: str
    model: str
    worker: Any


class Start:
    """The task that runs `Worker.start`. Its value is what the worker then says of itself."""


Command = Generate | Compute | Abort | Control | Attach


class TokenScore(NamedTuple):
    token: int
    logprob: float  # before temperature, penalties and masks
    rank: int  # 1 is the likeliest


# The token that stands at a position, then the likeliest there, best first. It may be among them.
Scores = list[TokenScore]


@dataclass(slots=True)
class Tokens:
    """What a `Generate` has added since its last output. A stop token is included."""

    id: str
    tokens: list[int] = field(default_factory=list)
    scores: list[Scores] = field(default_factory=list)
    prompt_scores: list[Scores] = field(default_factory=list)  # whole, with the first token
    probed: list[float] = field(default_factory=list)  # logprobs, with the first token
    cached_tokens: int = 0  # of the prompt, found in the prefix cache
    queued_seconds: float = 0.0  # from arrival to its first step
    first_token_seconds: float = 0.0  # from arrival to its first token
    # Where each version of the weights took over, counted in tokens from the output's start.
    versions: list[tuple[int, str]] = field(default_factory=list)
    finish_reason: FinishReason | None = None

    def extend(self, later: "Tokens") -> None:
        self.tokens += later.tokens
        self.scores += later.scores
        self.versions += later.versions
        self.finish_reason = later.finish_reason


@dataclass(frozen=True, slots=True)
class Result:
    id: str
    value: Any = None
    last: bool = True


@dataclass(frozen=True, slots=True)
class Failure:
    id: str
    message: str
    status: int = 500  # as in HTTP: below 500 the command was at fault


def failure_of(id: str, error: Exception) -> Failure:
    if isinstance(error, RequestError):
        return Failure(id, str(error), error.status)
    logger.error("A request failed in the engine", exc_info=error)
    return Failure(id, f"The engine failed on this request: {type(error).__name__}: {error}")


Output = Tokens | Result | Failure


@dataclass(frozen=True, slots=True)
class ModelLoad:
    """What one model holds now, and its counts since the start."""

    running: int
    waiting: int
    blocks_used: int
    blocks: int
    context_blocks_used: int
    prompt_tokens: int = 0
    generated_tokens: int = 0
    cached_tokens: int = 0
    preemptions: int = 0

    @property
    def cache_usage(self) -> float:
        return self.blocks_used / max(1, self.blocks)


@dataclass(frozen=True, slots=True)
class Load:
    """A snapshot of the engine. `idle` means that nothing is queued, running or held."""

    models: Mapping[str, ModelLoad]
    jobs: int
    # By model: spent since the start on work that a person waited for.
    urgent_seconds: Mapping[str, float] = field(default_factory=dict)
    sleep_level: int = 0  # of the weights
    partial_seconds: Mapping[str, float] = field(default_factory=dict)  # as `urgent_seconds`

    @property
    def waiting(self) -> int:
        return self.jobs + sum(model.waiting for model in self.models.values())

    @property
    def idle(self) -> bool:
        return not self.jobs and not any(
            m.running or m.waiting or m.blocks_used or m.context_blocks_used
            for m in self.models.values()
        )
