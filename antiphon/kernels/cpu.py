"""The C back end. Its functions release the GIL and use all cores."""

import contextlib
import ctypes
import functools
import importlib.util
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from antiphon.kernels.calls import Tape, pack
from antiphon.kernels.operands import (
    Activation,
    DistanceKeys,
    GreedyPaths,
    Modulation,
    Norm,
    Pages,
    RelativeBias,
    SharedKeys,
    Spans,
    Strided,
    input_factor,
)
from antiphon.kernels.quantization import PART, PackedWeight
from antiphon.kernels.reference import Kernels

logger = logging.getLogger(__name__)

# The fastest comes first.
INSTRUCTION_SETS = ("amx", "avx512", "avx512bw", "avxvnni", "avx2", "i8mm", "neon", "portable")

CONV_CHANNELS = 128  # `conv1d` takes a multiple of these, and weights in groups of as many

_NORM = 6  # follows the activations, as in prepare.h
_CAUSAL, _INT16 = 1, 2  # as in attention.h
_MAX_LANES = 16  # floats
_HEAD_SIZES = range(_MAX_LANES, 257, _MAX_LANES)
_CACHE_TYPES = (torch.float32, torch.bfloat16)


def supported() -> list[str]:
    """Lists the instruction sets that this processor runs, as the portable build detects them."""
    portable = _library("portable")
    names = []
    for name in INSTRUCTION_SETS:
        if (runs := getattr(portable, f"runs_{name}", None)) is not None:
            runs.restype = ctypes.c_bool
            if runs():
                names.append(name)
    return names


def available() -> list[str]:
    """Lists the instruction sets that this processor runs and whose kernels were built."""
    return [name for name in supported() if _library(name)]


