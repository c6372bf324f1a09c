"""The jobs that the speech model's worker takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from antiphon.audio.pcm import SAMPLE_RATE, Samples

POSITION = 320  # samples for each position of the encoder: 20 ms
POSITIONS = 1_500  # 30 s, the most that Whisper encodes at once
TAIL_POOL = 5  # positions of the silence tail that are averaged into one
_MARGIN = SAMPLE_RATE // 2  # silence that is encoded with a clip, ahead of the tail


def positions_for(samples: int) -> int:
    """Return how many positions are encoded when the silence tail stands for the rest."""
    pools = -(-(samples + _MARGIN) // (POSITION * TAIL_POOL))
    return min(pools * TAIL_POOL, POSITIONS)


@dataclass(frozen=True, slots=True)
class Encode:
    """Fill the job's context with the encoder's state for this audio."""

    samples: Samples


@dataclass(frozen=True, slots=True)
class Align:
    """Find the `Alignment` of these tokens with the audio."""

    opening: Sequence[int]
    tokens: Sequence[int]
    positions: int  # those that hold audio
    punctuation: Sequence[int] = ()  # indexes of the tokens that are not spoken
