"""FastConformer's subsampling: strided convolutions from 10 ms mel frames to 80 ms frames.

An image is held as rows of channels, time after time and bin after bin. So the pointwise
convolutions are matmuls, and the depthwise ones look their rows up.
"""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from antiphon.kernels.operands import Activation
from antiphon.models.layers import Linear, Weights

FACTOR = 8  # frames of the spectrogram in one of the encoder
_CPU_CHUNK = 16  # frames at a time, whose 4 MB of activations stay in the processor's cache


class Subsampling:
    def __init__(self, weights: Weights, config: Mapping[str, Any]) -> None:
        self._platform = weights.platform
        at, channels = "encoder.subsampling", config["subsampling_conv_channels"]
        self._first = Linear(weights, {f"{at}.layers.0": channels}, (1, 3, 3), bias=True)
        self._stages = [
            (
                Depthwise(weights, f"{at}.layers.{i}", channels, (3, 3), bias=True),
                Linear(weights, {f"{at}.layers.{i + 1}": channels}, (channels, 1, 1), bias=True),
            )
            for i in (2, 5)
        ]
        inputs = channels * config["num_mel_bins"] // FACTOR
        self.out = Linear(
            weights,
            {f"{at}.linear": config["hidden_size"]},
            inputs,
            bias=True,
            before=Activation.RELU,
        )

    def refresh(self) -> None:
        for depthwise, _ in self._stages:
            depthwise.refresh()

    def __call__(self, mel: Tensor, start: int) -> Tensor:
        """Returns the input of `out` for the frames from `start` on."""
        mel, end = mel.to(self._platform.dtype), frames_of(len(mel))
        step = _CPU_CHUNK if mel.is_cpu else end
        chunks = []
        for first in range(start, end, step):
            lead = min(first, 1)  # a frame reaches back into the one before it
            chunks.append(
                self._convolve(mel[(first - lead) * FACTOR : (first + step) * FACTOR])[lead:]
            )
        return torch.cat(chunks)

    def _convolve(self, mel: Tensor) -> Tensor:
        patches = _patches(mel, 0)
        x, (times, bins, _) = self._first(patches.flatten(0, 1)), patches.shape
        for depthwise, pointwise in self._stages:
            taps = _image_taps(times, bins, x.device)
            x, (times, bins, _) = pointwise(depthwise(x.relu_(), taps.flatten(0, 1))), taps.shape
        return x.view(times, bins, -1).mT.flatten(1)


class Depthwise:
    """A convolution of each channel by itself, with any batch norm that follows it folded in."""

    def __init__(
        self,
        weights: Weights,
        name: str,
        channels: int,
        kernel: tuple[int, ...],
        *,
        bias: bool,
        norm: str | None = None,
    ) -> None:
        self._kernels = weights.platform.kernels
        self._weight = weights.tensor(f"{name}.weight", channels, 1, *kernel)
        self._bias = weights.tensor(f"{name}.bias", channels) if bias else None
        parts = ("weight", "bias", "running_mean", "running_var") if norm else ()
        self._norm = [weights.tensor(f"{norm}.{p}", channels, dtype=torch.float32) for p in parts]
        self._factors = weights.allocate((self._weight.shape[1], channels))
        self._offsets = weights.allocate((channels,))

    def refresh(self) -> None:
        factors = self._weight.T.float()
        offsets = torch.zeros_like(factors[0]) if self._bias is None else self._bias.float()
        if self._norm:
            gain, shift, mean, variance = self._norm
            gain = gain * (variance + 1e-5).rsqrt()
            factors, offsets = factors * gain, (offsets - mean) * gain + shift
        self._factors.copy_(factors)
        self._offsets.copy_(offsets)

    def __call__(self, x: Tensor, taps: Tensor) -> Tensor:
        return self._kernels.convolve(x, self._factors, self._offsets, taps)


def frames_of(mel_frames: int) -> int:
    return -(-mel_frames // FACTOR)


def _patches(image: Tensor, padding: int) -> Tensor:
    """Returns the 3 by 3 patch around every other point, as [times, bins, 9]."""
    padded = functional.pad(image, (1, 1, 1, 1), value=padding)
    return padded.unfold(0, 3, 2).unfold(1, 3, 2).flatten(2)


@functools.lru_cache(128)
def _image_taps(times: int, bins: int, device: torch.device) -> Tensor:
    rows = torch.arange(times * bins, dtype=torch.int32, device=device)
    return _patches(rows.view(times, bins), -1).contiguous()
