"""Calls of the C kernels as bytes, and tapes that repeat many of them at once."""

import itertools
import struct
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

WORDS = 28  # of a `Call` in run.h

# Each kernel's arguments: pointers, integers, floats, and the numbers of tokens and of sequences.
SIGNATURES = {
    "embed": "pptii pp",
    "linear": "pptii ppiii ppf ippf",
    "convolve": "pptii ppp",
    "conv1d": "ppiiiii pp pp pppf",
    "store": "ptipp ppiiii",
    "attend": "ppii ppiiii sppppiii pppf pii pp",
    "prepare": "ppti ippf",
    "downsample": "ppiii ppp ppp",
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
    """The calls of a pass, to be made again for other inputs, with any number of tokens.

    Between two small kernels Python takes about as long as they do, and must win the GIL back.
    Every address that is not an input's must stay as it was. A pass has steps, between which other
    passes may run, so each has its own memory for the kernels' results.
    """

    def __init__(self, run: Run) -> None:
        self.calls: list[bytes] = []  # as they are recorded
        self._run, self._watch = run, _TorchWatch()
        self._buffers: list[Tensor] = []
        self._free = defaultdict[int, list[Tensor]](list)  # by width

    def allocate(self, tokens: int, width: int) -> Tensor:
        """Allocates a result while recording. Its memory is reused once Python drops it."""
        computed = self._watch.computed
        if not (free := self._free[width]):
            self._buffers.append(torch.empty(tokens, width, dtype=torch.float32))
            free.append(self._buffers[-1])
        result, self._watch.computed = free[-1][:tokens], computed
        weakref.finalize(result, free.append, free.pop())
        return result

    def record(self, steps: Iterator[Tensor], inputs: Sequence[Tensor]) -> bool:
        """Returns whether the kernels did all of the steps, so that they can be repeated."""
        with self._watch:
            ends = [(len(self.calls), result.data_ptr()) for result in steps]
        if self._watch.computed:
            return False
        buffers = [buffer.data_ptr() for buffer in self._buffers]
        self._widths = [buffer.shape[1] for buffer in self._buffers]
        self._ends = [(WORDS * calls, buffers.index(result)) for calls, result in ends]
        self._words = np.frombuffer(bytearray().join(self.calls), np.int64)
        # What changes between passes, by its index among the values that `replay` gathers.
        counts = {"t": 0, "s": 1}
        moving = itertools.chain(buffers, map(Tensor.data_ptr, inputs))
        addresses = {address: index for index, address in enumerate(moving, len(counts))}
        holes = []
        for start in range(0, len(self._words), WORDS):
            for place, code in enumerate(CODES[self._words[start]], start + 1):
                if code in counts:
                    holes.append((place, counts[code]))
                elif code == "p" and self._words[place] in addresses:
                    holes.append((place, addresses[self._words[place]]))
        self._places, self._sources = np.array(holes).T
        self._buffers, self._free = [], defaultdict(list)
        return True

    def replay(self, tokens: int, sequences: int, inputs: Sequence[Tensor]) -> Iterator[Tensor]:
        """Yields each step's result, which a later step may overwrite."""
        buffers = [torch.empty(tokens, width, dtype=torch.float32) for width in self._widths]
        values = np.array([tokens, sequences, *map(Tensor.data_ptr, (*buffers, *inputs))])
        words, start = self._words.copy(), 0
        words[self._places] = values[self._sources]
        for end, result in self._ends:
            self._run(words[start:end].tobytes(), (end - start) // WORDS)
            start = end
            yield buffers[result]


class _TorchWatch(TorchFunctionMode):
    """Notes whether torch computed anything, which a tape could not repeat."""

    computed = False

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        self.computed |= func.__name__ not in _METADATA_FUNCTIONS
        return func(*args, **kwargs or {})
