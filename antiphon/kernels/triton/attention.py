"""Paged attention: one kernel for decoding, drafts, prefill, the encoder and cross-attention.

A program takes a tile of lines, a line being one head of one query. The heads that share keys
lie in one tile, so the cache is read once for all of them. When that makes too few programs to
fill the GPU, each takes only a split of the keys, and `merge` joins their results.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

_LOG2_E = tl.constexpr(1.4426950408889634)  # scores are in base 2, which the GPU computes in
_NO_SCORE = tl.constexpr(-1e30)  # finite, so that a line with no keys makes no NaN
_SEARCHED = tl.constexpr(256)  # sequences at a time


@triton.jit(
    do_not_specialize=[
        *("starts", "lengths", "rows", "blocks", "shared_lengths"),
        *("sequences", "blocks_stride", "window"),
        *("own", "relative_head_stride", "relative_token_stride"),
    ]
)
def attend(
    qkv,
    out,
    partials,
    log_sums,
    keys,
    values,
    starts,
    lengths,
    rows,
    blocks,
    shared_keys,
    shared_values,
    shared_lengths,
    shared_bias,
    relative,
    own,
    relative_head_stride,
    relative_token_stride,
    sequences,
    qkv_stride,
    blocks_stride,
    window,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    BLOCK: tl.constexpr,
    CAUSAL: tl.constexpr,
    LINES: tl.constexpr,
    KEYS: tl.constexpr,
):
    """Grid: tiles, key heads, splits."""
    tile, kv_head = tl.program_id(0), tl.program_id(1)
    split, splits = tl.program_id(2), tl.num_programs(2)
    sequence = _sequence_of(tile, starts, sequences, GROUP, LINES)
    start = tl.load(starts + sequence)
    queries = tl.load(starts + sequence + 1) - start
    first_line = (tile - _first_tile(start, sequence, GROUP, LINES)) * LINES
    if first_line >= queries * GROUP:
        return

    lines, features = first_line + tl.arange(0, LINES), tl.arange(0, PADDED)
    query, head = lines // GROUP, kv_head * GROUP + lines % GROUP
    token = (start + query).to(tl.int64)
    real = (query < queries)[:, None] & (features < SIZE)[None, :]
    q = tl.load(qkv + (token * qkv_stride + head * SIZE)[:, None] + features[None, :], real, 0.0)

    length = tl.load(lengths + sequence)
    newest = length - queries + query  # the last key that each line sees, if causal
    first, last = 0, length
    if CAUSAL:
        first = tl.maximum(length - queries + first_line // GROUP - window + 1, 0)
        last = tl.minimum(length - queries + (first_line + LINES - 1) // GROUP + 1, length)

    state = (
        tl.zeros([LINES, PADDED], tl.float32),
        tl.full([LINES], _NO_SCORE, tl.float32),
        tl.zeros([LINES], tl.float32),
    )
    table = blocks + tl.load(rows + sequence).to(tl.int64) * blocks_stride
    if relative is not None:
        # Point at each line's bias for the first key. Spare lines repeat the last line's.
        spare = tl.maximum(query - (queries - 1), 0)
        relative += head.to(tl.int64) * relative_head_stride + own - (newest - spare)
        relative += (token - spare) * relative_token_stride
    state = _online_softmax(
        state, q, keys, values, table, first, last, newest, window, 0.0, relative,
        KV_HEADS, SIZE, PADDED, BLOCK, CAUSAL, KEYS,
    )  # fmt: skip
    if shared_keys is not None:
        last = tl.where(length > 0, tl.load(shared_lengths + sequence), 0)
        state = _online_softmax(
            state, q, shared_keys, shared_values, None, 0, last, newest, window, shared_bias, None,
            KV_HEADS, SIZE, PADDED, BLOCK, False, KEYS,
        )  # fmt: skip

    total, top, mass = state
    mass = tl.where(mass == 0, 1.0, mass)
    result = total / mass[:, None]
    place = (token * (KV_HEADS * GROUP) + head) * splits + split
    cells = place[:, None] * SIZE + features[None, :]
    if splits == 1:
        tl.store(out + cells, result.to(out.dtype.element_ty), real)
    else:
        tl.store(partials + cells, result, real)
        tl.store(log_sums + place, top + tl.log2(mass), query < queries)


@triton.jit(do_not_specialize=["splits"])
def merge(
    out, partials, log_sums, splits, SIZE: tl.constexpr, PADDED: tl.constexpr, SPLITS: tl.constexpr
):
    """Weigh each split's result by its share of the softmax's divisor. Grid: lines."""
    line = tl.program_id(0).to(tl.int64)
    split, features = tl.arange(0, SPLITS), tl.arange(0, PADDED)
    places = line * splits + split
    logs = tl.load(log_sums + places, split < splits, -float("inf"))
    shares = tl.exp2(logs - tl.max(logs, 0))
    real = (split < splits)[:, None] & (features < SIZE)[None, :]
    parts = tl.load(partials + places[:, None] * SIZE + features[None, :], real, 0.0)
    result = tl.sum(parts * shares[:, None], 0) / tl.sum(shares, 0)
    tl.store(out + line * SIZE + features, result.to(out.dtype.element_ty), features < SIZE)


@triton.jit
def _first_tile(start, sequence, GROUP: tl.constexpr, LINES: tl.constexpr):
    """Each sequence gets a tile to spare, so the grid's size needs no look at the lengths."""
    return start * GROUP // LINES + sequence


