"""What the loop needs of a model."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Concatenate, NamedTuple, TypeVar

from antiphon.config.engine import EngineArgs
from antiphon.engine.control.memory import ModelMemory
from antiphon.engine.execution.runner import Runner
from antiphon.engine.scheduling.blocks import Context
from antiphon.engine.scheduling.model_scheduler import Capacity

T = TypeVar("T")


class Assignment(NamedTuple):
    """A job's task, with the encoder state that it is to write or read."""

    task: Any
    context: Context | None


class Interim(NamedTuple):
    """A result that one assignment of a batch gives before its last."""

    assignment: int
    value: Any


# Yields wherever more urgent work may cut in, and returns a value for each assignment.
Steps = Generator[Interim | None, None, Sequence[Any]]


class Worker:
    """One model in the engine. It may be made on any thread, and then runs on the engine's."""

    runner: Runner | None = None  # set by a model that generates tokens

    @cached_property
    def capacity(self) -> Capacity | None:
        """Returns the scheduler's limits. Without a runner, set it for contexts or `memory`."""
        return self.runner.capacity if self.runner else None

    @cached_property
    def memory(self) -> ModelMemory | None:
        """Returns what controls act on. Set it, without a runner, to sleep and take new weights."""
        return self.runner.memory if self.runner else None

    def on_each_rank(
        self, method: Callable[Concatenate[ModelMemory, ...], T], *args: Any
    ) -> list[T]:
        assert self.memory
        return (
            self.runner.on_each_rank(method, *args) if self.runner else [method(self.memory, *args)]
        )

    def computing(self) -> contextlib.AbstractContextManager[None]:
        """Returns the context manager inside which each of the model's steps runs."""
        platform = self.memory.weights.platform if self.memory else None
        if platform and platform.bits:
            return platform.kernels.own_thread_pool()
        return contextlib.nullcontext()

    def describe(self) -> Mapping[str, Any]:
        """Returns plain facts about the model, for callers outside the loop."""
        return {}

    def start(self) -> Iterator[None]:
        """Do the computing that comes before the first job. Yield where other work may cut in."""
        yield from ()

    def warm(self) -> None:
        """Get ready to serve from memory that has just been allocated. No block may be held."""
        if self.runner:
            self.runner.warm()

    def refresh(self) -> None:
        """Compute again whatever is derived from the weights, as they have changed."""

    def on_loss(self, tell: Callable[[str], None]) -> None:
        """Call `tell` with the reason, from any thread, should the model lose one of its parts."""

    def close(self) -> None:
        """End the processes that it has started."""

    def compute(self, assignments: Sequence[Assignment]) -> Steps:
        """Run a batch of jobs whose tasks are all of one type."""
        raise TypeError(f"{type(self).__name__} runs no jobs")


# Loads a model. It must be picklable, so that a loop can live in another process.
Loader = Callable[[EngineArgs], Worker]
