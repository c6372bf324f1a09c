"""Launches the Triton kernels. Grids depend on shapes alone, so CUDA graphs can replay them."""

from typing import Any

import torch
from torch import Tensor

from antiphon.kernels.operands import Activation, Norm, Pages, RelativeBias, SharedKeys, Spans
from antiphon.kernels.quantization import PackedWeight
from antiphon.kernels.reference import Kernels
from antiphon.kernels.triton import attention, pointwise, sampling

_FEW_LINES, _MANY_LINES = 16, 64  # in a tile of attention; a matmul takes no fewer than 16
_KEY_TILE_BYTES = 16 * 2**10  # the pipeline's buffers must fit in 99 KiB of shared memory
_MAX_SPLITS = 32
_MIN_SPLIT = 256  # keys
_NO_WINDOW = 2**30
_TOKEN_TILE, _FEATURE_TILE, _LOGIT_TILE = 16, 1024, 4096


class TritonKernels(Kernels):
    """Takes activations whose features are contiguous. Matmuls stay with torch."""

    name = "triton"

    def __init__(self, processors: int) -> None:
        """`processors` is the GPU's count of streaming multiprocessors."""
        self._processors = processors

    def launch(self, kernel: Any, grid: tuple[int, ...], *operands: Any, **constants: Any) -> None:
        kernel[grid](*operands, **constants, enable_fp_fusion=True)

    def prepare(self, x: Tensor, how: Norm | Activation | None) -> Tensor:
        if how is None or how is Activation.GLU:
            return super().prepare(x, how)
        x, width = x.contiguous(), x.shape[-1]
        rows = x.numel() // width
        if isinstance(how, Norm):
            out, padded = torch.empty_like(x), _padded(width)
            warps = min(max(padded // 512, 1), 16)
            self.launch(
                pointwise.norm, (rows,), x, out, *how, WIDTH=width, PADDED=padded, num_warps=warps
            )
            return out
        width //= 2 if how is Activation.SWIGLU else 1
        out = x.new_empty((*x.shape[:-1], width))
        grid = rows, _tiles(width, _FEATURE_TILE)
        self.launch(
            pointwise.activate, grid, x, out, WIDTH=width, KIND=how.name, TILE=_FEATURE_TILE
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
        if residual is None or bias is not None or isinstance(weight, PackedWeight):
            return super().linear(x, weight, bias, before, residual, gain)
        return torch.addmm(residual, self.prepare(x, before), weight.T, alpha=gain)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor, taps: Tensor) -> Tensor:
        (rows, count), width = taps.shape, x.shape[1]
        out, tile = x.new_empty((rows, width)), min(_padded(width), _FEATURE_TILE)
        self.launch(
            pointwise.convolve,
            (rows, _tiles(width, tile)),
            *(x.contiguous(), out, weight, bias, taps),
            TAPS=count,
            WIDTH=width,
            TILE=tile,
        )
        return out

    def store(self, qkv: Tensor, pages: Pages, slots: Tensor, rotary: Tensor | None = None) -> None:
        _, kv_heads, size, block_size = pages.keys.shape
        if rotary is None:
            qkv = qkv[:, -2 * kv_heads * size :]
        tokens, heads = qkv.shape[0], qkv.shape[1] // size
        self.launch(
            pointwise.store,
            (_tiles(tokens, _TOKEN_TILE), heads),
            *(qkv, rotary, *pages, slots, tokens, qkv.stride(0)),
            QUERY_HEADS=heads - 2 * kv_heads,
            KV_HEADS=kv_heads,
            SIZE=size,
            PADDED=_padded(size),
            BLOCK=block_size,
            TILE=_TOKEN_TILE,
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
        _, kv_heads, size, block_size = pages.keys.shape
        tokens, sequences, group = qkv.shape[0], spans.rows.shape[0], heads // kv_heads
        head = {"SIZE": size, "PADDED": _padded(size)}
        head_bytes = _padded(size) * max(qkv.itemsize, pages.keys.itemsize)
        few = spans.max_query_len * group <= _FEW_LINES or head_bytes > 512
        lines = _FEW_LINES if few else _MANY_LINES

        # Few lines wait on memory, which takes many programs to keep busy; many lines compute.
        busy = kv_heads * _tiles(tokens * group, min(lines, spans.max_query_len * group))
        wanted = self._processors * (8 if few else 2) // busy
        max_keys = spans.blocks.shape[1] * block_size
        splits = max(1, min(wanted, max_keys // _MIN_SPLIT, _MAX_SPLITS))

        out = qkv.new_empty((tokens, heads * size))
        parts = tokens * heads * splits if splits > 1 else 1
        partials = qkv.new_empty((parts, size), dtype=torch.float32)
        log_sums = qkv.new_empty(parts, dtype=torch.float32)
        tail = (*shared.pages, shared.lengths, shared.bias) if shared else (None, None, None, 0.0)
        distances = (*relative, *relative.scores.stride()[:2]) if relative else (None, 0, 0, 0)
        self.launch(
            attention.attend,
            (tokens * group // lines + sequences, kv_heads, splits),
            *(qkv, out, partials, log_sums, *pages),
            *(spans.starts, spans.lengths, spans.rows, spans.blocks, *tail, *distances),
            *(sequences, qkv.stride(0), spans.blocks.stride(0), spans.window or _NO_WINDOW),
            **head,
            KV_HEADS=kv_heads,
            GROUP=group,
            BLOCK=block_size,
            CAUSAL=spans.causal,
            LINES=lines,
            KEYS=min(_KEY_TILE_BYTES // head_bytes, 64),
            # Looking blocks up takes every other stage. More would leave room for fewer programs.
            num_stages=3 if few or head_bytes > 128 else 5,
        )
        if splits > 1:
            operands = out, partials, log_sums, splits
            self.launch(attention.merge, (tokens * heads,), *operands, **head, SPLITS=_MAX_SPLITS)
        return out

    def sample(self, logits: Tensor, draws: Tensor) -> Tensor:
        tokens = logits.new_empty(len(logits), dtype=torch.int32)
        self._by_row(sampling.sample, logits, draws, tokens)
        return tokens

    def score(self, logits: Tensor, tokens: Tensor) -> Tensor:
        out = logits.new_empty((len(logits), 3))
        self._by_row(sampling.score, logits, tokens, out)
        return out

    def scatter(self, table: Tensor, places: Tensor, values: Tensor) -> None:
        if count := len(places):
            grid = (_tiles(count, _FEATURE_TILE),)
            self.launch(pointwise.scatter, grid, table, places, values, count, TILE=_FEATURE_TILE)

    def _by_row(self, kernel: Any, logits: Tensor, *operands: Tensor) -> None:
        rows, width = logits.shape
        tile = min(_padded(width), _LOGIT_TILE)
        self.launch(kernel, (rows,), logits, *operands, WIDTH=width, TILE=tile, num_warps=16)


def _tiles(count: int, tile: int) -> int:
    return -(-count // tile)


def _padded(width: int) -> int:
    """Rounds up to a power of two, as Triton's tiles must be."""
    return max(16, 1 << (width - 1).bit_length())
