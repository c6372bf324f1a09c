"""The Llama family: Llama, SmolLM2, SmolLM3, Mistral, Qwen2 and Qwen3."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from antiphon.errors import StartupError
from antiphon.kernels.operands import Activation, Norm, Pages
from antiphon.models.decoder import Batch, Cache, CacheShape
from antiphon.models.device.platform import Platform
from antiphon.models.files.checkpoint import read_settings
from antiphon.models.layers import Adapted, Embedding, Linear, Weights
from antiphon.models.weights.shard import WHOLE, Shard

FAMILY = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "smollm3")
# Within the model's own context length, "dynamic" changes nothing.
_ROPE_TYPES = ("default", "dynamic", "linear", "llama3", "yarn")

# Takes a layer's state, what to add to the result, and the adapters.
FeedForward = Callable[[Tensor, Tensor | None, Sequence[Adapted]], Tensor]


def read_config(folder: Path) -> Any:
    """Returns the model's settings, if this file can run it."""
    settings = read_settings(folder, "config.json")
    names = settings.get("architectures") or [settings.get("model_type")]
    if settings.get("model_type") not in FAMILY or "For" in names[0].removesuffix("ForCausalLM"):
        raise StartupError(
            f"the chat model's architecture is {names[0]}; Antiphon runs Llama (with SmolLM2), "
            "SmolLM3, Mistral, Qwen2, Qwen3 and Qwen3-MoE"
        )
    config = AutoConfig.from_pretrained(folder)
    rope = config.rope_parameters["rope_type"]
    if rope not in _ROPE_TYPES:
        raise StartupError(f"rope scaling {rope!r} is not offered; these are: {_ROPE_TYPES}")
    if config.hidden_act != "silu":
        raise StartupError(f"the activation {config.hidden_act!r} is not offered; silu is")
    if "quantization_config" in settings:
        raise StartupError("the chat model's weights are quantised already; use the original ones")
    return config


class Llama:
    suppressed: Tensor | None = None

    def __init__(self, config: Any, platform: Platform, shard: Shard = WHOLE) -> None:
        self.weights = weights = Weights(platform, shard, config.num_hidden_layers)
        self._width = width = config.hidden_size
        size = getattr(config, "head_dim", None) or width // config.num_attention_heads
        self.vocab_size: int = config.vocab_size
        kv_heads = config.num_key_value_heads // shard.size
        own = shard.layers(config.num_hidden_layers)
        self.cache_shape = CacheShape(len(own), kv_heads, size)
        self.layers = [_LlamaLayer(config, weights, index, size, self.mlp) for index in own]
        if shard.embeds:
            self._embed = Embedding(
                weights,
                "model.embed_tokens",
                None if config.tie_word_embeddings else "lm_head",
                config.vocab_size,
                width,
                weights.norm("model.norm", width, config.rms_norm_eps),
            )

        rope = config.rope_parameters
        frequencies = 1 / rope["rope_theta"] ** (torch.arange(0, size, 2).float() / size)
        self._rotary_scale = 1.0
        if rope["rope_type"] != "default":
            frequencies, self._rotary_scale = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
        self._frequencies = frequencies.to(platform.device)

    def forward(self, batch: Batch, cache: Cache, contexts: Cache) -> Tensor:
        angles = batch.positions[:, None] * self._frequencies
        rotary = torch.cat([angles.cos(), angles.sin()], dim=1) * self._rotary_scale
        shard, dtype = self.weights.shard, self.weights.platform.dtype
        if shard.embeds:
            x = self._embed(batch.tokens)
            for start, rows in batch.input_embeds:
                x[start : start + len(rows)] = rows
        else:
            x = batch.tokens.new_zeros((len(batch.tokens), self._width), dtype=dtype)
        x = shard.layer_input(x)
        layers = functools.partial(self._layers, x, batch, cache, rotary)
        return shard.pass_on(batch.through(layers, x, rotary))

    def _layers(self, x: Tensor, batch: Batch, cache: Cache, rotary: Tensor) -> Tensor:
        for layer, pages in zip(self.layers, cache, strict=True):
            x = layer(x, batch, pages, rotary)
        return x

    def logits(self, hidden: Tensor) -> Tensor:
        return self._embed.head(hidden)

    def mlp(self, config: Any, index: int, norm: Norm) -> FeedForward:
        name, bias = f"model.layers.{index}.mlp", getattr(config, "mlp_bias", False)
        width, inner = config.hidden_size, config.intermediate_size
        return Mlp(self.weights, name, width, inner, norm, bias=bias)


