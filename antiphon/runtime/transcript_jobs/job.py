"""One transcript job: its records, and a try at transcribing it."""

import asyncio
import contextlib
import dataclasses
import json
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from pathlib import Path

from antiphon.asr.recognizer import Options
from antiphon.asr.segments import Segment
from antiphon.audio.reading import read_with
from antiphon.config import flags
from antiphon.config.transcription import TranscriptionOptions
from antiphon.config.version import __version__
from antiphon.errors import RequestError
from antiphon.runtime.models import Models
from antiphon.runtime.transcript_jobs.checkpoints import CheckpointFiles, StoredCheckpoints
from antiphon.runtime.transcript_jobs.crashes import oom_kills
from antiphon.runtime.transcript_jobs.outbound import Unreachable, open_url
from antiphon.runtime.transcript_jobs.results import encode_result
from antiphon.runtime.transcription import SPEAKERS, audio_of, transcribe
from antiphon.runtime.uploads import check_size
from antiphon.storage.store import DataStore, Record, StorageFull
from antiphon.threads import run_to_end

# The kinds of record, and their files. A job's scratch and webhook have its id and their kind.
UPLOAD, TRANSCRIPT, SCRATCH, WEBHOOK = "upload", "transcript", "scratch", "webhook"
AUDIO_FILE, REQUEST_FILE, WEBHOOK_FILE = "audio", "request.json", "webhook.json"
OUTCOME_FILES = {"completed": "result.json", "error": "error.txt"}

_MAX_CRASHES = 2
_MAX_KILLS = 10  # in a row without a checkpoint, since a kill may come from a limit that is unseen
_PROOF_SECONDS = 600  # of new audio, after which a suspect is past the place of the crash
_DOWNLOAD_SECONDS, _DOWNLOAD_TRIES = 3600, 7
_FULL_SECONDS = 1.0  # between tries to write to a full disk


