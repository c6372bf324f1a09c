"""iSTFTNet: frames and their pitch in, sound out. It is four fifths of Kokoro's work.

Every layer is normalised over the whole clause, so no sound can be exact before all of it is. The
first stage therefore runs whole. The second, which costs twice as much, takes its moments from
snippets all over the clause, and can then run piece by piece. Moments kept for each voice would
spare both, but they make a short clause up to 17 dB wrong.
"""

import dataclasses
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from antiphon.kernels.operands import Modulation
from antiphon.models.device.platform import Platform
from antiphon.models.files.onnx_graph import OnnxGraph
from antiphon.models.kokoro.layers import Conv, Sliced, Style, StyleProjection

RATE = 24_000  # Hz
FRAME = 300  # samples
_FFT, _HOP = 20, 5  # samples
_HARMONICS, _AMPLITUDE, _LOWEST_PITCH = 9, 0.1, 10
_NODE = "/decoder/decoder/generator"
_ROWS = FRAME // _HOP  # of the second stage, for each frame
_CONTEXT = 90  # rows on either side of a piece, so that pieces join unheard
_SNIPPET, _MIN_SNIPPETS, _SAMPLED_SHARE = 17, 80, 0.1  # the first in rows


class Signal(NamedTuple):
    """A clause as it enters the second stage."""

    rows: Tensor
    spectra: Tensor  # of the harmonic source
    style: Style


class SnakeBlock:
    """Three residual pairs of convolutions, the first of each more dilated than the last."""

    def __init__(self, graph: OnnxGraph, name: str, platform: Platform) -> None:
        def layer(side: int, index: int, dilation: int) -> tuple[Conv, StyleProjection, Tensor]:
            return (
                Conv.of(graph, f"{_NODE}/{name}/convs{side}.{index}", platform, dilation),
                StyleProjection(graph, f"{_NODE}/{name}/adain{side}.{index}"),
                graph.tensor(f"decoder.decoder.generator.{name}.alpha{side}.{index}").flatten(),
            )

        self._pairs = [(layer(1, i, 2 * i + 1), layer(2, i, 1)) for i in range(3)]

    def __call__(self, x: Tensor, style: Style) -> Sliced[Tensor]:
        for pair in self._pairs:
            y = x
            for (conv, styler, frequency), residual in zip(pair, (None, x), strict=True):
                y = conv(y, Modulation(*style.affine(styler, y), frequency), residual)
                yield
            x = y
        return x


class Upsampler:
    """Raises the rate, mixes in the harmonic source, and averages three blocks."""

    def __init__(self, graph: OnnxGraph, index: int, platform: Platform) -> None:
        weight, bias = graph.weights(f"{_NODE}/ups.{index}/ConvTranspose")
        self._stride = stride = weight.shape[2] // 2
        # As a plain convolution of three taps, whose outputs are `stride` rows side by side.
        taps = functional.pad(weight, (stride // 2, stride // 2)).unflatten(2, (3, stride)).flip(2)
        self._up = Conv(platform, taps.permute(3, 1, 0, 2).flatten(0, 1), bias.repeat(stride))
        self._source = graph.weights(f"{_NODE}/noise_convs.{index}/Conv")
        self._source_block = SnakeBlock(graph, f"noise_res.{index}", platform)
        self._blocks = [SnakeBlock(graph, f"resblocks.{3 * index + i}", platform) for i in range(3)]

    def upsample(self, x: Tensor) -> Tensor:
        return self._up(x, Modulation(slope=0.1)).view(len(x) * self._stride, -1)

    def __call__(self, x: Tensor, spectra: Tensor, style: Style) -> Sliced[Tensor]:
        weight, bias = self._source
        step = max(1, weight.shape[2] // 2)
        source = torch.conv1d(spectra, weight, bias, stride=step, padding=step // 2)
        x = x + (yield from self._source_block(source.T.contiguous(), style))
        total = torch.zeros_like(x)
        for block in self._blocks:
            total += yield from block(x, style)
        return total.div_(len(self._blocks))


class Vocoder:
    def __init__(self, graph: OnnxGraph, platform: Platform) -> None:
        [self._mix] = graph.weights(f"{_NODE}/m_source/l_linear/MatMul")
        [self._offset] = graph.weights(f"{_NODE}/m_source/l_linear/Add")
        self._stages = [Upsampler(graph, index, platform) for index in range(2)]
        # Rounding the last layer would be heard as hiss.
        self._last = Conv.of(graph, f"{_NODE}/conv_post", dataclasses.replace(platform, bits=0))
        [self._basis] = graph.weights(f"{_NODE}/istft/stft/ConvTranspose")
        self._window = torch.hann_window(_FFT)

    def prepare(self, frames: Tensor, pitch: Tensor, timbre: Tensor) -> Sliced[Signal]:
        (first, second), style = self._stages, Style(timbre)
        spectra = self._spectra(pitch)
        yield
        x = second.upsample((yield from first(first.upsample(frames), spectra, style)))
        return Signal(torch.cat([x[1:2], x]), spectra, style)

    def estimate_moments(self, signal: Signal) -> Sliced[None]:
        """Estimates the second stage's moments, without which it can only decode a whole clause."""
        rows, spectra, style = signal
        count = max(_MIN_SNIPPETS, round(_SAMPLED_SHARE * len(rows) / _SNIPPET))
        starts = (torch.arange(count) + 0.5) * (len(rows) - _SNIPPET) / count
        chosen = (starts.long()[:, None] + torch.arange(_SNIPPET)).flatten()
        yield from self._stages[1](rows[chosen], spectra[:, chosen], style)

    def decode(self, signal: Signal, start: int, end: int) -> Sliced[Tensor]:
        """Returns the samples of the frames from `start` to `end`."""
        low, high = max(0, start * _ROWS - _CONTEXT), end * _ROWS + _CONTEXT
        x = yield from self._stages[1](
            signal.rows[low:high], signal.spectra[:, low:high], signal.style
        )
        level, angle = self._last(x, Modulation(slope=0.01)).chunk(2, dim=1)
        level, angle = level.exp(), angle.sin()
        spectra = torch.cat([level * angle.cos(), level * angle.sin()], 1)
        windows = spectra @ self._basis[:, 0] * (_FFT / _HOP)
        sound = windows.new_zeros(len(windows) + _FFT // _HOP, _HOP)
        for index, part in enumerate(windows.split(_HOP, 1)):
            sound[index : index + len(part)] += part
        return sound.flatten()[_FFT // 2 + start * FRAME - low * _HOP :][: (end - start) * FRAME]

    def _spectra(self, pitch: Tensor) -> Tensor:
        """Returns [magnitudes and phases, rows] of a tone with that pitch and its overtones."""
        steps = pitch.double() * torch.arange(1, _HARMONICS + 1)[:, None] / RATE % 1
        cycles = steps.cumsum(1)[None] * FRAME
        cycles = functional.interpolate(cycles, scale_factor=FRAME, mode="linear")[0]
        voiced = (pitch > _LOWEST_PITCH).repeat_interleave(FRAME)
        tone = self._mix[:, 0] @ cycles.frac_().float().mul_(2 * math.pi).sin_()
        wave = (tone * _AMPLITUDE * voiced + self._offset).tanh()
        spectra = torch.stft(wave, _FFT, _HOP, window=self._window, return_complex=True)
        return torch.cat([spectra.abs(), spectra.angle()])
