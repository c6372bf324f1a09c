"""The engine on a thread of its own, as coroutines see it."""

import asyncio
import contextlib
import itertools
import logging
import queue
import sys
import threading
import traceback
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from antiphon.config.engine import EngineArgs
from antiphon.engine.core import EngineCore
from antiphon.engine.messages import (
    Abort,
    Attach,
    Call,
    Command,
    Compute,
    Control,
    Failure,
    Generate,
    Load,
    Output,
    Result,
    Start,
    Tokens,
    Urgency,
)
from antiphon.engine.residency import Residency
from antiphon.engine.worker import Loader, Worker
from antiphon.errors import EngineError, RequestError

logger = logging.getLogger(__name__)

_serials = itertools.count()
_WATCHDOG_POLLS = 20  # the watchdog looks this many times within its time limit
_CONTROL_TIMEOUT_FACTOR = 10  # a control, such as loading weights, may take minutes


def new_id() -> str:
    """Returns an id that no other command of this process has."""
    return str(next(_serials))


def error_of(failure: Failure) -> RequestError | EngineError:
    if failure.status == 500:
        return EngineError(failure.message)
    return RequestError(failure.message, status=failure.status)


def resolve_future(future: Future[Any], output: Output) -> Future[Any]:
    if isinstance(output, Result):
        future.set_result(output.value)
    elif isinstance(output, Failure):
        future.set_exception(error_of(output))
    return future


class EngineEnded(EngineError):
    """The engine has stopped, died or stuck. Another server could still answer."""


