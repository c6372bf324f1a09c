"""The FastConformer encoder, over a ragged batch of whole clips and of streams' newest frames.

A stream's `EncoderCache` holds what each layer needs of the frames that are frozen. A pass only
reads it and gives a new one, so it can be dropped or repeated at any point.
"""

import itertools
import math
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from antiphon.kernels.operands import Activation, Norm, Pages
from antiphon.models.decoder import CacheShape, make_spans, slots_of
from antiphon.models.device.platform import Platform
from antiphon.models.layers import Linear, Weights
from antiphon.models.parakeet.subsampling import Depthwise, Subsampling, frames_of

_EPSILON = 1e-5
_BLOCK = 16  # frames in a page


class LayerCache(NamedTuple):
    """One layer's cache of a stream's frozen frames."""

    pages: Pages
    conv_state: Tensor  # the last inputs of the convolution


class EncoderCache(NamedTuple):
    frames: int = 0
    layers: Sequence[LayerCache] = ()


class EncoderInput(NamedTuple):
    """One member of a batch. The frames that follow its `past` are computed."""

    mel: Tensor  # from the start of the clip or the stream
    past: EncoderCache = EncoderCache()
    freeze: int = 0  # if not 0, the frames that the new cache is to hold

    @property
    def frames(self) -> int:
        return frames_of(len(self.mel))


