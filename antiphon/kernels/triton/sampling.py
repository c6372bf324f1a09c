"""Drawing and scoring tokens, one program to a row of logits, without sorting.

A token's weight is its probability over the likeliest's. Each of min_p, top_k and top_p only
raises the threshold below which weights are dropped.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

_ONE = tl.constexpr(0x3F800000)  # the bits of 1.0; positive floats are ordered as their bits are


@triton.jit(do_not_specialize=["draws"])
def sample(logits, draws, tokens, WIDTH: tl.constexpr, TILE: tl.constexpr):
    """Grid: rows."""
    row = tl.program_id(0).to(tl.int64)
    logits += row * WIDTH
    draw = draws + row * 5  # the fields of `Draw`
    temperature, top_k, top_p = tl.load(draw), tl.load(draw + 1), tl.load(draw + 2)
    threshold, uniform = tl.load(draw + 3), tl.load(draw + 4)

    best, token = _argmax(logits, WIDTH, TILE)
    if tl.abs(best) == float("inf"):
        token = tl.full([], -1, tl.int32)
    elif temperature > 0:
        curve = best, tl.maximum(temperature, 1e-30)
        if (top_k > 0) & (top_k < WIDTH):
            threshold = _raise_threshold(logits, curve, threshold, top_k, False, WIDTH, TILE)
        if top_p < 1:
            wanted = top_p * _mass(logits, curve, threshold, WIDTH, TILE)
            threshold = _raise_threshold(logits, curve, threshold, wanted, True, WIDTH, TILE)
        target = uniform * _mass(logits, curve, threshold, WIDTH, TILE)
        token = _inverse_cdf(logits, curve, threshold, target, WIDTH, TILE)
    tl.store(tokens + row, token)


@triton.jit(do_not_specialize=["tokens"])
def score(logits, tokens, out, WIDTH: tl.constexpr, TILE: tl.constexpr):
    """Grid: rows."""
    row = tl.program_id(0).to(tl.int64)
    logits += row * WIDTH
    chosen = tl.load(logits + tl.maximum(tl.load(tokens + row), 0))
    best, _ = _argmax(logits, WIDTH, TILE)
    mass, likelier = tl.zeros([TILE], tl.float32), tl.zeros([TILE], tl.float32)
    for at in range(0, WIDTH, TILE):
        some = _read(logits, at, WIDTH, TILE)
        mass += tl.exp(some - best)
        likelier += (some > chosen).to(tl.float32)
    divisor = best + tl.log(tl.sum(mass, 0))
    tl.store(out + row * 3, chosen - divisor)
    tl.store(out + row * 3 + 1, tl.sum(likelier, 0) + 1)
    tl.store(out + row * 3 + 2, divisor)


@triton.jit
def _read(logits, at, WIDTH: tl.constexpr, TILE: tl.constexpr):
    ids = at + tl.arange(0, TILE)
    return tl.load(logits + ids, ids < WIDTH, -float("inf"))


@triton.jit
def _weights(logits, at, curve, threshold, WIDTH: tl.constexpr, TILE: tl.constexpr):
    best, temperature = curve
    weights = tl.exp((_read(logits, at, WIDTH, TILE) - best) / temperature)
    return tl.where(weights >= threshold, weights, 0.0)


@triton.jit
def _argmax(logits, WIDTH: tl.constexpr, TILE: tl.constexpr):
    """Returns the highest logit, with NaN as infinity, and the first token that has it."""
    tops, ids = tl.full([TILE], -float("inf"), tl.float32), tl.zeros([TILE], tl.int32)
    for at in range(0, WIDTH, TILE):
        some = _read(logits, at, WIDTH, TILE)
        some = tl.where(some == some, some, float("inf"))
        ids = tl.where(some > tops, at + tl.arange(0, TILE), ids)
        tops = tl.maximum(tops, some)
    best = tl.max(tops, 0)
    return best, tl.min(tl.where(tops == best, ids, WIDTH), 0)


@triton.jit
def _mass(logits, curve, threshold, WIDTH: tl.constexpr, TILE: tl.constexpr):
    mass = tl.zeros([TILE], tl.float32)
    for at in range(0, WIDTH, TILE):
        mass += _weights(logits, at, curve, threshold, WIDTH, TILE)
    return tl.sum(mass, 0)


@triton.jit
def _raise_threshold(
    logits, curve, threshold, wanted, BY_MASS: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr
):
    """Finds the highest threshold that keeps `wanted` tokens, or that much mass.

    It bisects the floats, and each pass moves a bound on to the nearest weight that occurs.
    """
    low, high = tl.abs(threshold).to(tl.int32, bitcast=True), tl.full([], _ONE, tl.int32)
    while low < high:
        middle = (low + high + 1) // 2
        kept = tl.zeros([TILE], tl.float32)
        above, below = tl.full([TILE], _ONE, tl.int32), tl.zeros([TILE], tl.int32)
        for at in range(0, WIDTH, TILE):
            weights = _weights(logits, at, curve, threshold, WIDTH, TILE)
            bits = weights.to(tl.int32, bitcast=True)
            kept += tl.where(bits >= middle, weights if BY_MASS else 1.0, 0.0)
            above = tl.where(bits >= middle, tl.minimum(above, bits), above)
            below = tl.where(bits >= middle, below, tl.maximum(below, bits))
        if tl.sum(kept, 0) >= wanted:
            low = tl.min(above, 0)
        else:
            high = tl.max(below, 0)
    return low.to(tl.float32, bitcast=True)


@triton.jit
def _inverse_cdf(logits, curve, threshold, target, WIDTH: tl.constexpr, TILE: tl.constexpr):
    """Finds the token at which the mass passes `target`, or the last if rounding falls short."""
    passed = tl.zeros([], tl.float32)
    first, last = tl.full([TILE], WIDTH, tl.int32), tl.zeros([TILE], tl.int32)
    for at in range(0, WIDTH, TILE):
        ids, weights = at + tl.arange(0, TILE), _weights(logits, at, curve, threshold, WIDTH, TILE)
        beyond = (weights > 0) & (passed + tl.cumsum(weights, 0) > target)
        first = tl.where(beyond, tl.minimum(first, ids), first)
        last = tl.where(weights > 0, ids, last)
        passed += tl.sum(weights, 0)
    return tl.minimum(tl.min(first, 0), tl.max(last, 0))
