"""Runs the speaker models for recordings and live sessions.

They have threads of their own, so the engine never waits for them. An embedding is held only by
the `Diarization` or `LiveDiarization` that made it.
"""

import asyncio
import contextlib
import functools
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import torch

from antiphon.audio.files import Audio
from antiphon.audio.pcm import Samples
from antiphon.audio.reading import read_with
from antiphon.audio.turns import SpeakerTurn
from antiphon.audio.vad import VoiceDetector
from antiphon.diarize.models import Floats, Network, SpeakerNetworks
from antiphon.diarize.phrases import AudioExcerpt, Phrase, excerpts, phrases_of
from antiphon.diarize.turns import Phrases, SpeakerTracker, embeddings_of, recording_turns
from antiphon.diarize.voices import SpeakerEmbedding, cluster
from antiphon.engine.residency import Residency
from antiphon.errors import RequestError
from antiphon.models.device.background import lower_priority

REFERENCE_SECONDS = 60  # at most, for an upload

_MAX_THREADS = 8
_MAX_WAIT = 0.25  # seconds for live finals, before each pass of a network over a recording
_REFERENCE_SPEECH = 1.0  # seconds, at least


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

    def check(self) -> Residency:
        if not self._networks:
            message = "This server does not tell speakers apart, as it has --diarization off."
            raise RequestError(message, code="unsupported_value", param="diarize")
        return self._networks

    async def load(self) -> SpeakerNetworks:
        """Waits for the networks, which work for as long as the caller holds on to them."""
        async with self.check().use() as networks:
            return cast(SpeakerNetworks, networks)

    async def phrases(self, audio: Audio) -> Phrases:
        """Returns a recording's phrases. It queues one excerpt a thread, so callers take turns."""
        found, jobs = [], deque[asyncio.Future[list[Phrase]]]()
        networks = await self.load()
        with contextlib.closing(excerpts(audio.blocks())) as unread:
            try:
                while excerpt := await read_with(next, unread, None):
                    jobs.append(self._start(excerpt, networks, self._bulk))
                    if len(jobs) > self._threads:
                        found.append(await jobs.popleft())
                return found + await asyncio.gather(*jobs)
            finally:
                for job in jobs:
                    job.cancel()

    async def live_phrases(self, samples: Samples, first: int, *, urgent: bool) -> Phrases:
        networks, pool = await self.load(), self._live if urgent else self._bulk
        jobs = (self._start(excerpt, networks, pool) for excerpt in excerpts([samples], first))
        return await asyncio.gather(*jobs)

    def close(self) -> None:
        for pool in (self._live, self._bulk):
            pool.shutdown(wait=False, cancel_futures=True)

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
    """Diarizes one recording. `known` has a sample of each named speaker's voice."""

    def __init__(
        self,
        diarizer: Diarizer,
        audio: Audio,
        known: Sequence[tuple[str, Audio]],
        counts: tuple[int, int],
    ) -> None:
        diarizer.check()
        self.names: Sequence[str] = [name for name, _ in known]
        self._diarizer, self._audio, self._known, self._counts = diarizer, audio, known, counts
        self._embeddings: list[SpeakerEmbedding] = []

    async def prepare(self) -> None:
        await self._diarizer.load()
        for name, reference in self._known:
            try:
                self._embeddings.append(await self._embedding_of(reference))
            except RequestError as error:
                cause = (
                    f"It is over {REFERENCE_SECONDS} s."
                    if error.code == "audio_too_long"
                    else error
                )
                raise RequestError(
                    f"The reference for the speaker {name!r} cannot be used. {cause}",
                    code="invalid_value",
                    param="known_speaker_references",
                ) from None

    async def turns(self) -> list[SpeakerTurn]:
        phrases = await self._diarizer.phrases(self._audio)
        return await asyncio.to_thread(recording_turns, phrases, self._embeddings, *self._counts)

    async def _embedding_of(self, reference: Audio) -> SpeakerEmbedding:
        """Returns the embedding of the speaker who talks most in a reference."""
        phrases = await self._diarizer.phrases(reference)
        voices = cluster(embeddings_of(phrases))
        if not voices or voices[0].seconds < _REFERENCE_SPEECH:
            raise RequestError("It holds no speech, or less than a second of one voice.")
        return voices[0]


class LiveDiarization:
    """Diarizes one live session, a final at a time."""

    def __init__(self, diarizer: Diarizer) -> None:
        self._diarizer = diarizer
        self._failure: RequestError | None = None  # or each final would wait for the hub again
        self._tracker = SpeakerTracker()
        self.last_speaker = 0

    def turns(self, phrases: Phrases) -> list[SpeakerTurn]:
        turns = self._tracker.turns(phrases)
        self.last_speaker = turns[-1].speaker if turns else self.last_speaker
        return turns

    async def find_phrases(self, samples: Samples, first: int, *, urgent: bool) -> Phrases:
        if not self._failure:
            try:
                return await self._diarizer.live_phrases(samples, first, urgent=urgent)
            except RequestError as error:
                self._failure = error
        raise self._failure.with_traceback(None)
