"""What kernels take besides plain tensors. Activations are always [tokens, features]."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from antiphon.kernels.memory import prefer_huge_pages

GROUP = 32  # inputs that share one int8 scale
PANEL = 32  # outputs that are packed side by side
_QUAD = 4  # inputs that one lane of a dot-product instruction sums
_LONGEST = 179  # rounding adds at most 2, and 181 squared fits in 16 bits

Allocate = Callable[..., Tensor]  # like torch.empty(shape, dtype=...)


class Norm(NamedTuple):
    """Layer normalisation, or RMS normalisation when there is no bias."""

    weight: Tensor
    bias: Tensor | None
    epsilon: float


class Activation(IntEnum):
    GELU = 1
    SWIGLU = 2  # silu of the first half of the features, times the second half
    SILU = 3
    RELU = 4


def steps_of(groups: Tensor, *, inputs: bool = False) -> Tensor:
    """The finest step to which each group can be rounded for a matmul that sums in 16 bits.

    Such a sum takes the first pair of every quad, or the second. It cannot exceed the product of
    the two sides' lengths, so those are bounded. A pair of `inputs` must also add up to an int8.
    """
    peak = groups.abs().amax(-1)
    if inputs:
        peak = peak.maximum((groups[..., ::2] + groups[..., 1::2]).abs().amax(-1))
    squares = groups.square().unflatten(-1, (-1, _QUAD)).sum(-2)
    length = (squares[..., ::2] + squares[..., 1::2]).amax(-1).sqrt()
    return (peak / 127).maximum(length / _LONGEST)


@dataclass(frozen=True, slots=True)
class Int8Weight:
    """A matrix in the order in which the matmul reads it, with a scale for each group of inputs.

    Scales are bfloat16, rounded up before the values are, so their coarseness adds no error.
    """

    values: Tensor  # int8 [panels, groups, quads, PANEL, _QUAD]
    scales: Tensor  # bfloat16 [panels, groups, PANEL]
    outputs: int
    inputs: int

    @classmethod
    def empty(cls, outputs: int, inputs: int, allocate: Allocate = torch.empty) -> Self:
        panels, groups = -(-outputs // PANEL), inputs // GROUP
        values = allocate((panels, groups, GROUP // _QUAD, PANEL, _QUAD), dtype=torch.int8)
        scales = allocate((panels, groups, PANEL), dtype=torch.bfloat16)
        return cls(prefer_huge_pages(values), prefer_huge_pages(scales), outputs, inputs)

    @classmethod
    def pack(cls, weight: Tensor) -> Self:
        return cls.empty(*weight.shape).copy_(weight)

    def copy_(self, weight: Tensor) -> Self:
        """Pack a float matrix in place, a few panels at a time to keep the float copies small."""
        slices = zip(
            weight.split(8 * PANEL), self.values.split(8), self.scales.split(8), strict=True
        )
        for rows, values, scales in slices:
            padded = functional.pad(rows.float(), (0, 0, 0, -len(rows) % PANEL))
            groups = padded.view(-1, PANEL, self.inputs // GROUP, GROUP)
            scale = (steps_of(groups) * (1 + 2**-8)).bfloat16()
            levels = (groups / scale.float().clamp(min=1e-30)[..., None]).round_().to(torch.int8)
            values.copy_(levels.unflatten(-1, (-1, _QUAD)).permute(0, 2, 3, 1, 4))
            scales.copy_(scale.transpose(1, 2))
        return self

    def unpack(self) -> Tensor:
        scaled = self.values * self.scales.float()[:, :, None, :, None]
        return scaled.permute(0, 3, 1, 2, 4).reshape(-1, self.inputs)[: self.outputs]


class Pages(NamedTuple):
    """One layer's keys and values, in blocks. Keys are transposed, so scores need no reduction."""

    keys: Tensor  # [blocks, heads, head size, block size]
    values: Tensor  # [blocks, heads, block size, head size]


class Spans(NamedTuple):
    """Which keys each sequence of a ragged batch attends to. All tensors are int32.

    A causal sequence's queries are its last tokens. One with no keys is padding and gives zeros.
    """

    starts: Tensor  # [sequences + 1]: where each one's queries start
    lengths: Tensor  # [sequences]: how many keys it has
    rows: Tensor  # [sequences]: its row of `blocks`
    blocks: Tensor  # [rows, blocks a row]
    longest: int  # at least the most queries that any sequence has
    causal: bool = False
    window: int = 0  # if not 0, a causal query sees only this many keys


class Shared(NamedTuple):
    """Keys that all sequences read besides their own: each the first `lengths[i]` of `pages`."""

    pages: Pages
    lengths: Tensor  # int32 [sequences]
    bias: float  # added to their scores


class Relative(NamedTuple):
    """What a key's distance from a query adds to its score. Queries are the last tokens."""

    scores: Tensor  # [heads, tokens, distances], contiguous; a later key has a later column
    own: int  # the column of the key at the query's own position


class Draw(NamedTuple):
    """How one token is drawn from one row of logits. Kernels take these as rows of floats."""

    temperature: float  # 0 takes the likeliest
    top_k: float  # 0 keeps all
    top_p: float
    min_p: float
    uniform: float  # the random number, from 0 up to 1
