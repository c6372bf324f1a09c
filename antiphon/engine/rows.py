"""The request table: each running request's tokens and blocks, where kernels can read them."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from antiphon.engine.lane import Capacity
from antiphon.engine.request import Chunk, Request
from antiphon.kernels.operands import Spans
from antiphon.models.decoder import Batch, slots_of
from antiphon.models.platform import Platform


@dataclass
class _Written:
    """How much of a row is up to date, and for which admission of which request."""

    owner: tuple[object, int] | None = None
    tokens: int = 0
    blocks: int = 0


class RequestTable:
    """A row holds a request's tokens and draft, its blocks, and its context's blocks.

    Changes are staged on the host. A step sends them and its own metadata in one copy.
    """

    def __init__(self, capacity: Capacity, platform: Platform) -> None:
        self._platform = platform
        self._block_size = size = capacity.block_size
        lengths = capacity.max_length, capacity.max_context_length
        widths = [capacity.max_length, *(-(-length // size) for length in lengths)]
        table = torch.zeros((capacity.rows, sum(widths)), dtype=torch.int32, device=platform.device)
        self.tokens, self._blocks, self._context_blocks = table.split(widths, dim=1)
        self._cells = table.view(-1)
        self._width = sum(widths)
        self._written = [_Written() for _ in range(capacity.rows)]
        self._places: list[int] = []
        self._values: list[int] = []

    def batch(self, chunks: Sequence[Chunk], picks: Sequence[int]) -> tuple[Batch, Tensor]:
        """Bring the rows up to date. Returns the model's input, and `picks` as a tensor."""
        rows, starts, lengths, context_lengths = [], [0], [], []
        positions: list[int] = []
        cells: list[int] = []
        slots: list[int] = []
        for chunk in chunks:
            request, end = chunk.request, chunk.start + chunk.size
            row = self._stage_chunk(chunk)
            rows.append(row)
            starts.append(starts[-1] + chunk.size)
            lengths.append(end)
            context_lengths.append(request.context.length if request.context else 0)
            positions += range(chunk.start, end)
            cells += range(row * self._width + chunk.start, row * self._width + end)
            slots += slots_of(request.blocks, chunk.start, end, self._block_size)

        sent = self._send(
            places=self._places,
            values=self._values,
            rows=rows,
            starts=starts,
            lengths=lengths,
            context_lengths=context_lengths,
            positions=positions,
            cells=cells,
            slots=slots,
            picks=picks,
        )
        self._places, self._values = [], []
        self._platform.kernels.scatter(self._cells, sent["places"], sent["values"])

        longest = max(chunk.size for chunk in chunks)
        own = Spans(sent["starts"], sent["lengths"], sent["rows"], self._blocks, longest, True)
        context = own._replace(
            lengths=sent["context_lengths"], blocks=self._context_blocks, causal=False
        )
        tokens = self._cells.index_select(0, sent["cells"])
        return Batch(tokens, sent["positions"], sent["slots"], own, context), sent["picks"]

    def _stage_chunk(self, chunk: Chunk) -> int:
        request: Request = chunk.request
        row = request.row
        assert row is not None
        owner = request.rank, request.admissions
        if self._written[row].owner != owner:
            self._written[row] = _Written(owner)
            if request.context:
                self._stage(self._context_blocks, row, 0, request.context.blocks)
        written = self._written[row]
        self._stage(self.tokens, row, written.tokens, request.tokens[written.tokens :])
        self._stage(self.tokens, row, len(request.tokens), chunk.draft)
        self._stage(self._blocks, row, written.blocks, request.blocks[written.blocks :])
        written.tokens, written.blocks = len(request.tokens), len(request.blocks)
        return row

    def _stage(self, columns: Tensor, row: int, start: int, values: Sequence[int]) -> None:
        first = row * self._width + int(columns.storage_offset()) + start
        self._places += range(first, first + len(values))
        self._values += values

    def _send(self, **lists: Sequence[int]) -> dict[str, Tensor]:
        packed = array("i")
        for values in lists.values():
            packed.extend(values)
        tensor = torch.frombuffer(packed, dtype=torch.int32).to(self._platform.device)
        parts = tensor.split_with_sizes([len(values) for values in lists.values()])
        return dict(zip(lists, parts, strict=True))
