"""Text to speech, a clause at a time."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from dataclasses import dataclass

import numpy as np

from antiphon.audio.pcm import Samples
from antiphon.engine.client import Engine
from antiphon.engine.messages import Urgency
from antiphon.errors import RequestError
from antiphon.tts.clauses import pause_after

OPENAI_VOICES = frozenset(
    {"alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"}
    | {"marin", "nova", "onyx", "sage", "shimmer", "verse"}
)
_SAFE_LEAD_SECONDS = 3.0  # of audio not yet played, beyond which a clause can wait for others


@dataclass(frozen=True, slots=True)
class Say:
    text: str
    voice: str
    speed: float
    rate: int  # Hz


class Synthesizer(ABC):
    """The event loop's side of a model whose worker is in the engine under `key`."""

    def __init__(self, engine: Engine, key: str) -> None:
        self.engine, self.key = engine, key
        self._voices: list[str] = engine.models[key]["voices"]

    @abstractmethod
    def synthesize(self, task: Say, urgency: Urgency) -> AsyncGenerator[Samples, None]:
        """Samples as they are made, without silence at either end. Closing frees all work."""

    def voice(self, name: str | None) -> str:
        """The loaded voice that `name` stands for."""
        if name in self._voices:
            return name
        if not name or name in OPENAI_VOICES:
            return self._voices[0]
        raise RequestError(
            f"There is no voice {name[:100]!r}. Loaded: {', '.join(self._voices)}. "
            "To load another, start with --voice.",
            code="invalid_value",
            param="voice",
        )

    def speaker(self, voice: str | None, speed: float, rate: int, urgency: Urgency) -> "Speaker":
        return Speaker(self, self.voice(voice), speed, rate, urgency)


@dataclass
class Speaker:
    """Says the clauses of one text in turn, and lets others go first while it is well ahead."""

    synthesizer: Synthesizer
    voice: str
    speed: float
    rate: int
    urgency: Urgency
    _played_at: float = 0.0  # when all that was said will have played, at the earliest

    async def say(self, clause: str) -> AsyncGenerator[Samples, None]:
        """The clause, and the pause that its punctuation asks for."""
        ahead = self._played_at - time.monotonic() > _SAFE_LEAD_SECONDS
        urgency = max(self.urgency, Urgency.CHAT) if ahead else self.urgency
        # A comma keeps the voice from ending a sentence that goes on.
        text = f"{clause}," if clause[-1].isalnum() else clause
        task = Say(text, self.voice, self.speed, self.rate)
        async with contextlib.aclosing(self.synthesizer.synthesize(task, urgency)) as sounds:
            async for samples in sounds:
                yield self._queued(samples)
        yield self._queued(
            np.zeros(round(pause_after(clause) * self.rate / self.speed), np.float32)
        )

    def _queued(self, samples: Samples) -> Samples:
        self._played_at = max(self._played_at, time.monotonic()) + len(samples) / self.rate
        return samples
