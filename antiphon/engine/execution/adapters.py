"""Keeps LoRA adapters on the host and on the device."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from antiphon.config.engine import EngineArgs
from antiphon.engine.messages import Adapter
from antiphon.errors import RequestError
from antiphon.models.layers import Adapted, Linear, LowRank, Weights
from antiphon.models.weights.lora import read_adapter

_Lru = OrderedDict[str, Mapping[Linear, LowRank]]  # by digest, the last one used last


class Adapters:
    """An LRU cache of adapters. A request says all that is needed to load an evicted one again."""

    def __init__(self, weights: Weights, args: EngineArgs) -> None:
        self._weights = weights
        self._args = args
        self._on_host: _Lru = OrderedDict()
        self._on_device: _Lru = OrderedDict()

    def load(self, folder: str) -> Adapter:
        digest, factors = read_adapter(Path(folder), self._weights, self._args.max_lora_rank)
        self._on_host[digest] = factors
        _touch(self._on_host, digest, self._args.max_cpu_loras or self._args.max_loras)
        return Adapter(folder, digest)

    def place(self, tokens: Mapping[Adapter, Sequence[int]]) -> list[Adapted]:
        device = self._weights.platform.device
        return [
            Adapted(a, self._factors(a), torch.tensor(tokens[a], device=device)) for a in tokens
        ]

    def _factors(self, adapter: Adapter) -> Mapping[Linear, LowRank]:
        digest, device = adapter.digest, self._weights.platform.device
        if digest in self._on_host:
            self._on_host.move_to_end(digest)
        if digest not in self._on_device:
            if digest not in self._on_host and self.load(adapter.folder) != adapter:
                raise RequestError(
                    "The adapter's files have changed since it was loaded; load it again.",
                    status=409,
                )
            self._on_device[digest] = {
                linear: LowRank(down.to(device), up.to(device))
                for linear, (down, up) in self._on_host[digest].items()
            }
        _touch(self._on_device, digest, self._args.max_loras)
        return self._on_device[digest]


def _touch(cache: _Lru, digest: str, limit: int) -> None:
    cache.move_to_end(digest)
    while len(cache) > limit:
        cache.popitem(last=False)
