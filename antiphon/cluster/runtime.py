"""A replica's runtime, whose controls and reports take in all replicas."""

import asyncio
import dataclasses
import logging
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, cast

import ray
from ray import serve
from ray.exceptions import RayActorError

from antiphon.chat.lora import Lora
from antiphon.cluster.orders import COORDINATOR, REJOIN_SECONDS, Order, Outcome, State
from antiphon.config.settings import Settings
from antiphon.control.async_controller import AsyncController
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
        self.controls = cast(AsyncController, _Controls(self, self.controls.loras))
        self._serial = 0
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def rank(self) -> int:
        return serve.get_replica_context().rank.rank

    async def on_each_replica(self, work: Callable[..., Awaitable[T]], *arguments: Any) -> list[T]:
        return await self.ask("on_each_replica", work, arguments)

    async def join(self) -> None:
        """Returns once this replica has the others' weights and state. It then keeps up."""
        await self._catch_up()
        self._spawn(self._follow())

    async def ask(self, method: str, *arguments: Any) -> Any:
        try:
            outcome: Outcome = await getattr(self._coordinator, method).remote(*arguments)
        except RayActorError:
            message = "The replicas' coordinator is starting again. Try again shortly."
            raise RequestError(message, status=503) from None
        return outcome.result()

    async def _catch_up(self) -> None:
        coordinator = serve.get_deployment_actor(COORDINATOR)
        engine = await self.engine.control("state")
        state = State(self._serial, engine, self.controls.loras, self.signers)
        actor = ray.get_runtime_context().current_actor
        await coordinator.join.remote(self._name, actor, self.settings, self.engine.models, state)
        self._coordinator = coordinator
        (await self._carry_out(await coordinator.next_order.remote(self._name))).result()

    async def _follow(self) -> None:
        while True:
            try:
                self._spawn(self._carry_out(await self._coordinator.next_order.remote(self._name)))
            except RayActorError:
                await asyncio.sleep(REJOIN_SECONDS)  # for Serve to start another
                if error := (await Outcome.of(self._catch_up())).error:
                    logger.warning("Cannot join the replicas' coordinator yet: %s", error)

    async def _carry_out(self, order: Order) -> Outcome:
        coordinator, self._serial = self._coordinator, order.serial
        outcome = await Outcome.of(order.work(self, *order.arguments))
        coordinator.answer.remote(self._name, order.serial, outcome)
        return outcome

    def _spawn(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


class _Controls:
    """Stands for the coordinator's `AsyncController`."""

    def __init__(self, runtime: ReplicaRuntime, loras: Mapping[str, Lora]) -> None:
        self._runtime = runtime
        self.loras = loras

    def close_transfers(self) -> None:
        """The coordinator has them."""

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        return lambda *args, **kwargs: self._runtime.ask("call", name, args, kwargs)


# The work of the coordinator's own orders.


@dataclasses.dataclass(frozen=True)
class Controlled:
    rank: int
    value: Any
    state: Mapping[str, Any]  # of the engine afterwards


async def control(runtime: ReplicaRuntime, action: str, arguments: Mapping[str, Any]) -> Controlled:
    value = await runtime.engine.control(action, **arguments)
    return Controlled(runtime.rank, value, await runtime.engine.control("state"))


async def adopt(runtime: ReplicaRuntime, state: State) -> None:
    cast(_Controls, runtime.controls).loras = state.loras
    runtime.signers = state.signers
    await runtime.engine.control("adopt", **state.engine)
