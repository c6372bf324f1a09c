"""Accepts transcript jobs, and runs them fairly among the keys."""

import asyncio
import contextlib
import contextvars
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from antiphon.caller import Caller
from antiphon.errors import RequestError, explained
from antiphon.runtime import metrics
from antiphon.runtime.accounts import ANONYMOUS, Account
from antiphon.runtime.admission import Admission
from antiphon.runtime.models import Models
from antiphon.runtime.transcript_jobs.crashes import CrashLog
from antiphon.runtime.transcript_jobs.job import (
    AUDIO_FILE,
    REQUEST_FILE,
    TRANSCRIPT,
    UPLOAD,
    WEBHOOK_FILE,
    TranscriptJob,
)
from antiphon.runtime.transcript_jobs.webhooks import Webhooks
from antiphon.runtime.waiting import ModelScope
from antiphon.runtime.wire import dumps
from antiphon.storage.store import DataStore, Record, StorageFull

logger = logging.getLogger(__name__)

_UPLOAD_HOURS = 24  # for which an upload waits for a job, or --retention-hours if that is less
_FIRST_DELAY, _MAX_DELAY = 0.5, 30.0  # seconds before a job that was held up is tried again
_TURNS = 16  # stretches that one key's jobs have in the engine, which serves them in order


@dataclass
class Lane:
    """The jobs of one key's name."""

    waiting: deque[TranscriptJob] = field(default_factory=deque)
    running: set[TranscriptJob] = field(default_factory=set)
    unfinished: int = 0  # also those that are not yet stored, or run alone
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_TURNS))


