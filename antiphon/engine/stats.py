"""Reports the engine's load, as a snapshot and as a line in the log."""

import logging
from collections.abc import Callable, Mapping

from antiphon.engine.messages import Load, ModelLoad, Urgency
from antiphon.engine.scheduling.scheduler import Scheduler

logger = logging.getLogger(__name__)

_LOG_SECONDS = 10


def snapshot(
    scheduler: Scheduler, seconds: Mapping[Urgency, Mapping[str, float]], sleep_level: int
) -> Load:
    models = {}
    for name, model_scheduler in scheduler.by_model.items():
        running = model_scheduler.capacity.rows - len(model_scheduler.free_rows)
        models[name] = ModelLoad(
            running=running,
            waiting=len(model_scheduler.requests) - running,
            blocks_used=model_scheduler.pool.used,
            blocks=model_scheduler.pool.count,
            context_blocks_used=model_scheduler.context_pool.used,
            **model_scheduler.counts,
        )
    jobs = sum(not job.done for job in scheduler.jobs.values())
    awaited = [seconds[urgency] for urgency in Urgency if urgency < Urgency.PARTIAL]
    urgent = {model: sum(each[model] for each in awaited) for model in awaited[0]}
    return Load(models, jobs, urgent, sleep_level, dict(seconds[Urgency.PARTIAL]))


class StatsLog:
    """Logs each busy model's throughput now and then. An idle engine never ticks."""

    def __init__(self) -> None:
        self._last: tuple[float, Load] | None = None

    def tick(self, now: float, load: Callable[[], Load]) -> None:
        then, before = self._last = self._last or (now, load())
        if now - then < _LOG_SECONDS:
            return
        self._last = now, load()
        if now - then > 2 * _LOG_SECONDS:  # it was idle for much of that
            return
        for name, model in self._last[1].models.items():
            earlier = before.models.get(name, model)  # which may have been loaded since
            if (generated := model.generated_tokens - earlier.generated_tokens) > 0:
                logger.info(
                    "%s: %.0f tokens/s in, %.0f out; %d running, %d waiting; cache %.0f%%",
                    name,
                    (model.prompt_tokens - earlier.prompt_tokens) / (now - then),
                    generated / (now - then),
                    model.running,
                    model.waiting,
                    100 * model.cache_usage,
                )
