"""Finds from cross-attention where each token starts, and which audio the tokens came from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from numpy.lib.stride_tricks import sliding_window_view

from antiphon.asr.cutting import runs

Matrix = npt.NDArray[np.float32]

_SMOOTHING = 7  # positions in the median filter
_REACH = 25  # positions from a token's own within which its attention counts
_SPREAD, _MIN_ATTENTION = 10, 0.1  # positions, and the share of one token that they must get


class Alignment(NamedTuple):
    starts: list[int]  # the position of each token, and of the end
    attended: npt.NDArray[np.bool_]  # of each position


def align(weights: Matrix, punctuation: Sequence[int]) -> Alignment:
    """Return the tokens' starts and the attended positions, which show what was left out.

    Punctuation looks ahead at what follows, and a word that is said twice draws attention to both
    places, so neither counts.
    """
    starts, positions = np.array(token_starts(weights)), np.arange(weights.shape[2])
    near = (starts[:-1, None] - _REACH <= positions) & (positions < starts[1:, None] + _REACH)
    near[list(punctuation)] = False
    return Alignment(starts.tolist(), _attended(weights[:, :-1].mean(0) * near))


def token_starts(weights: Matrix) -> list[int]:
    """Return the position at which each token starts, from weights [heads, tokens, positions].

    Audio that no token attends to costs all tokens the same. Standardising would magnify its noise,
    which would drag the last words of a decode that stopped early to the end of the clip.
    """
    unattended = runs(~_attended(weights.mean(0)))
    weights = (weights - weights.mean(1, keepdims=True)) / (weights.std(1, keepdims=True) + 1e-12)
    reach = _SMOOTHING // 2
    if weights.shape[2] > reach:
        padded = np.pad(weights, [(0, 0), (0, 0), (reach, reach)], mode="reflect")
        weights = _median(
            list(sliding_window_view(padded, _SMOOTHING, axis=2).transpose(3, 0, 1, 2))
        )
    costs = -weights.mean(0)
    for first, last in unattended:
        if last - first >= _REACH:
            costs[:, first:last] = 0
    return _warp(costs)


def _attended(weights: Matrix) -> npt.NDArray[np.bool_]:
    """Return whether the tokens attend to each position, from weights [tokens, positions]."""
    around = np.convolve(weights.sum(0), np.ones(_SPREAD))[_SPREAD // 2 :][: weights.shape[1]]
    return around > _MIN_ATTENTION


def _median(layers: list[Matrix]) -> Matrix:
    """Return the elementwise median. Bubbling is far faster than sorting each tiny window."""
    for _ in range(len(layers) // 2 + 1):
        top = layers.pop()
        for index, layer in enumerate(layers):
            layers[index], top = np.minimum(layer, top), np.maximum(layer, top)
    return top


def _warp(costs: Matrix) -> list[int]:
    """Return where the cheapest monotonic path enters each row, by dynamic time warping.

    A row is solved at once: the best way to a cell enters the row at some earlier cell and then
    walks along it, which is a running minimum over prefix sums.
    """
    columns = np.arange(costs.shape[1])
    best = np.where(columns == 0, 0.0, np.inf)
    trail: list[tuple[npt.NDArray[np.intp], npt.NDArray[np.bool_]]] = []
    for row in costs.astype(np.float64):
        diagonal = np.concatenate([[np.inf], best[:-1]]) if trail else best
        walked = row.cumsum()
        entering = np.minimum(best, diagonal) - (walked - row)
        cheapest = np.minimum.accumulate(entering)
        entries = np.maximum.accumulate(np.where(entering == cheapest, columns, 0))
        trail.append((entries, diagonal < best))
        best = cheapest + walked

    starts, column = [], int(columns[-1])
    for entries, came_diagonally in reversed(trail):
        starts.append(int(entries[column]))
        column = starts[-1] - int(came_diagonally[starts[-1]])
    return starts[::-1]
