"""One served model's state, and its callers' wait for it."""

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from enum import StrEnum
from typing import Any

from antiphon.engine.residency import Residency
from antiphon.engine.worker import Worker
from antiphon.errors import (
    CacheUnwritable,
    DownloadFailed,
    ModelNotReady,
    ModelUnavailable,
    Unobtainable,
)
from antiphon.models.files.progress import DownloadProgress
from antiphon.runtime.specs import ModelSpec
from antiphon.runtime.waiting import ModelScope, ModelStatus, current_scope

_REPORT_SECONDS = 2.0  # between reports to a caller that waits
_QUICK_SECONDS = 0.5  # of a load that is over too soon to tell of
_RETRY_AFTER_SECONDS = 5.0, 60.0  # the least and the most that a waiting caller is told
_MAX_BACKOFF_SECONDS = 600
_PATIENT_FAILURES = 4  # of a download in a row, before even a live session gives up


class ModelState(StrEnum):
    UNLOADED = "unloaded"
    DOWNLOADING = "downloading"
    LOADING = "loading"
    READY = "ready"
    FAILED = "failed"
    UNAVAILABLE = "unavailable"  # this host cannot get it


class ModelSlot(Residency):
    """The `ModelManager` changes the state, under the `lock` that all its slots share."""

    def __init__(
        self,
        spec: ModelSpec,
        key: str,
        lock: threading.RLock,
        load: Callable[["ModelSlot"], Future[None]],
    ) -> None:
        self.spec, self.key = spec, key
        self._lock, self._load = lock, load
        self.state = ModelState.UNLOADED
        self.client: Any = None  # the front end, which may outlast the worker
        self.worker: Worker | None = None
        self.prepared: object = None  # what `spec.prepare` gave, which outlasts an unloading
        self.size = 0  # bytes that it takes when loaded, once its files have been seen
        self.users, self.last_used = 0, time.monotonic()
        self.download, self.began = DownloadProgress(), 0.0
        self.attempt: Future[None] | None = None  # the load in progress
        self.is_requested = False  # since it was last loaded
        self.error, self.failures, self.retry_at = "", 0, math.inf

    @property
    def is_loaded(self) -> bool:
        return self.state is ModelState.READY

    @property
    def is_available(self) -> bool:
        return self.state is not ModelState.UNAVAILABLE

    @property
    def status(self) -> ModelStatus:
        id, state, done, total = self.spec.id, self.state, self.download.done, self.download.total
        progress = round(done / total, 2) if state is ModelState.DOWNLOADING and total else None
        message = f"The model {id} is {state}."
        if progress is not None:
            message = f"The model {id} is {progress:.0%} downloaded, of {size_text(total)}."
        elif state in (ModelState.FAILED, ModelState.UNAVAILABLE):
            message = f"The model {id} is not loaded: {self.error}."
        return ModelStatus(id, state, progress, message)

    @contextlib.asynccontextmanager
    async def use(self) -> AsyncIterator[Any]:
        """Yields the worker. The caller's scope then keeps the model too, until it ends."""
        scope = current_scope.get()
        self._acquire()
        try:
            if not self.is_loaded:
                with scope.waiting() as deadline:
                    await self._wait(scope, deadline)
            scope.hold(self, self._acquire, self._release)
            yield self.worker
        finally:
            self._release()

    def end_attempt(self, failure: BaseException | None, *, is_fetched: bool) -> None:
        """Records how a load has ended. Only a download is tried again unasked."""
        self.attempt, self.last_used, self.retry_at = None, time.monotonic(), math.inf
        if not failure:
            self.state, self.error, self.failures = ModelState.READY, "", 0
            self.is_requested = False
            return
        # A hub that has once sent bytes may be back soon, so nothing stands in meanwhile.
        is_lasting = is_fetched or isinstance(failure, CacheUnwritable)
        is_lacking = isinstance(failure, Unobtainable) and (is_lasting or not self.download.total)
        self.state = ModelState.UNAVAILABLE if is_lacking else ModelState.FAILED
        self.error = str(failure).removeprefix(f"cannot load {self.spec.id}: ").rstrip(".")
        self.failures += 1
        if isinstance(failure, DownloadFailed) and not is_lasting:
            self.retry_at = self.last_used + min(2 ** min(self.failures, 10), _MAX_BACKOFF_SECONDS)

    async def loaded_client(self) -> Any:
        async with self.use():
            return self.client

    def _acquire(self) -> None:
        with self._lock:
            self.users += 1

    def _release(self) -> None:
        with self._lock:
            self.users -= 1
            self.last_used = time.monotonic()

    async def _wait(self, scope: ModelScope, deadline: float) -> None:
        self.is_requested, delay = True, _QUICK_SECONDS
        attempt, was_told = asyncio.wrap_future(self._load(self)), False
        while not self.is_loaded:
            if (left := deadline - time.monotonic()) <= 0:
                message = f"{self.status.message} Try again shortly."
                raise ModelNotReady(message, code="model_loading", retry_seconds=self._time_left())
            if not attempt.done():
                await asyncio.wait([attempt], timeout=min(delay, left))
            elif self.attempt:
                attempt = asyncio.wrap_future(self.attempt)
            elif self._is_worth_waiting(scope):
                await asyncio.sleep(_QUICK_SECONDS)
            elif not self.is_loaded:
                raise self._refusal()
            if was_told or not attempt.done():
                scope.tell(self.status)
                delay, was_told = _REPORT_SECONDS, True

    def _is_worth_waiting(self, scope: ModelScope) -> bool:
        """Returns whether to wait for the next try, as a caller who cannot ask again would."""
        is_retried = self.state is ModelState.FAILED and self.retry_at < math.inf
        return is_retried and scope.timeout == math.inf and self.failures < _PATIENT_FAILURES

    def _refusal(self) -> ModelNotReady:
        kind = ModelNotReady if self.is_available else ModelUnavailable
        seconds = min(self.retry_at - time.monotonic(), _RETRY_AFTER_SECONDS[1])
        return kind(self.status.message, code="model_unavailable", retry_seconds=seconds)

    def _time_left(self) -> float:
        """Estimates the seconds until the download is done, from its pace so far."""
        least, most = _RETRY_AFTER_SECONDS
        share = self.status.progress or 1.0
        return min(max((time.monotonic() - self.began) * (1 / share - 1), least), most)


def size_text(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
