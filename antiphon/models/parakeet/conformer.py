"""The FastConformer encoder, over a ragged batch of whole clips and of streams' newest frames.

A stream's `EncoderCache` holds what each layer needs of the frames that are frozen. A pass only
reads it and gives a new one, so it can be dropped or repeated at any point.
"""

import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from antiphon.kernels.operands import Activation, DistanceKeys, Norm
from antiphon.models.decoder import CacheShape, TapedLayers, make_spans, slots_of
from antiphon.models.device.platform import Platform
from antiphon.models.device.transfer import upload
from antiphon.models.layers import Linear, Weights
from antiphon.models.parakeet.subsampling import Depthwise, Subsampling, frames_of

_EPSILON = 1e-5
_BLOCK = 16  # frames in a page


class LayerCache(NamedTuple):
    """One layer's cache of a stream's frozen frames."""

    keys: Tensor  # as in `Pages`
    values: Tensor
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
        self._platform = weights.platform
        self._max_frames = max_frames = _blocks_for(max_frames) * _BLOCK
        self.width: int = config["hidden_size"]
        heads = config["num_attention_heads"]
        self._shape = CacheShape(config["num_hidden_layers"], heads, self.width // heads)
        self._padding = config["conv_kernel_size"] // 2
        self._subsampling = Subsampling(weights, config)
        self._layers = [
            _ConformerLayer(weights, f"encoder.layers.{i}", config, max_frames)
            for i in range(self._shape.layers)
        ]
        self._taped = TapedLayers(self._platform.kernels)

    def refresh(self) -> None:
        """Compute what depends on the weights alone, which may also have moved."""
        device, max_frames = self._platform.device, self._max_frames
        rates = 10_000 ** -(torch.arange(0, self.width, 2, device=device) / self.width)
        self._taped = TapedLayers(self._platform.kernels)
        angles = torch.arange(max_frames, -max_frames, -1, device=device)[:, None] * rates
        sinusoids = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        self._subsampling.refresh()
        for layer in self._layers:
            layer.refresh(sinusoids.to(self._platform.dtype))

    def encode(
        self, clips: Sequence[EncoderInput]
    ) -> Generator[None, None, list[tuple[Tensor, EncoderCache]]]:
        """Returns each clip's new frames and cache. It yields between the parts of a layer."""
        batch = _Layout(clips, self._shape, self._padding, self._max_frames, self._platform)
        first = yield from self._subsampling([(clip.mel, clip.past.frames) for clip in clips])
        if self._platform.bits:
            inputs = first, *batch.tensors
            steps = self._taped.play(
                lambda: self._steps(first, batch), len(first), len(clips), inputs
            )
        else:
            steps = self._steps(first, batch)
        for layer in range(len(self._layers)):
            yield
            next(steps)
            yield
            batch.load(layer)
            next(steps)
            batch.freeze(layer)
            yield
            x = next(steps)
        return list(zip(x.split(batch.counts), batch.caches, strict=True))

    def _steps(self, x: Tensor, batch: "_Layout") -> Iterator[Tensor]:
        """Runs each layer in three steps, of which the second needs the layer's frozen frames."""
        for layer in self._layers:
            yield (x := layer.first_half(x))
            yield (x := layer.convolve(layer.attend(x, batch), batch))
            yield (x := self._platform.kernels.prepare(layer.second_half(x), layer.norm))


class _Layout:
    """The place of each clip among a batch's rows and pages, which all layers use in turn."""

    def __init__(
        self,
        clips: Sequence[EncoderInput],
        shape: CacheShape,
        padding: int,
        max_frames: int,
        platform: Platform,
    ) -> None:
        device, lengths = platform.device, [clip.frames for clip in clips]
        self.counts = [clip.frames - clip.past.frames for clip in clips]
        self.max_keys = max(lengths)
        assert self.max_keys <= max_frames  # a tape's kernels would read past the distances' keys
        rows = [0, *itertools.accumulate(self.counts)]
        ends = [0, *itertools.accumulate(map(_blocks_for, lengths))]
        width = _blocks_for(max_frames)  # a tape needs it to stay the same
        table = [[*range(a, b), *[0] * (width - b + a)] for a, b in itertools.pairwise(ends)]
        spans = make_spans(self.counts, lengths, table, device)
        self.spans = spans._replace(allow_int16=bool(platform.bits))
        [self.pages] = shape._replace(layers=1).allocate(platform, ends[-1], _BLOCK)
        # The convolution's inputs are the new rows, and then those that each clip has frozen.
        size = rows[-1] + padding * len(clips), shape.heads * shape.head_size
        self.gated = torch.empty(size, dtype=platform.dtype, device=device)

        def part(block: int, frames: int, end_row: int) -> LayerCache:
            keys, values = (each[block : block + _blocks_for(frames)] for each in self.pages)
            return LayerCache(keys, values, self.gated[end_row - padding : end_row])

        self.caches: list[EncoderCache] = []
        self._loaded: list[tuple[LayerCache, EncoderCache]] = []
        self._frozen: list[tuple[LayerCache, EncoderCache]] = []
        slots, taps = [], []
        for i, (_, past, freeze) in enumerate(clips):
            slots += slots_of(table[i], past.frames, lengths[i], _BLOCK)
            state = rows[-1] + padding * i
            before = range(state, state + padding) if past.frames else [-1] * padding
            line = np.array([*before, *range(rows[i], rows[i + 1]), *[-1] * padding], np.int32)
            taps.append(np.lib.stride_tricks.sliding_window_view(line, 2 * padding + 1))
            if past.frames:
                self._loaded.append((part(ends[i], past.frames, state + padding), past))
            if freeze:
                kept = part(ends[i], freeze, rows[i] + freeze - past.frames)
                stacks = [each.new_empty((shape.layers, *each.shape)).unbind() for each in kept]
                past = EncoderCache(freeze, list(map(LayerCache, *stacks)))
                self._frozen.append((kept, past))
            self.caches.append(past)
        self.slots = upload(torch.tensor(slots, dtype=torch.int32), device)
        self.taps = upload(torch.from_numpy(np.concatenate(taps)), device)
        self.tensors = (*spans[:4], *self.pages, self.gated, self.slots, self.taps)

    def load(self, layer: int) -> None:
        """Copies in what the clips have frozen of a layer."""
        _copy([(part, cache.layers[layer]) for part, cache in self._loaded])

    def freeze(self, layer: int) -> None:
        """Copies a layer out to the clips' new caches."""
        _copy([(cache.layers[layer], part) for part, cache in self._frozen])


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
        # The queries take the content's bias in their projection, so the distances' lacks it.
        self._qkv_bias = weights.allocate((3 * width,))
        size = heads, width // heads
        self._distance_keys = DistanceKeys(
            weights.allocate((*size, 2 * max_frames), weights.platform.cache_dtype),
            weights.allocate(size),
        )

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
        self._distance_keys.keys.copy_(keys)
        torch.sub(self._distance_bias, self._content_bias, out=self._distance_keys.bias)
        self._qkv_bias.zero_()[: self._content_bias.numel()] = self._content_bias.view(-1)
        if self._qkv.bias is not None:
            self._qkv_bias += self._qkv.bias
        self._depthwise.refresh()

    def attend(self, x: Tensor, batch: _Layout) -> Tensor:
        qkv = self._kernels.linear(x, self._qkv.weight, self._qkv_bias, self._qkv.before)
        self._kernels.store(qkv, batch.pages, batch.slots)
        attended = self._kernels.attend_by_distance(
            qkv, batch.pages, batch.spans, self._distance_keys, batch.max_keys
        )
        return self._out(attended, residual=x)

    def convolve(self, x: Tensor, batch: _Layout) -> Tensor:
        self._kernels.glu(self._gates(x), batch.gated)
        return self._mix(self._depthwise(batch.gated, batch.taps), residual=x)


class _FeedForward:
    """A feed-forward block of which half is added."""

    def __init__(
        self, weights: Weights, name: str, width: int, inner: int, norm: Norm, *, bias: bool
    ) -> None:
        self._up = Linear(weights, {f"{name}.linear1": inner}, width, bias=bias, before=norm)
        self._down = Linear(
            weights, {f"{name}.linear2": width}, inner, bias=bias, before=Activation.SILU, gain=0.5
        )

    def __call__(self, x: Tensor) -> Tensor:
        return self._down(self._up(x), residual=x)


def _copy(pairs: Sequence[tuple[LayerCache, LayerCache]]) -> None:
    """Copies each pair's second to its first in one operation, which a GPU fuses."""
    if pairs:
        targets, sources = (list(itertools.chain(*side)) for side in zip(*pairs, strict=True))
        torch._foreach_copy_(targets, sources)


def _blocks_for(frames: int) -> int:
    return -(-frames // _BLOCK)
