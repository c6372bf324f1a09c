"""The interface of a speech model, which uploads and live streams both use."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from antiphon.asr.context import SpeechContext, SpeechHistory
from antiphon.asr.cutting import Cutting, Stretch
from antiphon.asr.expectation import Answer
from antiphon.asr.language.codes import Languages
from antiphon.asr.language.tracker import LanguageProbs, LanguageState
from antiphon.asr.transcript import Hypothesis
from antiphon.audio.pcm import Samples
from antiphon.audio.vad import FRAME
from antiphon.config.transcription import SpeechOptions
from antiphon.engine.client import Engine, new_id
from antiphon.engine.messages import Compute, Sampling, Urgency
from antiphon.engine.residency import Residency

UNCAPPED = 2**16  # tokens; more than any stretch has
TOKENS_PER_SECOND = 50  # of audio, as usage is reported


@dataclass(frozen=True, slots=True, kw_only=True)
class Options(SpeechOptions):
    """How to decode. Its languages are codes, and a `language` of None detects it."""

    phrases: tuple[str, ...] = ()  # that are likely, in lower case; a model may ignore them
    answer: Answer = "any"  # that is expected; a model may ignore this too
    language_per_utterance: bool = False
    translate: bool = False  # into English
    sampling: Sampling = field(default_factory=lambda: Sampling(max_tokens=UNCAPPED))
    beams: int = 1  # 1 is greedy
    length_penalty: float = 1.0  # the power of its length by which a beam's logprob is divided
    cutting: Cutting = field(default_factory=Cutting)
    times: bool = False  # without them a word may span its whole stretch
    urgency: Urgency = Urgency.BULK
    live: bool = False
    partial: bool = False  # a later pass will replace the result, so it is not checked


class WindowCache(contextlib.ExitStack):
    """What recognizers keep in the engine between the passes over one live window."""

    def __init__(self) -> None:
        super().__init__()
        self.contexts: dict[str, str] = {}  # the engine's ids, by the model's key
        self.lock = asyncio.Lock()  # so that no pass repeats the work of the one before it


class Prior(NamedTuple):
    """What is known before a stretch is decoded. A recognizer is free to ignore it."""

    language: LanguageState = LanguageState()
    history: SpeechHistory = SpeechHistory()
    draft: Sequence[int] = ()  # the tokens of an earlier decode
    certain_voice: bool | None = None  # None leaves it to the stretch's own voice activity
    checkpoint: int = 0  # the stretch's last, as `Recognizer.checkpoint` gave it
    cache: WindowCache | None = None
    context: SpeechContext = SpeechContext()  # chosen from the history for each pass

    def is_voice(self, stretch: Stretch) -> bool:
        """Return whether the stretch surely holds a voice, and not mere noise."""
        return stretch.is_surely_voice if self.certain_voice is None else self.certain_voice


class Recognizer(ABC):
    """The event loop's side of a model whose worker is in the engine under `key`."""

    translates = False  # into English
    detects = False  # whether it tells languages apart by their sound
    uses_context = False
    break_in_speech = 0.0  # seconds; at a shorter pause, it needs audio beyond the cut
    retry_silence = 0.0  # seconds around a phrase that it has skipped, which may help a retry
    min_confidence = 0.0  # of its words, below which they are worth a retry
    residency = Residency()  # callers of `decode` and `detect` use it

    def __init__(self, engine: Engine, key: str) -> None:
        self.engine, self.key, self.residency = engine, key, engine.residency[key]
        self.name: str = self.facts["name"]
        self.languages = Languages(self.facts["languages"], self.facts.get("default_language"))
        self.passes_open, self.passes_made = Counter[Urgency](), Counter[Urgency]()

    @property
    def facts(self) -> Mapping[str, Any]:
        """What the worker says of itself. Before its first load, only what its spec knows."""
        return self.engine.models[self.key]

    @contextlib.contextmanager
    def counting(self, urgency: Urgency) -> Iterator[None]:
        """Count a pass of the model while it runs, for pacing and admission."""
        self.passes_open[urgency] += 1
        self.passes_made[urgency] += 1
        try:
            yield
        finally:
            self.passes_open[urgency] -= 1

    def job(self, task: object, urgency: Urgency, **fields: Any) -> Compute:
        """Return a job for this model's worker, with any other `fields` of `Compute`."""
        return Compute(id=new_id(), model=self.key, task=task, urgency=urgency, **fields)

    @abstractmethod
    async def decode(self, stretch: Stretch, options: Options, prior: Prior) -> Hypothesis:
        """Decode up to 30 s of speech once. Cancelling frees all work."""

    def checkpoint(self, samples: int) -> int:
        """Return the last length, up to this, at which a live pass saves later ones work."""
        return 0

    async def detect(
        self, samples: Samples, among: Sequence[str], urgency: Urgency
    ) -> LanguageProbs:
        """Return the probability of each of these languages."""
        return dict.fromkeys(among, 1 / len(among))

    async def calibrate(self, silence: Samples) -> None:
        """Do about as much work as a live pass of this length takes, so that it can be timed."""
        stretch = Stretch(0, silence, np.ones(len(silence) // FRAME, np.float32), Cutting())
        await self.decode(stretch, Options(urgency=Urgency.FINAL), Prior())
