"""Transcribes a recording: reads and cuts it off the event loop, and decodes it in batches."""

import asyncio
import dataclasses
import functools
import itertools
import statistics
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Generator, Sequence
from dataclasses import dataclass
from typing import Self

from antiphon.asr.context import is_short
from antiphon.asr.cutting import Cut, Stretch, cut, loud_spans
from antiphon.asr.joining import drop_overlap
from antiphon.asr.recognizer import Options, Prior
from antiphon.asr.router import Router
from antiphon.asr.segments import LabelledTurn, Segment, TimedWord, Transcript, segments_of
from antiphon.asr.speakers import Labels, TurnFinder, assign_speakers
from antiphon.asr.transcript import AnyWord, Piece, pieces_of, text_of
from antiphon.audio.files import Audio
from antiphon.audio.reading import read_with
from antiphon.audio.turns import SpeakerTurn
from antiphon.audio.vad import VoiceDetector
from antiphon.storage.checkpoints import NO_CHECKPOINTS, Checkpoints

_BATCH = 8  # stretches of one recording that are in the engine at once
_UTTERANCE_PAUSE = 0.5  # seconds

# A stretch's decode. It gives the words, and what later stretches may know from them.
_Decode = asyncio.Task[tuple[list[TimedWord], Prior]]


@dataclass(frozen=True, slots=True)
class Progress:
    """What a transcription has added. The texts of all its reports join to the whole text."""

    seconds_done: float
    text: str = ""
    pieces: Sequence[Piece] = ()  # the tokens of `text`
    segments: Sequence[Segment] = ()

    @classmethod
    def of(
        cls,
        seconds_done: float,
        words: Sequence[AnyWord],
        segments: Sequence[Segment],
        *,
        opening: bool,
    ) -> Self:
        """Build a report from words. The `opening` ones of a transcript get no leading space."""
        text = text_of(words)
        return cls(seconds_done, text.lstrip() if opening else text, pieces_of(words), segments)


class BaseTranscription(ABC):
    """A job that transcribes one recording, and reports its progress."""

    audio: Audio

    @property
    @abstractmethod
    def seconds_decoded(self) -> float:
        """The seconds of audio that held speech, and so were decoded."""

    @property
    @abstractmethod
    def transcript(self) -> Transcript:
        """The transcript so far."""

    @abstractmethod
    def progress(self) -> AsyncGenerator[Progress, None]: ...

    async def run(self) -> Transcript:
        async for _ in self.progress():
            pass
        return self.transcript


class RewrittenTranscription(BaseTranscription):
    """Another transcription, with the segments that a subclass writes in place of its own."""

    def __init__(self, original: BaseTranscription) -> None:
        self.audio = original.audio
        self._original = original
        self._segments: list[Segment] = []

    @property
    def seconds_decoded(self) -> float:
        return self._original.seconds_decoded

    @property
    def transcript(self) -> Transcript:
        return dataclasses.replace(self._original.transcript, segments=tuple(self._segments))


