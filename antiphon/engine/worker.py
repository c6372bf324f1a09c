"""What the loop needs of a model."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from antiphon.config.engine import EngineArgs

if TYPE_CHECKING:
    from antiphon.engine.runner import Runner


class Context(NamedTuple):
    """Where an encoder's state lies in its model's cache."""

    blocks: Sequence[int]
    length: int


class Assignment(NamedTuple):
    """A job's task, with the encoder state that it is to write or read."""

    task: Any
    context: Context | None


# Yields wherever more urgent work may cut in, and returns a value for each assignment.
Steps = Generator[None, None, Sequence[Any]]


class Worker:
    """One model in the engine. It is made and used on the engine's thread alone."""

    runner: "Runner | None" = None  # set by a model that generates tokens

    def describe(self) -> Mapping[str, Any]:
        """Plain facts about the model, for callers outside the loop."""
        return {}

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


# Loads and warms a model. It must be picklable, so that a loop can live in another process.
Loader = Callable[[EngineArgs], Worker]