class TranscriptJob:
    """A job that has not ended."""

    def __init__(self, store: DataStore, record: Record) -> None:
        self.record, self.facts, self._store = record, record.facts, store
        self.scratch = Record(SCRATCH, record.tenant, f"{record.id}.{SCRATCH}")
        self.webhook = Record(WEBHOOK, record.tenant, f"{record.id}.{WEBHOOK}")
        self.task: asyncio.Task[None] | None = None
        self.segments: list[Segment] = []  # so far
        self.duration: float | None = None  # an estimate
        self.seconds_done = 0.0
        self.waits_for = ""  # what holds it up, as a sentence
        self.delay = 0.0  # seconds that it last waited after being held up
        self._downloads = 0
        self._checkpoints: StoredCheckpoints | None = None
        self._phases, self._new_seconds = 1, 0.0

    @property
    def is_suspect(self) -> bool:
        """Whether it may have ended the server. It then runs alone, so that the blame is clear."""
        return self.facts["crashes"] > 0 or self.facts["kills"] >= _MAX_KILLS // 2

    @property
    def progress(self) -> float:
        """The share that is done. Finding the speakers counts for half."""
        speakers = self._checkpoints.seconds[SPEAKERS] if self._checkpoints else 0
        total = self._phases * (self.duration or 0)
        share = min((self.seconds_done + speakers) / total, 0.99) if total else 0.0
        self.facts["progress"] = max(self.facts.get("progress", 0.0), round(share, 3))
        return self.facts["progress"]

    def blame(self, has_crashed: bool) -> None:
        """Count the end of the last server, which was running this job."""
        has_crashed |= oom_kills() > self.facts["oom_kills"]
        self.facts["crashes" if has_crashed else "kills"] += 1

    def may_pass(self, error: Exception) -> bool:
        """Return whether a failure is worth another try, as it is no fault of the job's."""
        if isinstance(error, Unreachable):
            self._downloads += 1
            return self._downloads < _DOWNLOAD_TRIES
        return isinstance(error, RequestError) and error.status in (429, 503)

    async def transcribe(self, models: Models, turns: asyncio.Semaphore) -> bytes:
        """Return the result to store. If it is interrupted, it leaves a checkpoint."""
        if self.facts["crashes"] >= _MAX_CRASHES or self.facts["kills"] >= _MAX_KILLS:
            how = "crashed twice" if self.facts["crashes"] >= _MAX_CRASHES else "was often killed"
            raise RequestError(f"The server {how} over this job, so it is not tried again.")
        store, record, is_resumed = self._store, self.record, "oom_kills" in self.facts
        record.status, self.facts["oom_kills"] = "processing", oom_kills()
        await store.commit(update=[record])
        request = json.loads(await store.read(record.id, REQUEST_FILE))
        options = flags.build(TranscriptionOptions, request["options"])
        path = await self._audio(request["fields"]["audio_url"], models)
        maker = f"{__version__} {models.recognizer(options.model).name}"
        files = CheckpointFiles(store, self.scratch.id, path, maker, self._on_checkpoint)
        earlier = await run_to_end(None, files.load) if is_resumed else {}
        self._checkpoints = StoredCheckpoints(files, earlier, turns)
        is_separate = options.channels == "separate"
        self._phases, self.segments = 1 + (options.labels_speakers and not is_separate), []
        with contextlib.ExitStack() as stack:
            file = await run_to_end(None, lambda: stack.enter_context(path.open("rb")))
            audio = audio_of(models, file, options)
            work = transcribe(models, audio, options, Options(times=True), self._checkpoints)
            try:
                async with contextlib.aclosing(work.progress()) as reports:
                    async for report in reports:
                        self.segments += report.segments
                        self.seconds_done, self.duration = report.seconds_done, work.audio.seconds
                        self.waits_for = ""
            except BaseException:
                await files.save()
                raise
            channels = len(await read_with(audio.channels)) if is_separate else None
        return await asyncio.to_thread(lambda: encode_result(work.transcript, channels))

    async def end(self, status: str, outcome: bytes, release: Callable[[], list[str]]) -> None:
        """Store the outcome, and in the same commit delete the records that `release` gives."""
        store, record = self._store, self.record
        name = OUTCOME_FILES[status]
        await until_stored(lambda: store.write(record.id, name, outcome, accepted=True), self)
        record.status, record.ended = status, time.time()
        changed = [record, dataclasses.replace(self.webhook, due=record.ended)]
        # Each try asks anew, since another job may have claimed the upload meanwhile.
        await until_stored(
            lambda: store.commit(update=changed, delete=[self.scratch.id, *release()]), self
        )

    async def _on_checkpoint(self, seconds: float) -> None:
        self._new_seconds, self.delay = self._new_seconds + seconds, 0.0
        self.facts |= {"kills": 0, "progress": self.progress}
        if self._new_seconds >= _PROOF_SECONDS:
            self.facts["crashes"] = 0
        await self._store.commit(update=[self.record, self.scratch])

    async def _audio(self, url: str, models: Models) -> Path:
        store = self._store
        path = store.path(self.facts["upload"] or self.scratch.id, AUDIO_FILE)
        if not (self.facts["upload"] or await asyncio.to_thread(path.exists)):
            download = _download(store, url, models)
            try:
                async with asyncio.timeout(_DOWNLOAD_SECONDS), contextlib.aclosing(download):
                    await store.write(self.scratch.id, AUDIO_FILE, download)
            except TimeoutError:
                raise RequestError("audio_url: The download took more than an hour.") from None
            await store.commit(update=[self.scratch])
        return path


async def _download(store: DataStore, url: str, models: Models) -> AsyncGenerator[bytes, None]:
    async with open_url(store.args.allowed("audio_url_hosts"), url, "audio_url") as response:
        if not response.is_success:
            failure = Unreachable if response.is_server_error else RequestError
            raise failure(f"audio_url: The download got the status {response.status_code}.")
        stated = int(response.headers.get("content-length", 0))
        check_size(stated, models.settings.uploads)
        await store.check_room(stated)
        async for chunk in response.aiter_raw(2**18):
            check_size(response.num_bytes_downloaded, models.settings.uploads)
            yield chunk


async def until_stored(
    write: Callable[[], Awaitable[None]], job: TranscriptJob | None = None
) -> None:
    """Try a write until the disk has room for it."""
    while True:
        try:
            return await write()
        except StorageFull as error:
            if job:
                job.waits_for = str(error)
            await asyncio.sleep(_FULL_SECONDS)
