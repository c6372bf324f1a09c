"""Converts experts' weights between a checkpoint and transformers' fused `state_dict`."""

import re
from collections.abc import Mapping

from torch import Tensor

from antiphon.models.files.checkpoint import Shape

_FUSED = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}


def is_routed(name: str) -> bool:
    """Returns whether this is of an expert or of their router."""
    return bool(re.search(r"\.mlp\.(experts|gate)\.", name))


def fused_layout(layout: Mapping[str, Shape]) -> dict[str, Shape]:
    fused: dict[str, Shape] = {}
    for name, shape in layout.items():
        if name.endswith(".experts.0.down_proj.weight"):
            mlp, (width, inner) = name.partition(".experts.")[0], shape
            count = layout[f"{mlp}.gate.weight"][0]
            fused[f"{mlp}.experts.gate_up_proj"] = count, 2 * inner, width
            fused[f"{mlp}.experts.down_proj"] = count, width, inner
    return fused


def unfused(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    split = {}
    for name, tensor in tensors.items():
        experts, _, kind = name.rpartition(".")
        if not (is_routed(name) and kind in _FUSED):
            split[name] = tensor
            continue
        for index, whole in enumerate(tensor):
            for part, value in zip(_FUSED[kind], whole.chunk(len(_FUSED[kind])), strict=True):
                split[f"{experts}.{index}.{part}.weight"] = value
    return split
