"""Work other than decoding: an encoder's pass, an alignment, a clause of speech."""

from dataclasses import dataclass, field

from antiphon.engine.messages import Compute
from antiphon.engine.scheduling.blocks import Context
from antiphon.engine.worker import Steps


@dataclass(eq=False)
class Job:
    command: Compute
    context: Context | None = None  # the encoder state that it writes or reads
    batch: "JobBatch | None" = None  # while it runs
    held: bool = False  # by a pause
    run_alone: bool = False  # a batch with it has failed, and the culprit is being found
    irreversible: bool = False  # it has given a result or advanced a stream, so it cannot rerun
    done: bool = False  # it is kept only for its encoder state
    error: str | None = None  # why there is none


@dataclass(eq=False)
class JobBatch:
    """Jobs that run together, a slice at a time."""

    jobs: list[Job]
    steps: Steps | None = field(default=None, repr=False)

    @property
    def model(self) -> str:
        return self.jobs[0].command.model
