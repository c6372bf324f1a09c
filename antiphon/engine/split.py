"""An engine that gives some models a loop and a thread of their own."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future

from antiphon.config.engine import EngineArgs
from antiphon.engine.client import Engine, OutputCollector
from antiphon.engine.messages import Compute, Generate, Load
from antiphon.engine.worker import Loader, Worker


class SplitEngine(Engine):
    """Runs the models named `apart` in a second loop, so that a GPU does not wait for a CPU.

    They only run jobs and take no controls. Their time is not in `load`, as it costs others none.
    """

    def __init__(
        self, args: EngineArgs, loaders: Mapping[str, Loader], apart: Collection[str] = ()
    ) -> None:
        self._apart: dict[str, Engine] = {}
        super().__init__(args, {key: load for key, load in loaders.items() if key not in apart})
        if not apart:
            return
        try:
            second = Engine(args, {key: load for key, load in loaders.items() if key in apart})
        except BaseException:
            self.close()
            raise
        self._apart = dict.fromkeys(apart, second)
        self.models |= second.models
        while second.first_workers:
            self.first_workers.update([second.first_workers.popitem()])

    @property
    def load(self) -> Load:
        jobs = sum(engine.load.jobs for engine in self._others)
        return dataclasses.replace(self._load, jobs=self._load.jobs + jobs) if jobs else self._load

    @property
    def alive(self) -> bool:
        return super().alive and all(engine.alive for engine in self._others)

    def close(self) -> None:
        super().close()
        for engine in self._others:
            engine.close()

    def end(self, reason: str) -> None:
        super().end(reason)
        for engine in self._others:
            engine.end(reason)

    def watch(self, seconds: float) -> None:
        super().watch(seconds)
        for engine in self._others:
            engine.watch(seconds)

    def attach(self, model: str, worker: Worker) -> None:
        if engine := self._apart.get(model):
            engine.attach(model, worker)
            self.describe(model, engine.models[model])
        else:
            super().attach(model, worker)

    def detach(self, model: str) -> Future[Worker | None]:
        engine = self._apart.get(model)
        return engine.detach(model) if engine else super().detach(model)

    @contextlib.contextmanager
    def open(self, command: Generate | Compute) -> Iterator[OutputCollector]:
        engine = self._apart.get(command.model)
        with engine.open(command) if engine else super().open(command) as collector:
            yield collector

    @property
    def _others(self) -> set[Engine]:
        return set(self._apart.values())
