"""Whisper's encoder and decoder, with the silence tail.

Whisper expects 30 s of audio. Rather than encode the silence that pads a shorter clip, both
attentions also read keys and values that were computed once from 30 s of silence.
"""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from antiphon.kernels.operands import Activation, Pages, SharedKeys, Spans
from antiphon.kernels.reference import gather_kv
from antiphon.models.decoder import Batch, Cache, CacheShape, make_spans, slots_of
from antiphon.models.device.platform import Platform
from antiphon.models.layers import Embedding, Linear, Weights

_EPSILON = 1e-5


class SilenceTail:
    """Keys and values of silence for some layers, pooled and stored last position first.

    Attention ignores order, so whatever follows a clip is then a prefix that all clips share.
    """

    def __init__(
        self, shape: CacheShape, platform: Platform, positions: int, pool: int, block: int
    ) -> None:
        self._kernels = platform.kernels
        self._positions, self._pool = positions, pool
        self.layers = shape.allocate(platform, -(-positions // pool // block), block)

    def keep(self, layer: int, kv: Tensor) -> None:
        """Store one layer's projections of a whole window of silence."""
        pooled = kv.unflatten(0, (-1, self._pool)).mean(1).flip(0)
        slots = torch.arange(len(pooled), dtype=torch.int32, device=kv.device)
        self._kernels.store(pooled, self.layers[layer], slots)

    def after(self, lengths: Tensor) -> list[SharedKeys]:
        """Returns for each layer, the silence that follows clips of these lengths."""
        rows = (self._positions - lengths) // self._pool
        return [SharedKeys(pages, rows, math.log(self._pool)) for pages in self.layers]


class Whisper:
    def __init__(
        self, config: Mapping[str, Any], platform: Platform, block_size: int, tail_pool: int
    ) -> None:
        self.weights = weights = Weights(platform)
        self._platform, self._block_size = platform, block_size
        width, self.positions = config["d_model"], config["max_source_positions"]
        self.vocab_size: int = config["vocab_size"]
        self.suppressed: Tensor | None = None

        def shape(side: str) -> CacheShape:
            heads = config[f"{side}_attention_heads"]
            return CacheShape(config[f"{side}_layers"], heads, width // heads)

        self._encoder_shape, self.cache_shape = shape("encoder"), shape("decoder")
        self._encoder_tail, self.tail = (
            SilenceTail(shape(side), platform, self.positions, tail_pool, block_size)
            for side in ("encoder", "decoder")
        )

        at = "model.encoder"
        mels = config["num_mel_bins"]
        self._conv1 = Linear(weights, {f"{at}.conv1": width}, (mels, 3), bias=True)
        self._conv2 = Linear(weights, {f"{at}.conv2": width}, (width, 3), bias=True)
        self._audio_positions = weights.tensor(
            f"{at}.embed_positions.weight", self.positions, width
        )
        self._encoder = [
            _WhisperLayer(
                weights, f"{at}.layers.{i}", self._encoder_shape, config["encoder_ffn_dim"]
            )
            for i in range(self._encoder_shape.layers)
        ]
        self._encoder_norm = weights.norm(f"{at}.layer_norm", width, _EPSILON, centred=True)

        at = "model.decoder"
        norm = weights.norm(f"{at}.layer_norm", width, _EPSILON, centred=True)
        self._embed = Embedding(weights, f"{at}.embed_tokens", None, self.vocab_size, width, norm)
        self._text_positions = weights.tensor(
            f"{at}.embed_positions.weight", config["max_target_positions"], width
        )
        layers = [f"{at}.layers.{i}" for i in range(self.cache_shape.layers)]
        self._decoder = [
            _WhisperLayer(weights, name, self.cache_shape, config["decoder_ffn_dim"])
            for name in layers
        ]
        self._cross = [_CrossAttention(weights, name, width) for name in layers]

    def encode_silence(self, mel: Tensor) -> Generator[None, None, None]:
        """Fill the tail from a whole window of silence. It depends on the weights."""
        states = yield from self._encode([mel], self._encoder_tail.keep)
        for layer, cross in enumerate(self._cross):
            self.tail.keep(layer, cross.kv(states))

    def encode(
        self, mels: Sequence[Tensor], contexts: Cache, slots: Tensor
    ) -> Generator[None, None, None]:
        """Write the decoder's view of each clip to `slots`, yielding between layers.

        A mel is [frames, bins], and its frames make a whole number of the tail's pools.
        """
        states = yield from self._encode(mels)
        for cross, pages in zip(self._cross, contexts, strict=True):
            self._platform.kernels.store(cross.kv(states), pages, slots)
            yield

    def forward(
        self,
        batch: Batch,
        cache: Cache,
        contexts: Cache,
        cross_queries: list[Tensor] | None = None,
    ) -> Tensor:
        """Runs `Decoder.forward`, and adds each layer's cross-attention queries to the list."""
        context = batch.context
        assert context is not None
        attend, heads = self._platform.kernels.attend, self.cache_shape.heads
        tails = self.tail.after(context.lengths)
        first = self._embed(batch.tokens) + self._text_positions.index_select(0, batch.positions)

        def layers() -> Tensor:
            x = first
            for i, (layer, cross) in enumerate(zip(self._decoder, self._cross, strict=True)):
                x = layer.attend(x, layer.qkv(x), cache[i], batch.slots, batch.spans)
                queries = cross.q(x)
                if cross_queries is not None:
                    cross_queries.append(queries)
                x = cross.out(attend(queries, heads, contexts[i], context, tails[i]), residual=x)
                x = layer.feed_forward(x)
            return x

        return batch.through(layers, first, tails[0].lengths)

    def logits(self, hidden: Tensor) -> Tensor:
        return self._embed.head(hidden)

    def cross_attention(
        self,
        tokens: Sequence[int],
        contexts: Cache,
        blocks: Sequence[int],
        length: int,
        heads: Sequence[Sequence[int]],
    ) -> Tensor:
        """Returns each (layer, head)'s attention to one clip, as [heads, tokens, positions]."""
        device, count = self._platform.device, len(tokens)
        pages, slots, spans = self._scratch(self.cache_shape, [count])
        context = make_spans([count], [length], [blocks], device)
        ids = torch.tensor(tokens, dtype=torch.int32, device=device)
        batch = Batch(ids, slots, slots, spans._replace(causal=True), context)
        queries: list[Tensor] = []
        self.forward(batch, [pages] * len(contexts), contexts, queries)

        tails, size, weights = self.tail.after(context.lengths), self.cache_shape.head_size, []
        for layer, head in heads:
            one, tail = slice(head, head + 1), tails[layer]
            own, _ = gather_kv(
                Pages(*(p[:, one] for p in contexts[layer])), length, context.blocks[0]
            )
            silent, _ = gather_kv(Pages(*(p[:, one] for p in tail.pages)), int(tail.lengths))
            query = queries[layer].unflatten(1, (-1, size))[:, head].float() / math.sqrt(size)
            scores = [query @ own[0].float().T, query @ silent[0].float().T + tail.bias]
            weights.append(torch.cat(scores, dim=1).softmax(1)[:, :length])
        return torch.stack(weights)

    def _encode(
        self, mels: Sequence[Tensor], keep: Callable[[int, Tensor], None] | None = None
    ) -> Generator[None, None, Tensor]:
        lengths = [len(mel) // 2 for mel in mels]
        x = torch.cat([self._stem(mel) for mel in mels])
        pages, slots, spans = self._scratch(self._encoder_shape, lengths)
        spans = spans._replace(allow_int16=bool(self._platform.bits))
        tails = self._encoder_tail.after(spans.lengths)
        for i, layer in enumerate(self._encoder):
            yield
            qkv = layer.qkv(x)
            if keep:
                keep(i, qkv)
            x = layer.attend(x, qkv, pages, slots, spans, tails[i])
            yield
            x = layer.feed_forward(x)
        return self._platform.kernels.prepare(x, self._encoder_norm)

    def _stem(self, mel: Tensor) -> Tensor:
        x = mel.to(self._platform.device, self._platform.dtype)
        for conv, stride in ((self._conv1, 1), (self._conv2, 2)):
            windows = functional.pad(x, (0, 0, 1, 1)).unfold(0, 3, stride)
            x = self._platform.kernels.prepare(conv(windows.flatten(1)), Activation.GELU)
        return x.add_(self._audio_positions[: len(x)])

    def _scratch(self, shape: CacheShape, lengths: Sequence[int]) -> tuple[Pages, Tensor, Spans]:
        """Returns one layer's cache for a pass that keeps nothing. Every layer uses it in turn."""
        size, device = self._block_size, self._platform.device
        blocks: list[range] = []
        slots: list[int] = []
        for length in lengths:
            first = blocks[-1].stop if blocks else 0
            blocks.append(range(first, first - (-length // size)))
            slots += slots_of(blocks[-1], 0, length, size)
        [pages] = shape._replace(layers=1).allocate(self._platform, blocks[-1].stop, size)
        places = torch.tensor(slots, dtype=torch.int32, device=device)
        return pages, places, make_spans(lengths, lengths, blocks, device)


class _WhisperLayer:
    """Self-attention and a feed-forward block, alike in the encoder and the decoder."""

    def __init__(self, weights: Weights, name: str, shape: CacheShape, inner: int) -> None:
        self._kernels, self._heads = weights.platform.kernels, shape.heads
        width, at = shape.heads * shape.head_size, f"{name}.self_attn"
        self.qkv = Linear(
            weights,
            {f"{at}.{part}_proj": width for part in "qkv"},
            width,
            bias=True,
            without_bias=f"{at}.k_proj",
            before=weights.norm(f"{at}_layer_norm", width, _EPSILON, centred=True),
        )
        self._out = Linear(weights, {f"{at}.out_proj": width}, width, bias=True)
        norm = weights.norm(f"{name}.final_layer_norm", width, _EPSILON, centred=True)
        self._up = Linear(weights, {f"{name}.fc1": inner}, width, bias=True, before=norm)
        self._down = Linear(
            weights, {f"{name}.fc2": width}, inner, bias=True, before=Activation.GELU
        )

    def attend(
        self,
        x: Tensor,
        qkv: Tensor,
        pages: Pages,
        slots: Tensor,
        spans: Spans,
        tail: SharedKeys | None = None,
    ) -> Tensor:
        self._kernels.store(qkv, pages, slots)
        return self._out(self._kernels.attend(qkv, self._heads, pages, spans, tail), residual=x)

    def feed_forward(self, x: Tensor) -> Tensor:
        return self._down(self._up(x), residual=x)


class _CrossAttention:
    def __init__(self, weights: Weights, layer: str, width: int) -> None:
        at = f"{layer}.encoder_attn"
        norm = weights.norm(f"{at}_layer_norm", width, _EPSILON, centred=True)
        self.q = Linear(weights, {f"{at}.q_proj": width}, width, bias=True, before=norm)
        parts = {f"{at}.k_proj": width, f"{at}.v_proj": width}
        self.kv = Linear(weights, parts, width, bias=True, without_bias=f"{at}.k_proj")
        self.out = Linear(weights, {f"{at}.out_proj": width}, width, bias=True)
