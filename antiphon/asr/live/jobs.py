"""The work that a live stream asks for. The `Listener` does it, and hands back each result."""

import functools
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from antiphon.asr.cutting import Stretch
from antiphon.asr.recognizer import Options, Prior
from antiphon.asr.router import Decoded
from antiphon.asr.speakers import PhraseAnalysis
from antiphon.asr.transcript import Word, Words
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.audio.vad import Probabilities, VoiceState
from antiphon.errors import AntiphonError

T = TypeVar("T")

# A step of the state machine. It yields each job without whose result it cannot go on.
Step = Generator["AsrJob[Any]", None, T]


@dataclass(eq=False)
class AsrJob(Generic[T]):
    done: bool = field(default=False, init=False)
    outcome: T | AntiphonError = field(init=False)

    @property
    def failed(self) -> bool:
        return self.done and isinstance(self.outcome, AntiphonError)

    def result(self) -> Step[T]:
        """Hold the stream's audio back until the job is done. Raises the job's error."""
        if not self.done:
            yield self
        if isinstance(self.outcome, AntiphonError):
            raise self.outcome
        return self.outcome


@dataclass(eq=False)
class VadJob(AsrJob[Probabilities]):
    state: VoiceState
    samples: Samples


@dataclass(eq=False)
class SpeakerJob(AsrJob[PhraseAnalysis]):
    samples: Samples
    start: int
    urgent: bool


@dataclass(eq=False)
class DecodeJob(AsrJob[Decoded]):
    start: int  # of the stretch, in samples since the stream began
    stretch: Stretch
    options: Options
    prior: Prior
    window: int | None = None  # the passes over one window share what the encoder has cached
    speakers: SpeakerJob | None = None  # runs beside it
    speculative: bool = False  # a final that counts only if the present pause lasts

    @functools.cached_property
    def words(self) -> Words:
        """The finished job's words, with times on the stream's clock if they were asked for."""

        def time(seconds: float) -> float | None:
            return self.start / SAMPLE_RATE + seconds if self.options.times else None

        return tuple(
            Word(w.text, w.pieces, time(w.start), time(w.end), language=w.language, model=w.model)
            for w in (self.outcome.words if isinstance(self.outcome, Decoded) else ())
        )

    @property
    def end(self) -> int:
        return self.start + len(self.stretch.samples)


@dataclass(eq=False)
class TurnModelJob(AsrJob[float]):
    samples: Samples


@dataclass(eq=False)
class Timer(AsrJob[None]):
    seconds: float
