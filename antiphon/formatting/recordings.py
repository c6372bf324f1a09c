"""Formats a recording's transcript while it is being made."""

import contextlib
import dataclasses
from collections.abc import AsyncGenerator

from antiphon.asr.recordings import BaseTranscription, Progress
from antiphon.asr.segments import Segment, TimedWord, Transcript, segments_of
from antiphon.config.transcription import SpeechOptions
from antiphon.formatting.formatter import WordFormatter


class FormattedTranscription(BaseTranscription):
    """A segment whose last words may go on in the next stretch is reported with that stretch."""

    def __init__(self, original: BaseTranscription, options: SpeechOptions) -> None:
        self.audio = original.audio
        self._original, self._formatter = original, WordFormatter[TimedWord](options)
        self._segments: list[Segment] = []
        self._open: list[TimedWord] = []  # the settled words of that segment

    @property
    def seconds_decoded(self) -> float:
        return self._original.seconds_decoded

    @property
    def transcript(self) -> Transcript:
        return dataclasses.replace(self._original.transcript, segments=tuple(self._segments))

    async def progress(self) -> AsyncGenerator[Progress, None]:
        done = reached = 0.0
        async with contextlib.aclosing(self._original.progress()) as reports:
            async for report in reports:
                self.audio, reached = self._original.audio, report.seconds_done
                words = [word for segment in report.segments for word in segment.words]
                segments = segments_of(self._open + self._formatter.feed(words))
                held_from = self._formatter.held_from
                self._open = (
                    list(segments.pop().words) if segments and held_from is not None else []
                )
                # No later report may have a word from before `done`.
                starts = [reached, held_from, *(word.start for word in self._open)]
                done = max(done, min(start for start in starts if start is not None))
                yield self._report(done, segments)
        if done < reached or self._formatter.held_from is not None:
            yield self._report(
                reached, segments_of(self._open + self._formatter.feed([], final=True))
            )

    def _report(self, seconds_done: float, segments: list[Segment]) -> Progress:
        words, opening = [word for each in segments for word in each.words], not self._segments
        self._segments += segments
        return Progress.of(seconds_done, words, segments, opening=opening)
