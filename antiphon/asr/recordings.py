"""A whole recording to a transcript: read and cut off the event loop, decoded in batches."""

import asyncio
import dataclasses
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import AsyncGenerator, Generator, Sequence
from dataclasses import dataclass
from typing import Self

from antiphon.asr.cutting import Stretch, cut
from antiphon.asr.joining import beyond, covered
from antiphon.asr.language_id import Belief, likeliest
from antiphon.asr.recognizer import Options, Prior, Recognizer
from antiphon.asr.segments import LabelledTurn, Segment, TimedWord, Transcript, segments_of, text_of
from antiphon.asr.speakers import Labels, TurnFinder, attributed
from antiphon.asr.transcript import Piece, Word, spaced
from antiphon.audio.files import Audio
from antiphon.audio.reading import read_with
from antiphon.audio.turns import SpeakerTurn
from antiphon.audio.vad import VoiceDetector

_BATCH = 8  # stretches of one recording that are in the engine at once
_BALLOT_SECONDS = 45.0  # speech that is read before the language is chosen
_BALLOT_STRETCHES = 24  # or this many stretches, if they hold little
_VOTERS = 3
_EXCERPT_SECONDS = 10.0  # of each voter
_UTTERANCE_PAUSE = 0.5  # seconds


@dataclass(frozen=True, slots=True)
class Progress:
    """What a transcription has added. The texts of all its reports join to the whole text."""

    seconds_done: float
    text: str = ""
    pieces: Sequence[Piece] = ()  # the tokens of `text`
    segments: Sequence[Segment] = ()  # those just finished; their text may have come earlier

    @classmethod
    def of(
        cls,
        seconds_done: float,
        words: Sequence[Word | TimedWord],
        segments: Sequence[Segment],
        *,
        opening: bool,
    ) -> Self:
        """The `opening` words of a transcript have no space before them."""
        text, pieces = text_of(words), [piece for word in words for piece in word.pieces]
        return cls(seconds_done, text.lstrip() if opening else text, pieces, segments)


class Transcribing(ABC):
    """One recording on its way to text."""

    audio: Audio

    @property
    @abstractmethod
    def seconds_decoded(self) -> float:
        """Those that held speech."""

    @property
    @abstractmethod
    def transcript(self) -> Transcript:
        """What has been finished so far."""

    @abstractmethod
    def progress(self, *, eager: bool = False) -> AsyncGenerator[Progress, None]: ...

    async def run(self) -> Transcript:
        async for _ in self.progress():
            pass
        return self.transcript


