"""A replica's runtime, whose controls and reports cover all replicas."""

import asyncio
import dataclasses
import logging
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from ray import serve
from ray.exceptions import RayActorError

from antiphon.cluster.messages import COORDINATOR, REJOIN_SECONDS, Broadcast, ClusterState, Outcome
from antiphon.cluster.ray_internals import own_handle
from antiphon.config.settings import Settings
from antiphon.control.async_controller import AsyncController
from antiphon.engine.control.controls import Controls
from antiphon.engine.messages import Call
from antiphon.errors import RequestError
from antiphon.runtime.runtime import Runtime

logger = logging.getLogger(__name__)

T = TypeVar("T")


class ReplicaRuntime(Runtime):
    replicated = True

    def __init__(self, settings: Settings) -> None:
        self._name = uuid.uuid4().hex
        engine = dataclasses.replace(settings.engine, seed_stream=self._name)
        super().__init__(dataclasses.replace(settings, engine=engine))
        self.controls = _SharedController(self)
        self._serial = 0
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def rank(self) -> int:
        return serve.get_replica_context().rank.rank

    async def on_each_replica(self, work: Callable[..., Awaitable[T]], *arguments: Any) -> list[T]:
        return await _result(self.coordinator.on_each_replica.remote(work, arguments))

    async def join(self) -> None:
        """Returns once this replica has the others' weights and state. It then keeps up."""
        await self._sync()
        self._spawn(self._follow())

    async def apply(self, call: Call[T]) -> T:
        """Applies a control to this replica's engine alone."""
        return await asyncio.wrap_future(self.engine.control(call))

    async def _sync(self) -> None:
        coordinator = serve.get_deployment_actor(COORDINATOR)
        engine = await self.apply(Call(Controls.state))
        state = ClusterState(self._serial, engine, self.controls.loras, self.signers)
        actor = own_handle()
        await coordinator.join.remote(self._name, actor, self.settings, self.engine.models, state)
        self.coordinator = coordinator
        (await self._execute(await coordinator.next_broadcast.remote(self._name))).result()

    async def _follow(self) -> None:
        while True:
            try:
                self._spawn(self._execute(await self.coordinator.next_broadcast.remote(self._name)))
            except RayActorError:
                await asyncio.sleep(REJOIN_SECONDS)  # for Serve to start another
                if error := (await Outcome.of(self._sync())).error:
                    logger.warning("Cannot join the replicas' coordinator yet: %s", error)

    async def _execute(self, broadcast: Broadcast) -> Outcome:
        coordinator, self._serial = self.coordinator, broadcast.serial
        outcome = await Outcome.of(broadcast.work(self, *broadcast.arguments))
        coordinator.reply.remote(self._name, broadcast.serial, outcome)
        return outcome

    def _spawn(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


class _SharedController(AsyncController):
    """Passes each call to the coordinator. It keeps only a copy of the adapters' names."""

    def __init__(self, replica: ReplicaRuntime) -> None:
        super().__init__(replica.controls._blocking)
        self._replica = replica

    async def _on_controller(self, call: Call[T]) -> T:
        return await _result(self._replica.coordinator.on_controller.remote(call))

    async def _on_engine(self, call: Call[T]) -> T:
        return await _result(self._replica.coordinator.on_engines.remote(call))


async def _result(asked: Awaitable[Outcome]) -> Any:
    try:
        return (await asked).result()
    except RayActorError:
        message = "The replicas' coordinator is starting again. Try again shortly."
        raise RequestError(message, status=503) from None


# The work that the coordinator itself broadcasts.


@dataclasses.dataclass(frozen=True)
class ControlReply:
    rank: int
    value: Any
    state: Mapping[str, Any]  # of the engine afterwards


async def control(runtime: ReplicaRuntime, call: Call[Any]) -> ControlReply:
    value = await runtime.apply(call)
    return ControlReply(runtime.rank, value, await runtime.apply(Call(Controls.state)))


async def adopt(runtime: ReplicaRuntime, state: ClusterState) -> None:
    runtime.controls._adopt_loras(state.loras)
    runtime.signers = state.signers
    await runtime.apply(Call(Controls.adopt, **state.engine))
