"""Connects a session to its link and to the models."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine
from typing import Any

from starlette.websockets import WebSocketDisconnect
from websockets.frames import CloseCode

from antiphon.asr.live.events import AsrEvent, NothingToCommit
from antiphon.asr.live.listener import Listener
from antiphon.chat.replies import ReplyEnded
from antiphon.diarize.diarizer import LiveDiarization
from antiphon.engine.messages import Urgency
from antiphon.errors import AntiphonError, EngineError, RequestError, explained
from antiphon.realtime import commands
from antiphon.realtime.frames import Frames
from antiphon.realtime.input_buffer import InputBuffer
from antiphon.realtime.link import UNREAD, Link
from antiphon.realtime.meter import Meter
from antiphon.realtime.replier import Replier
from antiphon.realtime.session import Session
from antiphon.realtime.tool_runner import ToolRunner
from antiphon.runtime.admission import FINALS_SECONDS
from antiphon.runtime.runtime import Runtime
from antiphon.runtime.waiting import ModelScope, ModelStatus
from antiphon.runtime.wire import dumps
from antiphon.translation.dubbing import Dubber
from antiphon.translation.live import MAX_PENDING, StreamEvent, TranslationStage

logger = logging.getLogger(__name__)

_FRAME_SECONDS = 5e-5  # what reading a frame costs the event loop
_GAP_SECONDS = 1.0  # a gap between frames that is no longer jitter
_CLOSE_SECONDS = 5.0
_POLL_SECONDS = 0.1  # between checks of whether a call has played enough to take more
_MAX_JOINED = 2**15  # characters of frames that are fed as one
_WARMING = "warming"  # the id of that job
_OUTCOMES: dict[int | None, str] = {
    None: "caller_left",
    CloseCode.NORMAL_CLOSURE: "ended",
    CloseCode.GOING_AWAY: "server_stopped",
}


class Driver:
    def __init__(self, link: Link, session: Session, runtime: Runtime) -> None:
        self._link = link
        self._session = session
        self._runtime = runtime
        self._args = runtime.settings.sessions
        self._replier = Replier(runtime.replier, runtime.voices)
        voices = runtime.voices if runtime.catalog.find(["voice"]) else None
        dubber = Dubber(voices) if session.dialect.dubs else None
        self._translation = TranslationStage(
            runtime.translation_plan, dubber, self._spawn, self._on_translated
        )
        self._tools = ToolRunner(runtime, link, session, self.dispatch, self._hang_up)
        self._diarization = LiveDiarization(runtime.diarizer)
        self._inbox: Frames[str | bytes] = Frames(runtime.frame_spool)
        self._outbox: Frames[str] = Frames()
        self._last_reply_request = 0  # that frame's number in the inbox
        self._meter = Meter(runtime)
        self._working = asyncio.Lock()  # held while a frame is in hand
        self._inputs: dict[int, InputBuffer] = {}  # each made for its channel's first audio
        self._uncommitted = False  # whether audio has come since the client last ended a turn
        self._tasks: set[asyncio.Task[None]] = set()
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._holds: dict[str, asyncio.Event] = {}
        self._urgent_reply: str | None = None  # only one, as a person listens to one at a time
        self._active_at = time.monotonic()
        self._stalled = False  # whether the client has stopped reading
        self._reason = ""  # for the close frame
        self._outcome = _OUTCOMES[CloseCode.GOING_AWAY]  # for a record
        self._close_code: asyncio.Future[int | None] = asyncio.Future()  # None: the client left

    async def run(self, lost: asyncio.Future[Any] | None = None) -> None:
        """Serve until either side ends the session, or the link is `lost`. Nothing outlives it."""
        with ModelScope(on_wait=self._on_model_status).entered():
            await self._run(lost)

    async def _run(self, lost: asyncio.Future[Any] | None) -> None:
        self._session.dialect.on_open()
        self.dispatch()
        leaving = self._watch_shutdown(reader=self._spawn(self._read()))
        writer = self._spawn(self._write())
        for work in (self._work(), self._watch_idleness(), leaving):
            self._spawn(work)
        if lost:
            lost.add_done_callback(lambda _: self._end(None))  # even while nothing is read
        try:
            try:
                code = await self._close_code
            finally:  # the writer goes on, or the event that it is sending would be lost
                await self._release(self._tasks - {writer})
            if code:
                with contextlib.suppress(TimeoutError, WebSocketDisconnect, RuntimeError):
                    await asyncio.wait_for(self._close_link(code, writer), _CLOSE_SECONDS)
        finally:
            writer.cancel()

    async def _release(self, tasks: set[asyncio.Task[None]]) -> None:
        for task in tasks:
            task.cancel()
        self._tools.close(self._outcome)
        self._meter.close()
        self._inbox.close()
        for buffer in self._inputs.values():
            buffer.close()
        if tasks:
            await asyncio.wait(tasks)

    async def finish(self) -> None:
        """End the session, with the transcript of what it has been sent if that is quick."""
        if not self._close_code.done():
            await asyncio.wait([self._spawn(self._drain())], timeout=FINALS_SECONDS)
        self._end(CloseCode.NORMAL_CLOSURE)

    def _end(self, code: int | None, why: Exception | None = None, reason: str = "") -> None:
        if not self._close_code.done():
            self._close_code.set_result(code)
            self._reason, self._outcome = reason, _OUTCOMES.get(code, "failed")
            if why:
                self._session.dialect.end(why)
            self._session.dialect.close()
            self.dispatch()

    def _hang_up(self, reason: str) -> None:
        self._end(CloseCode.NORMAL_CLOSURE, reason=reason)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, WebSocketDisconnect):
            self._end(None)
        elif isinstance(error, Exception) and not self._close_code.done():
            logger.error("A realtime session failed", exc_info=error)
            self._end(CloseCode.INTERNAL_ERROR, error)

    def dispatch(self) -> None:
        """Send the session's events and run its commands. `_work` runs the ASR commands."""
        out = self._session.out
        if self._outbox.size > self._args.max_unsent_bytes:
            self._stalled = True
            self._end(CloseCode.POLICY_VIOLATION, reason=UNREAD)
        for event in out.events:
            self._outbox.put(dumps(event))
        for command in out.reply_commands:
            self._run_reply_command(command)
        out.events.clear()
        out.reply_commands.clear()
        while out.tool_commands:
            self._tools.run(out.tool_commands.pop(0))

    # The link

    async def _read(self) -> None:
        """Reads ahead of the work, so that pings and a hang-up are noticed in time."""
        try:
            async with contextlib.aclosing(self._link.frames()) as frames:
                async for frame in frames:
                    seconds = _FRAME_SECONDS + self._queue_or_handle(frame)
                    await self._inbox.fit_in_memory(self._args.max_buffered_bytes)
                    if sleep := self._meter.throttle(seconds, time.monotonic()):
                        await asyncio.sleep(sleep)
        except RequestError as error:
            await self._drain()
            self._end(CloseCode.POLICY_VIOLATION, error, error.code or "")
        self._end(None)

    def _queue_or_handle(self, frame: str | bytes) -> float:
        """Queue a frame, or handle an interrupt ahead of the queue. Returns its CPU seconds."""
        dialect, inbox = self._session.dialect, self._inbox
        reply_pending = inbox.taken < self._last_reply_request
        is_behind = inbox.size or self._working.locked()
        if is_behind and dialect.is_interrupt(frame, reply_pending=reply_pending):
            used = time.thread_time()
            self._session.receive(frame)
            self.dispatch()
            return time.thread_time() - used
        inbox.put(frame)
        if dialect.asks_for_reply(frame):
            self._last_reply_request = inbox.added
        return 0.0

    async def _write(self) -> None:
        while frame := await self._outbox.get():
            await self._link.send(frame)
            self._active_at = time.monotonic()

    async def _close_link(self, code: int, writer: asyncio.Task[None]) -> None:
        if self._stalled:
            writer.cancel()
        else:
            self._outbox.put("")  # ends the writer
            await writer
        await self._link.close(code, self._reason)

    async def _watch_idleness(self) -> None:
        limit = self._args.max_idle_seconds
        while (left := self._active_at + limit - time.monotonic()) > 0:
            await asyncio.sleep(left)
            awaits_a_model = self._working.locked() and self._runtime.manager.is_loading
            awaits_a_model |= any(not job.done() for job in self._jobs.values())
            if awaits_a_model and not self._outbox.size and not self._holds:
                self._active_at = time.monotonic()
        message = f"The session was idle for {limit:g} s (--max-idle-seconds)."
        self._end(CloseCode.NORMAL_CLOSURE, RequestError(message, code="session_expired"))

    async def _watch_shutdown(self, reader: asyncio.Task[None]) -> None:
        await self._runtime.admission.closing.wait()
        if not self._runtime.engine.alive:
            failure = EngineError("The engine has failed; its log says why.")
            self._end(CloseCode.INTERNAL_ERROR, failure)
            return
        reader.cancel()
        error = None
        try:
            async with asyncio.timeout(FINALS_SECONDS):
                await self._drain()
        except TimeoutError:
            problem = "is shutting down, and has not transcribed all the audio it was sent"
            error = RequestError(f"The server {problem}.", status=503, code="server_shutting_down")
        self._end(CloseCode.GOING_AWAY, error)

    # Recognition

    async def _drain(self) -> None:
        """Transcribe all the audio that has come, as if the client had committed it."""
        await self._inbox.shrunk_to(0)
        async with self._working:
            self._meter.begin_frame(time.monotonic())
            if self._uncommitted:
                await self._run_asr_command(commands.Commit())
            await self._translation.wait()

    async def _work(self) -> None:
        pending = self._session.out.asr_commands
        while True:
            ready_at = time.monotonic()
            frame = await self._inbox.get()
            async with self._working:
                self._meter.begin_frame(self._inbox.arrived)
                self._active_at, used = time.monotonic(), time.thread_time()
                if self._active_at - ready_at > _GAP_SECONDS:
                    self._session.dialect.on_input_gap(self._active_at - ready_at)
                await self._receive(frame)
                self.dispatch()
                sleep = self._meter.throttle(time.thread_time() - used, self._active_at)
                while pending:
                    await self._run_asr_command(commands.take_joined(pending))
                await self._translation.wait(MAX_PENDING)
                self._session.dialect.on_caught_up()
                self.dispatch()
                self._meter.end_frame()
            await asyncio.sleep(sleep)  # even of no length: a full inbox must not starve others

    async def _receive(self, frame: str | bytes) -> None:
        """Give the session a frame, and if it is audio, also the audio that is queued behind it."""
        session, inbox, size = self._session, self._inbox, len(frame)
        session.receive(frame)
        if not session.dialect.is_audio(frame):
            return
        while (more := inbox.peek()) and session.dialect.is_audio(more):
            size += len(more)
            if size > _MAX_JOINED:
                return
            session.receive(await inbox.get())

    async def _run_asr_command(self, command: commands.AsrCommand) -> None:
        inputs = self._inputs
        match command:
            case commands.Feed(channel=channel) if feed := self._admitted(command):
                self._uncommitted = True
                if channel not in inputs:
                    inputs[channel] = self._new_input(feed)
                    self._spawn(self._forward_asr_events(inputs[channel].listener, channel))
                await inputs[channel].feed(feed)
            case commands.Commit() if not inputs:
                self._session.dialect.on_asr_event(NothingToCommit())
            case commands.Commit() | commands.Clear():
                self._uncommitted = False
                for buffer in inputs.values():
                    await (buffer.commit() if command == commands.Commit() else buffer.clear())
            case commands.Transcribe(id, clip) if feed := self._admitted(clip):
                with contextlib.closing(self._new_input(feed)) as buffer:
                    result = await buffer.transcribe(feed)
                self._session.dialect.on_clip_result(id, result)
            case commands.End():
                await self._translation.wait()
                self._end(CloseCode.NORMAL_CLOSURE)
        for channel, buffer in inputs.items():
            for event in buffer.listener.take():
                self._on_asr_event(event, channel)
        self.dispatch()

    def _new_input(self, feed: commands.Feed) -> InputBuffer:
        return InputBuffer(self._runtime.listener(feed.config, self._diarization), feed.config)

    def _admitted(self, feed: commands.Feed) -> commands.Feed | None:
        try:
            return self._meter.admit(feed)
        except RequestError as refusal:
            self._end(CloseCode.TRY_AGAIN_LATER, refusal)
            return None

    async def _forward_asr_events(self, listener: Listener, channel: int) -> None:
        async for event in listener:
            self._on_asr_event(event, channel)
            self.dispatch()

    def _on_asr_event(self, event: AsrEvent, channel: int) -> None:
        dialect, meter = self._session.dialect, self._meter
        meter.on_asr_event(event, channel)
        live, urgent = meter.keeps_pace, not meter.is_recording
        if now := self._translation.process(event, dialect.to_language, live=live, urgent=urgent):
            dialect.on_asr_event(now, channel)

    def _on_model_status(self, status: ModelStatus) -> None:
        self._session.dialect.on_model_status(status)
        self.dispatch()

    async def _on_translated(self, event: StreamEvent) -> None:
        await self._outbox.shrunk_to(0)
        self._session.dialect.on_asr_event(event)
        self.dispatch()

    # Replies

    def _run_reply_command(self, command: commands.ReplyCommand) -> None:
        match command:
            case commands.Reply(id, spec, held):
                self._stop(_WARMING)
                if held:
                    self._holds[id] = asyncio.Event()
                self._meter.on_reply_request(id)
                if spec.voice and not self._urgent_reply:
                    self._urgent_reply = id
                urgency = Urgency.REPLY if self._urgent_reply == id else Urgency.CHAT
                self._start(id, self._reply(id, spec, urgency))
            case commands.Release(id):
                self._holds.pop(id).set()
                self._meter.on_reply_request(id)
            case commands.Drop(id):
                self._holds.pop(id, None)
                self._stop(id)
            case commands.Warm(spec) if not self._runtime.remote():
                self._stop(_WARMING)
                self._start(_WARMING, self._warm(spec))

    def _start(self, id: str, work: Coroutine[Any, Any, None]) -> None:
        self._jobs = {known: job for known, job in self._jobs.items() if not job.done()}
        self._jobs[id] = self._spawn(work)

    def _stop(self, id: str) -> None:
        self._end_urgency(id)
        if job := self._jobs.pop(id, None):
            job.cancel()

    def _end_urgency(self, id: str) -> None:
        if self._urgent_reply == id:
            self._urgent_reply = None

    async def _reply(self, id: str, spec: commands.ReplySpec, urgency: Urgency) -> None:
        async def report(progress: commands.Progress) -> None:
            if hold := self._holds.get(id):
                await hold.wait()
            await self._outbox.shrunk_to(0)  # a slow link slows the reply
            if isinstance(progress, commands.Spoken):
                while not self._session.dialect.has_room(id):  # noqa: ASYNC110 - it has no I/O
                    await asyncio.sleep(_POLL_SECONDS)
                self._meter.on_reply_audio(id)
            elif isinstance(progress, ReplyEnded | Exception):
                self._end_urgency(id)
            self._session.dialect.on_reply_progress(id, progress)
            self.dispatch()

        try:
            async with contextlib.aclosing(self._replier.reply(spec, urgency)) as reply:
                async for progress in reply:
                    await report(progress)
        except Exception as error:
            await report(explained(error, "A reply failed"))

    async def _warm(self, spec: commands.ReplySpec) -> None:
        with contextlib.suppress(AntiphonError):  # the reply itself will say what is wrong
            await self._replier.warm(spec)
