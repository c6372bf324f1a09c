"""Random operands for comparing a back end with the reference."""

import itertools

import torch

from antiphon.kernels.operands import Pages, RelativeBias, SharedKeys, Spans


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def random_pages(blocks, heads, size, block_size, dtype):
    return Pages(
        torch.randn(blocks, heads, size, block_size).to(dtype),
        torch.randn(blocks, heads, block_size, size).to(dtype),
    )


def attention_case(sequences, *, group, size, block_size, dtype, causal, window=0, shared=False):
    """`sequences` holds (queries, keys) pairs. Slots beyond each one's keys are poisoned."""
    kv_heads, a_row = 2, max(keys for _, keys in sequences) // block_size + 1
    pages = random_pages(len(sequences) * a_row, kv_heads, size, block_size, dtype)
    blocks = torch.randperm(len(pages.keys)).int().view(-1, a_row)
    rows = torch.randperm(len(sequences)).int()
    for row, (_, keys) in zip(rows, sequences, strict=True):
        last = blocks[row, keys // block_size]
        pages.keys[last, :, :, keys % block_size :] = torch.nan
        pages.values[last, :, keys % block_size :] = torch.nan
    counts, lengths = zip(*sequences, strict=True)
    starts = ints([0, *itertools.accumulate(counts)])
    spans = Spans(starts, ints(lengths), rows, blocks, max(counts), causal, window)
    tail = SharedKeys(
        random_pages(-(-300 // block_size), kv_heads, size, block_size, dtype),
        torch.randint(0, 301, (len(sequences),)).int(),
        1.6,
    )
    qkv = torch.randn(sum(counts), (group + 2) * kv_heads * size)
    return qkv, group * kv_heads, pages, spans, tail if shared else None


def distance_case(sequences, *, group=1, dtype=torch.float32):
    """As a Conformer attends, with no more distances than the batch has."""
    qkv, heads, pages, spans, _ = attention_case(
        sequences, group=group, size=32, block_size=16, dtype=dtype, causal=False
    )
    own = max(keys for _, keys in sequences) - 1
    relative = RelativeBias(torch.randn(heads, len(qkv), own + spans.max_query_len), own)
    return qkv, heads, pages, spans, None, relative
