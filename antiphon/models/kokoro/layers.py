"""Convolutions whose inputs are normalised over time and then given a voice's style."""

import math
from collections.abc import Generator
from typing import Self, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from antiphon.kernels.cpu import CONV_CHANNELS
from antiphon.kernels.operands import Modulation
from antiphon.kernels.quantization import PackedWeight
from antiphon.models.device.platform import Platform
from antiphon.models.files.onnx_graph import OnnxGraph

T = TypeVar("T")
Sliced = Generator[None, None, T]  # yields wherever other work may cut in

PLAIN = Modulation()
SLOPE = 0.2  # of the leaky ReLUs outside the vocoder
_EPSILON = 1e-5


def pad_channels(x: Tensor) -> Tensor:
    """Pads with channels of zeros, up to a number that the kernels take."""
    missing = -x.shape[-1] % CONV_CHANNELS
    return functional.pad(x, (0, missing)) if missing else x


class Conv:
    """A convolution that keeps the length. With one tap it is a plain projection."""

    def __init__(
        self, platform: Platform, weight: Tensor, bias: Tensor | None = None, dilation: int = 1
    ) -> None:
        """`weight` is [outputs, channels, taps]."""
        matrix = pad_channels(weight.mT).flatten(1).contiguous()
        self._weight = (
            PackedWeight.pack(matrix, max_group=CONV_CHANNELS) if platform.bits else matrix
        )
        self._kernels, self._bias, self._dilation = platform.kernels, bias, dilation

    @classmethod
    def of(cls, graph: OnnxGraph, node: str, platform: Platform, dilation: int = 1) -> Self:
        weight, *bias = graph.weights(f"{node}/Conv")
        return cls(platform, weight, bias[0] if bias else None, dilation)

    def __call__(
        self, x: Tensor, before: Modulation = PLAIN, residual: Tensor | None = None
    ) -> Tensor:
        weight, bias = self._weight, self._bias
        return self._kernels.conv1d(pad_channels(x), weight, bias, self._dilation, before, residual)


class StyleProjection:
    """Turns a style into a gain and a shift for each channel."""

    def __init__(self, graph: OnnxGraph, node: str) -> None:
        self._weight, self._bias = graph.weights(f"{node}/fc/Gemm")

    def __call__(self, style: Tensor) -> tuple[Tensor, Tensor]:
        gain, shift = self._bias.addmv(self._weight, style).chunk(2)
        return gain + 1, shift


class Style:
    """Adaptive instance normalisation for one clause.

    Each layer takes the moments of the first input that it sees, and keeps them.
    """

    def __init__(self, vector: Tensor) -> None:
        self.vector = vector
        self._affine: dict[StyleProjection, tuple[Tensor, Tensor]] = {}

    def affine(self, layer: StyleProjection, x: Tensor) -> tuple[Tensor, Tensor]:
        if layer not in self._affine:
            mean, (gain, shift) = x.mean(0), layer(self.vector)
            scale = gain / ((x - mean).square_().mean(0) + _EPSILON).sqrt()
            self._affine[layer] = pad_channels(scale), pad_channels(shift - mean * scale)
        return self._affine[layer]


class StyledBlock:
    """Two convolutions beside a shortcut. One with a `pool` doubles the length."""

    def __init__(self, graph: OnnxGraph, node: str, platform: Platform) -> None:
        self._stylers = [StyleProjection(graph, f"{node}/norm{number}") for number in (1, 2)]
        self._first, self._second = (Conv.of(graph, f"{node}/conv{n}", platform) for n in (1, 2))
        changes_width = f"{node}/conv1x1/Conv" in graph
        self._shortcut = Conv.of(graph, f"{node}/conv1x1", platform) if changes_width else None
        pool = f"{node}/pool/ConvTranspose"
        self._pool = graph.weights(pool) if pool in graph else None

    def __call__(self, x: Tensor, style: Style) -> Tensor:
        shortcut = self._shortcut(x) if self._shortcut else x
        scale, shift = style.affine(self._stylers[0], x)
        if self._pool:
            y = functional.leaky_relu(shift.addcmul(pad_channels(x), scale), SLOPE)[:, : x.shape[1]]
            y, shortcut = self._first(_doubled(y, *self._pool)), shortcut.repeat_interleave(2, 0)
        else:
            y = self._first(x, Modulation(scale, shift, slope=SLOPE))
        before = Modulation(*style.affine(self._stylers[1], y), slope=SLOPE)
        return self._second(y, before, shortcut.contiguous()).div_(math.sqrt(2))


def _doubled(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Applies a depthwise transposed convolution with three taps and a stride of two."""
    before, own, after = weight[:, 0].T
    between = x * after + functional.pad(x[1:], (0, 0, 0, 1)) * before
    return torch.stack([x * own, between], 1).flatten(0, 1).add_(bias)
