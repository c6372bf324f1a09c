"""A pooling model in this process, and what its callers get back, under vLLM's names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import torch

from antiphon.config.engine import EngineArgs
from antiphon.engine.client import error_of, new_id
from antiphon.engine.core import EngineCore
from antiphon.engine.messages import Abort, Failure, Result, Urgency
from antiphon.errors import RequestError
from antiphon.pooling.frontend import PoolingFrontend, Text, TokenizeOptions
from antiphon.pooling.tasks import Input, Vector
from antiphon.pooling.worker import PoolingWorker

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class PoolingOutput:
    data: torch.Tensor


@dataclass(frozen=True, slots=True)
class EmbeddingOutput:
    embedding: list[float]


@dataclass(frozen=True, slots=True)
class ClassificationOutput:
    probs: list[float]
    label: str  # the likeliest


@dataclass(frozen=True, slots=True)
class ScoringOutput:
    score: float


@dataclass(frozen=True)
class PoolingRequestOutput(Generic[T]):
    request_id: str
    outputs: T
    prompt_token_ids: list[int]
    finished: bool = True


class Pooler:
    """Runs a pooling model on the caller's thread. `bar` makes a progress bar as `tqdm` does."""

    def __init__(self, kind: str, args: EngineArgs) -> None:
        self._core = EngineCore(args, {kind: partial(PoolingWorker, kind, args.model)})
        self.frontend = PoolingFrontend(self._core.describe()[kind], kind)

    def embed(
        self, prompts: Sequence[Any], options: TokenizeOptions, dimensions: int | None, bar: Any
    ) -> list[PoolingRequestOutput[EmbeddingOutput]]:
        self.frontend.check_output(dimensions)
        inputs = self.frontend.tokenize(list(map(_text, prompts)), options)
        rows = (self.frontend.finish(raw, dimensions=dimensions) for raw in self._run(inputs, bar))
        return _outputs([EmbeddingOutput(row.tolist()) for row in rows], inputs)

    def token_embed(
        self, prompts: Sequence[Any], options: TokenizeOptions, bar: Any
    ) -> list[PoolingRequestOutput[PoolingOutput]]:
        self.frontend.check_output(per_token=True)
        inputs = self.frontend.tokenize(list(map(_text, prompts)), options)
        rows = map(self.frontend.finish, self._run(inputs, bar, per_token=True))
        return _outputs([PoolingOutput(torch.from_numpy(each)) for each in rows], inputs)

    def classify(
        self, prompts: Sequence[Any], options: TokenizeOptions, bar: Any
    ) -> list[PoolingRequestOutput[ClassificationOutput]]:
        self.frontend.check_output()
        inputs = self.frontend.tokenize(list(map(_text, prompts)), options)
        rows = map(self.frontend.finish, self._run(inputs, bar))
        labels = self.frontend.config.labels
        outputs = [ClassificationOutput(row.tolist(), labels[row.argmax()]) for row in rows]
        return _outputs(outputs, inputs)

    def score(
        self, queries: Sequence[Any], documents: Sequence[Any], options: TokenizeOptions, bar: Any
    ) -> list[PoolingRequestOutput[ScoringOutput]]:
        if not all(isinstance(text, str) for text in (*queries, *documents)):
            raise RequestError("Only texts can be scored.")
        if not documents:
            return []
        inputs = self.frontend.tokenize_pairs(queries, documents, options)
        scores = self.frontend.scores(self._run(inputs, bar), len(documents))
        shown = inputs[len(queries) :] if self.frontend.config.pooling else inputs
        return _outputs(list(map(ScoringOutput, scores)), shown)

    def _run(self, inputs: Sequence[Input], bar: Any, *, per_token: bool = False) -> list[Vector]:
        vectors: dict[int, Vector] = {}
        with bar(total=len(inputs), desc="Prompts") as progress:
            for indices, job in self.frontend.jobs(inputs, Urgency.BULK, per_token=per_token):
                try:
                    self._core.submit(job)
                    while not (answers := self._core.step()):
                        pass
                finally:  # after Ctrl-C, the next call must not inherit it
                    self._core.submit(Abort(job.id))
                if isinstance(answer := answers[0], Failure):
                    raise error_of(answer)
                assert isinstance(answer, Result)
                vectors.update(zip(indices, answer.value, strict=True))
                progress.update(len(indices))
        return [vectors[index] for index in range(len(inputs))]


def _text(prompt: Any) -> Text:
    if isinstance(prompt, Mapping):
        prompt = prompt.get("prompt_token_ids", prompt.get("prompt"))
    try:
        return prompt if isinstance(prompt, str) else [int(token) for token in prompt]
    except (TypeError, ValueError):
        raise RequestError(
            "A prompt is text, token ids, or a dict with `prompt` or `prompt_token_ids`."
        ) from None


def _outputs(values: Sequence[T], inputs: Sequence[Input]) -> list[PoolingRequestOutput[T]]:
    pairs = zip(values, inputs, strict=True)
    return [PoolingRequestOutput(new_id(), value, read.tokens) for value, read in pairs]