class TranscriptQueue:
    """The store has every job. This has those that have not ended, while `running` is entered."""

    def __init__(
        self, store: DataStore, models: Models, accounts: Mapping[str, Account], gate: Admission
    ) -> None:
        self.store, self._models, self._accounts, self._admission = store, models, accounts, gate
        self.jobs: dict[str, TranscriptJob] = {}
        self._lanes = defaultdict[str, Lane](Lane)
        self._suspects: list[TranscriptJob] = []
        self._claims: dict[str, set[str]] = {}  # the ids of the jobs that need each upload
        self._webhooks = Webhooks(store)
        self._is_open, self._last_obstacle = False, ""

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with contextlib.closing(CrashLog(self.store.folder)) as self._crashes:
            await self._recover()
            chores = list(map(asyncio.create_task, (self._webhooks.run(), self._expire_uploads())))
            self._is_open = bool(self._models.catalog.find(["speech"]))  # or else all would fail
            self._dispatch()
            try:
                yield
            finally:
                self._is_open = False
                await _cancel(*chores, *(job.task for job in self.jobs.values()))
                if not self._note_dead_engine():
                    await self._set_queued(self.jobs.values())

    async def upload(self, tenant: str, audio: AsyncIterable[bytes]) -> str:
        if tenant and len(self._models.settings.key_names) > 1:
            await self.store.check_share(UPLOAD, tenant)
        await self.store.add(record := Record(UPLOAD, tenant), {AUDIO_FILE: audio})
        return record.id

    async def submit(
        self, caller: Caller, request: Any, upload: str | None, webhook: Any = None
    ) -> Record:
        """Accept a job, which is durable once this returns. Without an `upload` it has a URL."""
        store, name = self.store, cast(Account, caller.usage).name
        self._check_room(name)
        facts: dict[str, Any] = {"key_name": name, "upload": upload, "crashes": 0, "kills": 0}
        facts["has_webhook"] = bool(webhook)
        job = TranscriptJob(store, Record(TRANSCRIPT, caller.tenant, status="queued", facts=facts))
        self._hold(job)  # first, so that the upload cannot go once it has been found
        try:
            if upload and not await store.get(UPLOAD, caller.tenant, upload):
                raise RequestError(
                    "audio_url: This key has no such upload. One is deleted when its jobs have "
                    f"ended, or after at most {_UPLOAD_HOURS} hours without a job.",
                    param="audio_url",
                )
            has_room = len(self._claims.get(upload or "", ())) == 1  # as its upload was let in
            await store.write(
                job.record.id, REQUEST_FILE, dumps(request).encode(), accepted=has_room
            )
            if webhook:
                content = dumps(webhook).encode()
                await store.write(job.webhook.id, WEBHOOK_FILE, content, accepted=True)
            await store.commit(add=[job.record, job.scratch, *([job.webhook] if webhook else [])])
        except BaseException:
            self._release(job)
            self._forget(job)
            await store.delete(job.record.id, job.scratch.id, job.webhook.id)
            raise
        self._enqueue(job)
        return job.record

    async def delete(self, record: Record) -> None:
        job = self.jobs.get(record.id) or TranscriptJob(self.store, record)
        self._forget(job)
        await _cancel(job.task)
        self._dispatch()
        await self.store.delete(record.id, job.scratch.id, job.webhook.id, *self._release(job))

    async def _recover(self) -> None:
        unfinished = "kind = ? AND status IN ('queued', 'processing') ORDER BY +id"
        for record in await self.store.select(unfinished, TRANSCRIPT):
            self._hold(job := TranscriptJob(self.store, record))
            if record.status == "processing":
                job.blame(bool(self._crashes.last_run))
            self._enqueue(job)
        await self._set_queued(self.jobs.values())
        self._crashes.clear()
        if self.jobs:
            logger.info("Taking up the transcript jobs that have not ended: %d", len(self.jobs))

    def _check_room(self, name: str) -> None:
        most, lane = self._account(name).limits["transcripts"], self._lanes[name]
        # A caller may have seen the end of a job that is still cleaning up.
        ended = sum(bool(job.record.ended and job.record.id in self.jobs) for job in lane.running)
        if most is not None and lane.unfinished - ended >= most:
            whose, flag, status = f"The key named {name}", "--max-transcripts-per-key", 429
        elif len(self.jobs) - ended >= (most := self.store.args.max_queued_transcripts):
            whose, flag, status = "The server", "--max-queued-transcripts", 503
        else:
            return
        metrics.REFUSALS.labels("too_many_transcripts" + "_for_key" * (status == 429)).inc()
        message = f"{whose} has as many unfinished jobs as it may, {most} ({flag})."
        raise RequestError(f"{message} Try again later.", status=status, code="queue_full")

    def _lane(self, job: TranscriptJob) -> Lane:
        return self._lanes[job.facts["key_name"]]

    def _hold(self, job: TranscriptJob) -> None:
        self.jobs[job.record.id] = job
        self._lane(job).unfinished += 1
        if upload := job.facts["upload"]:
            self._claims.setdefault(upload, set()).add(job.record.id)

    def _release(self, job: TranscriptJob) -> list[str]:
        """Give up a job's upload, and return its id if no other job needs it."""
        upload = job.facts["upload"]
        if others := self._claims.pop(upload, set()) - {job.record.id}:
            self._claims[upload] = others
        return [upload] if upload and not others else []

    def _forget(self, job: TranscriptJob) -> None:
        if self.jobs.pop(job.record.id, None):
            self._lane(job).unfinished -= 1
            for line in (self._lane(job).waiting, self._suspects):
                with contextlib.suppress(ValueError):
                    line.remove(job)

    def _enqueue(self, job: TranscriptJob, *, first: bool = False) -> None:
        if job.record.id in self.jobs:
            line = self._suspects if job.is_suspect else self._lane(job).waiting
            line.insert(0 if first else len(line), job)
            self._dispatch()

    def _dispatch(self) -> None:
        """Give each key with work an equal share, which it gets without waiting for another's."""
        running = [job for lane in self._lanes.values() for job in lane.running]
        busy = {name: lane for name, lane in self._lanes.items() if lane.waiting or lane.running}
        if not (self._is_open and self._admission.healthy) or any(j.is_suspect for j in running):
            pass
        elif self._suspects:
            if not running:
                self._start(self._suspects.pop(0))
        else:
            for name, lane in busy.items():
                share = math.ceil(self.store.args.max_running_transcripts / len(busy))
                share = min(share, self._account(name).limits["requests"] or share)
                while lane.waiting and len(lane.running) < share:
                    self._start(lane.waiting.popleft())
        for name, lane in self._lanes.items():
            metrics.TRANSCRIPTS.labels(name, "queued").set(lane.unfinished - len(lane.running))
            metrics.TRANSCRIPTS.labels(name, "processing").set(len(lane.running))

    def _account(self, name: str) -> Account:
        return self._accounts.get(name) or self._accounts[ANONYMOUS]  # the key may be gone

    def _start(self, job: TranscriptJob) -> None:
        def done(_: object) -> None:
            self._lane(job).running.discard(job)
            self._dispatch()

        self._lane(job).running.add(job)
        # An empty context parts it from the request that happened to start it.
        job.task = asyncio.create_task(self._run(job), context=contextvars.Context())
        job.task.add_done_callback(done)

    async def _run(self, job: TranscriptJob) -> None:
        account, turns = self._account(job.facts["key_name"]), self._lane(job).turns
        models = self._models.for_caller(Caller(job.record.tenant, account))
        scope = ModelScope(on_wait=lambda status: setattr(job, "waits_for", status.message))
        try:
            with scope.entered():
                status, outcome = "completed", await job.transcribe(models, turns)
        except Exception as error:
            if self._note_dead_engine():
                return
            if job.may_pass(error) or not self._admission.healthy:  # a signal ends decoders too
                return await self._try_later(job, str(error))
            status, outcome = "error", str(explained(error, "A transcript job failed")).encode()
        await job.end(status, outcome, lambda: self._release(job))
        self._forget(job)
        if job.facts["has_webhook"]:
            self._webhooks.changed.set()
        metrics.TRANSCRIPTS_ENDED.labels(status).inc()

    def _note_dead_engine(self) -> bool:
        """Return whether it has ended unasked. The next start then looks for the culprit."""
        if has_died := not (self._models.engine.alive or self._admission.draining):
            self._crashes.note("The engine failed, or was stuck.")
        return has_died

    async def _try_later(self, job: TranscriptJob, cause: str) -> None:
        """Wait in the job's slot, so that a lasting obstacle does not churn the whole queue."""
        if cause != self._last_obstacle and self._admission.healthy:
            logger.warning("Transcript %s has to wait. %s", job.record.id, cause)
        job.waits_for = self._last_obstacle = cause
        await self._set_queued([job])
        job.delay = min(2 * job.delay or _FIRST_DELAY, _MAX_DELAY)
        await asyncio.sleep(job.delay)
        self._enqueue(job, first=job.delay < _MAX_DELAY)

    async def _set_queued(self, jobs: Iterable[TranscriptJob]) -> None:
        """Record that these are not running, so that no end of the server is blamed on them."""
        records = [job.record for job in jobs if job.record.status == "processing"]
        for record in records:
            record.status = "queued"
        with contextlib.suppress(StorageFull):
            await self.store.commit(update=records)

    async def _expire_uploads(self) -> None:
        seconds = 3600 * min(_UPLOAD_HOURS, self.store.args.retention_hours)
        while True:
            old = await self.store.select("kind = ? AND created < ?", UPLOAD, time.time() - seconds)
            if unclaimed := [record.id for record in old if record.id not in self._claims]:
                await self.store.delete(*unclaimed)
            await asyncio.sleep(min(60, seconds / 4))


async def _cancel(*tasks: asyncio.Task[None] | None) -> None:
    if pending := [task for task in tasks if task and (task.cancelling() or task.cancel())]:
        await asyncio.wait(pending)