class CpuKernels(Kernels):
    """Takes contiguous float32 activations. Shapes that it has no code for go to the reference."""

    def __init__(self, instruction_set: str) -> None:
        self.name = instruction_set
        library = _library(instruction_set)
        assert library is not None
        self._c = library
        self._tape: Tape | None = None  # while one is recorded
        library.run.argtypes, library.run.restype = [ctypes.c_char_p, ctypes.c_int64], ctypes.c_bool
        library.use_openmp.argtypes = [ctypes.c_void_p] * 3
        names = "GOMP_parallel", "omp_get_max_threads", "omp_get_thread_num"
        openmp = [_torch_function(name) for name in names]
        library.use_openmp(*openmp if all(openmp) else [None] * 3)

    @contextlib.contextmanager
    def own_thread_pool(self) -> Iterator[None]:
        """Limits torch to the calling thread meanwhile. threads.c says why."""
        threads = torch.get_num_threads()
        self._c.use_own_threads(threads)
        set_torch_threads(1)
        try:
            yield
        finally:
            set_torch_threads(threads)
            self._c.use_own_threads(0)

    def record(self, steps: Iterator[Tensor], inputs: Sequence[Tensor]) -> Tape | None:
        self._tape = tape = Tape(self._run)
        try:
            return tape if tape.record(steps, inputs) else None
        finally:
            self._tape = None

    def prepare(self, x: Tensor, how: Norm | Activation | None) -> Tensor:
        width = x.shape[-1] // input_factor(how)
        if how is None or x.ndim != 2 or width % PART:
            return super().prepare(x, how)
        x, out = x if x.is_contiguous() else x.contiguous(), self._result(len(x), width)
        self._call("prepare", x.data_ptr(), out.data_ptr(), len(x), width, *_preparation(how))
        return out

    def glu(self, x: Tensor, out: Tensor) -> None:
        if (width := out.shape[1]) % PART:
            super().glu(x, out)
        else:
            how = _preparation(Activation.GLU)
            self._call("prepare", x.data_ptr(), out.data_ptr(), len(x), width, *how)

    def embed(self, table: Tensor | PackedWeight, tokens: Tensor) -> Tensor:
        if isinstance(table, Tensor) or table.bits != 8 or tokens.dtype is not torch.int32:
            return super().embed(table, tokens)
        if not all(0 <= token < table.outputs for token in tokens.tolist()):
            raise IndexError("a token is not in the vocabulary")
        out = self._result(len(tokens), table.inputs)
        self._call(
            "embed",
            *(tokens.data_ptr(), out.data_ptr(), len(tokens), table.inputs, table.group),
            *(table.values.data_ptr(), table.scales.data_ptr()),
        )
        return out

    def linear(
        self,
        x: Tensor,
        weight: Tensor | PackedWeight,
        bias: Tensor | None = None,
        before: Norm | Activation | None = None,
        residual: Tensor | None = None,
        gain: float = 1.0,
    ) -> Tensor:
        if not isinstance(weight, PackedWeight):
            return super().linear(x, weight, bias, before, residual, gain)
        x, rows = x if x.is_contiguous() else x.contiguous(), len(x)
        out = self._result(rows, weight.outputs)
        arguments = _linear_arguments(weight, bias, before, residual, gain)
        self._call("linear", x.data_ptr(), out.data_ptr(), rows, *arguments)
        return out

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor, taps: Tensor) -> Tensor:
        if (width := x.shape[1]) % _MAX_LANES:
            return super().convolve(x, weight, bias, taps)
        x, out = x if x.is_contiguous() else x.contiguous(), self._result(len(taps), width)
        self._call(
            "convolve",
            *(x.data_ptr(), out.data_ptr(), *taps.shape, width),
            *(weight.data_ptr(), bias.data_ptr(), taps.data_ptr()),
        )
        return out

    def downsample(self, x: Tensor, last: Strided, first: Strided | None = None) -> Tensor:
        if (channels := len(last.bias)) % _MAX_LANES:
            return super().downsample(x, last, first)
        x, times, bins = x.contiguous(), len(last.taps), x.shape[1]
        out = x.new_empty((times, -(-bins // (4 if first else 2)), channels))
        self._call(
            "downsample",
            *(x.data_ptr(), out.data_ptr(), times, bins, channels),
            *map(_address, (*(first or [None] * 3), *last)),
        )
        return out

    def conv1d(
        self,
        x: Tensor,
        weight: Tensor | PackedWeight,
        bias: Tensor | None,
        dilation: int,
        before: Modulation,
        residual: Tensor | None = None,
    ) -> Tensor:
        rows, channels = x.shape
        if isinstance(weight, Tensor) or (weight.bits, weight.group) != (8, CONV_CHANNELS):
            return super().conv1d(x, weight, bias, dilation, before, residual)
        x, out = x.contiguous(), x.new_empty((rows, weight.outputs))
        self._call(
            "conv1d",
            *(x.data_ptr(), out.data_ptr(), rows, channels, weight.outputs),
            *(weight.inputs // channels, dilation),
            *(weight.values.data_ptr(), weight.scales.data_ptr(), _address(bias)),
            *map(_address, (residual, before.scale, before.shift, before.frequency)),
            before.slope,
        )
        return out

    def store(self, qkv: Tensor, pages: Pages, slots: Tensor, rotary: Tensor | None = None) -> None:
        if (cache := _cache_arguments(pages)) is None:
            super().store(qkv, pages, slots, rotary)
        else:
            self._call(
                "store", qkv.data_ptr(), *qkv.shape, _address(rotary), slots.data_ptr(), *cache
            )

    def attend(
        self,
        qkv: Tensor,
        heads: int,
        pages: Pages,
        spans: Spans,
        shared: SharedKeys | None = None,
        relative: RelativeBias | None = None,
    ) -> Tensor:
        if (cache := _cache_arguments(pages)) is None:
            return super().attend(qkv, heads, pages, spans, shared, relative)
        extra, scores = (0, 0, 0, 0.0), (0, 0, 0, 0, 0)
        if shared is not None:
            keys, values = shared.pages
            extra = keys.data_ptr(), values.data_ptr(), shared.lengths.data_ptr(), shared.bias
        if relative is not None:
            scores = relative.scores.data_ptr(), relative.scores.shape[2], relative.own, 0, 0
        mode = _CAUSAL if spans.causal else _INT16 * (spans.allow_int16 and relative is None)
        return self._attend(qkv, heads, cache, spans, mode, *extra, *scores)

    def attend_by_distance(
        self, qkv: Tensor, pages: Pages, spans: Spans, distances: DistanceKeys, max_keys: int
    ) -> Tensor:
        if not spans.allow_int16 or (cache := _cache_arguments(pages)) is None:
            return super().attend_by_distance(qkv, pages, spans, distances, max_keys)
        keys, bias = distances
        heads, _, count = keys.shape
        assert keys.dtype is pages.keys.dtype and max_keys <= count // 2
        scores = 0, count, count // 2, keys.data_ptr(), bias.data_ptr()
        return self._attend(qkv, heads, cache, spans, _INT16, 0, 0, 0, 0.0, *scores)

    def sample(self, logits: Tensor, draws: Tensor) -> Tensor:
        tokens = torch.empty(len(logits), dtype=torch.int32)
        self._call("sample", logits.data_ptr(), *logits.shape, draws.data_ptr(), tokens.data_ptr())
        return tokens

    def score(self, logits: Tensor, tokens: Tensor) -> Tensor:
        out = logits.new_empty((len(logits), 3))
        self._call("score", logits.data_ptr(), *logits.shape, 0, tokens.data_ptr(), out.data_ptr())
        return out

    def greedy_search(
        self,
        paths: GreedyPaths,
        steps: int,
        embedding: Tensor,
        linears: Sequence[tuple[PackedWeight, Tensor | None, Norm | Activation | None]],
        blank: int,
        max_symbols: int,
        durations: Tensor,
    ) -> Tensor:
        """Does a transducer's `Head.greedy_search`. transducer.c gives the order of `linears`."""
        calls = b"".join(pack("linear", (0, 0, 0, *_linear_arguments(*each))) for each in linears)
        packed, count = torch.frombuffer(bytearray(calls), dtype=torch.int64), len(paths.cursors)
        out = torch.empty(steps, count, 3, dtype=torch.float32)
        self._call(
            "greedy_search",
            *(*map(_address, paths), out.data_ptr(), count, steps),
            *(embedding.data_ptr(), packed.data_ptr(), len(linears) // 2 - 1, embedding.shape[1]),
            *(paths.penalties.shape[1], blank, max_symbols, durations.data_ptr(), len(durations)),
        )
        return out

    def _attend(
        self, qkv: Tensor, heads: int, cache: Sequence[int], spans: Spans, mode: int, *rest: float
    ) -> Tensor:
        tokens, width = qkv.shape
        out = self._result(tokens, heads * cache[3])
        self._call(
            "attend",
            *(qkv.data_ptr(), out.data_ptr(), width, heads, *cache, len(spans.rows)),
            *(spans.starts.data_ptr(), spans.lengths.data_ptr(), spans.rows.data_ptr()),
            *(spans.blocks.data_ptr(), spans.blocks.stride(0), mode, spans.window, *rest),
        )
        return out

    def _result(self, tokens: int, width: int) -> Tensor:
        if self._tape:
            return self._tape.allocate(tokens, width)
        return torch.empty(tokens, width, dtype=torch.float32)

    def _call(self, kernel: str, *arguments: float) -> None:
        self._run(call := pack(kernel, arguments), 1)
        if self._tape:
            self._tape.calls.append(call)

    def _run(self, calls: bytes, count: int) -> None:
        if not self._c.run(calls, count):
            raise MemoryError


@functools.lru_cache(16)
def warn_once(message: str) -> None:
    """Logs a warning about slow kernels once, though each model's loading gives it."""
    logger.warning(message)


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _linear_arguments(
    weight: PackedWeight,
    bias: Tensor | None,
    before: Norm | Activation | None,
    residual: Tensor | None = None,
    gain: float = 1.0,
) -> tuple[float, ...]:
    """Returns the arguments of `linear` that follow its input, its output and their rows."""
    return (
        *(weight.inputs, weight.outputs, weight.values.data_ptr(), weight.scales.data_ptr()),
        *(weight.group, weight.span, weight.bits),
        *(_address(bias), _address(residual), gain, *_preparation(before)),
    )


def _preparation(how: Norm | Activation | None) -> tuple[int, int, int, float]:
    if isinstance(how, Norm):
        return _NORM, how.weight.data_ptr(), _address(how.bias), how.epsilon
    return how or 0, 0, 0, 0.0


def _cache_arguments(pages: Pages) -> tuple[int, int, int, int, int, bool] | None:
    """Returns the arguments that describe a cache, or None if the C code cannot read it."""
    keys, values = pages
    _, heads, size, block_size = keys.shape
    if size not in _HEAD_SIZES or keys.dtype not in _CACHE_TYPES:
        warn_once(
            f"The C kernels have no attention for heads of {size} features cached as {keys.dtype}, "
            "so the much slower torch reference computes it."
        )
        return None
    return keys.data_ptr(), values.data_ptr(), heads, size, block_size, keys.itemsize == 2


def _library(instruction_set: str) -> ctypes.CDLL | None:
    spec = importlib.util.find_spec(f"antiphon.kernels._{instruction_set}")
    return ctypes.CDLL(spec.origin) if spec else None


def set_torch_threads(count: int) -> None:
    """Sets them for this thread alone. `torch.set_num_threads` is slow, and reaches others."""
    for name in ("omp_set_num_threads", "MKL_Set_Num_Threads_Local"):
        if function := _torch_function(name):
            function(count)


@functools.cache
def _torch_function(name: str) -> Callable[..., object] | None:
    """Finds a C function in the libraries that torch has linked, such as its OpenMP."""
    for path in Path(torch.__file__).with_name("lib").glob("libtorch_cpu.*"):
        return getattr(ctypes.PyDLL(str(path)), name, None)
    return None
