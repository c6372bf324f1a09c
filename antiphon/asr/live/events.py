"""The settings that a `Listener` takes, and the events that it reports.

Times are seconds of audio since the stream began. Utterances are numbered from 0, and the events
of one never come after a later one's `Final`. An utterance runs:

    [SpeechStarted] (Partial | Paused | Resumed)* [SpeechStopped] Committed Partial* Final | Failed

or ends early with `Cleared`. The bracketed events and the pauses need turn detection.
`ReplyOverlap` belongs to no utterance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from antiphon.asr.cutting import Stretch
from antiphon.asr.expectation import NO_EXPECTATION, Expectation
from antiphon.asr.transcript import Word
from antiphon.config.transcription import SpeechOptions

Noise = Literal["near_field", "far_field"]


@dataclass(frozen=True, slots=True)
class TurnDetection:
    threshold: float = 0.5  # voice activity at which speech starts
    prefix_padding: float = 0.3
    silence: float = 0.5  # the pause that ends an utterance
    max_silence: float = 0.0  # the longer pause that it takes while the words sound unfinished
    eagerness: float = 0.0  # log odds that are added to those of the turn being over
    interrupt_on_words: bool = False  # a reply is playing, which no noise or "mm-hm" may stop
    reports_overlap: bool = False  # with `ReplyOverlap` events, while it waits for those words
    noise: Noise | None = None  # how to tell the caller from voices in the background
    noise_strength: float = 1.0  # 0 admits every voice, and more asks for a louder one
    echo_level: float = 0.0  # RMS of a reply that is playing; its echo starts no turn
    echo_text: str = ""  # what that reply has lately said


@dataclass(frozen=True, slots=True)
class StreamConfig(SpeechOptions):
    """How to listen. A change applies to the audio that follows it."""

    turns: TurnDetection | None = None  # None: only `commit` ends an utterance
    expected: Expectation = NO_EXPECTATION  # a turn that has begun keeps the one that it began with
    phrases: tuple[str, ...] = ()  # as in `Options`
    partials: bool = True  # False: decode only at pauses and commits
    stable_after: float = 1.0  # seconds of further audio that a word must outlast to be stable
    word_times: bool = False
    sentences: bool = False  # an utterance also ends with its sentence, though speech goes on
    revise: bool = True  # False: a final is exactly its utterance's stable words
    waits_for_numbers: bool = True  # a short pause within a number ends no turn
    urgent: bool = True  # False: it is a recording, whose finals wait their turn with uploads

    @property
    def decoding(self) -> "StreamConfig":
        """The settings that bear on a decode's result."""
        expected = self.expected if self.expected.is_closed else NO_EXPECTATION
        return replace(self, turns=None, urgent=True, to_language=None, expected=expected)


@dataclass(frozen=True, slots=True)
class ReplyOverlap:
    """A voice over a reply is yet to be judged, or no longer is."""

    undecided: bool


@dataclass(frozen=True, slots=True)
class SpeechStarted:
    utterance: int
    start: float  # with the prefix padding


@dataclass(frozen=True, slots=True)
class Partial:
    """Stable words only append, and cover the utterance by the time of its `Final`."""

    utterance: int
    stable: tuple[Word, ...]  # new since the last partial
    tentative: tuple[Word, ...]  # all that follow the stable words


@dataclass(frozen=True, slots=True)
class Paused:
    """The speaker has paused. Unless `Resumed` comes first, `text` is what the `Final` says."""

    utterance: int
    text: str
    words: tuple[Word, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Resumed:
    utterance: int


@dataclass(frozen=True, slots=True)
class SpeechStopped:
    utterance: int
    end: float  # with the pause


@dataclass(frozen=True, slots=True)
class Committed:
    utterance: int
    start: float
    end: float
    by_sentence: bool = False  # and by neither a commit nor the end of a turn


@dataclass(frozen=True, slots=True)
class Final:
    utterance: int
    words: tuple[Word, ...]  # the first has no leading space, as in the first partial
    language: str | None  # None if nothing was said
    model: str | None = None  # the id of the recognizer that transcribed it
    speaker_failure: str | None = None  # why words have no speakers, though they were asked for
    audio: Stretch | None = field(default=None, compare=False, repr=False)  # of a sentence
    expected: Expectation = field(default=NO_EXPECTATION, compare=False, repr=False)  # of its turn

    @property
    def text(self) -> str:
        return "".join(word.text for word in self.words)


@dataclass(frozen=True, slots=True)
class Failed:
    utterance: int
    message: str
    error: Exception | None = None  # set if a stage after recognition has failed


@dataclass(frozen=True, slots=True)
class Cleared:
    """The answer to `clear`. The next utterance has a new number."""

    utterance: int


@dataclass(frozen=True, slots=True)
class NothingToCommit:
    """The answer to a `commit` with no audio since the last utterance ended."""


AsrEvent = (
    ReplyOverlap
    | SpeechStarted
    | Partial
    | Paused
    | Resumed
    | SpeechStopped
    | Committed
    | Final
    | Failed
    | Cleared
    | NothingToCommit
)


class EventFormatter(Protocol):
    """Rewrites the words of one stream's events."""

    def configure(self, config: StreamConfig) -> None: ...

    def process(self, event: AsrEvent) -> list[AsrEvent]: ...

    def min_pause(self, words: Sequence[Word]) -> float:
        """Return the seconds of silence for which a number at the end of these may yet go on."""

    def code_at_end(self, words: Sequence[Word]) -> str:
        """Return the digits and letters of the expected code, if the words end in some of it."""

    def is_within_number(self, words: Sequence[Word], count: int) -> bool:
        """Return whether a cut after so many words would divide a number."""

    @property
    def joins_numbers(self) -> bool:
        """Whether `min_pause` and `is_within_number` depend on the words at all."""
