"""The request table: each running request's tokens and blocks, where kernels can read them."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.engine.scheduling.model_scheduler import Capacity
from antiphon.engine.scheduling.request import Chunk, Request
from antiphon.kernels.operands import Spans
from antiphon.models.decoder import Batch, slots_of
from antiphon.models.device.platform import Platform
from antiphon.models.device.transfer import upload


class StepShape(NamedTuple):
    """All that the sizes of a forward pass depend on."""

    tokens: int
    sequences: int
    longest: int  # tokens in one sequence

    def holds(self, other: "StepShape") -> bool:
        return all(own >= others for own, others in zip(self, other, strict=True))


@dataclass
class _Written:
    """How much of a row is up to date, and for which admission of which request."""

    owner: tuple[object, int] | None = None
    tokens: int = 0
    blocks: int = 0


class RequestTable:
    """A row holds a request's tokens and draft, its blocks, and its context's blocks.

    Blocks are on the device: changes to them are staged, and sent with a step's inputs in one
    copy. The tokens, which are many and which only penalties read, stay on the host.
    """

    def __init__(self, capacity: Capacity, platform: Platform) -> None:
        self._platform = platform
        self._block_size = size = capacity.block_size
        self.tokens = torch.empty(
            (capacity.rows, capacity.max_length),
            dtype=torch.int32,
            pin_memory=platform.device.type == "cuda",
        )
        self._tokens = self.tokens.numpy()
        widths = [-(-limit // size) for limit in (capacity.max_length, capacity.max_context_length)]
        table = torch.zeros((capacity.rows, sum(widths)), dtype=torch.int32, device=platform.device)
        self._blocks, self._context_blocks = table.split(widths, dim=1)
        self._cells = table.view(-1)
        self._width = sum(widths)
        self._written = [_Written() for _ in range(capacity.rows)]
        self._places: list[int] = []
        self._values: list[int] = []

    def send(
        self, chunks: Sequence[Chunk], shape: StepShape, *extras: Sequence[int]
    ) -> Sequence[Tensor]:
        """Bring the rows up to date. Returns the inputs, padded to `shape`, and then `extras`."""
        rows, starts, lengths, context_lengths = [], [0], [], []
        tokens: list[int] = []
        positions: list[int] = []
        slots: list[int] = []
        for chunk in chunks:
            request, end = chunk.request, chunk.start + chunk.size
            rows.append(self._stage_chunk(chunk))
            tokens += request.tokens[chunk.start : chunk.end]
            tokens += chunk.draft
            starts.append(len(tokens))
            lengths.append(end)
            context_lengths.append(request.context.length if request.context else 0)
            positions += range(chunk.start, end)
            slots += slots_of(request.blocks, chunk.start, end, self._block_size)

        # A padding token has no slot and no sequence; a padding sequence has no tokens.
        spare, empty = shape.tokens - len(tokens), [0] * (shape.sequences - len(rows))
        packed = array("i", tokens + [0] * spare + positions + [0] * spare + slots + [-1] * spare)
        packed.extend(starts + starts[-1:] * len(empty))
        packed.extend(rows + empty + lengths + empty + context_lengths + empty)
        sizes = [len(packed)]
        for part in (*extras, self._places, self._values):
            packed.extend(part)
            sizes.append(len(part))
        sent = upload(torch.frombuffer(packed, dtype=torch.int32), self._platform.device)
        *parts, places, values = sent.split_with_sizes(sizes)
        if self._places:
            self._platform.kernels.scatter(self._cells, places, values)
            self._places, self._values = [], []
        return parts

    def batch(self, inputs: Tensor, shape: StepShape) -> Batch:
        """Returns the model's view of the inputs that `send` packed."""
        sizes = [shape.tokens] * 3 + [shape.sequences + 1] + [shape.sequences] * 3
        tokens, positions, slots, starts, rows, lengths, encoded = inputs.split_with_sizes(sizes)
        own = Spans(starts, lengths, rows, self._blocks, shape.longest, causal=True)
        context = Spans(starts, encoded, rows, self._context_blocks, shape.longest)
        return Batch(tokens, positions, slots, own, context)

    def _stage_chunk(self, chunk: Chunk) -> int:
        request: Request = chunk.request
        row, length = request.row, len(request.tokens)
        assert row is not None
        owner = request.rank, request.admissions
        if self._written[row].owner != owner:
            self._written[row] = _Written(owner)
            if request.context:
                self._stage(self._context_blocks, row, 0, request.context.blocks)
        written = self._written[row]
        self._tokens[row, written.tokens : length] = request.tokens[written.tokens :]
        if chunk.draft:
            self._tokens[row, length : length + len(chunk.draft)] = chunk.draft
        if written.blocks < len(request.blocks):
            self._stage(self._blocks, row, written.blocks, request.blocks[written.blocks :])
        written.tokens, written.blocks = length, len(request.blocks)
        return row

    def _stage(self, columns: Tensor, row: int, start: int, values: Sequence[int]) -> None:
        first = row * self._width + int(columns.storage_offset()) + start
        self._places += range(first, first + len(values))
        self._values += values
