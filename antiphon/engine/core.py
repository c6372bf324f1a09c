"""The engine's loop, without a thread: submit commands, then step until it is not busy."""

import collections
import itertools
import logging
import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from antiphon.config.engine import EngineArgs
from antiphon.engine.control.controls import Controls
from antiphon.engine.execution.runner import Runner, Sampled
from antiphon.engine.jobs import Job, JobBatch
from antiphon.engine.messages import (
    Abort,
    Attach,
    Command,
    Compute,
    Control,
    FinishReason,
    Generate,
    Load,
    Output,
    Result,
    Start,
    Tokens,
    Urgency,
    failure_of,
)
from antiphon.engine.scheduling.request import Chunk, Request
from antiphon.engine.scheduling.scheduler import STEP_SECONDS, Decode, Plan, Scheduler
from antiphon.engine.stats import StatsLog, snapshot
from antiphon.engine.structured.matcher_fork import MatcherState
from antiphon.engine.validation import validate
from antiphon.engine.worker import Assignment, Loader, Steps, Worker
from antiphon.errors import RequestError
from antiphon.models.device.allocator import trim
from antiphon.models.device.platform import configure_process

logger = logging.getLogger(__name__)

_RELEASED = "The state that this work had in the engine is gone."
_ABORTED = "The server's operator aborted this transcription; send it again."