class OutputCollector:
    """One caller's unread output. Unread tokens merge, so a slow reader builds no queue."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._unread = deque[Output]()  # no more than the results of one job
        self._ended: str | None = None
        self._ready = asyncio.Event()

    def put(self, output: Output) -> None:
        last = self._unread[-1] if self._unread else None
        if isinstance(last, Tokens) and isinstance(output, Tokens):
            last.extend(output)
        else:
            self._unread.append(output)
        self._ready.set()

    def end(self, reason: str) -> None:
        self._ended = reason
        self._ready.set()

    async def get(self) -> Tokens | Result:
        while not self._unread:
            if self._ended:
                raise EngineEnded(self._ended)
            self._ready.clear()
            await self._ready.wait()
        output = self._unread.popleft()
        if isinstance(output, Failure):
            raise error_of(output)
        return output


class Engine:
    """Runs an `EngineCore` on a thread. A caller that leaves, in any way, frees its work.

    The constructor returns once the models of `loaders` are loaded and warm.
    """

    models: dict[str, Mapping[str, Any]]  # what each worker says, or last said, of itself
    first_workers: dict[str, Worker]  # those of the `loaders`

    def __init__(self, args: EngineArgs, loaders: Mapping[str, Loader]) -> None:
        # Each caller has one command here and perhaps its abort, so admission bounds the queue.
        self._inbox: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self._collectors: dict[str, OutputCollector] = {}
        self._futures: dict[str, Future[Any]] = {}  # the commands that threads wait for
        self.residency = defaultdict[str, Residency](Residency)  # by model
        self._ended: str | None = None
        self._step: int | None = None  # the number of the step in progress
        self._stuck = False
        started = Future[None]()
        self._thread = threading.Thread(
            target=self._run, args=(args, loaders, started), name="engine", daemon=True
        )
        self._thread.start()
        started.result()

    @property
    def load(self) -> Load:
        """The engine's load as of its last step."""
        return self._load

    @property
    def alive(self) -> bool:
        return self._ended is None

    def close(self) -> None:
        """Stop the loop and fail whoever still waits for it."""
        self.end("The engine has stopped.")
        while self._thread.is_alive() and not self._stuck:
            self._thread.join(0.1)

    def end(self, reason: str) -> None:
        """Stops as `close` does, from any thread, without waiting for the step in progress."""
        self._ended = self._ended or reason
        self._inbox.put(None)
        for id in list(self._futures):
            if future := self._futures.pop(id, None):
                future.set_exception(EngineEnded(self._ended))
        for collector in list(self._collectors.values()):
            with contextlib.suppress(RuntimeError):  # the caller's loop has closed
                collector.loop.call_soon_threadsafe(collector.end, self._ended)

    def watch(self, seconds: float) -> None:
        """Starts a watchdog that ends the engine if a step takes this long. A pause is no step."""
        threading.Thread(target=self._watch, args=(seconds,), name="watchdog", daemon=True).start()

    async def generate(self, command: Generate) -> AsyncGenerator[Tokens, None]:
        """Yield tokens as they come. Close it (`contextlib.aclosing`) when leaving early."""
        async with self._opened(command) as collector:
            while True:
                output = await collector.get()
                assert isinstance(output, Tokens)
                yield output
                if output.finish_reason:
                    return

    async def compute(self, command: Compute) -> Any:
        """Returns the value of a job that gives only one."""
        async with contextlib.aclosing(self.results(command)) as values:
            return await anext(values)

    async def results(self, command: Compute) -> AsyncGenerator[Any, None]:
        """Yield a job's values as they come. Close it when leaving early."""
        async with self._opened(command) as collector:
            while True:
                output = await collector.get()
                assert isinstance(output, Result)
                yield output.value
                if output.last:
                    return

    def control(self, call: Call[Any]) -> Future[Any]:
        """Sends a control from any thread. It runs whether or not anyone waits for it."""
        return self._send(Control(new_id(), call))

    def attach(self, model: str, worker: Worker) -> None:
        """Adds a model while others run. Blocks until it is warm, and closes it if it fails."""
        try:
            self._send(Attach(new_id(), model, worker)).result()
            start = Compute(id=new_id(), model=model, task=Start(), urgency=Urgency.CHAT)
            self.describe(model, self._send(start).result())
        except BaseException:
            self.detach(model)
            worker.close()
            raise

    def detach(self, model: str) -> Future[Worker | None]:
        """Takes a model out, unless it has work. The caller gets its worker, and closes it."""
        return self._send(Attach(new_id(), model, None))

    def describe(self, model: str, facts: Mapping[str, Any]) -> None:
        self.models[model] = facts

    def abort(self, id: str) -> None:
        """End a request early. Its caller gets the output so far, with finish reason "abort"."""
        self._inbox.put(Abort(id))

    @contextlib.contextmanager
    def open(self, command: Generate | Compute) -> Iterator[OutputCollector]:
        """Send a command to a loaded model, and free all that it holds on leaving the block."""
        if command.id in self._collectors:
            raise RequestError(f"A request with the id {command.id!r} is already running.")
        collector = self._collectors[command.id] = OutputCollector()
        try:
            if self._ended:  # checked after registering, so that a dying loop cannot miss us
                raise EngineEnded(self._ended)
            self._inbox.put(command)
            yield collector
        finally:
            del self._collectors[command.id]
            if not self._ended:
                self.abort(command.id)

    @contextlib.asynccontextmanager
    async def _opened(self, command: Generate | Compute) -> AsyncIterator[OutputCollector]:
        async with self.residency[command.model].use():
            with self.open(command) as collector:
                yield collector

    def _send(self, command: Control | Attach | Compute) -> Future[Any]:
        future = Future[Any]()
        future.set_running_or_notify_cancel()
        self._futures[command.id] = future
        self._inbox.put(command)
        if self._ended:
            self.end(self._ended)
        return future

    def _run(self, args: EngineArgs, loaders: Mapping[str, Loader], started: Future[None]) -> None:
        # The first models load here: OpenMP keeps a team of threads for each thread that uses it.
        try:
            core = EngineCore(args, loaders)
            self.models, self._load = core.describe(), core.load()
            self._controls, self.first_workers = core.controls, dict(core.workers)
        except BaseException as error:
            started.set_exception(error)
            return
        for worker in core.workers.values():
            worker.on_loss(self._give_up)
        started.set_result(None)
        try:
            self._serve(core)
        except BaseException as error:
            logger.exception("The engine has died")
            self.end(f"The engine has died: {error}")
        for worker in core.workers.values():
            worker.close()

    def _give_up(self, reason: str) -> None:
        """Ends the engine without waiting for a step that may never return."""
        if self.alive:
            logger.error(reason)
            self._stuck = True
            self.end(reason)

    def _watch(self, seconds: float) -> None:
        # It counts its polls and reads no clock, so a process that was suspended is not blamed.
        seen, polls = None, 0.0
        while polls < _WATCHDOG_POLLS:
            self._thread.join(seconds / _WATCHDOG_POLLS)
            if not self._thread.is_alive():
                return
            step, weight = self._step, 1 / _CONTROL_TIMEOUT_FACTOR if self._controls.acting else 1
            seen, polls = step, polls + weight if step is not None and step == seen else 0
        reason = f"The engine is stuck: a step has taken over {seconds:g} s (--max-step-seconds)."
        frame = sys._current_frames().get(self._thread.ident or 0)
        logger.error("%s It is at:\n%s", reason, "".join(traceback.format_stack(frame)).rstrip())
        self._stuck = True
        self.end(reason)

    def _serve(self, core: EngineCore) -> None:
        steps = itertools.count()
        while True:
            while not (self._inbox.empty() and core.busy):  # `busy` looks at all the work
                if self._inbox.empty():
                    self._load = core.load()
                if (command := self._inbox.get()) is None:
                    return
                self._step = next(steps)
                core.submit(command)
                self._step = None
            self._step = next(steps)
            outputs = core.step(interrupted=lambda: not self._inbox.empty())
            self._step, self._load = None, core.load()
            self._deliver(outputs)
            del outputs  # it may hold a worker that has been taken out

    def _deliver(self, outputs: list[Output]) -> None:
        by_loop = defaultdict(list)
        for output in outputs:
            if collector := self._collectors.get(output.id):
                by_loop[collector.loop].append((collector, output))
            elif future := self._futures.pop(output.id, None):
                resolve_future(future, output)
        for loop, deliveries in by_loop.items():
            with contextlib.suppress(RuntimeError):  # the caller's loop has closed
                loop.call_soon_threadsafe(_put_all, deliveries)


def _put_all(deliveries: list[tuple[OutputCollector, Output]]) -> None:
    for collector, output in deliveries:
        collector.put(output)
