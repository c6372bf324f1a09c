"""Weights in 8 or 4 bits, and the rounding of the inputs that they multiply.

A group of inputs shares one scale, so one large input would coarsen all the others. Both sides of
a product are therefore first rotated, which leaves the product as it is and evens out their sizes.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from antiphon.kernels.memory import prefer_huge_pages

PART = 32  # inputs; a group is a power of two of these
MAX_GROUP = 512  # inputs
PANEL = 32  # outputs that are packed side by side
_QUAD = 4  # inputs that one lane of a dot-product instruction sums
_MAX_NORM = {8: 178, 4: 149}  # by bits; rounding leaves it below 181, whose square fits in 16 bits
_PACKED_AT_ONCE = 2**19  # weights, whose float copies stay in the processor's cache

# The best 16 levels for a normal distribution whose deviation is `_DEVIATION`, as in linear.h.
_LEVELS = torch.tensor([-45, -34, -27, -21, -15, -11, -6, -2, 2, 6, 11, 15, 21, 27, 34, 45.0])
_DEVIATION = 16.5

Allocate = Callable[..., Tensor]  # like torch.empty(shape, dtype=...)


def hadamard(groups: Tensor) -> Tensor:
    """Transforms [inputs of a group, ...], adding in an order that every machine repeats.

    Some inputs are negated first, or an offset that all share would pile up in one.
    """
    size = len(groups)
    x = groups.reshape(size, -1) * _signs(size)
    spare = torch.empty_like(x)
    for stage in range(size.bit_length() - 1):
        low, high = x.view(-1, 2, x.shape[1] << stage).unbind(1)
        sums, differences = spare.view(-1, 2, x.shape[1] << stage).unbind(1)
        torch.add(low, high, out=sums)
        torch.sub(low, high, out=differences)
        x, spare = spare, x
    return x.view(groups.shape)


def group_scales(groups: Tensor, span: int, *, inputs: bool = False) -> Tensor:
    """Returns the smallest int8 scale that the matmul allows for each of [inputs of a group, ...].

    Without VNNI it sums in 16 bits, and a pair of `inputs` must add up to an int8.
    """
    peak = groups.abs().amax(0)
    if inputs:
        peak = peak.maximum((groups[::2] + groups[1::2]).abs().amax(0))
    return (peak / 127).maximum(_longest_norm(groups.square(), span) / _MAX_NORM[8])


def fake_quantize(x: Tensor, group: int, span: int = PART) -> Tensor:
    """Rotates and rounds inputs as the matmul does, and then rotates them back."""
    groups = hadamard(x.reshape(-1, group).T.contiguous())
    steps = group_scales(groups, span, inputs=True).clamp(min=1e-30)
    return ((groups / steps).round().T @ _rotation(group) * (steps / group)[:, None]).view(x.shape)


@dataclass(frozen=True, slots=True)
class PackedWeight:
    """A matrix in the order in which the matmul reads it, with a scale for each group of inputs.

    A byte is a level with 128 added, or the codes of two levels, from two quads in a row.
    Scales are made bfloat16 before the levels are chosen, so their coarseness adds no error.
    """

    values: Tensor  # uint8 [panels, groups, quads or pairs of them, PANEL, _QUAD]
    scales: Tensor  # bfloat16 [panels, groups, PANEL]
    outputs: int
    inputs: int
    group: int
    span: int  # inputs whose products fit in sums of 16 bits
    bits: int

    @classmethod
    def empty(
        cls,
        outputs: int,
        inputs: int,
        bits: int = 8,
        allocate: Allocate = torch.empty,
        *,
        max_group: int = MAX_GROUP,
        long_spans: bool = False,
    ) -> Self:
        """Long spans are 5% faster without VNNI, but each side errs by 1.1% instead of 1%."""
        group = math.gcd(inputs, max_group)
        span = min(group, 2 * PART) if long_spans else PART
        shape = -(-outputs // PANEL), inputs // group
        values = allocate((*shape, group * bits // 8 // _QUAD, PANEL, _QUAD), dtype=torch.uint8)
        scales = allocate((*shape, PANEL), dtype=torch.bfloat16)
        values, scales = prefer_huge_pages(values), prefer_huge_pages(scales)
        return cls(values, scales, outputs, inputs, group, span, bits)

    @classmethod
    def pack(cls, weight: Tensor, bits: int = 8, **options: Any) -> Self:
        return cls.empty(len(weight), weight.shape[1], bits, **options).copy_(weight)

    def copy_(self, weight: Tensor) -> Self:
        """Pack a float matrix in place."""
        panels = max(1, _PACKED_AT_ONCE // (PANEL * self.inputs))
        slices = weight.split(panels * PANEL), self.values.split(panels), self.scales.split(panels)
        for rows, values, scales in zip(*slices, strict=True):
            padded = functional.pad(rows, (0, 0, 0, -len(rows) % PANEL))
            groups = hadamard(padded.reshape(-1, self.group).T.contiguous().float())
            codes, scale = (_quantize_int8 if self.bits == 8 else _quantize_int4)(groups, self.span)
            codes = codes.view(-1, _QUAD, len(values), PANEL, values.shape[1])
            values.copy_(codes.permute(2, 4, 0, 3, 1))
            scales.copy_(scale.view(len(values), PANEL, -1).mT / self.group)
        return self

    def rows(self, indexes: Tensor) -> Tensor:
        """Dequantises those rows. Sums of levels are exact in any order, so all machines agree."""
        panels, places = indexes // PANEL, indexes % PANEL
        codes = self.values[panels, :, :, places]
        if self.bits == 8:
            levels = codes - 128.0
        else:
            levels = _LEVELS[torch.stack([codes & 15, codes >> 4], 3).int()]
        unrotated = levels.flatten(2) @ _rotation(self.group)
        return unrotated.mul_(self.scales[panels, :, places, None]).flatten(1)

    def unpack(self) -> Tensor:
        return self.rows(torch.arange(self.outputs))


def _quantize_int8(groups: Tensor, span: int) -> tuple[Tensor, Tensor]:
    scales = (group_scales(groups, span) * (1 + 2**-8)).bfloat16()
    return groups.div_(scales.float().clamp(min=1e-30)).round_().add_(128).byte(), scales


def _quantize_int4(groups: Tensor, span: int) -> tuple[Tensor, Tensor]:
    """Chooses levels with a scale from the deviation, and then refits the scale to them."""
    squares = groups.square()
    scales = (_tree_sum(squares) / len(groups)).sqrt() / _DEVIATION
    scales = scales.maximum(_longest_norm(squares, span) / _MAX_NORM[4])
    halves = (groups * (2 / scales.clamp(min=1e-30))).clamp_(-127, 127).add_(128).int().flatten()
    codes = _nearest_codes().index_select(0, halves)
    levels = _LEVELS[_nearest_codes().int()].index_select(0, halves).view(groups.shape)
    scales = _tree_sum(groups * levels) / _tree_sum(levels.square())
    low, high = codes.view(-1, 2, _QUAD * groups.shape[1]).unbind(1)
    return low | high << 4, scales.bfloat16()


def _longest_norm(squares: Tensor, span: int) -> Tensor:
    """Returns the largest norm among the sets of a group's inputs that are summed in 16 bits.

    A set is the first pair of each quad in a span, or the second. Its sum cannot exceed the product
    of the two sides' norms.
    """
    quads = squares.unflatten(0, (-1, span // _QUAD, 2, 2)).transpose(0, 1)
    return _tree_sum(_tree_sum(quads).movedim(2, 0)).amax((0, 1)).sqrt()


def _tree_sum(x: Tensor) -> Tensor:
    """Sums the first dimension, a power of two, in a fixed order. torch's varies by machine."""
    while len(x) > 1:
        x = torch.add(*x.chunk(2))
    return x[0]


@functools.cache
def _signs(size: int) -> Tensor:
    """[size, 1]: the Rudin-Shapiro sequence, whose own transform is flat. As in quantize.c."""
    return torch.tensor([[(-1.0) ** (i & i >> 1).bit_count()] for i in range(size)])


@functools.cache
def _rotation(size: int) -> Tensor:
    return hadamard(torch.eye(size))


@functools.cache
def _nearest_codes() -> Tensor:
    """Returns the code of the nearest level for each value from -64 up, in steps of 0.5."""
    return torch.bucketize(torch.arange(-127.5, 128) / 2, (_LEVELS[1:] + _LEVELS[:-1]) / 2).byte()