class Conformer:
    def __init__(self, weights: Weights, config: Mapping[str, Any], max_frames: int) -> None:
        self._platform, self._max_frames = weights.platform, max_frames
        self.width: int = config["hidden_size"]
        heads = config["num_attention_heads"]
        self._shape = CacheShape(1, heads, self.width // heads)
        self._scale = math.sqrt(self.width) if config.get("scale_input", True) else 1.0
        self._padding = config["conv_kernel_size"] // 2
        self._subsampling = Subsampling(weights, config)
        self._layers = [
            _ConformerLayer(weights, f"encoder.layers.{i}", config, max_frames)
            for i in range(config["num_hidden_layers"])
        ]

    def refresh(self) -> None:
        """Compute what depends on the weights alone."""
        device, max_frames = self._platform.device, self._max_frames
        rates = 10_000 ** -(torch.arange(0, self.width, 2, device=device) / self.width)
        angles = torch.arange(max_frames - 1, -max_frames, -1, device=device)[:, None] * rates
        sinusoids = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        self._subsampling.refresh()
        for layer in self._layers:
            layer.refresh(sinusoids.to(self._platform.dtype))

    def encode(
        self, clips: Sequence[EncoderInput]
    ) -> Generator[None, None, list[tuple[Tensor, EncoderCache]]]:
        """Returns each clip's new frames and cache. It yields between the parts of a layer."""
        batch = _Layout(clips, self._shape, self._padding, self._platform)
        subsampled = []
        for clip in clips:
            subsampled.append(self._subsampling(clip.mel, clip.past.frames))
            yield
        x = self._subsampling.out(torch.cat(subsampled)).mul_(self._scale)
        caches = []
        for index, layer in enumerate(self._layers):
            yield
            x = layer.first_half(x)
            yield
            pages = batch.pages(index)
            x = layer.attend(x, pages, batch)
            x, gated = layer.convolve(x, batch.conv_states(index), batch.taps)
            caches.append(batch.layer_caches(pages, gated))
            yield
            x = self._platform.kernels.prepare(layer.second_half(x), layer.norm)
        pasts = [
            EncoderCache(clip.freeze, [each[i] for each in caches]) if clip.freeze else clip.past
            for i, clip in enumerate(clips)
        ]
        return list(zip(x.split(batch.counts), pasts, strict=True))


class _Layout:
    """The place of each clip among a batch's rows and pages, which is the same in all layers."""

    def __init__(
        self, clips: Sequence[EncoderInput], shape: CacheShape, padding: int, platform: Platform
    ) -> None:
        self._clips, self._padding, device = clips, padding, platform.device
        lengths = [clip.frames for clip in clips]
        self.counts = [clip.frames - clip.past.frames for clip in clips]
        self.max_keys = max(lengths)
        self._rows = [0, *itertools.accumulate(self.counts)]
        ends = [0, *itertools.accumulate(map(_blocks_for, lengths))]
        self._blocks = list(itertools.starmap(range, itertools.pairwise(ends)))
        [self._blank] = shape.allocate(platform, ends[-1], _BLOCK)
        spans = make_spans(self.counts, lengths, self._blocks, device)
        self.spans = spans._replace(allow_int16=bool(platform.bits))

        slots, taps, row = [], [], self._rows[-1]  # conv states follow all the new rows
        for clip, blocks, rows in zip(
            clips, self._blocks, itertools.pairwise(self._rows), strict=True
        ):
            slots += slots_of(blocks, clip.past.frames, clip.frames, _BLOCK)
            before = range(row, row := row + padding) if clip.past.frames else [-1] * padding
            line = torch.tensor([*before, *range(*rows), *[-1] * padding], dtype=torch.int32)
            taps.append(line.unfold(0, 2 * padding + 1, 1))
        self.slots = torch.tensor(slots, dtype=torch.int32, device=device)
        self.taps = torch.cat(taps).to(device)

    def pages(self, layer: int) -> Pages:
        """Returns each clip's frozen keys and values, with room after them."""
        if not any(clip.past.frames for clip in self._clips):
            return self._blank
        parts = []
        for (_, past, _), blocks in zip(self._clips, self._blocks, strict=True):
            parts += [past.layers[layer].pages] if past.frames else []
            parts.append(Pages(*(p[: len(blocks) - _blocks_for(past.frames)] for p in self._blank)))
        return Pages(*map(torch.cat, zip(*parts, strict=True)))

    def conv_states(self, layer: int) -> list[Tensor]:
        return [past.layers[layer].conv_state for _, past, _ in self._clips if past.frames]

    def layer_caches(self, pages: Pages, gated: Tensor) -> dict[int, LayerCache]:
        """Returns the cache of each clip that freezes frames, copied so the batch can be freed."""
        caches = {}
        for i, (_, past, freeze) in enumerate(self._clips):
            if freeze:
                first, end = self._blocks[i].start, self._rows[i] + freeze - past.frames
                kept = Pages(*(p[first : first + _blocks_for(freeze)].clone() for p in pages))
                caches[i] = LayerCache(kept, gated[end - self._padding : end].clone())
        return caches


class _ConformerLayer:
    def __init__(
        self, weights: Weights, name: str, config: Mapping[str, Any], max_frames: int
    ) -> None:
        self._kernels = weights.platform.kernels
        width, inner, heads = (
            config[key] for key in ("hidden_size", "intermediate_size", "num_attention_heads")
        )
        bias, self._heads = config.get("attention_bias", True), heads

        def norm(part: str) -> Norm:
            return weights.norm(f"{name}.norm_{part}", width, _EPSILON, centred=True)

        self.first_half, self.second_half = (
            _FeedForward(weights, f"{name}.{part}", width, inner, norm(part), bias=bias)
            for part in ("feed_forward1", "feed_forward2")
        )
        self.norm = norm("out")

        at = f"{name}.self_attn"
        parts = {f"{at}.{part}_proj": width for part in "qkv"}
        self._qkv = Linear(weights, parts, width, bias=bias, before=norm("self_att"))
        self._out = Linear(weights, {f"{at}.o_proj": width}, width, bias=bias)
        self._distances = Linear(weights, {f"{at}.relative_k_proj": width}, width)
        self._content_bias, self._distance_bias = (
            weights.tensor(f"{at}.bias_{part}", heads, width // heads) for part in "uv"
        )
        self._distance_keys = weights.allocate((heads, width // heads, 2 * max_frames - 1))

        at, bias = f"{name}.conv", config.get("convolution_bias", True)
        self._gates = Linear(
            weights,
            {f"{at}.pointwise_conv1": 2 * width},
            (width, 1),
            bias=bias,
            before=norm("conv"),
        )
        kernel = (config["conv_kernel_size"],)
        self._depthwise = Depthwise(
            weights, f"{at}.depthwise_conv", width, kernel, bias=bias, norm=f"{at}.norm"
        )
        self._mix = Linear(
            weights, {f"{at}.pointwise_conv2": width}, (width, 1), bias=bias, before=Activation.SILU
        )

    def refresh(self, sinusoids: Tensor) -> None:
        keys = self._distances(sinusoids).unflatten(1, (self._heads, -1)).permute(1, 2, 0)
        self._distance_keys.copy_(keys / math.sqrt(keys.shape[1]))
        self._depthwise.refresh()

    def attend(self, x: Tensor, pages: Pages, batch: _Layout) -> Tensor:
        qkv = self._qkv(x)
        relative = self._kernels.relative_bias(
            qkv, self._distance_bias, self._distance_keys, batch.spans, batch.max_keys
        )
        qkv[:, : x.shape[1]].add_(self._content_bias.view(-1))
        self._kernels.store(qkv, pages, batch.slots)
        attended = self._kernels.attend(qkv, self._heads, pages, batch.spans, relative=relative)
        return self._out(attended, residual=x)

    def convolve(self, x: Tensor, states: Sequence[Tensor], taps: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the convolution module's output, and the depthwise convolution's input."""
        gated = functional.glu(self._gates(x))
        convolved = self._depthwise(torch.cat([gated, *states]) if states else gated, taps)
        return self._mix(convolved, residual=x), gated


class _FeedForward:
    """A feed-forward block of which half is added."""

    def __init__(
        self, weights: Weights, name: str, width: int, inner: int, norm: Norm, *, bias: bool
    ) -> None:
        self._up = Linear(weights, {f"{name}.linear1": inner}, width, bias=bias, before=norm)
        self._down = Linear(
            weights, {f"{name}.linear2": width}, inner, bias=bias, before=Activation.SILU
        )

    def __call__(self, x: Tensor) -> Tensor:
        return x.add(self._down(self._up(x)), alpha=0.5)


def _blocks_for(frames: int) -> int:
    return -(-frames // _BLOCK)
