"""Carries out one model's decoding steps: rows to tensors, the forward pass, the sampler."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.engine.grammar import Grammars
from antiphon.engine.lane import Capacity
from antiphon.engine.messages import Generate, Sampling, Scores
from antiphon.engine.request import Chunk, Request
from antiphon.engine.rows import RequestTable
from antiphon.engine.sampler import Choice, Sampler
from antiphon.engine.worker import Context
from antiphon.models.decoder import Decoder

_SCORED_AT_ONCE = 64  # rows of a prompt's logits, which are large


class Sampled(NamedTuple):
    """A chunk's next token, then the one after each token of its draft; -1 if there is none."""

    tokens: list[int]
    scores: list[Scores]


class Runner:
    def __init__(
        self, model: Decoder, capacity: Capacity, grammars: Grammars | None = None
    ) -> None:
        self.model = model
        self.capacity = capacity
        self.grammars = grammars
        platform, shape = model.weights.platform, model.cache_shape
        self.cache = shape.allocate(platform, capacity.blocks, capacity.block_size)
        self.contexts = shape.allocate(platform, capacity.context_blocks, capacity.block_size)
        self._table = RequestTable(capacity, platform)
        self._sampler = Sampler(platform.kernels, self._table.tokens, grammars)

    def run(self, chunks: Sequence[Chunk]) -> list[Sampled]:
        """Safe to repeat with some of the chunks, should it fail."""
        choices: list[Choice] = []
        picks: list[int] = []  # the hidden states whose logits are wanted
        probes: list[tuple[Chunk, int]] = []
        prompts: list[tuple[Chunk, int]] = []
        end = 0
        for chunk in chunks:
            request, start, end = chunk.request, end, end + chunk.size
            choices += [Choice(chunk, guessed) for guessed in range(chunk.samples)]
            picks += range(end - chunk.samples, end)
            if request.generated:
                continue
            probe = request.command.probe
            if probe and chunk.start <= probe.position < chunk.end:
                probes.append((chunk, start + probe.position - chunk.start))
            if request.sampling.prompt_logprobs is not None:
                prompts.append((chunk, start))

        batch, picked = self._table.batch(chunks, picks + [at for _, at in probes])
        hidden = self.model.forward(batch, self.cache, self.contexts)
        for chunk, start in prompts:
            self._score_prompt(chunk, hidden[start:])
        if not len(picked):
            return [Sampled([], []) for _ in chunks]

        logits = self.model.logits(hidden.index_select(0, picked)).float()
        for row, (chunk, _) in enumerate(probes, len(picks)):
            assert chunk.request.command.probe is not None
            wanted = list(chunk.request.command.probe.tokens)
            chunk.request.unsent.probed = logits[row].log_softmax(0)[wanted].tolist()
        logits = logits[: len(picks)]
        if self.model.suppressed is not None:
            logits += self.model.suppressed
        tokens, scores = self._sampler.sample(logits, choices) if choices else ([], [])

        results, end = [], 0
        for chunk in chunks:
            start, end = end, end + chunk.samples
            scored = chunk.request.sampling.logprobs is not None
            results.append(Sampled(tokens[start:end], scores[start:end] if scored else []))
        return results

    def warm(self, context: Context | None = None) -> None:
        """Take one step, so that the first caller pays for no first time. No block may be held."""
        command = Generate(id="", model="", prompt=[0], sampling=Sampling(max_tokens=1, logprobs=0))
        request = Request(command, serial=-1, seed=0, arrived=0)
        request.row, request.blocks, request.context = 0, [0], context
        self.run([Chunk(request, 0, 1)])

    def _score_prompt(self, chunk: Chunk, hidden: Tensor) -> None:
        request = chunk.request
        scores = request.unsent.prompt_scores
        del scores[chunk.start :]  # after preemption or a failed step, they come again
        following = request.tokens[chunk.start + 1 : chunk.end + 1].tolist()
        for at in range(0, len(following), _SCORED_AT_ONCE):
            tokens = following[at : at + _SCORED_AT_ONCE]
            scores += self._sampler.score(
                self.model.logits(hidden[at : at + len(tokens)]).float(),
                torch.tensor(tokens, dtype=torch.int32, device=hidden.device),
                [request.sampling.prompt_logprobs or 0] * len(tokens),
            )
