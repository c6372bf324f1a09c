"""Loads models when they are needed, and unloads them when they are idle or in the way."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future

import huggingface_hub
import torch

from antiphon.chat.model import ChatModel
from antiphon.config.settings import Settings
from antiphon.engine.client import Engine, EngineEnded
from antiphon.errors import AntiphonError, StartupError, Unobtainable, explained
from antiphon.kernels.cpu import set_torch_threads
from antiphon.models.device import background
from antiphon.models.device.allocator import trim
from antiphon.models.files.progress import DownloadProgress, current_download
from antiphon.runtime.defaults import memory_limit
from antiphon.runtime.slots import ModelSlot, ModelState, size_text
from antiphon.runtime.specs import LoadPolicy, ModelSpec

logger = logging.getLogger(__name__)

_TICK_SECONDS, _LOG_SECONDS = 0.5, 10.0
_POLL_SECONDS, _MAX_PAUSE_SECONDS = 0.01, 0.5  # of a load, at each of its steps, for live finals
_SWITCH_SECONDS = 2e-4
_CLOSE_SECONDS = 3.0  # for a load to reach a step at which it can stop


class _CalledOff(BaseException):
    """Ends a load from inside. It is no `Exception`, so that no library tries again."""


class ModelManager:
    """Has a slot for each spec. Those that load at the start are in the `engine` already."""

    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        specs: Mapping[str, ModelSpec],
        must_wait: Callable[[], bool],
    ) -> None:
        """`must_wait` says whether live finals need the cores."""
        self._settings, self._engine, self._must_wait = settings, engine, must_wait
        self._limit, self._threads = memory_limit(settings), torch.get_num_threads()
        self._is_strict = bool(settings.loading.max_model_memory_bytes)
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._changing = threading.Lock()  # one model at a time takes or gives back memory
        self._loaders: set[threading.Thread] = set()
        self.slots = {k: ModelSlot(spec, k, self._lock, self.load) for k, spec in specs.items()}
        for key, slot in self.slots.items():
            engine.residency[key] = slot
            if worker := engine.first_workers.pop(key, None):
                slot.worker, slot.state = worker, ModelState.READY
                with contextlib.suppress(StartupError):  # its files are of a kind of its own
                    slot.size = slot.spec.resident_bytes(slot.spec.fetch())
                self._check_named(slot)
            elif slot.spec.facts:
                engine.describe(key, slot.spec.facts)
            if key in engine.models:
                slot.client = slot.spec.client(engine, key)
        self._spawn(self._supervise, "models")

    def preload(self) -> threading.Thread:
        """Returns a thread that parses tokenizers ahead of callers, then loads the usual models."""

        def run() -> None:
            for slot in self.slots.values():
                slot.prepared = slot.spec.prepare()
            for slot in self.slots.values():
                is_usual = slot.spec.policy is LoadPolicy.BACKGROUND
                if (is_usual or _is_known_to_lack(slot.spec)) and not slot.failures:
                    self.load(slot).result()

        return self._spawn(run, "preload")

    def load_usual(self) -> None:
        """Loads them now. A failure ends the start, unless another model can stand in."""
        self.preload().join()
        for slot in self.slots.values():
            if slot.error and not slot.spec.stand_in:
                raise StartupError(f"cannot load {slot.spec.id}: {slot.error}")

    def load(self, slot: ModelSlot) -> Future[None]:
        """Returns a future that is done once the slot is ready, or its load has failed."""
        with self._lock:
            if slot.attempt:
                return slot.attempt
            attempt = Future[None]()
            attempt.set_running_or_notify_cancel()
            if slot.is_loaded or self._closed.is_set():
                attempt.set_result(None)
                return attempt
            slot.attempt, slot.began = attempt, time.monotonic()
            if slot.is_available:  # or else its stand-in serves until bytes come
                slot.state = ModelState.LOADING
            self._spawn(lambda: self._attempt(slot, attempt), background.LOADING_THREAD)
            return attempt

    def call_off(self) -> None:
        """Stops the loads in progress at their next step, which fails the callers that wait."""
        self._closed.set()

    def close(self) -> None:
        self.call_off()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in list(self._loaders):
            thread.join(max(0, deadline - time.monotonic()))

    @property
    def is_loading(self) -> bool:
        return any(slot.attempt for slot in self.slots.values())

    # Loading

    def _attempt(self, slot: ModelSlot, attempt: Future[None]) -> None:
        background.checkpoint.set(self._give_way)
        failure: BaseException | None = None
        is_fetched, before = False, (slot.is_available, slot.error)
        try:
            self._download(slot)
            slot.state, is_fetched = ModelState.LOADING, True
            while self._engine.load.sleep_level:  # a trainer has asked for that memory
                self._give_way()
                time.sleep(_TICK_SECONDS)
            with self._changing, _quick_switches():
                self._make_room(slot)
                self._bring_in(slot)
        except (_CalledOff, EngineEnded):
            failure = AntiphonError("the server is shutting down")
        except Exception as error:
            failure = explained(error, f"{slot.spec.id} cannot be loaded")
        with self._lock:
            slot.end_attempt(failure, is_fetched=is_fetched)
        attempt.set_result(None)
        if not failure:
            logger.info("Loaded %s in %.1f s", slot.spec.id, time.monotonic() - slot.began)
        elif (slot.is_available, slot.error) != before and not self._closed.is_set():
            stand_in = "" if slot.is_available else slot.spec.stand_in
            logger.warning("%s %s", slot.status.message, stand_in)

    def _download(self, slot: ModelSlot) -> None:
        def on_bytes() -> None:
            slot.state, slot.download = ModelState.DOWNLOADING, progress
            self._give_way()

        current_download.set(progress := DownloadProgress(on_bytes))
        slot.size = background.at_low_priority(lambda: slot.spec.resident_bytes(slot.spec.fetch()))

    def _bring_in(self, slot: ModelSlot) -> None:
        logger.info("Loading %s", slot.spec.id)
        self._give_way()
        set_torch_threads(self._threads)  # which a worker may size its own pool by
        with torch.inference_mode():
            worker = slot.spec.load(self._settings.engine)
        self._engine.attach(slot.key, worker)
        slot.worker = worker
        try:
            slot.prepared = slot.spec.prepare()  # its files may have only just come
            self._give_way()
            slot.client = slot.client or slot.spec.client(self._engine, slot.key)
        except BaseException:
            self._take_out(slot)
            raise
        trim()  # loading leaves float copies of the weights behind

    def _give_way(self) -> None:
        """Pauses a load for live finals. On a busy server it also keeps the load to one core."""
        deadline = time.monotonic() + _MAX_PAUSE_SECONDS
        while self._must_wait() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        if self._closed.is_set():
            raise _CalledOff
        set_torch_threads(self._threads if self._engine.load.idle else 1)

    # Unloading

    def _check_named(self, slot: ModelSlot) -> None:
        if self._is_strict and self._resident() > self._limit:
            raise StartupError(f"cannot load {slot.spec.id}: {self._lack_of_room(slot)}")

    def _make_room(self, wanted: ModelSlot) -> None:
        """Unloads idle models, the least recently used first, but none if that is of no use.

        The default limit is only an estimate. So it displaces no model that the operator named,
        and refuses only a large default, for which a smaller one can stand in.
        """

        def may_go(slot: ModelSlot) -> bool:
            return self._is_idle(slot) and (self._is_strict or not slot.spec.is_named)

        with self._lock:
            idle = sorted(filter(may_go, self.slots.values()), key=lambda slot: slot.last_used)
            excess, evicted = self._resident() + wanted.size - self._limit, []
            while excess > 0 and idle and wanted.is_requested:  # a preload displaces nothing
                evicted.append(idle.pop(0))
                excess -= evicted[-1].size
            if excess > 0 and (self._is_strict or wanted.spec.is_large_default):
                named = sum(slot.size for slot in self.slots.values() if slot.spec.is_named)
                never_fits = not self._is_strict and named + wanted.size > self._limit
                raise (Unobtainable if never_fits else StartupError)(self._lack_of_room(wanted))
            for slot in evicted:
                slot.state = ModelState.UNLOADED
        for slot in evicted:
            self._take_out(slot)
            logger.info("Unloaded %s, to make room for %s", slot.spec.id, wanted.spec.id)

    def _lack_of_room(self, wanted: ModelSlot) -> str:
        others = [s for s in self.slots.values() if s.is_loaded and s.size and s is not wanted]
        room = size_text(max(0, self._limit - sum(slot.size for slot in others)))
        beside = f" beside {', '.join(slot.spec.id for slot in others)}" if others else ""
        return (
            f"it needs {size_text(wanted.size)}, and --max-model-memory-bytes leaves {room}{beside}"
        )

    def _resident(self) -> int:
        return sum(slot.size for slot in self.slots.values() if slot.is_loaded)

    def _is_idle(self, slot: ModelSlot) -> bool:
        """Returns whether a model may be unloaded. One that a trainer can change never is."""
        controls, first = self._settings.controls, next(iter(self.slots.values()))
        is_trained = controls.enable_controls and slot.worker and slot.worker.memory
        is_kept = slot is first or is_trained or slot.spec.pinned
        return slot.is_loaded and not (slot.users or is_kept)

    def _take_out(self, slot: ModelSlot) -> None:
        slot.worker = None
        if isinstance(slot.client, ChatModel):  # which keeps the bytes of each token
            slot.client = None
        if worker := self._engine.detach(slot.key).result():
            worker.close()
            if memory := worker.memory:  # now, and not whenever its last reference is collected
                memory.discard()
        del worker
        trim()

    def _unload_if_idle(self, slot: ModelSlot, seconds: float) -> None:
        if not self._changing.acquire(blocking=False):
            return
        try:
            with self._lock:
                if not self._is_idle(slot) or time.monotonic() - slot.last_used < seconds:
                    return
                slot.state = ModelState.UNLOADED
            self._take_out(slot)
            logger.info("Unloaded %s, which was idle for %g s", slot.spec.id, seconds)
        finally:
            self._changing.release()

    # Threads

    def _supervise(self) -> None:
        """Reports downloads, repeats those that failed, and unloads idle models."""
        logged_at = time.monotonic()
        while not self._closed.wait(_TICK_SECONDS):
            is_due = (now := time.monotonic()) - logged_at > _LOG_SECONDS
            logged_at = now if is_due else logged_at
            for slot in self.slots.values():
                if is_due and slot.state is ModelState.DOWNLOADING:
                    logger.info(slot.status.message)
                if now > slot.retry_at:
                    self.load(slot)
                if (seconds := self._settings.loading.unload_idle_seconds) is not None:
                    with contextlib.suppress(EngineEnded):
                        self._unload_if_idle(slot, seconds)

    def _spawn(self, work: Callable[[], None], name: str) -> threading.Thread:
        def run() -> None:
            try:
                work()
            finally:
                self._loaders.discard(thread)

        self._loaders.add(thread := threading.Thread(target=run, name=name, daemon=True))
        thread.start()
        return thread


def _is_known_to_lack(spec: ModelSpec) -> bool:
    """Returns whether a host that is set to be offline lacks a default, to say so early."""
    if spec.is_large_default and huggingface_hub.constants.HF_HUB_OFFLINE:
        try:
            spec.fetch()
        except StartupError:
            return True
    return False


@contextlib.contextmanager
def _quick_switches() -> Iterator[None]:
    """Has Python hand the GIL over sooner, as the engine must win it back after each kernel."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