@triton.jit
def _sequence_of(tile, starts, sequences, GROUP: tl.constexpr, LINES: tl.constexpr):
    """Finds the sequence to which a tile belongs."""
    begun = tl.zeros([_SEARCHED], tl.int32)
    for at in range(0, sequences, _SEARCHED):
        some = at + tl.arange(0, _SEARCHED)
        first = _first_tile(tl.load(starts + some, some < sequences, 0), some, GROUP, LINES)
        begun += ((some < sequences) & (first <= tile)).to(tl.int32)
    return tl.sum(begun, 0) - 1


@triton.jit
def _online_softmax(
    state,
    q,
    keys,
    values,
    table,
    first,
    last,
    newest,
    window,
    bias,
    relative,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    BLOCK: tl.constexpr,
    CAUSAL: tl.constexpr,
    KEYS: tl.constexpr,
):
    """Fold this program's split of the keys from `first` up to `last` into a running softmax."""
    total, top, mass = state
    features = tl.arange(0, PADDED)
    steps = tl.cdiv(last, KEYS)
    share = tl.cdiv(steps - first // KEYS, tl.num_programs(2))
    begin = first // KEYS + tl.program_id(2) * share
    # Unless the loop counts from 0, Triton neither widens its loads nor pipelines them.
    for step in range(0, tl.minimum(share, steps - begin)):  # noqa: PIE808
        places = (begin + step) * KEYS + tl.arange(0, KEYS)
        block = tl.minimum(places // BLOCK, (last - 1) // BLOCK)
        if table is not None:
            block = tl.load(table + block)
        page = (block.to(tl.int64) * KV_HEADS + tl.program_id(1)) * (SIZE * BLOCK)

        # Keys past the end are read too, which keeps the loads wide; only their scores see them.
        cells = (page + places % BLOCK)[None, :] + features[:, None] * BLOCK
        k = tl.load(keys + cells, (features < SIZE)[:, None], 0.0).to(q.dtype)
        scores = tl.dot(q, k, input_precision="ieee") * (SIZE**-0.5 * _LOG2_E) + bias * _LOG2_E
        seen = (places < last)[None, :]
        if relative is not None:
            scores += (
                tl.load(relative[:, None] + places[None, :], seen, 0.0).to(tl.float32) * _LOG2_E
            )
        if CAUSAL:
            age = newest[:, None] - places[None, :]
            seen = seen & (age >= 0) & (age < window)
        scores = tl.where(seen, scores, -float("inf"))

        higher = tl.maximum(top, tl.max(scores, 1))
        weights, rescale = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        cells = (page + places % BLOCK * SIZE)[:, None] + features[None, :]
        real = (places < last)[:, None] & (features < SIZE)[None, :]
        v = tl.load(values + cells, real, 0.0).to(q.dtype)
        total = tl.dot(weights.to(q.dtype), v, total * rescale[:, None], input_precision="ieee")
        top, mass = higher, mass * rescale + tl.sum(weights, 1)
    return total, top, mass
