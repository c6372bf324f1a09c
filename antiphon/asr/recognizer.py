"""What the server needs of a speech model. Uploads and live streams both stand on it."""

import contextlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from antiphon.asr.cutting import Cutting, Stretch
from antiphon.asr.doubts import Span
from antiphon.asr.language_id import Belief, Odds
from antiphon.asr.languages import Languages
from antiphon.asr.segments import TimedWord
from antiphon.asr.transcript import Word
from antiphon.audio.pcm import Samples
from antiphon.audio.vad import FRAME
from antiphon.engine.client import Engine
from antiphon.engine.messages import Sampling, Urgency
from antiphon.errors import RequestError

UNCAPPED = 2**16  # tokens; more than any stretch has
MOST_BEAMS = 16
TOKENS_A_SECOND = 50  # of audio, as usage is reported

Watcher = Callable[[Sequence[Word]], None]
Detector = Callable[[Samples], Awaitable[Odds]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """How to transcribe."""

    model: str | None = None  # the one of several that must do it; None leaves the choice open
    language: str | None = None  # None detects it
    languages: tuple[str, ...] = ()  # what detection may choose from; empty means all
    language_per_utterance: bool = False
    translate: bool = False  # into English
    spared: frozenset[str] = frozenset()  # languages that are written as spoken all the same
    prompt: str = ""
    hotwords: str = ""
    dictation: bool = False
    sampling: Sampling = field(default_factory=lambda: Sampling(max_tokens=UNCAPPED))
    beams: int = 0  # the width of a beam search, if one is wanted
    length_penalty: float = 1.0  # the power of its length by which a beam's logprob is divided
    cutting: Cutting = field(default_factory=Cutting)
    times: bool = False  # without them a word may span its whole stretch
    urgency: Urgency = Urgency.BULK
    live: bool = False

    @property
    def wanted(self) -> tuple[str, ...]:
        """The languages that the speech may be in; empty means all."""
        return (self.language,) if self.language else self.languages


class Prior(NamedTuple):
    """What is known before a stretch is decoded. A recognizer is free to ignore it."""

    belief: Belief = Belief()
    draft: Sequence[int] = ()  # the tokens of an earlier decode
    certain_voice: bool | None = None  # None leaves it to the stretch's own voice activity
    watcher: Watcher | None = None  # may be told the first words, all but certain, as they come
    detector: Detector | None = None  # the next model's ear for languages, if there is one


class Decoded(NamedTuple):
    words: list[TimedWord]
    belief: Belief  # of the language at the stretch's end
    declined: bool = False  # the words are in the wrong language, and another model should try
    missed: Sequence[Span] = ()  # speech among the words, which another model should try
    maybe_noise: bool = False  # the words stand only if another model hears any too


class Recognizer(ABC):
    """The event loop's side of a model whose worker is in the engine under `key`."""

    translates = False  # into English
    detects = False  # whether `detect` tells languages apart
    break_in_speech = 0.0  # seconds; at a shorter pause, it must hear beyond the cut

    def __init__(self, engine: Engine, key: str) -> None:
        self.engine, self.key, self.facts = engine, key, engine.models[key]
        self.name: str = self.facts["name"]
        self.languages = Languages(self.facts["languages"], self.facts.get("default_language"))
        self._open, self._made = Counter[Urgency](), Counter[Urgency]()

    @contextlib.contextmanager
    def counting(self, urgency: Urgency) -> Iterator[None]:
        """Around each pass of the model, so that its load can be told."""
        self._open[urgency] += 1
        self._made[urgency] += 1
        try:
            yield
        finally:
            self._open[urgency] -= 1

    def passes_open(self, urgency: Urgency) -> int:
        return self._open[urgency]

    def passes_made(self, urgency: Urgency) -> int:
        return self._made[urgency]

    @property
    def crowded(self) -> bool:
        """Whether finals wait for each other, so that passes which can be skipped should be."""
        return self.passes_open(Urgency.FINAL) > 1

    @property
    def contended(self) -> bool:
        """Whether live passes wait for each other, so that none should be made on a guess."""
        return (
            self.crowded or self.passes_open(Urgency.FINAL) + self.passes_open(Urgency.PARTIAL) > 2
        )

    def check(self, options: Options) -> None:
        """Raise a `RequestError` for what it cannot do."""
        if options.translate and not self.translates:
            raise untranslatable(self.name)

    @abstractmethod
    async def decode(self, stretch: Stretch, options: Options, prior: Prior) -> Decoded:
        """Up to 30 s of speech to words on the stretch's clock. Cancelling frees all work."""

    def track(self) -> "Tracker":
        return Tracker(self)

    async def detect(self, samples: Samples, among: Sequence[str], urgency: Urgency) -> Odds:
        """The probability of each of these languages."""
        return dict.fromkeys(among, 1 / len(among))

    async def rehearse(self, silence: Samples) -> None:
        """Do about as much work as a live pass of this length takes, so that it can be timed."""
        stretch = Stretch(0, silence, np.ones(len(silence) // FRAME, np.float32), Cutting())
        await self.decode(stretch, Options(urgency=Urgency.FINAL), Prior())


class Tracker:
    """Decodes one live stretch again and again as it grows. This one starts afresh each time.

    A model that can carry on from where it was has its own.
    """

    ready = 0  # samples of which a partial costs nothing more, as `advance` has heard them

    def __init__(self, recognizer: Recognizer) -> None:
        self._decode = recognizer.decode

    def is_due(self, samples: int) -> bool:
        """Whether so much audio is worth a call of `advance`."""
        return False

    def advance(self, stretch: Stretch, options: Options, prior: Prior) -> None:
        """Start the work that a later `decode` will then be spared."""

    async def decode(self, stretch: Stretch, options: Options, prior: Prior) -> Decoded:
        return await self._decode(stretch, options, prior)

    def close(self) -> None:
        """Free all work and state at once."""


def untranslatable(name: str) -> RequestError:
    return RequestError(
        f"The speech model {name} was not trained to translate. "
        "A multilingual Whisper can, unless it is turbo or distilled: add one to --speech-model.",
        code="unsupported_value",
        param="model",
    )
