"""PEFT's LoRA adapters, read from their folders and laid out as the model's projections are."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from antiphon.errors import RequestError
from antiphon.models.layers import Linear, LowRank, Weights
from antiphon.models.weights.experts import is_routed
from antiphon.models.weights.shard import axis_of, layer_of

CONFIG, TENSORS = "adapter_config.json", "adapter_model.safetensors"

_FACTOR = re.compile(r"(?:base_model\.model\.)?(model\.layers\..+)\.lora_([AB])\.weight")
# With any of these set, an adapter is more than a product of two matrices for each projection.
_UNSUPPORTED = (
    "alora_invocation_tokens",
    "arrow_config",
    "layer_replication",
    "lora_bias",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
    "use_dora",
    "use_qalora",
)
# These ways to start an adapter also change the model that it is trained on.
_REBASING = ("pissa", "olora", "corda", "loftq")


class LoadedAdapter(NamedTuple):
    digest: str  # of its files
    factors: Mapping[Linear, LowRank]  # in the host's memory


def read_adapter(folder: Path, weights: Weights, max_rank: int) -> LoadedAdapter:
    try:
        settings, data = (folder / CONFIG).read_bytes(), (folder / TENSORS).read_bytes()
    except OSError as error:
        missing = Path(error.filename).name
        raise RequestError(
            f"Cannot read the adapter's {missing}: {error.strerror}.", status=404
        ) from None
    try:
        config = dict(json.loads(settings))
        _check(config)
        pairs = _pairs(safetensors.torch.load(data), config, weights, max_rank)
    except (ValueError, TypeError, re.error, safetensors.SafetensorError) as error:
        raise RequestError(f"Cannot use the adapter {folder.name!r}: {error}.") from None
    factors = {
        linear: _stacked(linear, pairs, weights.platform.dtype)
        for linear in weights.linears
        if not pairs.keys().isdisjoint(linear.parts)
    }
    return LoadedAdapter(hashlib.sha256(settings + data).hexdigest(), factors)


def _check(config: Mapping[str, Any]) -> None:
    if (kind := config.get("peft_type", "LORA")) != "LORA":
        raise ValueError(f"it is of the type {kind}, not LORA")
    if option := next((name for name in _UNSUPPORTED if config.get(name)), None):
        raise ValueError(f"{option} is not supported")
    if str(start := config.get("init_lora_weights")).lower().startswith(_REBASING):
        raise ValueError(f"{start} changes the base model; have PEFT convert it to plain LoRA")


def _pairs(
    tensors: Mapping[str, Tensor], config: Mapping[str, Any], weights: Weights, max_rank: int
) -> dict[str, LowRank]:
    """Returns each adapted projection's factors, with its scale folded in."""
    found: dict[str, dict[str, Tensor]] = {}
    layout = weights.layout
    elsewhere = {*range(weights.layers)} - {*weights.shard.layers(weights.layers)}
    if not tensors:
        raise ValueError("it holds no tensors")
    for key, tensor in tensors.items():
        match = _FACTOR.fullmatch(key)
        if is_routed(key):
            raise ValueError(f"{key} adapts an expert or its router, which is not supported")
        if match and layer_of(match[1]) in elsewhere:  # that stage checks it
            continue
        if not match or len(layout.get(f"{match[1]}.weight", ())) != 2:
            raise ValueError(f"{key} is not a factor for a projection in this model's layers")
        if not tensor.float().isfinite().all():
            raise ValueError(f"{key} is not finite")
        found.setdefault(match[1], {})[match[2]] = tensor.float()

    pairs = {}
    for name, sides in found.items():
        outputs, inputs = layout[f"{name}.weight"]
        shapes = {side: list(tensor.shape) for side, tensor in sorted(sides.items())}
        rank = next(iter(shapes.get("A", ())), 0)
        if not rank or shapes != {"A": [rank, inputs], "B": [outputs, rank]}:
            raise ValueError(f"{name} is [{outputs}, {inputs}] here, but its factors are {shapes}")
        if rank > max_rank:
            raise ValueError(f"its rank is {rank}, and max_lora_rank is {max_rank}")
        scale = _alpha(name, config) / (math.sqrt(rank) if config.get("use_rslora") else rank)
        down, up, weight = sides["A"], sides["B"] * scale, f"{name}.weight"
        if axis_of(weight) == 0:
            pairs[name] = LowRank(down, weights.shard.cut(weight, up))
        else:
            pairs[name] = LowRank(weights.shard.cut(weight, down), up)
    return pairs


def _alpha(name: str, config: Mapping[str, Any]) -> float:
    patterns = dict(config.get("alpha_pattern") or {})
    own = (alpha for pattern, alpha in patterns.items() if re.match(rf"(.*\.)?({pattern})$", name))
    return float(next(own, config.get("lora_alpha", 8)))


def _stacked(linear: Linear, pairs: Mapping[str, LowRank], dtype: torch.dtype) -> LowRank:
    """Returns one pair of factors for a stacked projection. A part without any has rank 0."""
    down = torch.cat([pairs[name].down for name in linear.parts if name in pairs])
    ups = [pairs[n].up if n in pairs else torch.empty(rows, 0) for n, rows in linear.parts.items()]
    return LowRank(down.to(dtype), torch.block_diag(*ups).to(dtype))
