"""Live recognition with any model: it runs the jobs that a stream's state machine asks for."""

import asyncio
import time
from typing import Any, Self

from antiphon.asr.live.events import AsrEvent, EventFormatter, StreamConfig
from antiphon.asr.live.jobs import AsrJob, DecodeJob, SpeakerJob, Timer, TurnModelJob, VadJob
from antiphon.asr.live.smart_turn import SmartTurn
from antiphon.asr.live.stream import StreamState
from antiphon.asr.recognizer import WindowCache
from antiphon.asr.router import Router
from antiphon.asr.speakers import SpeakerFollower
from antiphon.audio.pcm import SAMPLE_RATE, Samples
from antiphon.audio.vad import VoiceDetector
from antiphon.errors import AntiphonError

_MAX_UNREAD_EVENTS = 256


class Listener:
    """Recognizes a live stream: it takes audio, and reports `AsrEvent`s.

    One task makes the calls, in the order of the audio, while another reads the events. When a
    call returns, the events of all utterances that it ended are ready to be read. The calls wait
    while recognition or the reader is behind.
    """

    def __init__(
        self,
        router: Router,
        detector: VoiceDetector,
        config: StreamConfig,
        follower: SpeakerFollower | None = None,
        turn_model: SmartTurn | None = None,
        formatter: EventFormatter | None = None,
    ) -> None:
        self._router, self._detector = router, detector
        self._follower, self._turn_model = follower, turn_model
        self._state = StreamState(
            config, router, follower, formatter, has_turn_model=bool(turn_model)
        )
        self._tasks: dict[AsrJob[Any], asyncio.Task[None]] = {}
        self._window, self._cache = 0, WindowCache()
        self._readable, self._read = asyncio.Event(), asyncio.Event()

    def configure(self, config: StreamConfig) -> None:
        self._state.configure(config)

    async def feed(self, samples: Samples) -> None:
        """Take more audio, at 16 kHz."""
        for at in range(0, len(samples), SAMPLE_RATE):
            self._state.feed(samples[at : at + SAMPLE_RATE], time.monotonic())
            await self._catch_up()

    async def commit(self) -> None:
        self._state.commit()
        await self._catch_up()

    async def clear(self) -> None:
        self._state.clear()
        await self._catch_up()

    def take(self) -> list[AsrEvent]:
        ready = list(self._state.events)
        self._state.events.clear()
        self._read.set()
        return ready

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AsrEvent:
        while not self._state.events:
            self._readable.clear()
            await self._readable.wait()
        self._read.set()
        return self._state.events.popleft()

    def close(self) -> None:
        while self._tasks:
            self._tasks.popitem()[1].cancel()
        self._cache.close()

    async def _catch_up(self) -> None:
        """Run the jobs that hold audio back. Most are quick, so they get no task of their own."""
        self._reconcile()
        while job := self._state.awaited:
            await (self._tasks.get(job) or self._run(job))
        while len(self._state.events) >= _MAX_UNREAD_EVENTS:
            self._read.clear()
            await self._read.wait()

    def _reconcile(self) -> None:
        """Start the background jobs that the state wants, and cancel all others."""
        state = self._state
        wanted = state.background_jobs
        for job in [job for job in self._tasks if job not in wanted and job is not state.awaited]:
            self._tasks.pop(job).cancel()
        if self._window != state.window:
            self._cache.close()
            self._window, self._cache = state.window, WindowCache()
        for job in wanted:
            if job not in self._tasks:
                self._tasks[job] = asyncio.create_task(self._run(job))
        if state.events:
            self._readable.set()

    async def _run(self, job: AsrJob[Any]) -> None:
        try:
            outcome = await self._perform(job)
        except AntiphonError as error:
            outcome = error
        self._tasks.pop(job, None)
        self._state.finish(job, outcome, time.monotonic())
        self._reconcile()

    async def _perform(self, job: AsrJob[Any]) -> Any:
        match job:
            case VadJob():
                return await self._detector.detect(job.state, job.samples)
            case DecodeJob():
                cache = self._cache if job.window == self._window else None
                prior = job.prior._replace(cache=cache)
                return await self._router.decode(job.stretch, job.options, prior)
            case SpeakerJob() if self._follower:
                return await self._follower.find_phrases(job.samples, job.start, urgent=job.urgent)
            case TurnModelJob() if self._turn_model:
                return await self._turn_model.predict(job.samples)
            case Timer():
                return await asyncio.sleep(job.seconds)
        raise TypeError(f"this listener has no model for a {type(job).__name__}")
