"""The C back end. Its functions release the GIL and run on torch's OpenMP threads."""

import ctypes
import functools
import importlib.util
import logging
from pathlib import Path

import torch
from torch import Tensor

from antiphon.kernels.operands import Activation, Int8Weight, Norm, Pages, Relative, Shared, Spans
from antiphon.kernels.reference import Kernels

logger = logging.getLogger(__name__)

INSTRUCTION_SETS = ("avx512", "avx2", "neon", "portable")  # fastest first

_NORM = 5  # follows the activations, as in prepare.h
_WIDEST_VECTOR = 16  # floats
_HEAD_SIZES = range(_WIDEST_VECTOR, 257, _WIDEST_VECTOR)
_CACHE_TYPES = (torch.float32, torch.bfloat16)

# Each function's arguments, as pointers, integers and floats.
_TYPES = {"p": ctypes.c_void_p, "i": ctypes.c_int64, "f": ctypes.c_float}
_SIGNATURES = {
    "linear": "ppiii pppp ippf",
    "convolve": "ppiii ppp",
    "store": "piipp ppiiii",
    "attend": "ppii ppiiii ippppiii pppf pii",
    "sample": "piipp",
    "score": "piipp",
    "use_openmp": "ppp",
}


def supported() -> list[str]:
    """The instruction sets that this processor runs. It takes the portable build to tell."""
    portable = _library("portable")
    names = []
    for name in INSTRUCTION_SETS:
        if (runs := getattr(portable, f"runs_{name}", None)) is not None:
            runs.restype = ctypes.c_bool
            if runs():
                names.append(name)
    return names


def available() -> list[str]:
    """Those of them that were built."""
    return [name for name in supported() if _library(name)]


class CpuKernels(Kernels):
    """Takes contiguous float32 activations. Shapes that it has no code for go to the reference."""

    def __init__(self, instruction_set: str) -> None:
        self.name = instruction_set
        library = _library(instruction_set)
        assert library is not None
        self._c = library
        for name, signature in _SIGNATURES.items():
            function = getattr(library, name)
            function.argtypes = [_TYPES[code] for code in signature.replace(" ", "")]
            function.restype = ctypes.c_bool
        if not (openmp := _torch_openmp()):
            announce("This build of torch has no OpenMP, so the C kernels run on one core.")
        library.use_openmp(*openmp or [None] * 3)

    def linear(
        self,
        x: Tensor,
        weight: Tensor | Int8Weight,
        bias: Tensor | None = None,
        before: Norm | Activation | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        if not isinstance(weight, Int8Weight):
            return super().linear(x, weight, bias, before, residual)
        how: tuple[int, int | None, int | None, float] = (0, None, None, 0.0)
        if isinstance(before, Norm):
            how = _NORM, before.weight.data_ptr(), _address(before.bias), before.epsilon
        elif before is not None:
            how = before.value, None, None, 0.0
        x = x.contiguous()
        rows = x.shape[0]
        out = x.new_empty((rows, weight.outputs))
        if not self._c.linear(
            *(x.data_ptr(), out.data_ptr(), rows, weight.inputs, weight.outputs),
            *(weight.values.data_ptr(), weight.scales.data_ptr(), _address(bias)),
            _address(residual),
            *how,
        ):
            raise MemoryError
        return out

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor, taps: Tensor) -> Tensor:
        if (width := x.shape[1]) % _WIDEST_VECTOR:
            return super().convolve(x, weight, bias, taps)
        x, out = x.contiguous(), x.new_empty((len(taps), width))
        self._c.convolve(
            *(x.data_ptr(), out.data_ptr(), *taps.shape, width),
            *(weight.data_ptr(), bias.data_ptr(), taps.data_ptr()),
        )
        return out

    def store(self, qkv: Tensor, pages: Pages, slots: Tensor, rotary: Tensor | None = None) -> None:
        if (cache := _cache(pages)) is None:
            super().store(qkv, pages, slots, rotary)
        else:
            self._c.store(qkv.data_ptr(), *qkv.shape, _address(rotary), slots.data_ptr(), *cache)

    def attend(
        self,
        qkv: Tensor,
        heads: int,
        pages: Pages,
        spans: Spans,
        shared: Shared | None = None,
        relative: Relative | None = None,
    ) -> Tensor:
        if (cache := _cache(pages)) is None:
            return super().attend(qkv, heads, pages, spans, shared, relative)
        tokens, width = qkv.shape
        out = qkv.new_empty((tokens, heads * cache[3]))
        extra: tuple[int | None, int | None, int | None, float] = (None, None, None, 0.0)
        if shared is not None:
            keys, values = shared.pages
            extra = keys.data_ptr(), values.data_ptr(), shared.lengths.data_ptr(), shared.bias
        distances: tuple[int | None, int, int] = (None, 0, 0)
        if relative is not None:
            distances = relative.scores.data_ptr(), relative.scores.shape[2], relative.own
        self._c.attend(
            *(qkv.data_ptr(), out.data_ptr(), width, heads, *cache, spans.rows.shape[0]),
            *(spans.starts.data_ptr(), spans.lengths.data_ptr(), spans.rows.data_ptr()),
            *(spans.blocks.data_ptr(), spans.blocks.stride(0), spans.causal, spans.window),
            *extra,
            *distances,
        )
        return out

    def sample(self, logits: Tensor, draws: Tensor) -> Tensor:
        rows, width = logits.shape
        tokens = torch.empty(rows, dtype=torch.int32)
        if not self._c.sample(logits.data_ptr(), rows, width, draws.data_ptr(), tokens.data_ptr()):
            raise MemoryError
        return tokens

    def score(self, logits: Tensor, tokens: Tensor) -> Tensor:
        rows, width = logits.shape
        out = logits.new_empty((rows, 3))
        self._c.score(logits.data_ptr(), rows, width, tokens.data_ptr(), out.data_ptr())
        return out


@functools.lru_cache(16)
def announce(slowness: str) -> None:
    """Log it once, though each model meets it."""
    logger.warning(slowness)


def _address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _cache(pages: Pages) -> tuple[int, int, int, int, int, bool] | None:
    """The arguments that describe a cache, if the C code can read it."""
    keys, values = pages
    _, heads, size, block_size = keys.shape
    if size not in _HEAD_SIZES or keys.dtype not in _CACHE_TYPES:
        announce(
            f"The C kernels have no attention for heads of {size} features cached as {keys.dtype}, "
            "so the much slower torch reference computes it."
        )
        return None
    return keys.data_ptr(), values.data_ptr(), heads, size, block_size, keys.itemsize == 2


def _library(instruction_set: str) -> ctypes.CDLL | None:
    spec = importlib.util.find_spec(f"antiphon.kernels._{instruction_set}")
    return ctypes.CDLL(spec.origin) if spec else None


def _torch_openmp() -> list[int | None]:
    """The addresses of the functions that team.c needs in torch's OpenMP, if it has them."""
    names = "GOMP_parallel", "omp_get_max_threads", "omp_get_thread_num"
    for path in Path(torch.__file__).with_name("lib").glob("libtorch_cpu.*"):
        library = ctypes.CDLL(str(path))
        if all(hasattr(library, name) for name in names):
            return [ctypes.cast(getattr(library, name), ctypes.c_void_p).value for name in names]
    return []
