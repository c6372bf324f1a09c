"""The kernels between the matmuls. They compute in float32, whatever they read and write."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def norm(x, out, weight, bias, epsilon, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    """Grid: rows."""
    features = tl.arange(0, PADDED)
    cells, real = tl.program_id(0).to(tl.int64) * WIDTH + features, features < WIDTH
    row = tl.load(x + cells, real, 0.0).to(tl.float32)
    if bias is not None:
        row = tl.where(real, row - tl.sum(row, 0) / WIDTH, 0.0)
    row *= tl.rsqrt(tl.sum(row * row, 0) / WIDTH + epsilon)
    row *= tl.load(weight + features, real, 0.0).to(tl.float32)
    if bias is not None:
        row += tl.load(bias + features, real, 0.0).to(tl.float32)
    tl.store(out + cells, row.to(out.dtype.element_ty), real)


@triton.jit
def activate(x, out, WIDTH: tl.constexpr, KIND: tl.constexpr, TILE: tl.constexpr):
    """`KIND` is the name of an `Activation`, and `WIDTH` is the output's. Grid: rows, tiles."""
    row = tl.program_id(0).to(tl.int64)
    features = tl.program_id(1) * TILE + tl.arange(0, TILE)
    real = features < WIDTH
    if KIND == "SWIGLU":
        gate = tl.load(x + row * (2 * WIDTH) + features, real, 0.0).to(tl.float32)
        up = tl.load(x + row * (2 * WIDTH) + WIDTH + features, real, 0.0).to(tl.float32)
        result = gate * tl.sigmoid(gate) * up
    else:
        value = tl.load(x + row * WIDTH + features, real, 0.0).to(tl.float32)
        if KIND == "GELU":
            result = 0.5 * value * (1 + tl.erf(value * 0.5**0.5))
        elif KIND == "SILU":
            result = value * tl.sigmoid(value)
        else:
            result = tl.maximum(value, 0.0)
    tl.store(out + row * WIDTH + features, result.to(out.dtype.element_ty), real)


@triton.jit(do_not_specialize=["taps"])
def convolve(
    x, out, weight, bias, taps, TAPS: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr
):
    """Grid: outputs, tiles."""
    row = tl.program_id(0).to(tl.int64)
    features = tl.program_id(1) * TILE + tl.arange(0, TILE)
    real = features < WIDTH
    total = tl.load(bias + features, real, 0.0).to(tl.float32)
    for tap in tl.static_range(TAPS):
        source = tl.load(taps + row * TAPS + tap).to(tl.int64)
        value = tl.load(x + source * WIDTH + features, real & (source >= 0), 0.0).to(tl.float32)
        total += value * tl.load(weight + tap * WIDTH + features, real, 0.0).to(tl.float32)
    tl.store(out + row * WIDTH + features, total.to(out.dtype.element_ty), real)


@triton.jit(do_not_specialize=["slots", "tokens"])
def store(
    qkv,
    rotary,
    keys,
    values,
    slots,
    tokens,
    qkv_stride,
    QUERY_HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
):
    """Rotate one head of some tokens, and cache it unless it is a query. Grid: tiles, heads."""
    token = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    head, features = tl.program_id(1), tl.arange(0, PADDED)
    real = (token < tokens)[:, None] & (features < SIZE)[None, :]
    heads = qkv + (token * qkv_stride + head * SIZE)[:, None]
    x = tl.load(heads + features[None, :], real, 0.0)

    if rotary is not None:  # noqa: SIM102 - this one is decided while compiling
        if head < QUERY_HEADS + KV_HEADS:
            pair, low = (features % (SIZE // 2))[None, :], (features < SIZE // 2)[None, :]
            other = tl.load(heads + pair + tl.where(low, SIZE // 2, 0), real, 0.0).to(tl.float32)
            cos = tl.load(rotary + token[:, None] * SIZE + pair, real, 0.0)
            sin = tl.load(rotary + token[:, None] * SIZE + SIZE // 2 + pair, real, 0.0)
            x = (x.to(tl.float32) * cos + tl.where(low, -other, other) * sin).to(x.dtype)
            tl.debug_barrier()  # other threads read what this one is about to overwrite
            tl.store(heads + features[None, :], x, real)

    if head >= QUERY_HEADS:
        slot = tl.load(slots + token, token < tokens, -1).to(tl.int64)
        page = (slot // BLOCK * KV_HEADS + (head - QUERY_HEADS) % KV_HEADS) * (SIZE * BLOCK)
        cached, wanted = x.to(keys.dtype.element_ty), real & (slot >= 0)[:, None]
        if head < QUERY_HEADS + KV_HEADS:
            key_cells = (page + slot % BLOCK)[None, :] + features[:, None] * BLOCK
            tl.store(keys + key_cells, tl.trans(cached), tl.trans(wanted))
        else:
            value_cells = (page + slot % BLOCK * SIZE)[:, None] + features[None, :]
            tl.store(values + value_cells, cached, wanted)


@triton.jit(do_not_specialize=["places", "values", "count"])
def scatter(table, places, values, count, TILE: tl.constexpr):
    """Grid: tiles."""
    some = tl.program_id(0) * TILE + tl.arange(0, TILE)
    real = some < count
    tl.store(table + tl.load(places + some, real, 0), tl.load(values + some, real, 0), real)
