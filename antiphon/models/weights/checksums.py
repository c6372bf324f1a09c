"""SHA-256 of weights as they compute, from a loaded model or from a trainer's tensors."""

import hashlib
import itertools
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from antiphon.errors import EngineError
from antiphon.kernels.quantization import PART, PackedWeight
from antiphon.models.device.platform import BITS
from antiphon.models.layers import Weights, bits_for, takes_long_spans, tied_heads
from antiphon.models.weights.experts import unfused
from antiphon.models.weights.shard import Shard, layer_of


def model_checksums(weights: Weights) -> dict[str, str]:
    """Returns a checksum for each tensor of the `state_dict`, from the memory that kernels read."""
    heads = {table: head for head, table in tied_heads(weights.layout).items()}
    digests = {}
    for weight in weights.all:
        value = weight.value.unpack() if isinstance(weight.value, PackedWeight) else weight.value
        parts = value.split([shape[0] for shape in weight.parts.values()])
        for name, part in zip(weight.parts, parts, strict=True):
            digests[name] = _digest(part)
            if name in heads:
                digests[heads[name]] = digests[name]
    return {_key(weights.shard, name): digests[name] for name in sorted(digests)}


def weight_checksums(
    state_dict: Mapping[str, Tensor],
    *,
    dtype: str = "float32",
    quantization: str = "none",
    tensor_parallel_size: int = 1,
    pipeline_parallel_size: int = 1,
    data_parallel_size: int = 1,
) -> dict[str, str]:
    """Returns the checksums that a server with these weights and these settings reports."""
    if quantization not in ("none", *BITS):
        raise ValueError(f"quantization cannot be {quantization!r}; choose from none, int8, int4")
    heads = {head: state_dict[table] for head, table in tied_heads(state_dict).items()}
    ranks, stages = tensor_parallel_size, pipeline_parallel_size
    shards = [Shard(rank, ranks, stage, stages) for stage in range(stages) for rank in range(ranks)]
    layers = len(set(map(layer_of, state_dict)) - {None})
    digests = {}
    for shard, (name, tensor) in itertools.product(shards, (unfused(state_dict) | heads).items()):
        if not shard.holds(name, layers):
            continue
        value = shard.cut(name, tensor.detach().cpu())
        if quantization in BITS and _is_packed(name, value):
            bits = bits_for(name, BITS[quantization], layers)
            long_spans = takes_long_spans(name, bits)
            value = PackedWeight.pack(value.flatten(1), bits, long_spans=long_spans).unpack()
        else:
            value = value.to(getattr(torch, str(dtype).removeprefix("torch.")))
        digests[_key(shard, name)] = _digest(value)
    return merged(of_replica(rank, digests) for rank in range(data_parallel_size))


def of_replica(rank: int, checksums: Mapping[str, str]) -> dict[str, str]:
    """Returns an engine's checksums under a replica's rank, as each engine calls itself 0."""
    return {f"dp{rank}:{key.partition(':')[2]}": digest for key, digest in checksums.items()}


def merged(ranks: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Merges ranks' checksums. A repeated key is an error, as it would hide a rank's weights."""
    checksums: dict[str, str] = {}
    for rank in ranks:
        if repeated := checksums.keys() & rank.keys():
            raise EngineError(f"Two ranks gave a checksum for {min(repeated)}.")
        checksums |= rank
    return dict(sorted(checksums.items()))


def mismatches(checksums: Mapping[str, str], baseline: Mapping[str, str]) -> list[str]:
    """Returns the keys whose checksums differ, or that only one side has."""
    return sorted(key for key in {*checksums, *baseline} if checksums.get(key) != baseline.get(key))


def _key(shard: Shard, name: str) -> str:
    return f"dp0:pp{shard.stage}:pcp0:tp{shard.rank}:{name}"  # as in vLLM


def _is_packed(name: str, value: Tensor) -> bool:
    stays = "embed_positions" in name or name.endswith(".mlp.gate.weight")
    return value.ndim > 1 and not stays and value[0].numel() % PART == 0


def _digest(value: Tensor) -> str:
    digest = hashlib.sha256()
    for piece in value.flatten().split(2**18):
        # Always a copy: memory that numpy has seen can never be released for sleep.
        digest.update(piece.to("cpu", torch.float32, copy=True).numpy().data)
    return digest.hexdigest()
