"""Turns texts into a pooling model's jobs, and their results into outputs. It needs no engine."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import transformers

from antiphon.engine.client import new_id
from antiphon.engine.messages import Compute, Urgency
from antiphon.errors import EngineError, RequestError, StartupError
from antiphon.pooling.config import read_pooler_config
from antiphon.pooling.late_interaction import MAX_TOKENS, max_sim
from antiphon.pooling.tasks import Input, Pool, Vector, batches

Text = str | Sequence[int]  # token ids are taken as they are, special tokens and all

_MAX_CHARACTERS = 2**20  # tokenizing so many takes about a second and 100 MB


@dataclass(frozen=True, kw_only=True)
class TokenizeOptions:
    """How texts become tokens. By default, one that is too long is refused."""

    truncate: int | None = None  # tokens to keep, special ones included; -1 keeps what fits
    cut: Literal["left", "right"] = "right"
    prompt: str | None = None  # opens each text; None is the model's default
    special_tokens: bool = True
    document_tokens: int | None = None  # most that are kept of a pair's second text


class PoolingFrontend:
    """Tokenizes for the model that `facts` describes. Several threads may use it at once."""

    def __init__(self, facts: Mapping[str, Any], key: str) -> None:
        self._key = key
        self.name: str = facts["name"]
        self.kind: str = facts["kind"]
        self.width: int = facts["width"]
        self.config = read_pooler_config(self.kind, self.name, Path(facts["folder"]))
        self._facts = facts
        try:
            load: Any = transformers.AutoTokenizer.from_pretrained
            self.tokenizer = load(facts["folder"], trust_remote_code=False)
            self._backend = copy.copy(self.tokenizer.backend_tokenizer)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise StartupError(f"cannot load the tokenizer of {self.name}: {cause}") from None
        self._backend.no_truncation()
        self._backend.no_padding()
        longest = self.config.max_length or self.tokenizer.model_max_length
        self.max_length: int = min(longest, facts["positions"])
        self._layouts = {1: self._layout("a"), 2: self._layout("a", "a")}

    def tokenize(self, texts: Sequence[Text], options: TokenizeOptions) -> list[Input]:
        return [self._input(index, [text], options) for index, text in enumerate(texts)]

    def tokenize_pairs(
        self, queries: Sequence[str], documents: Sequence[str], options: TokenizeOptions
    ) -> list[Input]:
        """Tokenizes one query with every document, or each with its own, for `scores`.

        A cross-encoder reads a pair as one input, and an embedding model reads each text alone.
        """
        if len(queries) not in (1, len(documents)):
            raise RequestError(
                f"There are {len(queries)} queries for {len(documents)} documents; "
                "give one query, or one for each."
            )
        alone = bool(self.config.pooling)
        pairs = zip(itertools.cycle(queries), documents)
        inputs = self.tokenize(queries if alone else [], options) + [
            self._input(index, pair[1:] if alone else pair, options, options.document_tokens)
            for index, pair in enumerate(pairs)
        ]
        tokens = sum(len(each.tokens) for each in inputs)
        if self.config.late_interaction and tokens > MAX_TOKENS:
            message = f"The texts have {tokens} tokens, and late interaction takes {MAX_TOKENS}."
            raise RequestError(message, param="documents")
        return inputs

    def jobs(
        self, inputs: Sequence[Input], urgency: Urgency, *, per_token: bool = False
    ) -> list[tuple[list[int], Compute]]:
        """Returns each job with its inputs' indices. Small ones batch with other callers'."""
        limit = self._facts["batch_tokens"]
        jobs = []
        for group in batches(inputs, limit):
            task = Pool([inputs[index] for index in group], per_token)
            cost = sum(len(each.tokens) for each in task.inputs) / limit
            job = Compute(id=new_id(), model=self._key, task=task, urgency=urgency, cost=cost)
            jobs.append((group, job))
        return jobs

    def check_output(self, dimensions: int | None = None, *, per_token: bool = False) -> None:
        """Refuses a shape of output that this model does not give."""
        if self.config.late_interaction and not per_token:
            raise RequestError(
                f"{self.name} gives a vector for each token. Score or rerank with it, or ask "
                "/pooling or `encode` for token_embed.",
                param="model",
            )
        if per_token and not self.config.pooling:
            raise RequestError(f"{self.name} has no vectors for token_embed.", param="task")
        if dimensions is not None and not self.config.pooling:
            raise RequestError("Only embeddings have dimensions to choose.", param="dimensions")
        if dimensions is not None and not 1 <= dimensions <= self.width:
            raise RequestError(
                f"dimensions must be from 1 to {self.width} for this model, not {dimensions}.",
                param="dimensions",
            )

    def finish(
        self, raw: Vector, *, activate: bool | None = None, dimensions: int | None = None
    ) -> Vector:
        """Truncates to `dimensions`, then applies the activation, which normalises an embedding."""
        if not np.isfinite(raw).all():
            raise EngineError("The model's output is not finite; try --dtype float32.")
        values, activation = raw[..., :dimensions], self.config.activation
        if activate is False or (activation == "none" and not (activate and self.config.pooling)):
            return values
        if activation == "sigmoid":
            return np.exp(-np.logaddexp(0, -values))
        if activation == "softmax":
            return np.exp(values - np.logaddexp.reduce(values))
        return values / np.maximum(np.linalg.norm(values, axis=-1, keepdims=True), 1e-12)

    def scores(
        self, raw: Sequence[Vector], documents: int, *, activate: bool | None = None
    ) -> list[float]:
        """Returns a cross-encoder's scores, the embeddings' cosines, or their MaxSim sums."""
        if self.config.late_interaction:
            vectors = [self.finish(each) for each in raw]
            return max_sim(vectors[:-documents], vectors[-documents:])
        if not self.config.pooling:
            return [float(self.finish(each, activate=activate)[0]) for each in raw]
        units = np.stack([self.finish(each, activate=True) for each in raw])
        return (units[:-documents] * units[-documents:]).sum(-1).tolist()

    def _layout(self, *texts: str) -> list[tuple[int | None, int, int]]:
        """Returns the template for texts: each place's text index or None, token and segment."""
        sample = self._backend.encode(*texts)
        places = list(zip(sample.sequence_ids, sample.ids, sample.type_ids, strict=True))
        firsts = {sample.sequence_ids.index(index) for index in range(len(texts))}
        return [place for at, place in enumerate(places) if place[0] is None or at in firsts]

    def _input(
        self, index: int, texts: Sequence[Text], options: TokenizeOptions, keep: int | None = None
    ) -> Input:
        """Builds the input for a text or a pair, with at most `keep` tokens of the last text."""
        layout = self._layouts[len(texts)]
        if not (options.special_tokens and isinstance(texts[0], str)):
            layout = [place for place in layout if place[0] is not None]
        parts = [self._tokens(index, text, options) for text in texts]
        parts[-1] = parts[-1][:keep]
        parts = self._truncate(index, parts, len(layout) - len(texts), options)
        read = Input([], [])
        for part, token, segment in layout:
            tokens = [token] if part is None else parts[part]
            read.tokens.extend(tokens)
            read.segments.extend([segment] * len(tokens))
        if not read.tokens:
            raise RequestError(f"Input {index} is empty.", param="input")
        return read

    def _tokens(self, index: int, text: Text, options: TokenizeOptions) -> list[int]:
        if not isinstance(text, str):
            if not all(0 <= token < self._facts["vocab_size"] for token in text):
                raise RequestError(
                    f"Input {index} has token ids that are not this model's; send text.",
                    param="input",
                )
            return list(text)
        if len(text) > _MAX_CHARACTERS:
            raise RequestError(
                f"Input {index} has {len(text)} characters; at most {_MAX_CHARACTERS} are read.",
                code="context_length_exceeded",
            )
        prompt = self.config.default_prompt if options.prompt is None else options.prompt
        text = (prompt + text).strip()
        try:  # unlike `encode`, this lets other threads run
            [encoding] = self._backend.encode_batch_fast(
                [text.lower() if self.config.lower_case else text], add_special_tokens=False
            )
        except (TypeError, UnicodeError):
            raise RequestError(f"Input {index} is not valid Unicode.", param="input") from None
        return encoding.ids

    def _truncate(
        self, index: int, parts: list[list[int]], specials: int, options: TokenizeOptions
    ) -> list[list[int]]:
        """Cuts the texts to the limit, or refuses. Of a pair, the longer loses tokens first."""
        limit = self.max_length if options.truncate in (None, -1) else options.truncate or 0
        if not specials + len(parts) <= limit <= self.max_length:
            raise RequestError(
                f"truncate_prompt_tokens must be -1, or from {specials + len(parts)} to "
                f"{self.max_length}, not {limit}.",
                param="truncate_prompt_tokens",
            )
        if (length := specials + sum(map(len, parts))) <= limit:
            return parts
        if options.truncate is None:
            raise RequestError(
                f"This model's maximum context length is {limit} tokens, but input {index} has "
                f"{length}. Split it, or set truncate_prompt_tokens to -1 to drop its end.",
                code="context_length_exceeded",
            )
        room, kept = limit - specials, list(parts)
        for done, at in enumerate(sorted(range(len(parts)), key=lambda at: len(parts[at]))):
            share = room // (len(parts) - done)
            kept[at] = parts[at][:share] if options.cut == "right" else parts[at][-share:]
            room -= len(kept[at])
        return kept
