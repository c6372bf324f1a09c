"""Carries out one model's decoding steps: rows to tensors, the forward pass, the sampler."""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, NamedTuple, TypeVar

import torch
from torch import Tensor

from antiphon.engine.control.memory import ModelMemory
from antiphon.engine.execution import graphs
from antiphon.engine.execution.adapters import Adapters
from antiphon.engine.execution.rows import RequestTable, StepShape
from antiphon.engine.execution.sampler import Position, Sampler, sampling_inputs, scores_from
from antiphon.engine.messages import Adapter, Generate, Probe, Sampling, Scores
from antiphon.engine.scheduling.blocks import Context
from antiphon.engine.scheduling.model_scheduler import Capacity
from antiphon.engine.scheduling.request import Chunk, Request
from antiphon.engine.structured.grammar import Grammars
from antiphon.kernels.check import compare
from antiphon.models.decoder import Decoder, InputEmbeds, TapedLayers
from antiphon.models.device.transfer import download, upload
from antiphon.models.layers import Adapted

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SCORE_CHUNK = 64  # rows of a prompt's logits, which are large
_PREFILL = StepShape(tokens=32, sequences=1, longest=32)


class Sampled(NamedTuple):
    """A chunk's next token, then the one after each token of its draft; -1 if there is none."""

    tokens: list[int]
    scores: list[Scores]


