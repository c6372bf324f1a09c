"""Runs the speaker models for recordings and live sessions.

They have threads of their own, so the engine never waits for them. An embedding is held only by
the `Diarization` or `LiveDiarization` that made it.
"""

import asyncio
import contextlib
import functools
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import torch

from antiphon.audio.files import Audio
from antiphon.audio.pcm import Samples
from antiphon.audio.reading import read_with
from antiphon.audio.turns import SpeakerTurn
from antiphon.audio.vad import VoiceDetector
from antiphon.config.transcription import SpeechOptions, TranscriptionOptions
from antiphon.diarize.counting import find_voices
from antiphon.diarize.models import Floats, Network, SpeakerNetworks
from antiphon.diarize.phrases import AudioExcerpt, Phrase, Phrases, excerpts, phrases_of
from antiphon.diarize.prints import KnownVoices, VoicePrint
from antiphon.diarize.turns import SpeakerTracker, recording_turns
from antiphon.diarize.voices import SpeakerEmbedding
from antiphon.engine.residency import Residency
from antiphon.errors import RequestError
from antiphon.models.device.background import lower_priority
from antiphon.storage.checkpoints import NO_CHECKPOINTS, Checkpoints

REFERENCE_SECONDS = 60  # at most, for an upload

_MAX_THREADS = 8
_MAX_WAIT = 0.25  # seconds for live finals, before each pass of a network over a recording
_REFERENCE_SPEECH = 1.0  # seconds that a sample or a print needs


class Diarizer:
    def __init__(
        self,
        networks: Residency | None,
        detector: VoiceDetector,
        must_wait: Callable[[], bool] = lambda: False,
    ) -> None:
        """`networks` gives the `SpeakerNetworks`. `must_wait` says if finals need the cores."""
        self._networks, self._detector, self.must_wait = networks, detector, must_wait
        self._threads = min(torch.get_num_threads(), _MAX_THREADS)
        self._live = ThreadPoolExecutor(self._threads, "speakers-live")
        self._bulk = ThreadPoolExecutor(self._threads, "speakers", initializer=lower_priority)
        self._model, self._size = "", 0  # the embedder's id and size, once it has been loaded

    def check(self) -> Residency:
        if not self._networks:
            message = "This server does not tell speakers apart, as it has --diarization off."
            raise RequestError(message, code="unsupported_value", param="diarize")
        return self._networks

    def write_print(self, voice: SpeakerEmbedding) -> str:
        return VoicePrint(self._model, voice).encode()

    def read_print(self, name: str, text: str) -> SpeakerEmbedding:
        """Returns a print's voice. Its model can be checked only once ours has been loaded."""
        try:
            model, voice = VoicePrint.decode(text)
        except ValueError as error:
            raise _unusable(name, error) from None
        if loaded := self.check().worker:  # as after an eager start, before any request
            self._note_model(loaded)
        if self._model and (model, len(voice.vector)) != (self._model, self._size):
            cause = f"It is a voice print of the speaker model {model}, not of {self._model}."
            raise _unusable(name, f"{cause} Make a new print from a recording.")
        return voice

    def known_voices(self, options: SpeechOptions) -> KnownVoices:
        """Returns a live session's known speakers, whose references must all be prints."""
        options.check_known_speakers()
        names, prints = options.known_speaker_names, options.known_speaker_references
        return KnownVoices(names, list(map(self.read_print, names, prints)))

    async def load(self) -> SpeakerNetworks:
        """Waits for the networks, which work for as long as the caller holds on to them."""
        async with self.check().use() as networks:
            self._note_model(networks)
            return cast(SpeakerNetworks, networks)

    async def phrases(self, audio: Audio, checkpoints: Checkpoints = NO_CHECKPOINTS) -> Phrases:
        """Returns a recording's phrases. It queues one excerpt a thread, so callers take turns."""
        found, jobs = [], deque[asyncio.Future[list[Phrase]]]()
        networks = await self.load()
        with contextlib.closing(excerpts(audio.blocks())) as unread:
            try:
                while excerpt := await read_with(next, unread, None):
                    compute = functools.partial(self._start, excerpt, networks, self._bulk)
                    recalled = checkpoints.recall(excerpt.first, excerpt.own_seconds, compute)
                    jobs.append(asyncio.create_task(recalled))
                    if len(jobs) > self._threads:
                        found.append(await jobs.popleft())
                return found + await asyncio.gather(*jobs)
            finally:
                for job in jobs:
                    job.cancel()
                await asyncio.gather(*jobs, return_exceptions=True)

    async def live_phrases(self, samples: Samples, first: int, *, urgent: bool) -> Phrases:
        networks, pool = await self.load(), self._live if urgent else self._bulk
        jobs = (self._start(excerpt, networks, pool) for excerpt in excerpts([samples], first))
        return await asyncio.gather(*jobs)

    def close(self) -> None:
        for pool in (self._live, self._bulk):
            pool.shutdown(wait=False, cancel_futures=True)

    def _note_model(self, networks: SpeakerNetworks) -> None:
        self._model, self._size = networks.embedder.id, networks.embedder.size

    def _start(
        self, excerpt: AudioExcerpt, loaded: SpeakerNetworks, pool: ThreadPoolExecutor
    ) -> asyncio.Future[list[Phrase]]:
        networks: Sequence[Network] = loaded.segmenter, loaded.embedder
        if pool is self._bulk:
            networks = [functools.partial(self._after_finals, network) for network in networks]
        return asyncio.wrap_future(pool.submit(phrases_of, excerpt, self._detector, *networks))

    def _after_finals(self, network: Network, samples: Samples) -> Floats:
        """Runs a network after live finals, as the kernels' idle threads yield to any priority."""
        deadline = time.monotonic() + _MAX_WAIT
        while self.must_wait() and time.monotonic() < deadline:
            time.sleep(_MAX_WAIT / 50)
        return network(samples)