class EngineCore:
    """Schedules and runs steps. Whatever goes wrong with a request or job fails only that one."""

    def __init__(self, args: EngineArgs, loaders: Mapping[str, Loader]) -> None:
        self.args = args
        configure_process()
        self.workers: dict[str, Worker] = {}
        self.runners: dict[str, Runner] = {}
        self.scheduler = Scheduler({})
        self._seconds: dict[Urgency, dict[str, float]] = {urgency: {} for urgency in Urgency}
        with torch.inference_mode():
            for name, load in loaders.items():
                self._attach(name, _started_worker(name, load, args))
        trim()  # loading leaves float copies of the weights behind
        self.controls = Controls(args, self.workers, self.scheduler, self._abort_by_control)
        self._outputs: list[Output] = []
        self._serials = itertools.count()
        apart = args.seed is not None and args.seed_stream
        self._seeds = random.Random(f"{args.seed} {args.seed_stream}" if apart else args.seed)
        self._stats = None if args.disable_log_stats else StatsLog()

    def describe(self) -> dict[str, Mapping[str, Any]]:
        return {name: worker.describe() for name, worker in self.workers.items()}

    def load(self) -> Load:
        return snapshot(self.scheduler, self._seconds, self.controls.sleep_level)

    @property
    def busy(self) -> bool:
        return bool(self._outputs) or self.scheduler.busy or self.controls.waiting

    def submit(self, command: Command) -> None:
        """Take a command. Even a refusal comes out of `step`."""
        try:
            if isinstance(command, Abort):
                self._abort(command.id)
            elif isinstance(command, Control):
                self._outputs.extend(self.controls.submit(command))
            elif isinstance(command, Attach):
                self._outputs.append(
                    Result(command.id, self._attach(command.model, command.worker))
                )
            else:
                self.scheduler.add(self._accept(command), time.monotonic())
        except Exception as error:
            self._outputs.append(failure_of(command.id, error))

    @torch.inference_mode()
    def step(self, interrupted: Callable[[], bool] = lambda: False) -> list[Output]:
        """Do the most pressing work. A job gives way as soon as it can once `interrupted`."""
        self._poll_grammars(idle=False)
        started = time.monotonic()
        plan = None if self._outputs else self.scheduler.schedule(started)
        if plan is not None:
            with self.workers[plan.model].computing():
                self._execute(plan, started, interrupted)
            took = time.monotonic() - started
            for urgency, share in _urgency_shares(plan):
                self._seconds[urgency][plan.model] += share * took
        self._poll_grammars(idle=plan is None and not self._outputs)
        self._outputs.extend(self.controls.after_step())
        if self._stats:
            self._stats.tick(started, self.load)
        outputs, self._outputs = self._outputs, []
        return outputs

    def _attach(self, model: str, worker: Worker | None) -> Worker | None:
        if self.scheduler.has_work(model):
            raise RequestError(f"The {model} model has work in progress.", status=409)
        detached = self.workers.pop(model, None)
        self.runners.pop(model, None)
        self.scheduler.by_model.pop(model, None)
        if worker:
            self.workers[model] = worker
            if worker.runner:
                self.runners[model] = worker.runner
            if worker.capacity:
                self.scheduler.add_model(model, worker.capacity)
            for seconds in self._seconds.values():
                seconds.setdefault(model, 0.0)
        return detached

    def _execute(self, plan: Plan, started: float, interrupted: Callable[[], bool]) -> None:
        if isinstance(plan, Decode):
            self._decode(plan.model, plan.chunks, started)
            tokens = sum(chunk.size for chunk in plan.chunks)
            self.scheduler.observe(plan.model, tokens, time.monotonic() - started)
        else:
            deadline = started + STEP_SECONDS
            self._compute(plan, lambda: interrupted() or time.monotonic() > deadline)

    def _accept(self, command: Generate | Compute) -> Request | Job:
        scheduler = self.scheduler
        if command.id in scheduler.requests or command.id in scheduler.jobs:
            raise RequestError(f"A request with the id {command.id!r} is already running.")
        if command.model not in (self.runners if isinstance(command, Generate) else self.workers):
            raise RequestError(f"The engine has no {command.model} model.", status=404)
        if command.context is not None:
            source = scheduler.jobs.get(command.context)
            if source is None or source.error:
                raise RequestError(source.error or "" if source else _RELEASED, status=500)
        if isinstance(command, Compute):
            capacity = self.workers[command.model].capacity
            if command.context_tokens > (capacity.max_context_length if capacity else 0):
                raise RequestError(f"{command.context_tokens} tokens do not fit in a context.")
            return Job(command)
        validate(command, self.runners[command.model])
        seed = command.sampling.seed
        seed = self._seeds.getrandbits(64) if seed is None else seed
        return Request(command, next(self._serials), seed, time.monotonic())

    def _abort(self, id: str) -> None:
        if request := self.scheduler.requests.get(id):
            self._send(request, "abort")
        elif job := self.scheduler.jobs.get(id):
            for work in self.scheduler.dependents(job):
                self._fail(work, RequestError(_RELEASED, status=500))
            self.scheduler.remove(job)

    def _abort_by_control(self, request: Request) -> None:
        if request.command.context is None:
            self._send(request, "abort")
        else:  # part of a transcript would pass for the whole
            self._fail(request, RequestError(_ABORTED, status=503))

    def _decode(self, model: str, chunks: Sequence[Chunk], now: float) -> None:
        try:
            results = list(zip(chunks, self.runners[model].run(chunks), strict=True))
        except Exception as error:
            if len(chunks) == 1:
                self._fail(chunks[0].request, error)
            else:  # find the culprit
                for chunk in chunks:
                    self._decode(model, [chunk], now)
            return
        for chunk, sampled in results:
            request = chunk.request
            if not request.generated and not request.unsent.queued_seconds:
                request.unsent.queued_seconds = now - request.arrived
            self._advance(chunk, sampled)

    def _advance(self, chunk: Chunk, sampled: Sampled) -> None:
        request = chunk.request
        model, before = request.command.model, request.generated
        tokens = list(itertools.takewhile(lambda token: token >= 0, sampled.tokens))
        if sampled.tokens and not tokens:
            cause = "its constraints allow none, or the model's output is not finite"
            self._fail(request, RequestError(f"No token can come next: {cause}."))
            return
        if tokens and not before:
            request.unsent.first_token_seconds = time.monotonic() - request.arrived
        reason = self.scheduler.by_model[model].advance(chunk, tokens)
        request.unsent.scores += sampled.scores[: request.generated - before]
        if request.awaits_mask and reason != "stop":
            request.finish_reason = reason  # its matcher says first whether the output is complete
        elif reason or (tokens and request.command.stream):
            self._send(request, reason)

    def _poll_grammars(self, *, idle: bool) -> None:
        for model, runner in self.runners.items():
            if runner.grammars:
                requests = self.scheduler.by_model[model].requests
                for request, state in runner.grammars.poll(requests, idle=idle):
                    self._on_matched(request, state)

    def _on_matched(self, request: Request, state: MatcherState | Exception) -> None:
        if isinstance(state, Exception):
            self._fail(request, state)
        elif reason := "stop" if state.complete else request.finish_reason:
            self._send(request, reason)
        elif state.error:
            cause = state.error.partition("\n")[0]
            self._fail(request, RequestError(f"The output cannot be held to its grammar: {cause}"))
        else:
            request.constrain(state.mask, state.jump)
            reason = self.scheduler.by_model[request.command.model].jump_to_end(request)
            if reason or (request.unsent.tokens and request.command.stream):
                self._send(request, reason)

    def _send(self, request: Request, reason: FinishReason | None) -> None:
        output, request.unsent = request.unsent, Tokens(request.command.id)
        output.finish_reason = reason
        self._outputs.append(output)
        if reason:
            self._remove(request)

    def _remove(self, work: Request | Job) -> None:
        self.scheduler.remove(work)
        if isinstance(work, Request) and (grammars := self.runners[work.command.model].grammars):
            grammars.release(work)

    def _compute(self, batch: JobBatch, should_yield: Callable[[], bool]) -> None:
        try:
            values = self._continue(batch, should_yield)
        except Exception as error:
            for job in self.scheduler.end(batch):
                job.run_alone = True
                if job.irreversible or len(batch.jobs) == 1:
                    self._fail(job, error)
            return
        if values is not None:
            for job in self.scheduler.end(batch):
                self.scheduler.complete(job)
                self._outputs.append(Result(job.command.id, values[job]))

    def _continue(self, batch: JobBatch, should_yield: Callable[[], bool]) -> dict[Job, Any] | None:
        """Runs a batch on. Returns each job's value, or None if it had to give way first."""
        if batch.steps is None:
            if any(job.irreversible for job in batch.jobs):  # a sleep or new weights undid them
                raise RequestError(_RELEASED, status=500)
            for job in batch.jobs:
                if job.command.advances and job.command.context:
                    job.irreversible = self.scheduler.jobs[job.command.context].irreversible = True
            assignments = [Assignment(job.command.task, job.context) for job in batch.jobs]
            worker, is_start = self.workers[batch.model], isinstance(assignments[0].task, Start)
            batch.steps = _start(worker) if is_start else worker.compute(assignments)
        try:
            while True:
                if interim := next(batch.steps):
                    job = batch.jobs[interim.assignment]
                    job.irreversible = True
                    self._outputs.append(Result(job.command.id, interim.value, last=False))
                if interim or should_yield():
                    return None
        except StopIteration as finished:
            return dict(zip(batch.jobs, finished.value, strict=True))

    def _fail(self, work: Request | Job, error: Exception) -> None:
        failure = failure_of(work.command.id, error)
        self._outputs.append(failure)
        if isinstance(work, Job) and work.command.context_tokens:
            for dependent in self.scheduler.dependents(work):
                self._fail(dependent, RequestError(failure.message, status=failure.status))
            self.scheduler.complete(work, failure.message)
        else:
            self._remove(work)


def _started_worker(name: str, load: Loader, args: EngineArgs) -> Worker:
    logger.info("Loading the %s model", name)
    started, worker = time.monotonic(), load(args)
    try:
        with worker.computing():
            collections.deque(worker.start())
    except BaseException:
        worker.close()
        raise
    logger.info("Loaded %s in %.1f s", worker.describe().get("name"), time.monotonic() - started)
    return worker


def _start(worker: Worker) -> Steps:
    yield from worker.start()
    return [worker.describe()]


def _urgency_shares(plan: Plan) -> list[tuple[Urgency, float]]:
    """Returns the share of a step that each urgency takes."""
    if not isinstance(plan, Decode):
        return [(plan.jobs[0].command.urgency, 1.0)]
    tokens = sum(chunk.size for chunk in plan.chunks)
    return [(chunk.request.command.urgency, chunk.size / tokens) for chunk in plan.chunks]