class Mlp:
    def __init__(
        self,
        weights: Weights,
        name: str,
        width: int,
        inner: int,
        norm: Norm | None,
        *,
        bias: bool = False,
    ) -> None:
        inner //= weights.shard.size
        parts = {f"{name}.gate_proj": inner, f"{name}.up_proj": inner}
        self._gate_up = Linear(weights, parts, width, bias=bias, before=norm)
        self._down = Linear(
            weights,
            {f"{name}.down_proj": width},
            inner,
            bias=bias and weights.shard.leads,
            before=Activation.SWIGLU,
        )

    def __call__(self, x: Tensor, residual: Tensor | None, adapters: Sequence[Adapted]) -> Tensor:
        return self._down(self._gate_up(x, None, adapters), residual, adapters)


class _LlamaLayer:
    def __init__(
        self,
        config: Any,
        weights: Weights,
        index: int,
        size: int,
        mlp: Callable[[Any, int, Norm], FeedForward],
    ) -> None:
        self._kernels = weights.platform.kernels
        self._shard = shard = weights.shard
        self._heads = config.num_attention_heads // shard.size
        self._kv_heads = config.num_key_value_heads // shard.size
        self._size = size
        kinds = getattr(config, "layer_types", None)
        all_slide = config.model_type in ("mistral", "qwen3_moe")
        slides = all_slide or (kinds and kinds[index] == "sliding_attention")
        self._window = (config.sliding_window or 0) if slides else 0
        # Despite its name, SmolLM3's list has a 1 for each layer that does use rope.
        self._rotates = config.model_type != "smollm3" or config.no_rope_layers[index]

        def norm(name: str, width: int) -> Norm:
            return weights.norm(f"model.layers.{index}.{name}", width, config.rms_norm_eps)

        width, attention = config.hidden_size, f"model.layers.{index}.self_attn"
        queries, keys = self._heads * size, self._kv_heads * size
        attention_bias = getattr(config, "attention_bias", False)
        self._qkv = Linear(
            weights,
            {
                f"{attention}.q_proj": queries,
                f"{attention}.k_proj": keys,
                f"{attention}.v_proj": keys,
            },
            width,
            bias=attention_bias or config.model_type == "qwen2",
            before=norm("input_layernorm", width),
        )
        self._head_norms = []
        if config.model_type.startswith("qwen3"):
            self._head_norms = [norm("self_attn.q_norm", size), norm("self_attn.k_norm", size)]
        self._out = Linear(
            weights, {f"{attention}.o_proj": width}, queries, bias=attention_bias and shard.leads
        )
        self._mlp = mlp(config, index, norm("post_attention_layernorm", width))

    def __call__(self, x: Tensor, batch: Batch, pages: Pages, rotary: Tensor) -> Tensor:
        kernels, adapters = self._kernels, batch.adapters
        qkv = self._qkv(x, None, adapters)
        if self._head_norms:
            groups = qkv.unflatten(1, (-1, self._size)).split(
                [self._heads, self._kv_heads, self._kv_heads], dim=1
            )
            for heads, norm in zip(groups[:2], self._head_norms, strict=True):
                heads.copy_(kernels.prepare(heads, norm))
        kernels.store(qkv, pages, batch.slots, rotary if self._rotates else None)
        spans = batch.spans._replace(window=self._window) if self._window else batch.spans
        attended, shard = kernels.attend(qkv, self._heads, pages, spans), self._shard
        x = shard.sum(self._out(attended, x if shard.leads else None, adapters))
        return shard.sum(self._mlp(x, x if shard.leads else None, adapters))
