"""Text to speech, a clause at a time."""

import functools
import importlib.util
import logging
import time
from dataclasses import dataclass

import numpy as np

from antiphon.audio.pcm import Samples
from antiphon.config.models import VoiceArgs
from antiphon.engine.client import Engine, new_id
from antiphon.engine.messages import Compute, Urgency
from antiphon.engine.worker import Loader
from antiphon.errors import RequestError
from antiphon.tts.clauses import pause_after
from antiphon.tts.piper.worker import PiperWorker, Say

logger = logging.getLogger(__name__)

MODEL = "voice"  # the worker's name in the engine

OPENAI_VOICES = frozenset(
    {"alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"}
    | {"marin", "nova", "onyx", "sage", "shimmer", "verse"}
)
_INSTALL = "Spoken output needs Piper, which is not installed: pip install 'antiphon[voice]'"
_SAFE_LEAD_SECONDS = 3.0  # of audio not yet played, beyond which a clause can wait for others


def loader(args: VoiceArgs) -> Loader | None:
    if _lacks_piper(args):
        logger.warning(_INSTALL)
        return None
    return functools.partial(PiperWorker, args) if args.wanted else None


def require_piper(args: VoiceArgs) -> None:
    if _lacks_piper(args):
        raise RequestError(_INSTALL, status=404, code="model_not_found")


def _lacks_piper(args: VoiceArgs) -> bool:
    return bool(args.wanted) and importlib.util.find_spec("piper") is None


class Synthesizer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._voices: list[str] = engine.models[MODEL]["voices"]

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
        return Speaker(self._engine, self.voice(voice), speed, rate, urgency)


@dataclass
class Speaker:
    """Says the clauses of one text in turn, and lets others go first while it is well ahead."""

    engine: Engine
    voice: str
    speed: float
    rate: int
    urgency: Urgency
    _played_at: float = 0.0  # when all that was said will have played, at the earliest

    async def say(self, clause: str) -> Samples:
        """The clause, and the pause that its punctuation asks for."""
        ahead = self._played_at - time.monotonic() > _SAFE_LEAD_SECONDS
        urgency = max(self.urgency, Urgency.CHAT) if ahead else self.urgency
        # A comma keeps the voice from ending a sentence that goes on.
        text = f"{clause}," if clause[-1].isalnum() else clause
        task = Say(text, self.voice, self.speed, self.rate)
        sound = await self.engine.compute(
            Compute(id=new_id(), model=MODEL, task=task, urgency=urgency)
        )
        samples: Samples = np.pad(sound, (0, round(pause_after(clause) * self.rate / self.speed)))
        self._played_at = max(self._played_at, time.monotonic()) + len(samples) / self.rate
        return samples
