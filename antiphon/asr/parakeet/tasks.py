"""The jobs that Parakeet's worker takes, and how a stream is divided into blocks."""

from dataclasses import dataclass
from typing import NamedTuple

from antiphon.asr.expectation import Answer
from antiphon.audio.mel import HOP
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.engine.messages import Sampling
from antiphon.models.parakeet.subsampling import FACTOR

STRIDE = HOP * FACTOR  # samples for each frame of the encoder: 80 ms
MAX_FRAMES = 30 * SAMPLE_RATE // STRIDE + 16

# A block is frozen by a pass that also encodes what follows it. The model was not trained for this,
# and with less lookahead it drops phrases.
BLOCK, LOOKAHEAD = 24, 24  # frames
MAX_BLOCKS = 10  # of a stream, which bounds its state; its window is cut before it has more


def blocks_in(samples: int) -> int:
    """Return how many blocks of so much audio can be frozen."""
    return min(max(0, (samples // STRIDE - LOOKAHEAD) // BLOCK), MAX_BLOCKS)


def samples_for(blocks: int) -> int:
    """Return how many samples it takes to freeze so many blocks."""
    return (blocks * BLOCK + LOOKAHEAD) * STRIDE


class Term(NamedTuple):
    """A word or a phrase that the caller expects."""

    spelling: str
    weight: float  # 1 for a hotword


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """The settings of a search."""

    alphabets: frozenset[str] = frozenset()  # as Unicode names them; empty allows all
    terms: tuple[Term, ...] = ()
    beams: int = 1
    sampling: Sampling | None = None  # None takes the likeliest


@dataclass(frozen=True, slots=True)
class Open:
    """Make the job's context ready to hold a stream."""


@dataclass(frozen=True, slots=True)
class DecodeTask:
    """Find the `Paths` through this audio, of which the first `blocks` are encoded as blocks.

    The job's context only saves work: blocks that it lacks are computed, and added to it.
    """

    samples: Samples
    rules: Rules
    blocks: int = 0
    rest: bool = True  # False stops where the last block's pass does
    frames: int | None = None  # that are searched; those after them are only context
    peak: float | None = None  # to which the audio of each pass is scaled
    phrases: tuple[str, ...] = ()  # whose near misses get a search of their own
    answer: Answer = "any"  # if it is a code, so do the stray words in it


class Emission(NamedTuple):
    token: int
    logprob: float
    frame: int
    frames: int  # that it lasts


class Paths(NamedTuple):
    plain: tuple[Emission, ...] = ()
    biased: tuple[Emission, ...] = ()  # towards the terms, if there are any
    expected: tuple[Emission, ...] = ()  # towards the phrases and symbols that `plain` may lack
