"""Runs the GPU path with full-width models on meta tensors, which have a device but no data."""

from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from antiphon.engine import loading
from antiphon.kernels.triton.backend import TritonKernels
from antiphon.models.device.platform import Platform
from tests.gpu import dummies

META = torch.device("meta")
LLAMA = dummies.LLAMA_8B | {"num_hidden_layers": 1}
WHISPER = dummies.WHISPER_TURBO | {"encoder_layers": 1, "decoder_layers": 1}
PARAKEET = dummies.parakeet(num_hidden_layers=1)

_READS = {"cpu", "tolist", "item", "numpy", "__int__", "__float__", "__bool__", "__index__"}


class Unlaunched(TritonKernels):
    def __init__(self):
        super().__init__(processors=132)

    def launch(self, kernel, grid, *operands, **constants):
        assert all(x.is_meta for x in operands if torch.is_tensor(x)), f"{kernel} reads the host"


class Crossings(TorchFunctionMode):
    """Counts copies to and from the device, and fails any other operation that mixes the two."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()
        self.numbers_out = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name in _READS and args[0].is_meta:
            self.counts["out"] += 1
            self.numbers_out += args[0].numel()
            return function(torch.ones(args[0].shape, dtype=args[0].dtype))
        places = {x.device for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)}
        assert len(places) < 2 or name == "copy_", f"{name} mixes devices"
        result = function(*args, **kwargs)
        listed = name in ("__getitem__", "__setitem__") and isinstance(args[1], list)
        made = name in ("tensor", "new_tensor") or (name == "to" and META not in places)
        if len(places) > 1 or (listed and META in places) or (made and result.is_meta):
            self.counts["in"] += 1
        return result


def engine(monkeypatch, folder, config, kernels):
    platform = Platform(kernels, META, torch.bfloat16, torch.bfloat16, bits=0)
    monkeypatch.setattr(loading, "platform_for", lambda _, **__: platform)
    monkeypatch.setattr(
        loading, "random_source", lambda _: lambda _, s: torch.empty(s, device=META)
    )
    return dummies.engine_for(folder, config)


def plain_commands(config):
    """Ragged prompts, drafts, draws, bans, probes and logprobs."""
    if config is PARAKEET:
        return dummies.hearings(9)
    if config is WHISPER:
        first = dummies.speech("a", dummies.noise(1), max_tokens=9, draft=range(1, 30))
        return first + dummies.speech("b", dummies.noise(30), max_tokens=4)
    return [
        dummies.chat("a", list(range(600)), max_tokens=3, temperature=0.7, top_p=0.9),
        dummies.chat("b", [5], max_tokens=9, draft=[1, 2], min_tokens=9, stop_tokens={2}),
    ]
