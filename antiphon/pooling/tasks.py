"""What a pooling model's worker is asked, and how inputs are grouped for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]

_PADDING_SHARE = 0.25  # with more of a batch in padding, two batches are faster
_FREE_PADDING = 32  # tokens that cost less than a second pass over the weights


class Input(NamedTuple):
    """A text, or a pair of them, with the model's special tokens."""

    tokens: list[int]
    segments: list[int]  # which text of a pair each token counts towards


@dataclass(frozen=True, slots=True)
class Pool:
    """A job that gives a `Vector` for each input, before any activation."""

    inputs: Sequence[Input]
    per_token: bool = False  # a row for each token instead


def batches(inputs: Sequence[Input], max_tokens: int) -> Iterator[list[int]]:
    """Yields the inputs' indices, in groups of like length that fit in `max_tokens` once padded."""
    group: list[int] = []
    tokens = 0
    for index in sorted(range(len(inputs)), key=lambda index: len(inputs[index].tokens)):
        length = len(inputs[index].tokens)
        padded = (len(group) + 1) * length
        padding = padded - tokens - length
        if group and (padded > max_tokens or padding > _FREE_PADDING + _PADDING_SHARE * padded):
            yield group
            group, tokens = [], 0
        group.append(index)
        tokens += length
    if group:
        yield group
