"""SHA-256 of weights as they compute, from a loaded model or from a trainer's tensors."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor

from antiphon.kernels.operands import GROUP, Int8Weight
from antiphon.models.layers import Weights, tied_heads

_RANK = "dp0:pp0:pcp0:tp0:"  # as in vLLM's keys


def model_checksums(weights: Weights) -> dict[str, str]:
    """One for each tensor of the model's `state_dict`, taken from the memory that kernels read."""
    heads = {table: head for head, table in tied_heads(weights.layout).items()}
    digests = {}
    for weight in weights.all:
        value = weight.value.unpack() if isinstance(weight.value, Int8Weight) else weight.value
        parts = value.split([shape[0] for shape in weight.parts.values()])
        for name, part in zip(weight.parts, parts, strict=True):
            digests[name] = _digest(part)
            if name in heads:  # the head comes first, then its table if that is a copy
                digests.setdefault(heads[name], digests[name])
    return {_RANK + name: digests[name] for name in sorted(digests)}


def weight_checksums(
    state_dict: Mapping[str, Tensor], *, dtype: str = "float32", quantization: str = "none"
) -> dict[str, str]:
    """The checksums that a server with these weights and these two settings reports."""
    if quantization not in ("none", "int8"):
        raise ValueError(f"quantization cannot be {quantization!r}; choose from none, int8")
    heads = {head: state_dict[table] for head, table in tied_heads(state_dict).items()}
    digests = {}
    for name, tensor in sorted({**state_dict, **heads}.items()):
        value = tensor.detach().cpu()
        if quantization == "int8" and name.endswith("embed_tokens.weight"):
            value = value.bfloat16()
        elif quantization == "int8" and _is_packed(name, value):
            value = Int8Weight.pack(value.flatten(1)).unpack()
        else:
            value = value.to(getattr(torch, str(dtype).removeprefix("torch.")))
        digests[_RANK + name] = _digest(value)
    return digests


def mismatches(checksums: Mapping[str, str], baseline: Mapping[str, str]) -> list[str]:
    """The keys whose checksums differ, or that only one side has."""
    return sorted(key for key in {*checksums, *baseline} if checksums.get(key) != baseline.get(key))


def _is_packed(name: str, value: Tensor) -> bool:
    return value.ndim > 1 and "embed_positions" not in name and value[0].numel() % GROUP == 0


def _digest(value: Tensor) -> str:
    digest = hashlib.sha256()
    for piece in value.flatten().split(2**18):
        # Always a copy: memory that numpy has seen can never be released for sleep.
        digest.update(piece.to("cpu", torch.float32, copy=True).numpy().data)
    return digest.hexdigest()
