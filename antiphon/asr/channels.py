"""Transcribes a recording with a speaker on each channel, and merges the channels in time."""

import contextlib
import dataclasses
import math
from collections.abc import AsyncGenerator, Callable, Sequence

from antiphon.asr.recordings import BaseTranscription, Progress, most_spoken
from antiphon.asr.segments import LabelledTurn, Segment, Transcript
from antiphon.asr.speakers import Labels, TurnFinder
from antiphon.audio.files import Audio
from antiphon.audio.reading import read_with
from antiphon.errors import RequestError

_REACH_BACK = 2.0  # seconds by which a channel's next words may start before those that it has done


class SeparateChannels(BaseTranscription):
    """Transcribes each channel as one speaker.

    `names` label the first channels, unless they are those of the `finder`'s known voices.
    """

    def __init__(
        self,
        transcription_of: Callable[[Audio], BaseTranscription],
        audio: Audio,
        names: Sequence[str],
        finder: TurnFinder | None = None,
    ) -> None:
        self.audio = audio
        self._transcription_of, self._names = transcription_of, names
        self._finder, self._labels = finder, Labels(names)
        self._channels = [transcription_of(audio)]  # refuses bad options before the file is read
        self._segments: list[Segment] = []

    @property
    def seconds_decoded(self) -> float:
        return sum(channel.seconds_decoded for channel in self._channels)

    @property
    def transcript(self) -> Transcript:
        each = [channel.transcript for channel in self._channels]
        return Transcript(
            tuple(self._segments),
            most_spoken(self._segments) or each[0].language,
            max(transcript.duration for transcript in each),
            tuple(LabelledTurn(s.start, s.end, s.speaker or "") for s in self._segments),
            tuple(sorted(span for transcript in each for span in transcript.untranscribed)),
            self._labels.of_prints(self._finder, self._segments),
        )

    async def progress(self) -> AsyncGenerator[Progress, None]:
        """Report whole segments in order of their start. One channel reads the file at a time."""
        sounds, finder = await read_with(self.audio.channels), self._finder
        self._channels = list(map(self._transcription_of, sounds))
        if len(self._names) > len(sounds) and not (finder and finder.names):
            raise RequestError(
                f"There are more names than channels, of which the file has {len(self._channels)}.",
                code="invalid_value",
                param="known_speaker_names",
            )
        async with contextlib.AsyncExitStack() as stack:
            reports = [
                await stack.enter_async_context(contextlib.aclosing(channel.progress()))
                for channel in self._channels
            ]
            done = [(await anext(each)).seconds_done for each in reports]
            self.audio = self._channels[0].audio
            if finder:
                await finder.prepare()
            yield Progress(0.0)
            speakers = await finder.channel_speakers(sounds) if finder else range(len(sounds))
            labels = list(map(self._labels, speakers))
            held: list[Segment] = []
            while min(done) < math.inf:
                behind = done.index(min(done))
                report = await anext(reports[behind], Progress(math.inf))
                done[behind] = report.seconds_done
                held += (_spoken_by(labels[behind], segment) for segment in report.segments)
                held.sort(key=lambda segment: segment.start)
                ready = sum(segment.start < min(done) - _REACH_BACK for segment in held)
                yield self._report(held[:ready], min(done))
                del held[:ready]

    def _report(self, segments: Sequence[Segment], done: float) -> Progress:
        words = [word for segment in segments for word in segment.words]
        opening = not self._segments
        self._segments += segments
        seconds = done if done < math.inf else self.transcript.duration
        return Progress.of(seconds, words, segments, opening=opening)


def _spoken_by(speaker: str, segment: Segment) -> Segment:
    return Segment(tuple(dataclasses.replace(word, speaker=speaker) for word in segment.words))
