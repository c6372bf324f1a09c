"""The one actor through which controls reach every replica. No caller's request passes here.

It holds the `AsyncController` that a single server would, over an engine that is all the replicas.
So a weight update is received and staged once, and each replica loads it from that folder.
"""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ray.exceptions import ActorDiedError, RayError

from antiphon.cluster import runtime
from antiphon.cluster.orders import REJOIN_SECONDS, Order, Outcome, State
from antiphon.config.settings import Settings
from antiphon.control.async_controller import AsyncController
from antiphon.control.client import ControlClient
from antiphon.control.controller import Controller
from antiphon.engine.control.controls import Controls
from antiphon.engine.messages import Call
from antiphon.errors import RequestError
from antiphon.models.weights.checksums import merged, of_replica

_PROBE_SECONDS = 0.25  # between looks at whether a replica that has not answered is alive
_REPORT_SECONDS = 5.0  # after which a report goes out without those that have not answered


class Member(NamedTuple):
    actor: Any
    orders: asyncio.Queue[Order | None]  # no more than the controls that callers have open


class Coordinator:
    _state: State
    _controller: AsyncController

    def __init__(self) -> None:
        self._members: dict[str, Member] = {}
        self._answers: dict[int, dict[str, Outcome]] = {}  # to the open orders
        self._serial = -1
        self._open_controls = 0
        self._complete_at = 0.0  # when all who knew an earlier coordinator will have come
        self._news = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()

    # For replicas. Serve's own broadcast would miss those that are starting or draining.

    async def join(
        self,
        name: str,
        actor: Any,
        settings: Settings,
        models: Mapping[str, Mapping[str, Any]],
        state: State,
    ) -> None:
        """The newcomer's first order is to adopt the state, and it gets every order after that."""
        await self._no_control_open()
        if self._serial < 0:
            loop, locate = asyncio.get_running_loop(), settings.controls.allowed_folder
            port = ControlClient(
                lambda call: asyncio.run_coroutine_threadsafe(self._control(call), loop)
            )
            self._controller = AsyncController(Controller(port, models, settings.engine, locate))
        if state.serial > self._serial:
            self._state, self._serial = state, state.serial
            self._complete_at = time.monotonic() + 3 * REJOIN_SECONDS if state.serial else 0
            self._controller._adopt_loras(state.loras)
        self._members[name] = Member(actor, asyncio.Queue())
        self._tasks.add(task := asyncio.ensure_future(self._send(runtime.adopt, self._state)))
        task.add_done_callback(self._tasks.discard)

    async def next_order(self, name: str) -> Order | None:
        return await self._members[name].orders.get()

    async def answer(self, name: str, serial: int, outcome: Outcome) -> None:
        if isinstance(outcome.value, runtime.Controlled):
            self._state = dataclasses.replace(self._state, engine=outcome.value.state)
        self._answers.get(serial, {})[name] = outcome
        self._announce()

    # For routes.

    async def on_engines(self, call: Call[Any]) -> Outcome:
        await asyncio.sleep(self._complete_at - time.monotonic())
        return await Outcome.of(self._control(call))

    async def on_controller(self, call: Call[Any]) -> Outcome:
        await asyncio.sleep(self._complete_at - time.monotonic())
        outcome = await Outcome.of(self._controller._on_controller(call))
        if self._controller.loras != self._state.loras:
            await self._no_control_open()
            self._state = dataclasses.replace(self._state, loras=self._controller.loras)
            await self._send(runtime.adopt, self._state)
        return outcome

    async def on_each_replica(
        self, work: Callable[..., Awaitable[Any]], arguments: Sequence[Any]
    ) -> Outcome:
        await asyncio.sleep(self._complete_at - time.monotonic())
        outcomes = await self._send(work, *arguments, seconds=_REPORT_SECONDS)
        failed = next((outcome for outcome in outcomes if outcome.error), None)
        return failed or Outcome([outcome.value for outcome in outcomes])

    async def _control(self, call: Call[Any]) -> Any:
        weights = self._state.engine["weights"]
        self._open_controls += 1
        try:
            outcomes = await self._send(runtime.control, call)
        finally:
            self._open_controls -= 1
            self._announce()
        if call.method is Controls.load_weights and any(outcome.error for outcome in outcomes):
            await self._no_control_open()  # all or nothing: the others go back
            engine = {**self._state.engine, "weights": weights}
            self._state = dataclasses.replace(self._state, engine=engine)
            await self._send(runtime.adopt, self._state)
        if not outcomes:
            raise RequestError("No replica is running. Try again shortly.", status=503)
        return combined(call, [outcome.result() for outcome in outcomes])

    def _send(
        self, work: Callable[..., Awaitable[Any]], *arguments: Any, seconds: float | None = None
    ) -> Awaitable[list[Outcome]]:
        """The order is given at once. Awaiting gives the answers of all that live to answer."""
        self._serial += 1
        self._answers[self._serial] = {}
        for member in self._members.values():
            member.orders.put_nowait(Order(self._serial, work, arguments))
        return self._collect(self._serial, set(self._members), seconds)

    async def _collect(self, serial: int, asked: set[str], seconds: float | None) -> list[Outcome]:
        answers = self._answers[serial]

        def late() -> set[str]:
            return (asked & self._members.keys()) - answers.keys()

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not await self._until(lambda: not late(), _PROBE_SECONDS):
                    await asyncio.gather(*map(self._probe, late()))
        return list(self._answers.pop(serial).values())

    async def _probe(self, name: str) -> None:
        try:
            if member := self._members.get(name):
                await member.actor.__ray_ready__.remote()
        except ActorDiedError:
            if member := self._members.pop(name, None):
                member.orders.put_nowait(None)  # ends its last `next_order`
        except RayError:  # out of reach for now; Serve will end it if that lasts
            pass

    async def _no_control_open(self) -> None:
        """The state is known only between controls."""
        await self._until(lambda: not self._open_controls)

    async def _until(self, done: Callable[[], bool], seconds: float | None = None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not done():
                    await self._news.wait()
        return done()

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()


def combined(call: Call[Any], replies: Sequence[runtime.Controlled]) -> Any:
    """One engine's answer to a control, from those of all replicas."""
    values = [reply.value for reply in replies]
    if call.method is Controls.weight_checksums:
        return merged(of_replica(reply.rank, reply.value) for reply in replies)
    counts_ranks = call.method is Controls.world_size and call.kwargs.get("include_dp", True)
    if call.method is Controls.abort_all or counts_ranks:
        return sum(values)
    if call.method is Controls.reset_prefix_cache:
        return all(values)
    if call.method is Controls.load_adapter and len(set(values)) > 1:
        raise RequestError("The replicas found different files in the adapter's folder.")
    return values[0]
