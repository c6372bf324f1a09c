"""What the server needs of a speech model. Uploads and live streams both stand on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from antiphon.asr.cutting import Cutting, Stretch
from antiphon.asr.language_id import Belief, Odds
from antiphon.asr.languages import Languages
from antiphon.asr.live.buffer import AudioBuffer
from antiphon.asr.live.events import Listening
from antiphon.asr.live.stream import Stream
from antiphon.asr.segments import TimedWord
from antiphon.asr.transcript import Word
from antiphon.audio.pcm import Samples
from antiphon.audio.vad import FRAME
from antiphon.engine.client import Engine
from antiphon.engine.messages import Sampling, Urgency

UNCAPPED = 2**16  # tokens; more than any stretch has
MOST_BEAMS = 16
TOKENS_A_SECOND = 50  # of audio, as usage is reported

Watcher = Callable[[Sequence[Word]], None]


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """How to transcribe."""

    language: str | None = None  # None detects it
    languages: tuple[str, ...] = ()  # what detection may choose from; empty means all
    language_per_utterance: bool = False
    translate: bool = False
    prompt: str = ""
    hotwords: str = ""
    sampling: Sampling = field(default_factory=lambda: Sampling(max_tokens=UNCAPPED))
    beams: int = 0  # the width of a beam search, if one is wanted
    length_penalty: float = 1.0  # the power of its length by which a beam's logprob is divided
    cutting: Cutting = field(default_factory=Cutting)
    times: bool = False  # without them a word may span its whole stretch
    urgency: Urgency = Urgency.BULK
    live: bool = False


class Prior(NamedTuple):
    """What is known before a stretch is decoded. A recognizer is free to ignore it."""

    belief: Belief = Belief()
    draft: Sequence[int] = ()  # the tokens of an earlier decode
    certain_voice: bool | None = None  # None leaves it to the stretch's own voice activity
    watcher: Watcher | None = None  # may be told the first words, all but certain, as they come


class Decoded(NamedTuple):
    words: list[TimedWord]
    belief: Belief  # of the language at the stretch's end


class Recognizer(ABC):
    """The event loop's side of a model whose worker is in the engine under `key`."""

    translates = False  # into English

    def __init__(self, engine: Engine, key: str) -> None:
        self.engine, self.key, self.facts = engine, key, engine.models[key]
        self.name: str = self.facts["name"]
        self.languages = Languages(self.facts["languages"], self.facts.get("default_language"))

    @property
    def crowded(self) -> bool:
        """Whether finals wait for each other, so that passes which can be skipped should be."""
        return False

    @abstractmethod
    async def decode(self, stretch: Stretch, options: Options, prior: Prior) -> Decoded:
        """Up to 30 s of speech to words on the stretch's clock. Cancelling frees all work."""

    @abstractmethod
    def stream(self, audio: AudioBuffer, listening: Listening) -> Stream:
        """`WindowedStream` serves any model that has no cheaper way than to `decode` again."""

    async def detect(self, samples: Samples, among: Sequence[str], urgency: Urgency) -> Odds:
        """The probability of each of these languages."""
        return dict.fromkeys(among, 1 / len(among))

    async def rehearse(self, silence: Samples) -> None:
        """Do about as much work as a final of this length takes, so that it can be timed."""
        stretch = Stretch(0, silence, np.ones(len(silence) // FRAME, np.float32), Cutting())
        await self.decode(stretch, Options(urgency=Urgency.FINAL), Prior())
