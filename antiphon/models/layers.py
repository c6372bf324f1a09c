"""The parts that models are built from, and the register of their weights."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from antiphon.kernels.operands import GROUP, Activation, Int8Weight, Norm
from antiphon.models.checkpoint import Shape, Source
from antiphon.models.platform import Platform


@dataclass(frozen=True)
class Weight:
    """A tensor that computes, and the checkpoint's tensors that are stacked to make it."""

    value: Tensor | Int8Weight
    parts: Mapping[str, Shape]


class Weights:
    """Allocates a model's weights and knows their names, so that loading is always in place."""

    def __init__(self, platform: Platform) -> None:
        self.platform = platform
        self.all: list[Weight] = []

    def tensor(self, name: str, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        value = self.allocate(shape, dtype)
        self.all.append(Weight(value, {name: shape}))
        return value

    def norm(self, name: str, width: int, epsilon: float, *, centred: bool = False) -> Norm:
        bias = self.tensor(f"{name}.bias", width) if centred else None
        return Norm(self.tensor(f"{name}.weight", width), bias, epsilon)

    def allocate(self, shape: Shape, dtype: torch.dtype | None = None) -> Tensor:
        return torch.empty(shape, dtype=dtype or self.platform.dtype, device=self.platform.device)

    def load(self, source: Source) -> None:
        for weight in self.all:
            parts = [source(name, shape) for name, shape in weight.parts.items()]
            whole = torch.cat(parts) if len(parts) > 1 else parts[0]
            weight.value.copy_(whole.flatten(1) if whole.ndim > 1 else whole)


class Linear:
    """Every projection. Several that share an input are stacked into one."""

    def __init__(
        self,
        weights: Weights,
        parts: Mapping[str, int],
        inputs: int | Shape,
        *,
        bias: bool = False,
        without_bias: str = "",
        before: Norm | Activation | None = None,
    ) -> None:
        """`parts` maps each projection's name to its outputs. A kernel's `inputs` is a shape."""
        self._linear = weights.platform.kernels.linear
        self.parts = parts
        self.before = before
        tail = inputs if isinstance(inputs, tuple) else (inputs,)
        shape = sum(parts.values()), torch.Size(tail).numel()
        self.weight: Tensor | Int8Weight
        if weights.platform.int8 and shape[1] % GROUP == 0:
            self.weight = Int8Weight.empty(*shape, weights.allocate)
        else:
            self.weight = weights.allocate(shape)
        shapes = {f"{name}.weight": (outputs, *tail) for name, outputs in parts.items()}
        weights.all.append(Weight(self.weight, shapes))

        self.bias = weights.allocate(shape[:1]).zero_() if bias else None
        if self.bias is not None:
            for name, view in zip(parts, self.bias.split(list(parts.values())), strict=True):
                if name != without_bias:
                    weights.all.append(Weight(view, {f"{name}.bias": (len(view),)}))

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return self._linear(x, self.weight, self.bias, self.before, residual)


class Embedding:
    """Token embeddings, and the projection back to logits that may share them."""

    def __init__(
        self, weights: Weights, name: str, head: str | None, size: int, width: int, norm: Norm
    ) -> None:
        self._dtype = weights.platform.dtype
        self.head = Linear(weights, {head or name: size}, width, before=norm)
        if head is None and isinstance(self.head.weight, Tensor):
            self._table = self.head.weight
        else:
            small = torch.bfloat16 if weights.platform.int8 else None
            self._table = weights.tensor(f"{name}.weight", size, width, dtype=small)

    def __call__(self, tokens: Tensor) -> Tensor:
        return self._table.index_select(0, tokens).to(self._dtype)
