"""The parts that models are built from, and the register of their weights."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.kernels.operands import Activation, Norm
from antiphon.kernels.quantization import PART, PackedWeight
from antiphon.models.device.platform import Platform
from antiphon.models.files.checkpoint import Shape, Source
from antiphon.models.weights.shard import WHOLE, Shard


@dataclass(frozen=True)
class Weight:
    """A tensor that computes, and the checkpoint's tensors that are stacked to make it."""

    value: Tensor | PackedWeight
    parts: Mapping[str, Shape]  # as this rank holds them


class Weights:
    """Allocates a model's weights and knows their names, so that loading is always in place."""

    source: Source  # where they were last loaded from

    def __init__(self, platform: Platform, shard: Shard = WHOLE, layers: int = 0) -> None:
        self.platform = platform
        self.shard = shard
        self.layers = layers  # of the whole model
        self.all: list[Weight] = []
        self.linears: list[Linear] = []
        self.tensors: list[Tensor] = []  # all the memory behind them
        self._zeroed: set[str] = set()

    @property
    def layout(self) -> dict[str, Shape]:
        """Returns the shape of each tensor that a checkpoint must hold."""
        parts = (part for weight in self.all for part in weight.parts.items())
        return {name: self.shard.whole(name, shape) for name, shape in parts}

    def tensor(self, name: str, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        """Registers a weight of any shape in the checkpoint. Here it has at most two dimensions."""
        value = self.allocate((shape[0], math.prod(shape[1:])) if shape[1:] else shape, dtype)
        self.all.append(Weight(value, {name: shape}))
        return value

    def norm(self, name: str, width: int, epsilon: float, *, centred: bool = False) -> Norm:
        bias = self.tensor(f"{name}.bias", width) if centred else None
        return Norm(self.tensor(f"{name}.weight", width), bias, epsilon)

    def allocate(self, shape: Shape, dtype: torch.dtype | None = None) -> Tensor:
        value = torch.empty(shape, dtype=dtype or self.platform.dtype, device=self.platform.device)
        self.tensors.append(value)
        return value

    def matrix(self, name: str, outputs: int, inputs: int) -> Tensor | PackedWeight:
        """Allocates a matrix, which is packed if the platform quantises."""
        if not self.platform.bits or inputs % PART:
            return self.allocate((outputs, inputs))
        bits = bits_for(name, self.platform.bits, self.layers)
        long_spans = takes_long_spans(name, bits)
        return PackedWeight.empty(outputs, inputs, bits, self.allocate, long_spans=long_spans)

    def load(self, source: Source, names: Collection[str] | None = None) -> None:
        """Copy in every weight, or those of `names`. The source must hold the others too."""
        wanted = set(self.layout if names is None else names)
        self._zeroed -= wanted

        def read(name: str, shape: Shape) -> Tensor:
            if name in self._zeroed:
                return torch.zeros(shape)
            return self.shard.cut(name, source(name, self.shard.whole(name, shape)))

        for weight in self.all:
            if not wanted.isdisjoint(weight.parts):
                parts = [read(name, shape) for name, shape in weight.parts.items()]
                whole = torch.cat(parts) if len(parts) > 1 else parts[0]
                weight.value.copy_(whole.flatten(1) if whole.ndim > 1 else whole)
        self.source = source

    def zero(self) -> None:
        """Zeroes the weights. Each stays zero until it is loaded by name, even within a stack."""
        self._zeroed = set(self.layout)
        for tensor in self.tensors:
            tensor.zero_()


class LowRank(NamedTuple):
    """What an adapter adds to a projection's weight: `up @ down`."""

    down: Tensor  # [rank, inputs]
    up: Tensor  # [outputs, rank]


class Adapted(NamedTuple):
    """An adapter, and the tokens of a batch that use it."""

    adapter: tuple[str, str]  # its folder, and the digest of its files
    factors: Mapping["Linear", LowRank]
    tokens: Tensor


class Linear:
    """A projection, or several that share an input, stacked into one."""

    def __init__(
        self,
        weights: Weights,
        parts: Mapping[str, int],
        inputs: int | Shape,
        *,
        bias: bool = False,
        without_bias: str = "",
        before: Norm | Activation | None = None,
        gain: float = 1.0,
        name_format: str = "{name}.{kind}",
    ) -> None:
        """`parts` maps each projection's name to its outputs. A kernel's `inputs` is a shape.

        `name_format` is how the checkpoint names a projection's weight and its bias.
        """
        self._kernels = weights.platform.kernels
        weights.linears.append(self)
        self.parts = parts
        self.before, self.gain = before, gain
        tail = inputs if isinstance(inputs, tuple) else (inputs,)
        shape = sum(parts.values()), torch.Size(tail).numel()
        self.weight = weights.matrix(next(iter(parts)), *shape)
        shapes = {
            name_format.format(name=name, kind="weight"): (outputs, *tail)
            for name, outputs in parts.items()
        }
        weights.all.append(Weight(self.weight, shapes))

        self.bias = weights.allocate(shape[:1]).zero_() if bias else None
        if self.bias is not None:
            for name, view in zip(parts, self.bias.split(list(parts.values())), strict=True):
                if name != without_bias:
                    weights.all.append(
                        Weight(view, {name_format.format(name=name, kind="bias"): (len(view),)})
                    )

    def __call__(
        self, x: Tensor, residual: Tensor | None = None, adapters: Sequence[Adapted] = ()
    ) -> Tensor:
        y = self._kernels.linear(x, self.weight, self.bias, self.before, residual, self.gain)
        for _, factors, tokens in adapters:
            if pair := factors.get(self):
                inputs = self._kernels.prepare(x.index_select(0, tokens), self.before)
                y.index_add_(0, tokens, inputs @ pair.down.T @ pair.up.T, alpha=self.gain)
        return y


class Embedding:
    """Token embeddings, and the projection back to logits that may share them."""

    def __init__(
        self, weights: Weights, name: str, head: str | None, size: int, width: int, norm: Norm
    ) -> None:
        self.head = Linear(weights, {head or name: size}, width, before=norm)
        self._kernels, self._table = weights.platform.kernels, self.head.weight
        if head:
            self._table = weights.matrix(name, size, width)
            weights.all.append(Weight(self._table, {f"{name}.weight": (size, width)}))

    def __call__(self, tokens: Tensor) -> Tensor:
        return self._kernels.embed(self._table, tokens)


def bits_for(name: str, min_bits: int, layers: int) -> int:
    """Returns the bits of a Llama's matrix. Only those that bear rounding best take `min_bits`.

    Values and the outer layers' `down_proj` cause most of the error. Queries and keys are stacked
    with the values.
    """
    if not (found := re.match(r"model\.layers\.(\d+)\.[\w.]+\.(o|gate|up|down)_proj", name)):
        return 8
    from_edge = min(int(found[1]), layers - 1 - int(found[1]))
    return 8 if found[2] == "down" and from_edge < layers / 8 else min_bits


def takes_long_spans(name: str, bits: int) -> bool:
    """Returns whether a matrix bears the coarser rounding, as int4 and speech encoders do."""
    return bits == 4 or name.removeprefix("model.").startswith("encoder.layers.")


def tied_heads(names: Collection[str]) -> dict[str, str]:
    """Maps each head that `names` lack to the embeddings to which it is tied."""
    tables = {
        "lm_head.weight": "model.embed_tokens.weight",
        "proj_out.weight": "model.decoder.embed_tokens.weight",
    }
    return {head: table for head, table in tables.items() if table in names and head not in names}
