"""The messages that Ray carries between the coordinator and its replicas."""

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
class ClusterState:
    """Everything that controls have changed, which a replica adopts before it serves."""

    serial: int  # of the last broadcast; a new coordinator keeps the state with the highest
    engine: Mapping[str, Any]  # as the control `state` gives it
    loras: Mapping[str, Lora]
    signers: tuple[str, ...]  # of client secrets


class Broadcast(NamedTuple):
    """Work that the coordinator sends to every replica."""

    serial: int
    work: Callable[..., Awaitable[Any]]  # takes the replica's runtime, then the arguments
    arguments: tuple[Any, ...]


class Outcome(NamedTuple):
    """A result or an error. Ray would wrap the message of a raised error in a traceback."""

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
