"""The kernels' arguments other than plain tensors. Activations are always [tokens, features]."""

from enum import IntEnum
from typing import NamedTuple

from torch import Tensor


class Norm(NamedTuple):
    """Layer normalisation, or RMS normalisation when there is no bias."""

    weight: Tensor
    bias: Tensor | None
    epsilon: float


class Activation(IntEnum):
    GELU = 1
    SWIGLU = 2  # silu of the first half of the features, times the second half
    SILU = 3
    RELU = 4
    GLU = 5  # the first half of the features, times the sigmoid of the second half


def input_factor(how: Norm | Activation | None) -> int:
    """Returns how many features it takes for each that it gives."""
    return 2 if how is Activation.SWIGLU or how is Activation.GLU else 1


class Modulation(NamedTuple):
    """Each channel is scaled and shifted, and then passes through Snake or a leaky ReLU."""

    scale: Tensor | None = None
    shift: Tensor | None = None  # given with the scale
    frequency: Tensor | None = None  # Snake's, in x + sin(frequency * x)^2 / frequency
    slope: float = 1.0  # below zero, where there is no frequency


class Pages(NamedTuple):
    """One layer's paged KV cache. Keys are transposed, so scores need no reduction."""

    keys: Tensor  # [blocks, heads, head size, block size]
    values: Tensor  # [blocks, heads, block size, head size]


class Spans(NamedTuple):
    """Attention metadata: which keys each sequence of a ragged batch attends to.

    All tensors are int32. A causal sequence's queries are its last tokens. One with no keys is
    padding and gives zeros.
    """

    starts: Tensor  # [sequences + 1]: where each one's queries start
    lengths: Tensor  # [sequences]: how many keys it has
    rows: Tensor  # [sequences]: its row of `blocks`
    blocks: Tensor  # [rows, blocks a row]
    max_query_len: int  # at least the most queries that any sequence has
    causal: bool = False
    window: int = 0  # if not 0, a causal query sees only this many keys
    allow_int16: bool = False  # an encoder with int8 matmuls can bear rounded attention too


class SharedKeys(NamedTuple):
    """Keys that all sequences read besides their own: each the first `lengths[i]` of `pages`."""

    pages: Pages
    lengths: Tensor  # int32 [sequences]
    bias: float  # added to their scores


class RelativeBias(NamedTuple):
    """The bias that a key's distance adds to its score. Queries are the last tokens."""

    scores: Tensor  # [heads, tokens, distances], contiguous; a later key has a later column
    own: int  # the column of the key at the query's own position


class DistanceKeys(NamedTuple):
    """Relative positions: a key for each distance, which meets each query plus `bias`."""

    keys: Tensor  # [heads, head size, distances], a multiple of 32 with distance 0 in the middle
    bias: Tensor  # [heads, head size]


class Strided(NamedTuple):
    """A 3 by 3 convolution of each channel by itself, at every other time and bin."""

    weight: Tensor  # [9, channels]
    bias: Tensor
    taps: Tensor  # int32 [times, 3]: the times that each output reads, with -1 for padding


class Draw(NamedTuple):
    """The sampling parameters for one row of logits. Kernels take these as rows of floats."""

    temperature: float  # 0 takes the likeliest
    top_k: float  # 0 keeps all
    top_p: float
    min_p: float
    uniform: float  # the random number, from 0 up to 1


class GreedyPaths(NamedTuple):
    """The places of some greedy searches through a batch's frames."""

    frames: Tensor  # as the head takes them
    # int32 [paths, 4]: the next frame, the end, a token that the state has yet to take or -1, and
    # the number of tokens so far at that frame
    cursors: Tensor
    states: Tensor  # [paths, state size]
    penalties: Tensor  # float32 [paths, tokens]: 0, or -inf for a token that may not be chosen
