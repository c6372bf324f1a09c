"""Calls of the C kernels as bytes, and tapes that repeat many of them at once."""

import struct
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

WORDS = 26  # of a `Call` in run.h

# Each kernel's arguments: pointers, integers, floats, and the numbers of tokens and of sequences.
SIGNATURES = {
    "embed": "pptii pp",
    "linear": "pptii ppii pp ippf",
    "convolve": "ppiii ppp",
    "conv1d": "ppiiiii pp pp pppf",
    "store": "ptipp ppiiii",
    "attend": "ppii ppiiii sppppiii pppf pii",
    "relative_bias": "ppi ppiii ii spp",
    "sample": "piipp",
    "score": "piippp",
    "greedy_search": "pppppii ppiiiii pi",
}
CODES = [signature.replace(" ", "") for signature in SIGNATURES.values()]
_PACKERS = {
    name: (index, struct.Struct(f"q{fields}{8 * (WORDS - 1 - len(fields))}x").pack)
    for index, (name, codes) in enumerate(zip(SIGNATURES, CODES, strict=True))
    for fields in ["".join("d" if code == "f" else "q" for code in codes)]
}
# torch's functions that compute nothing, and so do not spoil a tape.
_METADATA_FUNCTIONS = {"__get__", "__len__", "data_ptr", "stride", "is_contiguous"}

Run = Callable[[bytes, int], None]  # takes packed calls and their number


def pack(kernel: str, arguments: Sequence[float]) -> bytes:
    index, packer = _PACKERS[kernel]
    return packer(index, *arguments)


class Tape:
    """The calls of a pass, to be made again for other inputs of up to `MAX_TOKENS` tokens.

    Between two small kernels Python takes about as long as they do, and must win the GIL back.
    Every address that is not an input's must stay as it was. Each pass overwrites the last result.
    """

    MAX_TOKENS = 128

    def __init__(self, run: Run) -> None:
        self.calls: list[bytes] = []  # as they are recorded
        self._run, self._watch = run, _TorchWatch()
        self._buffers: list[Tensor] = []
        self._free = defaultdict[int, list[Tensor]](list)  # by width

    def allocate(self, tokens: int, width: int) -> Tensor:
        """Allocates a result while recording. Its memory is reused once Python drops it."""
        computed = self._watch.computed
        if not (free := self._free[width]):
            self._buffers.append(torch.empty(self.MAX_TOKENS, width, dtype=torch.float32))
            free.append(self._buffers[-1])
        result, self._watch.computed = free[-1][:tokens], computed
        weakref.finalize(result, free.append, free.pop())
        return result

    def record(self, work: Callable[[], Tensor], inputs: Sequence[Tensor]) -> bool:
        """Returns whether the kernels did all of `work`, so that it can be repeated."""
        with self._watch:
            result = work()
        if self._watch.computed:
            return False
        [self._result] = (each for each in self._buffers if each.data_ptr() == result.data_ptr())
        self._words = np.frombuffer(bytearray().join(self.calls), np.int64)
        # What changes between passes, by its index among the values that `replay` gathers.
        counts = {"t": 0, "s": 1}
        addresses = {tensor.data_ptr(): index for index, tensor in enumerate(inputs, len(counts))}
        holes = []
        for start in range(0, len(self._words), WORDS):
            for place, code in enumerate(CODES[self._words[start]], start + 1):
                if code in counts:
                    holes.append((place, counts[code]))
                elif code == "p" and self._words[place] in addresses:
                    holes.append((place, addresses[self._words[place]]))
        self._places, self._sources = np.array(holes).T
        return True

    def replay(self, tokens: int, sequences: int, inputs: Sequence[Tensor]) -> Tensor:
        values = np.array([tokens, sequences, *map(Tensor.data_ptr, inputs)])
        self._words[self._places] = values[self._sources]
        self._run(self._words.tobytes(), len(self.calls))
        return self._result[:tokens]


class _TorchWatch(TorchFunctionMode):
    """Notes whether torch computed anything, which a tape could not repeat."""

    computed = False

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        self.computed |= func.__name__ not in _METADATA_FUNCTIONS
        return func(*args, **kwargs or {})
