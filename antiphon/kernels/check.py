"""Compares a back end with the reference on small inputs, before a server relies on it."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from antiphon.kernels.operands import (
    Activation,
    Draw,
    Norm,
    Pages,
    RelativeBias,
    SharedKeys,
    Spans,
    input_factor,
)
from antiphon.kernels.quantization import PackedWeight
from antiphon.kernels.reference import Kernels

_TOLERANCE = 0.05  # far above rounding in bfloat16, far below a wrong index or mask
_BLOCK, _BLOCKS = 16, 40
_FEW_ROWS, _MANY_ROWS = 3, 41  # only many take AMX's tiles, or have int4 unpacked for them

Case = Callable[[Kernels], Any]


class MismatchError(Exception):
    """A fast path does not compute what the plain one does."""


def check(kernels: Kernels, device: torch.device, dtype: torch.dtype, cached: torch.dtype) -> None:
    """Raises `MismatchError`, or whatever compiling and running the kernels raises."""
    for name, case in _Cases(device, dtype, cached):
        compare(name, case(kernels), case(Kernels()))


def check_packed(kernels: Kernels) -> None:
    """Raises `MismatchError` if the quantised matmul is wrong. It takes some milliseconds.

    The inputs fill more than one slab, and the rows and the outputs end within a tile.
    """
    generator = torch.Generator().manual_seed(0)
    x, matrix = torch.randn(2, _MANY_ROWS, 640, generator=generator, dtype=torch.float32)
    for bits in (8, 4):
        weight = PackedWeight.pack(matrix / 32, bits, long_spans=bits == 4)
        expected = Kernels().linear(x, weight)
        for rows in (_FEW_ROWS, _MANY_ROWS):
            error = (kernels.linear(x[:rows], weight) - expected[:rows]).abs().max()
            if not error < _TOLERANCE:
                raise MismatchError(f"linear in int{bits} errs by {error:.3g} with {rows} rows")


def compare(name: str, actual: Any, expected: Any) -> None:
    exact = isinstance(expected, Tensor) and not expected.is_floating_point()
    tolerance = 0 if exact else _TOLERANCE
    try:
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance, equal_nan=True)
    except AssertionError as error:
        raise MismatchError(f"{name} is wrong: {' '.join(str(error).split())}") from None


class _Cases:
    def __init__(self, device: torch.device, dtype: torch.dtype, cached: torch.dtype) -> None:
        self._device, self._dtype, self._cached = device, dtype, cached
        self._generator = torch.Generator().manual_seed(0)

    def __iter__(self) -> Iterator[tuple[str, Case]]:
        weight, bias = self._random(2, 96)
        for how in (Norm(weight, None, 1e-5), Norm(weight, bias, 1e-5), *Activation):
            yield "linear", self._linear(how)
        for speech in (True, False):
            yield "store", self._store(speech)
            yield "attention for decoding", self._attend(speech, queries=1)
            yield "attention for prefill", self._attend(speech, queries=18)
        yield "attention by distance", self._attend_by_distance()
        x, factors, taps = self._random(4, 96), self._random(3, 96), self._ints(-1, 0, 1, 3, 2, -1)
        yield "convolve", lambda kernels: kernels.convolve(x, factors, bias, taps.view(2, 3))

        logits = 3 * self._random(3, 5000).float()
        rules = [Draw(0, 0, 1, 0, 0), Draw(0.8, 40, 0.9, 0, 0.6), Draw(1, 0, 1, 0.05, 0.3)]
        draws, tokens = logits.new_tensor(rules), self._ints(4999, 0, 7)
        yield "sample", lambda kernels: kernels.sample(logits, draws)
        yield "score", lambda kernels: kernels.score(logits, tokens)
        yield "scatter", self._scatter

    def _linear(self, how: Norm | Activation) -> Case:
        x, residual = self._random(3, 96 * input_factor(how)), self._random(3, 32)
        weight = self._random(32, 96) / 16
        return lambda kernels: kernels.linear(x, weight, None, how, residual)

    def _store(self, speech: bool) -> Case:
        size = 64 if speech else 128
        qkv, pages, slots = self._random(3, 6 * size), self._pages(size), self._ints(31, -1, 32)
        rotary = None if speech else self._random(3, size).float()

        def case(kernels: Kernels) -> Any:
            rotated, written = qkv.clone(), Pages(pages.keys.clone(), pages.values.clone())
            kernels.store(rotated, written, slots, rotary)
            return rotated, written

        return case

    def _attend(self, speech: bool, queries: int) -> Case:
        """Imitates Whisper's cross-attention, or a Llama's own. The last sequence is padding."""
        size, heads = (64, 1) if speech else (128, 4)
        q, pages = 2 * self._random(queries + 2, heads * size), self._pages(size)
        blocks = torch.randperm(_BLOCKS, generator=self._generator).int().to(self._device)
        spans = Spans(
            starts=self._ints(0, 1, queries + 1, queries + 2),
            lengths=self._ints(530, 19, 0),
            rows=self._ints(1, 0, 0),
            blocks=torch.stack([blocks, blocks.flip(0)]),
            max_query_len=queries,
            causal=not speech,
        )
        shared = SharedKeys(self._pages(size), self._ints(5, 70, 9), 1.6) if speech else None
        return lambda kernels: kernels.attend(q, heads, pages, spans, shared)

    def _attend_by_distance(self) -> Case:
        """Imitates a Conformer's attention over a stream with earlier keys and a whole clip."""
        q, pages = self._random(23, 128), self._pages(128)
        blocks = self._ints(3, 1, 4, 2, 0, 0).view(2, 3)
        spans = Spans(self._ints(0, 18, 23), self._ints(40, 5), self._ints(0, 1), blocks, 18)
        relative = RelativeBias(2 * self._random(1, 23, 57), 39)
        return lambda kernels: kernels.attend(q, 1, pages, spans, relative=relative)

    def _scatter(self, kernels: Kernels) -> Tensor:
        table = self._ints(0, 0, 0, 0)
        kernels.scatter(table, self._ints(3, 1), self._ints(7, 8))
        return table

    def _pages(self, size: int) -> Pages:
        keys, values = self._random(2, _BLOCKS, 1, _BLOCK, size).to(self._cached)
        return Pages(keys.view(_BLOCKS, 1, size, _BLOCK), values)

    def _random(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator).to(self._device, self._dtype)

    def _ints(self, *values: int) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self._device)
