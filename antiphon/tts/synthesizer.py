"""Text to speech, a clause at a time."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, replace

from antiphon.audio.pcm import Samples
from antiphon.engine.client import Engine, new_id
from antiphon.engine.messages import Compute, Urgency
from antiphon.tts.espeak import EspeakVoice


@dataclass(frozen=True, slots=True)
class Say:
    text: str
    voice: str
    speed: float
    rate: int  # Hz
    phonemes: Sequence[
        str
    ] = ()  # eSpeak's, which `JobSynthesizer` adds for a voice that reads them


class Synthesizer(ABC):
    """The event loop's side of a model whose worker is in the engine under `key`."""

    def __init__(self, engine: Engine, key: str) -> None:
        self.engine, self.key = engine, key
        facts = engine.models[key]
        self.name: str = facts["name"]
        self.voices: list[str] = facts["voices"]  # the default first
        self.locales: dict[str, str] = facts.get("locales", {})  # such as en_US, by voice
        self.aliases: dict[str, str] = facts.get("aliases", {})  # a voice for OpenAI's names
        self.espeak: dict[str, EspeakVoice] = facts.get("espeak", {})  # by voice
        self.real_time_factor: float = facts.get("real_time_factor", 0.0)  # 0 if not measured

    @abstractmethod
    def synthesize(self, task: Say, urgency: Urgency) -> AsyncGenerator[Samples, None]:
        """Yields samples as they are made, with silence trimmed. Closing it frees all work."""


class JobSynthesizer(Synthesizer):
    """Runs each clause as one job of a worker. eSpeak runs first, so the engine never waits."""

    async def synthesize(self, task: Say, urgency: Urgency) -> AsyncGenerator[Samples, None]:
        if espeak := self.espeak.get(task.voice):
            task = replace(task, phonemes=await espeak.phonemize_async(task.text))
        job = Compute(id=new_id(), model=self.key, task=task, urgency=urgency)
        async with contextlib.aclosing(self.engine.results(job)) as sounds:
            async for samples in sounds:
                yield samples
