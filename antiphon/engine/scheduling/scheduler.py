"""Decides what the next step does. It holds no tensors and reads no clock.

Work waits in queues, one for each urgency, model and kind (decoding, or jobs). The queue that
is due first is served, and is then due again after its urgency's patience and its step's length.
So urgent work goes first, equals share the time rather than the steps, and nothing starves.
"""

import math
from collections.abc import Container, Mapping
from typing import NamedTuple

from antiphon.engine.jobs import Job, JobBatch
from antiphon.engine.messages import Urgency
from antiphon.engine.scheduling.blocks import Context
from antiphon.engine.scheduling.model_scheduler import Capacity, ModelScheduler
from antiphon.engine.scheduling.request import Chunk, Request

QUEUE_DELAY = {  # seconds
    Urgency.FINAL: 0.0,
    Urgency.VOICE: 0.08,
    Urgency.REPLY: 0.14,
    Urgency.PARTIAL: 0.15,
    Urgency.CHAT: 0.2,
    Urgency.BULK: 0.5,
}
STEP_SECONDS = 0.04  # what a step aims at while anyone is live
_IDLE_STEP_SECONDS = 0.4  # and otherwise, as whoever begins to speak must wait for its end
_FIRST_BUDGET = 8.0  # tokens in STEP_SECONDS, until a model has been timed
_LIVE_SECONDS = 10  # how long live work keeps steps short
_BULK_CONTEXT_SHARE = 0.5  # of the room for encoder state; the rest is kept for live callers

_Queue = tuple[Urgency, str, type[Request | Job]]  # the string names the model


class Decode(NamedTuple):
    model: str
    chunks: list[Chunk]


Plan = Decode | JobBatch


