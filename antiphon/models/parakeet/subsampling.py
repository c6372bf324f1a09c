"""FastConformer's subsampling: strided convolutions from 10 ms mel frames to 80 ms frames.

An image is held as rows of channels, time after time and bin after bin. So the pointwise
convolutions are matmuls. Clips are laid end to end, and the other convolutions look their times up.
"""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from antiphon.kernels.operands import Activation, Strided
from antiphon.models.device.transfer import upload
from antiphon.models.layers import Linear, Weights

FACTOR = 8  # frames of the spectrogram in one of the encoder
_CPU_CHUNK = 32  # frames at a time, whose 4 MB of activations stay in the processor's cache


class Subsampling:
    def __init__(self, weights: Weights, config: Mapping[str, Any]) -> None:
        self._platform = weights.platform
        at, channels = "encoder.subsampling", config["subsampling_conv_channels"]
        self._first = Depthwise(weights, f"{at}.layers.0", channels, (3, 3), bias=True)
        self._stages = [
            (
                Depthwise(weights, f"{at}.layers.{i}", channels, (3, 3), bias=True),
                Linear(weights, {f"{at}.layers.{i + 1}": channels}, (channels, 1, 1), bias=True),
            )
            for i in (2, 5)
        ]
        width = config["hidden_size"]
        self._out = Linear(
            weights,
            {f"{at}.linear": width},
            channels * config["num_mel_bins"] // FACTOR,
            bias=True,
            before=Activation.RELU,
            gain=width**0.5 if config.get("scale_input", True) else 1.0,
        )

    def refresh(self) -> None:
        self._first.refresh()
        for depthwise, _ in self._stages:
            depthwise.refresh()

    def __call__(self, clips: Sequence[tuple[Tensor, int]]) -> Generator[None, None, Tensor]:
        """Returns the frames of each spectrogram from its given frame on, as one ragged batch."""
        on_cpu, excerpts, parts = self._platform.device.type == "cpu", [], []
        for mel, start in clips:
            end = frames_of(len(mel))
            step = _CPU_CHUNK if on_cpu else end
            for first in range(start, end, step):
                lead = min(first, 1)  # a frame reaches back into the one before it
                excerpts.append((mel[(first - lead) * FACTOR : (first + step) * FACTOR], lead))
        for batch in ([each] for each in excerpts) if on_cpu else [excerpts]:
            parts.append(self._convolve(*zip(*batch, strict=True)))
            yield
        return self._out(torch.cat(parts).flatten(1))

    def _convolve(self, mels: Sequence[Tensor], leads: Sequence[int]) -> Tensor:
        """Returns [frames, channels, bins], without the leading frames of each spectrogram."""
        platform, lengths, taps = self._platform, [len(mel) for mel in mels], []
        for skipped in ([0] * len(mels), [0] * len(mels), leads):
            taps.append(upload(_strided_taps(lengths, skipped), platform.device))
            lengths = [-(-length // 2) for length in lengths]
        x = torch.cat(list(mels)).to(platform.dtype)[:, :, None]
        firsts = self._first.strided(taps[0]), None
        for (depthwise, pointwise), first, own in zip(self._stages, firsts, taps[1:], strict=True):
            x = platform.kernels.downsample(x, depthwise.strided(own), first)
            x = pointwise(x.flatten(0, 1)).view(x.shape)
        return x.mT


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

    def strided(self, taps: Tensor) -> Strided:
        return Strided(self._factors, self._offsets, taps)


def frames_of(mel_frames: int) -> int:
    return -(-mel_frames // FACTOR)


def _strided_taps(lengths: Sequence[int], skipped: Sequence[int]) -> Tensor:
    """Returns the three times around every other one of each clip, but for its `skipped` first."""
    taps, start = [], 0
    for length, count in zip(lengths, skipped, strict=True):
        times = np.arange(2 * count, length, 2)[:, None] + np.arange(-1, 2)
        taps.append(np.where((times >= 0) & (times < length), start + times, -1))
        start += length
    return torch.from_numpy(np.concatenate(taps, dtype=np.int32))