class Diarization:
    """Diarizes one recording. Each known speaker's reference is a print or an `Audio`."""

    def __init__(
        self,
        diarizer: Diarizer,
        audio: Audio,
        options: TranscriptionOptions,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> None:
        diarizer.check()
        references = options.known_speaker_references
        self.names: Sequence[str] = options.known_speaker_names if references else ()
        self.prints: dict[int, str] = {}
        self._diarizer, self._audio, self._options = diarizer, audio, options
        self._known, self._checkpoints = KnownVoices(), checkpoints

    async def prepare(self) -> None:
        await self._diarizer.load()
        references = zip(self.names, self._options.known_speaker_references, strict=True)
        self._known = KnownVoices(self.names, [await self._voice_of(*each) for each in references])

    async def turns(self) -> list[SpeakerTurn]:
        phrases = await self._diarizer.phrases(self._audio, self._checkpoints)
        counts = self._options.speaker_range
        turns, voices = await asyncio.to_thread(recording_turns, phrases, *counts)
        numbers = self._numbers(dict(enumerate(voices)), len(voices) + 1)
        return [turn._replace(speaker=numbers[turn.speaker]) for turn in turns]

    async def channel_speakers(self, channels: Sequence[Audio]) -> list[int]:
        voices = enumerate([await self._main_voice(channel) for channel in channels])
        return self._numbers({index: voice for index, voice in voices if voice}, len(channels))

    def _numbers(self, voices: Mapping[int, SpeakerEmbedding], count: int) -> list[int]:
        """Returns so many speakers' numbers, of which known ones have the lowest. Keeps prints."""
        numbers = [len(self.names) + index for index in range(count)]
        names = self._known.identify(list(voices.values()))
        for (index, voice), name in zip(voices.items(), names, strict=True):
            if name is not None:
                numbers[index] = name
            if self._options.voice_prints and voice.seconds >= _REFERENCE_SPEECH:
                self.prints[numbers[index]] = self._diarizer.write_print(voice)
        return numbers

    async def _voice_of(self, name: str, reference: str | Audio) -> SpeakerEmbedding:
        if isinstance(reference, str):
            return self._diarizer.read_print(name, reference)
        try:
            voice = await self._main_voice(reference)
        except RequestError as error:
            too_long = error.code == "audio_too_long"
            raise _unusable(
                name, f"It is over {REFERENCE_SECONDS} s." if too_long else error
            ) from None
        if not voice or voice.seconds < _REFERENCE_SPEECH:
            raise _unusable(name, "It holds no speech, or less than a second of one voice.")
        return voice

    async def _main_voice(self, audio: Audio) -> SpeakerEmbedding | None:
        voices = await asyncio.to_thread(find_voices, await self._diarizer.phrases(audio))
        return voices[0] if voices else None


class LiveDiarization:
    """Diarizes one live session, a final at a time."""

    def __init__(self, diarizer: Diarizer) -> None:
        self._diarizer = diarizer
        self._failure: RequestError | None = None  # or each final would wait for the hub again
        self._tracker = SpeakerTracker()
        self._references: tuple[tuple[str, ...], ...] = (), ()  # the names and prints that it knows
        self._unnamed: dict[int, int] = {}  # the order in which voices first went without a name
        self._last = 0  # the tracker's voice who spoke last

    def turns(self, phrases: Phrases, options: SpeechOptions) -> list[SpeakerTurn]:
        """Names are given anew for each final, as more speech makes a voice clearer."""
        tracker = self._tracker
        references = options.known_speaker_names, options.known_speaker_references
        if references != self._references:
            tracker.known, self._references = self._diarizer.known_voices(options), references
        turns = tracker.turns(phrases) or [SpeakerTurn(0.0, 0.0, self._last)]
        self._last = turns[-1].speaker
        names = dict(enumerate(tracker.known.identify(tracker.voices)))

        def number(voice: int) -> int:
            if (name := names.get(voice)) is not None:
                return name
            return len(tracker.known.names) + self._unnamed.setdefault(voice, len(self._unnamed))

        return [turn._replace(speaker=number(turn.speaker)) for turn in turns]

    async def find_phrases(self, samples: Samples, first: int, *, urgent: bool) -> Phrases:
        if not self._failure:
            try:
                return await self._diarizer.live_phrases(samples, first, urgent=urgent)
            except RequestError as error:
                self._failure = error
        raise self._failure.with_traceback(None)


def _unusable(name: str, cause: object) -> RequestError:
    message = f"The reference for the speaker {name!r} cannot be used. {cause}"
    return RequestError(message, code="invalid_value", param="known_speaker_references")