class Scheduler:
    def __init__(self, capacities: Mapping[str, Capacity]) -> None:
        self.by_model: dict[str, ModelScheduler] = {}
        self.requests: dict[str, Request] = {}
        self.jobs: dict[str, Job] = {}  # by arrival
        self.paused = False  # new work is held
        self._due: dict[_Queue, float] = {}
        self._served: list[_Queue] = []
        self._planned_at = 0.0
        self._live_until = -math.inf
        self._token_budgets: dict[str, float] = {}  # tokens that fit in STEP_SECONDS
        for model, capacity in capacities.items():
            self.add_model(model, capacity)

    def add_model(self, model: str, capacity: Capacity) -> None:
        self.by_model[model], self._token_budgets[model] = ModelScheduler(capacity), _FIRST_BUDGET

    def has_work(self, model: str) -> bool:
        return any(work.command.model == model for work in self._all_work())

    def add(self, work: Request | Job, now: float) -> None:
        """Queue new work. The context that it names, if any, must be among the jobs."""
        command, work.held = work.command, self.paused
        if command.context is not None and self.jobs[command.context].done:
            work.context = self.jobs[command.context].context
        if isinstance(work, Request):
            self.requests[command.id] = work
            self.by_model[command.model].add(work)
        else:
            self.jobs[command.id] = work
        if command.urgency <= Urgency.PARTIAL:
            self._live_until = now + _LIVE_SECONDS

    def remove(self, work: Request | Job) -> None:
        if isinstance(work, Request):
            self.by_model[work.command.model].remove(self.requests.pop(work.command.id))
            return
        del self.jobs[work.command.id]
        if work.batch is None:
            self._release(work)
        elif not any(map(self.holds, work.batch.jobs)):
            self.end(work.batch)
        # Otherwise its batch still writes to its blocks, and `end` frees them.

    def holds(self, job: Job) -> bool:
        return self.jobs.get(job.command.id) is job

    def dependents(self, job: Job) -> list[Request | Job]:
        return [work for work in self._all_work() if work.command.context == job.command.id]

    def end(self, batch: JobBatch) -> list[Job]:
        """Dissolve a batch. Returns the jobs that are still wanted, which are queued again."""
        for job in batch.jobs:
            job.batch = None
            if not self.holds(job):
                self._release(job)
        return list(filter(self.holds, batch.jobs))

    def complete(self, job: Job, error: str | None = None) -> None:
        if not job.command.context_tokens:
            self.remove(job)
            return
        job.done, job.error = True, error
        for work in self.dependents(job):
            work.context = job.context

    def hold(self) -> None:
        """Stop all work where it stands."""
        for work in self._all_work():
            work.held = True

    def resume(self) -> None:
        self.paused = False
        for work in self._all_work():
            work.held = False

    def invalidate(self, model: str) -> None:
        """Drop all that a model has cached. Whoever needs it has it computed again."""
        model_scheduler = self.by_model[model]
        for request in model_scheduler.requests:
            request.context = None
            if request.row is not None:
                model_scheduler.preempt(request)
        model_scheduler.pool.reset_prefix_cache()
        for job in [job for job in self.jobs.values() if job.command.model == model]:
            if job.batch:
                self.end(job.batch)
            self._release(job)
            job.context, job.done = None, job.error is not None

    @property
    def busy(self) -> bool:
        return bool(self._runnable_jobs()) or any(
            model_scheduler.active() for model_scheduler in self.by_model.values()
        )

    def schedule(self, now: float) -> Plan | None:
        jobs = self._runnable_jobs()
        queues: list[_Queue] = [_queue_of(job) for job in jobs]
        encoding = {_queue_of(job)[:2] for job in jobs if job.command.context_tokens}
        for model_scheduler in self.by_model.values():
            queues += [_queue_of(r) for r in model_scheduler.ready() if not _deferred(r, encoding)]
        took, self._planned_at = min(now - self._planned_at, STEP_SECONDS), now
        self._due |= {queue: now + took + QUEUE_DELAY[queue[0]] for queue in self._served}
        self._due = {queue: self._due.get(queue, now + QUEUE_DELAY[queue[0]]) for queue in queues}
        if not queues:
            self._served = []
            return None

        urgency, model, kind = queue = min(self._due, key=self._due.__getitem__)
        if kind is Job:
            self._served = [queue]
            return self._batch([job for job in jobs if _queue_of(job) == queue])
        urgency = max(urgency, Urgency.PARTIAL)  # a partial's few tokens hardly lengthen a step
        self._served = [(each, model, kind) for each in Urgency if each <= urgency]
        chunks = self.by_model[model].schedule(urgency, self._token_budget(model, now))
        return Decode(model, chunks) if chunks else None  # those that await masks may hold all rows

    def observe(self, model: str, tokens: int, seconds: float) -> None:
        """Updates the token budget from a step's time, unless the step was too short to tell."""
        token_budget = self._token_budgets[model]
        if tokens >= token_budget / 2:
            fitting = tokens * STEP_SECONDS / max(seconds, 1e-6)
            limit = self.by_model[model].capacity.max_step_tokens
            self._token_budgets[model] = min((token_budget + fitting) / 2, limit)

    def _token_budget(self, model: str, now: float) -> int:
        if now < self._live_until:
            return round(self._token_budgets[model])
        if len(self.by_model) > 1:
            return round(self._token_budgets[model] * _IDLE_STEP_SECONDS / STEP_SECONDS)
        return self.by_model[model].capacity.max_step_tokens  # no other model can be kept waiting

    def _all_work(self) -> list[Request | Job]:
        return [*self.requests.values(), *self.jobs.values()]

    def _runnable_jobs(self) -> list[Job]:
        """Returns the jobs that can run now. One that waits for room holds back those after it."""
        runnable = []
        claimed = dict.fromkeys(self.by_model, 0)
        waiting = [job for job in self.jobs.values() if not job.done and not job.held]
        for job in sorted(waiting, key=lambda job: job.command.urgency):
            command = job.command
            if job.context is None and command.context_tokens:
                pool = self.by_model[command.model].context_pool
                claimed[command.model] += pool.blocks_for(command.context_tokens)
                share = _BULK_CONTEXT_SHARE if command.urgency > Urgency.PARTIAL else 1
                if pool.used + claimed[command.model] > share * pool.count:
                    continue
            if job.context or command.context is None:
                runnable.append(job)
        return runnable

    def _batch(self, jobs: list[Job]) -> JobBatch:
        if running := next((job.batch for job in jobs if job.batch), None):
            return running
        first = jobs[0].command
        batch, cost = JobBatch([]), 0.0
        for job in jobs:
            command = job.command
            if type(command.task) is not type(first.task):
                continue
            cost += math.inf if job.run_alone else command.cost
            if batch.jobs and cost > 1:
                break
            if job.context is None and command.context_tokens:
                pool = self.by_model[command.model].context_pool
                blocks = pool.allocate(pool.blocks_for(command.context_tokens))
                job.context = Context(blocks, command.context_tokens, {})
            job.batch = batch
            batch.jobs.append(job)
        return batch

    def _release(self, job: Job) -> None:
        if job.command.context_tokens and job.context:
            self.by_model[job.command.model].context_pool.release(job.context.blocks)
            job.context = None


def _queue_of(work: Request | Job) -> _Queue:
    return work.command.urgency, work.command.model, type(work)


def _deferred(request: Request, encoding: Container[tuple[Urgency, str]]) -> bool:
    """Returns whether it waits for its peers' encoders, so that all decode in one batch.

    The room for contexts bounds that wait.
    """
    command = request.command
    is_awaited = command.urgency is Urgency.FINAL or command.stream
    return not is_awaited and (command.urgency, command.model) in encoding