class Transcription(BaseTranscription):
    """Transcribes a recording whose channels are mixed to one."""

    seconds_decoded = 0.0

    def __init__(
        self,
        router: Router,
        voice_detector: VoiceDetector,
        audio: Audio,
        options: Options,
        finder: TurnFinder | None = None,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> None:
        router.check(options)
        cutting = dataclasses.replace(options.cutting, break_in_speech=router.break_in_speech)
        if options.language_per_utterance:
            pause = min(cutting.long_pause, _UTTERANCE_PAUSE)
            cutting = dataclasses.replace(cutting, long_pause=pause)
        if options.translate:  # a translation does not follow the sound closely enough to be joined
            cutting = dataclasses.replace(cutting, overlap=0.0)
        self.audio = audio
        self._router = router
        self._options = options
        self._reader = _Reader(cut(audio.blocks(), voice_detector, cutting))
        self._decodes: deque[_Decode] = deque(maxlen=_BATCH)  # the last that were started
        self._checkpoints, self._serials = checkpoints, itertools.count()
        self._segments: list[Segment] = []
        self._seconds_done = 0.0
        self._finder, self._labels = finder, Labels(finder.names if finder else ())
        self._turns: list[SpeakerTurn] = []

    @property
    def transcript(self) -> Transcript:
        language = most_spoken(self._segments) or self._options.language
        found = self._turns if self._segments else []  # with no word at all, it was only noise
        turns = tuple(LabelledTurn(start, end, self._labels(who)) for start, end, who in found)
        spoken = [(segment.start, segment.end) for segment in self._segments]
        skipped = tuple(loud_spans(self._reader.levels, spoken)) if self._reader.ended else ()
        prints = self._labels.of_prints(self._finder, self._segments)
        return Transcript(
            tuple(self._segments), language, self._seconds_done, turns, skipped, prints
        )

    async def progress(self) -> AsyncGenerator[Progress, None]:
        """Report each stretch in order.

        The first report comes once the file has proved readable. Closing frees all work.
        """
        reader, jobs = self._reader, deque[tuple[Stretch, _Decode]]()
        try:
            await reader.read()
            if self._finder:
                await self._finder.prepare()
            yield Progress(0.0)
            if self._finder:  # first and whole, so that no label has to be taken back
                self._turns = await self._finder.turns()
            if (opening := await self._best_opening()) is not None:
                self._start(opening)
            while jobs or reader.stretches or not reader.ended:
                while reader.stretches and len(jobs) < _BATCH:
                    stretch = reader.stretches.popleft()
                    jobs.append((stretch, self._start(stretch)))
                if jobs and (len(jobs) == _BATCH or reader.ended or jobs[0][1].done()):
                    stretch, decode = jobs.popleft()
                    yield self._finish(stretch, (await decode)[0])
                else:
                    await reader.read()
            self._seconds_done = reader.seconds
            yield Progress(reader.seconds)
        finally:
            for decode in self._decodes:
                decode.cancel()
            await asyncio.gather(*self._decodes, return_exceptions=True)
            reader.close()

    async def _best_opening(self) -> Stretch | None:
        """Return a longer stretch to decode first, as context for a short one at the start."""
        reader = self._reader
        while not reader.ended and len(reader.stretches) < _BATCH:
            if not all(map(is_short, reader.stretches)):
                break
            await reader.read()
        if not reader.stretches or not is_short(first := reader.stretches[0]):
            return None
        best = max(reader.stretches, key=lambda stretch: stretch.spoken)
        return None if best is first or self._options.language_per_utterance else best

    def _start(self, stretch: Stretch) -> _Decode:
        """Start a decode. A short stretch follows the last, and others the one a batch behind."""
        earlier = self._decodes[-1 if is_short(stretch) else 0] if self._decodes else None
        serial = next(self._serials)

        async def decode() -> tuple[list[TimedWord], Prior]:
            prior = Prior(self._router.first_language)
            if earlier and not self._options.language_per_utterance:
                _, prior = await earlier
            compute = functools.partial(self._router.decode, stretch, self._options, prior)
            key = serial, stretch.first, len(stretch.samples)
            words, language, _ = await self._checkpoints.recall(key, stretch.seconds, compute)
            return words, Prior(language, prior.history.after(stretch, words))

        self._decodes.append(asyncio.create_task(decode()))
        return self._decodes[-1]

    def _finish(self, stretch: Stretch, words: list[TimedWord]) -> Progress:
        if stretch.shares_start:
            earlier = [word for each in self._segments[-8:] for word in each.words]
            words = drop_overlap(earlier, words)
        if self._finder:
            words = assign_speakers(words, self._turns, self._labels)
        segments, opening = segments_of(words), not self._segments
        self._segments += segments
        self._seconds_done = stretch.seam or stretch.end
        self.seconds_decoded += stretch.seconds
        return Progress.of(self._seconds_done, words, segments, opening=opening)


def most_spoken(segments: Sequence[Segment]) -> str | None:
    spoken = [segment.language for segment in segments for _ in segment.words]
    return statistics.mode(spoken) if spoken else None


class _Reader:
    """Advances the decoding and cutting of a recording on another thread."""

    def __init__(self, cuts: Generator[Cut, None, None]) -> None:
        self.stretches = deque[Stretch]()
        self.levels: list[float] = []
        self.seconds = 0.0
        self.ended = False
        self._cuts = cuts

    async def read(self) -> None:
        if (found := await read_with(next, self._cuts, None)) is None:
            self.ended = True
        else:
            self.stretches += found.stretches
            self.levels += found.levels
            self.seconds = found.seconds

    def close(self) -> None:
        self._cuts.close()