class Runner:
    def __init__(
        self,
        model: Decoder,
        capacity: Capacity,
        grammars: Grammars | None = None,
        adapters: Adapters | None = None,
    ) -> None:
        self.model = model
        self.capacity = capacity
        self.grammars = grammars
        self.adapters = adapters
        self.graphs: dict[StepShape, graphs.Graph] = {}  # smallest first
        self.taped_layers: TapedLayers | None = None  # what a CPU has in their place
        platform, shape = model.weights.platform, model.cache_shape
        self.cache = shape.allocate(platform, capacity.blocks, capacity.block_size)
        self.contexts = shape.allocate(platform, capacity.context_blocks, capacity.block_size)
        self.memory = ModelMemory(model.weights, [*self.cache, *self.contexts], adapters)
        self._table = RequestTable(capacity, platform)
        self._sampler = Sampler(platform.kernels, self._table.tokens)

    def run(self, chunks: Sequence[Chunk]) -> list[Sampled]:
        """Runs one step. If it fails, it can be repeated with some of the chunks."""
        choices: list[Position] = []
        picks: list[int] = []  # the hidden states whose logits are wanted
        probes: list[tuple[Request, Probe, int]] = []
        probed: list[int] = []  # places among the probes' logits
        prompts: list[tuple[Chunk, int]] = []
        lora_tokens: dict[Adapter, list[int]] = defaultdict(list)
        input_embeds: list[InputEmbeds] = []
        vocab_size, end = self.model.vocab_size, 0
        for chunk in chunks:
            request, start, end = chunk.request, end, end + chunk.size
            choices += [Position(chunk, draft_tokens) for draft_tokens in range(chunk.samples)]
            picks += range(end - chunk.samples, end)
            if adapter := request.command.adapter:
                lora_tokens[adapter] += range(start, end)
            if (rows := request.command.prompt_embeds) is not None and chunk.start < len(rows):
                input_embeds.append(InputEmbeds(start, rows[chunk.start : chunk.end]))
            if request.generated:
                continue
            probe = request.command.probe
            if probe and chunk.start <= probe.position < chunk.end:
                probed += [len(probes) * vocab_size + token for token in probe.tokens]
                probes.append((request, probe, start + probe.position - chunk.start))
            if request.sampling.prompt_logprobs is not None:
                prompts.append((chunk, start))
        picks += [at for *_, at in probes]

        shape = StepShape(end, len(chunks), max(chunk.size for chunk in chunks))
        adapted = self.adapters.place(lora_tokens) if self.adapters else ()
        fitting = (each for each in self.graphs if each.holds(shape))
        recorded = None if adapted or input_embeds else next(fitting, None)
        inputs, picked, probed_places, draws, banned = self._table.send(
            chunks, recorded or shape, picks, probed, *sampling_inputs(choices, vocab_size)
        )
        hidden = (
            self.graphs[recorded](inputs)
            if recorded
            else self._forward(inputs, shape, adapted, input_embeds)
        )
        for chunk, start in prompts:
            self._score_prompt(chunk, hidden[start:])
        if not picks:
            return [Sampled([], []) for _ in chunks]

        logits = self.model.logits(hidden.index_select(0, picked)).float()
        wanted = {}
        if probes:
            logits, probes_logits = logits.split([len(choices), len(probes)])
            wanted["probed"] = probes_logits.log_softmax(1).view(-1).index_select(0, probed_places)
        if choices:
            if self.model.suppressed is not None:
                logits += self.model.suppressed
            wanted |= self._sampler.sample(logits, choices, draws, banned)
        found = download(wanted)

        logprobs = iter(found.get("probed", ()))
        for request, probe, _ in probes:
            request.unsent.probed = [next(logprobs) for _ in probe.tokens]
        return _by_chunk(chunks, choices, found)

    def on_each_rank(
        self, method: Callable[Concatenate[ModelMemory, ...], T], *args: Any
    ) -> list[T]:
        return [method(self.memory, *args)]

    def warm(self, context: Context | None = None) -> None:
        """Runs a dummy step, so that the first caller pays for no set-up. No block may be held."""
        self.run([_dummy_chunk(context)])
        if self.model.weights.platform.device.type != "cpu":  # prefill compiles other kernels
            self._forward(self._table.send([], _PREFILL)[0], _PREFILL)
        self.capture_graphs(context)

    def capture_graphs(self, context: Context | None = None) -> None:
        """Record the graphs, if the platform wants them, and try each. No block may be held."""
        weights = self.model.weights
        if weights.platform.bits and weights.shard.size == 1:  # a tape cannot sum over ranks
            self.taped_layers = TapedLayers(weights.platform.kernels)
        if self.graphs or not weights.platform.graphs:
            return
        try:
            recorder, captured = graphs.Recorder(), {}
            # Largest first, so that the others fit in its memory.
            for shape in reversed(graphs.shapes_for(self.capacity)):
                [dummy_inputs] = self._table.send([], shape)  # all padding, so no block is written
                forward = functools.partial(self._forward, dummy_inputs, shape)
                captured[shape] = graph = graphs.Graph(dummy_inputs, *recorder.record(forward))
                [inputs] = self._table.send([_dummy_chunk(context)], shape)
                compare("a CUDA graph", graph(inputs)[0], self._forward(inputs, shape)[0])
            self.graphs = dict(reversed(captured.items()))
        except Exception as error:
            logger.warning("CUDA graphs are off, so decoding is slower: %s", error)

    def drop_graphs(self) -> None:
        """Drops the graphs and tapes. Call it before the weights or the caches move."""
        self.graphs, self.taped_layers = {}, None

    def _forward(
        self,
        inputs: Tensor,
        shape: StepShape,
        adapted: Sequence[Adapted] = (),
        input_embeds: Sequence[InputEmbeds] = (),
    ) -> Tensor:
        batch = self._table.batch(inputs, shape)._replace(
            adapters=adapted, taped_layers=self.taped_layers, input_embeds=input_embeds
        )
        return self.model.forward(batch, self.cache, self.contexts)

    def _score_prompt(self, chunk: Chunk, hidden: Tensor) -> None:
        request = chunk.request
        scores, count = request.unsent.prompt_scores, request.sampling.prompt_logprobs or 0
        start = max(chunk.start, request.scored_from)
        del scores[start - request.scored_from :]  # they come again if it was preempted or failed
        hidden = hidden[start - chunk.start :]
        following = request.tokens[start + 1 : chunk.end + 1].tolist()
        for at in range(0, len(following), _SCORE_CHUNK):
            tokens = torch.tensor(following[at : at + _SCORE_CHUNK], dtype=torch.int32)
            logits = self.model.logits(hidden[at : at + len(tokens)]).float()
            found = download(self._sampler.score(logits, upload(tokens, logits.device), count))
            scores += scores_from(found, [count] * len(tokens))


def _by_chunk(
    chunks: Sequence[Chunk], choices: Sequence[Position], found: Mapping[str, Any]
) -> list[Sampled]:
    tokens, scores = found.get("tokens", []), []
    if "measured" in found:
        scores = scores_from(found, [c.chunk.request.sampling.logprobs or 0 for c in choices])
    results, end = [], 0
    for chunk in chunks:
        start, end = end, end + chunk.samples
        scored = chunk.request.sampling.logprobs is not None
        results.append(Sampled(tokens[start:end], scores[start:end] if scored else []))
    return results


def _dummy_chunk(context: Context | None) -> Chunk:
    """Returns one token of a request that borrows the first row and block."""
    command = Generate(id="", model="", prompt=[0], sampling=Sampling(max_tokens=1, logprobs=0))
    request = Request(command, serial=-1, seed=0, arrived=0)
    request.row, request.blocks, request.context = 0, [0], context
    return Chunk(request, 0, 1)
