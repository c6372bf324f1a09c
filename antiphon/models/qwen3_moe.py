"""Qwen3-MoE: a Qwen3 whose layers send each token to a few of many small MLPs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from antiphon.kernels.operands import Norm
from antiphon.models.decoder import Batch, Cache
from antiphon.models.device.platform import Platform
from antiphon.models.layers import Adapted, Weights
from antiphon.models.llama import FeedForward, Llama, Mlp
from antiphon.models.weights.shard import WHOLE, Shard


class Qwen3Moe(Llama):
    """Its tokens decide which kernels run, so no step can be replayed from a graph or a tape."""

    def __init__(self, config: Any, platform: Platform, shard: Shard = WHOLE) -> None:
        super().__init__(config, dataclasses.replace(platform, graphs=False), shard)

    def forward(self, batch: Batch, cache: Cache, contexts: Cache) -> Tensor:
        return super().forward(batch._replace(taped_layers=None), cache, contexts)

    def mlp(self, config: Any, index: int, norm: Norm) -> FeedForward:
        is_dense = index in config.mlp_only_layers or (index + 1) % config.decoder_sparse_step
        if is_dense or not config.num_experts:
            return super().mlp(config, index, norm)
        return _SparseMoe(config, self.weights, f"model.layers.{index}.mlp", norm)


class _SparseMoe:
    """A mixture of experts. Every rank has a share of every expert, and the whole router."""

    def __init__(self, config: Any, weights: Weights, name: str, norm: Norm) -> None:
        self._kernels, self._norm = weights.platform.kernels, norm
        self._chosen, self._renormalises = config.num_experts_per_tok, config.norm_topk_prob
        count, width, inner = config.num_experts, config.hidden_size, config.moe_intermediate_size
        # It is never quantised, since a small error would choose other experts.
        self._router = weights.tensor(f"{name}.gate.weight", count, width)
        self._experts = [
            Mlp(weights, f"{name}.experts.{n}", width, inner, None) for n in range(count)
        ]

    def __call__(self, x: Tensor, residual: Tensor | None, _: Sequence[Adapted]) -> Tensor:
        x = self._kernels.prepare(x, self._norm)
        probs = functional.linear(x, self._router).softmax(-1, torch.float32)
        shares, chosen = probs.topk(self._chosen)
        if self._renormalises:
            shares /= shares.sum(-1, keepdim=True)
        mixed = torch.zeros_like(x)
        for expert in chosen.unique().tolist():
            tokens, places = torch.where(chosen == expert)
            output = self._experts[expert](x[tokens], None, ())
            mixed.index_add_(0, tokens, output * shares[tokens, places, None].to(x.dtype))
        return mixed if residual is None else mixed.add_(residual)
