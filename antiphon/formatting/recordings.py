"""Formats a recording's transcript while it is being made."""

import contextlib
import math
from collections.abc import AsyncGenerator, Sequence

from antiphon.asr.recordings import BaseTranscription, Progress, RewrittenTranscription
from antiphon.asr.segments import Segment, TimedWord, has_stop, segments_of
from antiphon.config.transcription import SpeechOptions
from antiphon.errors import AntiphonError
from antiphon.formatting.formatter import WordFormatter


class FormattedTranscription(RewrittenTranscription):
    """A segment whose last words may go on in the next stretch is reported with that stretch."""

    def __init__(self, original: BaseTranscription, options: SpeechOptions) -> None:
        super().__init__(original)
        self._formatter = WordFormatter[TimedWord](options)
        self._open: list[TimedWord] = []  # the settled words of that segment

    async def progress(self) -> AsyncGenerator[Progress, None]:
        done, reached, failure = 0.0, 0.0, None
        try:
            async with contextlib.aclosing(self._original.progress()) as reports:
                async for report in reports:
                    self.audio, reached = self._original.audio, report.seconds_done
                    segments, held_from = self._settled(report.segments)
                    done = max(done, min(reached, held_from))  # no later word may start earlier
                    yield self._report(done, segments)
        except AntiphonError as error:  # the words before it are still reported
            failure = error
        if rest := self._open + self._formatter.feed([], final=True):
            yield self._report(reached, segments_of(rest))
        elif done < reached:
            yield Progress(reached)
        if failure:
            raise failure

    def _settled(self, more: Sequence[Segment]) -> tuple[list[Segment], float]:
        """Return the segments that are now whole, and the time from which words are held back."""
        words = [word for segment in more for word in segment.words]
        segments, self._open = segments_of(self._open + self._formatter.feed(words)), []
        if (held_from := self._formatter.held_from) is None:
            return segments, math.inf
        if segments and not has_stop(segments[-1].words[-1]):
            self._open = list(segments.pop().words)
        return segments, self._open[0].start if self._open else held_from

    def _report(self, seconds_done: float, segments: list[Segment]) -> Progress:
        words, opening = [word for each in segments for word in each.words], not self._segments
        self._segments += segments
        return Progress.of(seconds_done, words, segments, opening=opening)
