"""The stretch of a stream that is still being decoded, and where it is cut, in samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from antiphon.asr.live.buffer import samples_in
from antiphon.asr.transcript import Word
from antiphon.audio.pcm import SAMPLE_RATE

# A pass costs as much as its window is long, and a cut costs the words beside it their context.
# So a long window is cut at a short pause, and any window at a long one.
_LONG_WINDOW, _SHORT_PAUSE, _LONG_PAUSE = map(samples_in, (10, 0.3, 1.5))
_MAX_WINDOW = samples_in(20)
_UNSURE_SECONDS = 1.5  # at the end of a full window, where words lack what follows them
_OVERLAP_SECONDS = 2.0
_MAX_CARRY = samples_in(10)


@dataclass
class Window:
    TRAIL: ClassVar = samples_in(0.25)  # audio that is decoded after the last speech

    start: int
    speech_end: int = 0
    certain: bool = False  # whether the detector has been sure of a voice in it

    @property
    def has_speech(self) -> bool:
        return self.speech_end > self.start

    @property
    def end(self) -> int:
        return self.speech_end + self.TRAIL

    @property
    def is_full(self) -> bool:
        return self.speech_end - self.start >= _MAX_WINDOW

    def skip_to(self, position: int) -> None:
        """Drop silence from the start."""
        self.start = max(self.start, position)

    def ends_before(self, onset: int) -> bool:
        """Whether speech that resumes at `onset` belongs to a new window."""
        is_long = self.speech_end - self.start >= _LONG_WINDOW
        return is_long and onset - self.speech_end >= _SHORT_PAUSE

    def is_over(self, position: int) -> bool:
        return position - self.speech_end >= _LONG_PAUSE


class WindowCut(NamedTuple):
    kept: int  # words that are settled
    carried: int  # the last of those, which the next window decodes again
    start: int  # of the next window


def overlap(words: Sequence[Word], start: int, end: int) -> WindowCut:
    """Choose where to cut a window that has no pause, given its aligned words."""
    times = [(word.start or 0.0, word.end or 0.0) for word in words]
    kept = sum(finish <= end / SAMPLE_RATE - _UNSURE_SECONDS for _, finish in times)
    if kept:
        first = sum(begin < times[kept - 1][1] - _OVERLAP_SECONDS for begin, _ in times[: kept - 1])
        # A word's time may start late, so the cut goes where the one before it ends.
        cut = samples_in(times[first - 1][1]) if first else start
        if end - cut <= _MAX_CARRY:
            return WindowCut(kept, kept - first, cut)
    # The words end early, or there are none: the next window gets a second try at what follows.
    resume = samples_in(times[kept - 1][1]) if kept else start
    return WindowCut(kept, 0, max(resume, end - _MAX_CARRY))
