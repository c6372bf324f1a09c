"""What the engine needs of a model that generates tokens."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from antiphon.errors import StartupError
from antiphon.kernels.calls import Tape
from antiphon.kernels.operands import Pages, Spans
from antiphon.kernels.reference import Kernels
from antiphon.models.device.platform import Platform
from antiphon.models.layers import Adapted, Weights

Cache = Sequence[Pages]  # one for each layer


class CacheShape(NamedTuple):
    layers: int
    heads: int
    head_size: int

    def bytes_per_token(self, platform: Platform) -> int:
        return 2 * self.layers * self.heads * self.head_size * platform.cache_dtype.itemsize

    def allocate(self, platform: Platform, blocks: int, block_size: int) -> list[Pages]:
        """Allocates a cache. On a CPU, a block takes memory only once it is written."""
        shape = (2, self.layers, blocks, self.heads, block_size, self.head_size)
        try:
            keys, values = torch.empty(shape, dtype=platform.cache_dtype, device=platform.device)
        except RuntimeError:
            size = blocks * block_size * self.bytes_per_token(platform) / 2**30
            raise StartupError(
                f"there is no memory for a cache of {size:.1f} GiB; lower kv_cache_memory_bytes "
                "or, for the speech model, max_num_seqs and encoder_cache_windows"
            ) from None
        keys = keys.view(*shape[1:4], self.head_size, block_size)
        return [Pages(*layer) for layer in zip(keys, values, strict=True)]


class InputEmbeds(NamedTuple):
    """Embeddings that stand for a batch's tokens from `start` on."""

    start: int
    rows: Tensor


class Batch(NamedTuple):
    """The tokens of one forward pass, sequence after sequence. All tensors are int32."""

    tokens: Tensor
    positions: Tensor
    slots: Tensor  # where each token's key and value go
    spans: Spans  # each sequence's own tokens
    context: Spans | None = None  # each sequence's encoder state
    adapters: Sequence[Adapted] = ()  # the tokens that use each LoRA adapter
    taped_layers: "TapedLayers | None" = None
    input_embeds: Sequence[InputEmbeds] = ()

    def through(self, layers: Callable[[], Tensor], *inputs: Tensor) -> Tensor:
        """Runs `layers`, taped if it can. They read only `inputs`, batch, weights and caches."""
        if not self.taped_layers or self.adapters:
            return layers()
        inputs += (self.slots,)
        for spans in filter(None, (self.spans, self.context)):
            inputs += spans.starts, spans.lengths, spans.rows
        counts = len(self.tokens), len(self.spans.rows)
        [hidden] = self.taped_layers.play(lambda: map(operator.call, [layers]), *counts, inputs)
        return hidden


class TapedLayers:
    """A model's layers on a tape, if the kernels make one. Weights and caches must not move."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self.tape: Tape | None = None
        self._tried = False

    def play(
        self,
        steps: Callable[[], Iterator[Tensor]],
        tokens: int,
        sequences: int,
        inputs: Sequence[Tensor],
    ) -> Iterator[Tensor]:
        if not self._tried:
            self.tape, self._tried = self._kernels.record(steps(), inputs), True
        return self.tape.replay(tokens, sequences, inputs) if self.tape else steps()


class Decoder(Protocol):
    weights: Weights
    cache_shape: CacheShape
    vocab_size: int
    suppressed: Tensor | None  # added to the logits before any token is chosen or scored

    def forward(self, batch: Batch, cache: Cache, contexts: Cache) -> Tensor:
        """Returns each token's last hidden state. Its keys and values are written to `cache`."""

    def logits(self, hidden: Tensor) -> Tensor: ...


def slots_of(blocks: Sequence[int], start: int, end: int, block_size: int) -> list[int]:
    """Returns where the tokens from `start` up to `end` of a sequence lie in the cache."""
    return [blocks[at // block_size] * block_size + at % block_size for at in range(start, end)]


def make_spans(
    queries: Sequence[int],
    lengths: Sequence[int],
    blocks: Sequence[Sequence[int]],
    device: torch.device,
) -> Spans:
    """Returns spans for a pass outside the request table, such as an encoder's."""
    width = max(map(len, blocks))
    table = [[*row, *[0] * (width - len(row))] for row in blocks]
    columns = ([0, *itertools.accumulate(queries)], lengths, range(len(lengths)), table)
    starts, keys, rows, padded = (
        torch.tensor(c, dtype=torch.int32, device=device) for c in columns
    )
    return Spans(starts, keys, rows, padded, max(queries))