class Transcription(Transcribing):
    """Of its sound as one channel."""

    def __init__(
        self,
        recognizer: Recognizer,
        voice_detector: VoiceDetector,
        audio: Audio,
        options: Options,
        finder: TurnFinder | None = None,
    ) -> None:
        recognizer.check(options)
        cutting = dataclasses.replace(options.cutting, break_in_speech=recognizer.break_in_speech)
        if options.language_per_utterance:
            pause = min(cutting.long_pause, _UTTERANCE_PAUSE)
            cutting = dataclasses.replace(cutting, long_pause=pause)
        if options.translate:  # a translation does not follow the sound closely enough to be joined
            cutting = dataclasses.replace(cutting, overlap=0.0)
        self.audio = audio
        self._seconds_decoded = 0.0
        self._recognizer = recognizer
        self._options = options
        self._reader = _Reader(cut(audio.blocks(), voice_detector, cutting))
        self._belief = Belief()
        self._segments: list[Segment] = []
        self._seconds_done = 0.0
        self._has_text = False
        self._finder, self._labels = finder, Labels(finder.names if finder else ())
        self._turns: list[SpeakerTurn] = []

    @property
    def seconds_decoded(self) -> float:
        return self._seconds_decoded

    @property
    def transcript(self) -> Transcript:
        language = most_spoken(self._segments) or self._options.language
        found = self._turns if self._segments else []  # with no word at all, it was only noise
        turns = tuple(LabelledTurn(start, end, self._labels(who)) for start, end, who in found)
        return Transcript(tuple(self._segments), language, self._seconds_done, turns)

    async def progress(self, *, eager: bool = False) -> AsyncGenerator[Progress, None]:
        """Report each stretch in order, and with `eager` its words while they are being decoded.

        The first report comes once the file has proved readable. Closing frees all work.
        """
        reader, jobs = self._reader, deque[_Decode]()
        try:
            await reader.read()
            if self._finder:
                await self._finder.prepare()
            yield Progress(0.0)
            if self._finder:  # first and whole, so that no label has to be taken back
                self._turns = await self._finder.turns()
            await self._choose_language()
            batch = 1 if eager else _BATCH  # the first words should not wait for a whole batch
            while jobs or reader.stretches or not reader.ended:
                while reader.stretches and len(jobs) < batch:
                    opening = not (jobs or self._segments)  # later ones are decoded side by side
                    jobs.append(self._start(reader.stretches.popleft(), eager and opening))
                if jobs and (len(jobs) == batch or reader.ended or jobs[0].task.done()):
                    if await jobs[0].misled(self._belief):
                        jobs[0] = self._start(jobs[0].stretch)
                    while words := await jobs[0].early_words():
                        yield self._report(words)
                    yield self._finish(jobs.popleft())
                    batch = min(4 * batch, _BATCH)
                else:
                    await reader.read()
            self._seconds_done = reader.seconds
            yield Progress(reader.seconds)
        finally:
            for job in jobs:
                job.task.cancel()
            await asyncio.gather(*(job.task for job in jobs), return_exceptions=True)
            reader.close()

    def _start(self, stretch: Stretch, eager: bool = False) -> "_Decode":
        return _Decode(self._recognizer, self._options, stretch, self._belief, eager)

    async def _choose_language(self) -> None:
        """The stretches richest in speech vote on the one to begin with."""
        options, reader = self._options, self._reader
        candidates = options.languages or self._recognizer.languages.codes
        is_open = not (options.language or options.language_per_utterance) and len(candidates) > 1
        if not (is_open and self._recognizer.detects):
            return
        while not reader.ended and len(reader.stretches) < _BALLOT_STRETCHES:
            if sum(stretch.spoken for stretch in reader.stretches) >= _BALLOT_SECONDS:
                break
            await reader.read()
        if len(reader.stretches) < 2:
            return
        excerpts = [stretch.excerpt(_EXCERPT_SECONDS) for stretch in reader.stretches]
        voters = sorted(excerpts, key=lambda excerpt: -excerpt.spoken)[:_VOTERS]
        votes = dict.fromkeys(candidates, 0.0)
        for voter in voters:
            odds = await self._recognizer.detect(voter.samples, candidates, options.urgency)
            for language, probability in odds.items():
                votes[language] += probability * voter.spoken
        self._belief = Belief(likeliest(votes))

    def _finish(self, job: "_Decode") -> Progress:
        words, belief, *_ = job.task.result()
        if belief.held and not self._options.language_per_utterance:
            self._belief = belief
        if job.stretch.shares_start:
            words = beyond([word for each in self._segments[-8:] for word in each.words], words)
        if self._finder:
            words = attributed(words, self._turns, self._labels)
        segments = segments_of(words)
        self._segments += segments
        self._seconds_done = job.stretch.seam or job.stretch.end
        self._seconds_decoded += job.stretch.seconds
        return self._report(words[covered(job.sent, words) :], segments)

    def _report(
        self, words: Sequence[Word | TimedWord], segments: Sequence[Segment] = ()
    ) -> Progress:
        report = Progress.of(self._seconds_done, words, segments, opening=not self._has_text)
        self._has_text |= bool(report.text)
        return report


def most_spoken(segments: Sequence[Segment]) -> str | None:
    spoken = Counter(segment.language for segment in segments for _ in segment.words)
    return spoken.most_common(1)[0][0] if spoken else None


class _Reader:
    """Advances the decoding and cutting of a recording on another thread."""

    def __init__(self, cuts: Generator[tuple[list[Stretch], float], None, None]) -> None:
        self.stretches = deque[Stretch]()
        self.seconds = 0.0
        self.ended = False
        self._cuts = cuts

    async def read(self) -> None:
        if (found := await read_with(next, self._cuts, None)) is None:
            self.ended = True
        else:
            self.stretches += found[0]
            self.seconds = found[1]

    def close(self) -> None:
        self._cuts.close()


class _Decode:
    """A stretch that is being decoded. It runs to its end, however slowly its words are read."""

    def __init__(
        self,
        recognizer: Recognizer,
        options: Options,
        stretch: Stretch,
        belief: Belief,
        eager: bool,
    ) -> None:
        self.stretch = stretch
        self._assumed = belief if not options.language else None
        self.sent: Sequence[Word] = ()
        self._early: Sequence[Word] = ()
        self._changed = asyncio.Event()
        prior = Prior(belief, watcher=self._watch if eager else None)
        self.task = asyncio.create_task(recognizer.decode(stretch, options, prior))
        self.task.add_done_callback(lambda _: self._changed.set())

    async def misled(self, belief: Belief) -> bool:
        """Whether the language has changed since it began, which it may not have heard itself."""
        if self._assumed in (None, belief):
            return False
        words = (await self.task).words
        return any(word.decode.language != belief.held for word in words[:1])

    async def early_words(self) -> Sequence[Word]:
        """The next words that are known before the end; none once that has come."""
        while not self.task.done():
            if words := self._early[len(self.sent) :]:
                self.sent = self._early
                return words
            await self._changed.wait()
            self._changed.clear()
        return ()

    def _watch(self, words: Sequence[Word]) -> None:
        self._early = max(self._early, spaced(words), key=len)
        self._changed.set()
