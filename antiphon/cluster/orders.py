"""What the coordinator and its replicas say to each other. Ray carries it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from antiphon.chat.lora import Lora
from antiphon.runtime.admission import FINALS_SECONDS

COORDINATOR = "coordinator"  # its name within the deployment
CLOSING_SECONDS = FINALS_SECONDS + 3  # to notice a drain, and to send the last events
ELASTIC_DRAIN_SECONDS = 24 * 3600  # for which a replica that is scaled away keeps its callers
REJOIN_SECONDS = 1.0  # between a replica's tries to find a new coordinator


@dataclass(frozen=True)
class State:
    """All that a trainer has changed, which a replica takes on before it serves."""

    serial: int  # of the last order; after a coordinator's death, the highest is the truth
    engine: Mapping[str, Any]  # as the control `state` gives it
    loras: Mapping[str, Lora]
    signers: tuple[str, ...]  # of client secrets


class Order(NamedTuple):
    serial: int
    work: Callable[..., Awaitable[Any]]  # takes the replica's runtime, then the arguments
    arguments: tuple[Any, ...]


class Outcome(NamedTuple):
    """An error travels as a value, since Ray would wrap its message in a traceback."""

    value: Any = None
    error: Exception | None = None

    @classmethod
    async def of(cls, work: Awaitable[Any]) -> "Outcome":
        try:
            return cls(await work)
        except Exception as error:
            return cls(error=error)

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value
