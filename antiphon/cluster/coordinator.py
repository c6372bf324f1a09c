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
from antiphon.cluster.messages import REJOIN_SECONDS, Broadcast, ClusterState, Outcome
from antiphon.config.settings import Settings
from antiphon.control.async_controller import AsyncController
from antiphon.control.client import ControlClient
from antiphon.control.controller import Controller
from antiphon.engine.control.controls import Controls
from antiphon.engine.messages import Call
from antiphon.errors import RequestError
from antiphon.models.weights.checksums import merged, of_replica

_PROBE_SECONDS = 0.25  # between checks that a replica which has not replied is alive
_REPORT_SECONDS = 5.0  # after which a report goes out without the replicas that are late


class ReplicaHandle(NamedTuple):
    actor: Any
    broadcasts: asyncio.Queue[Broadcast | None]  # no more than the controls that callers have open


class Coordinator:
    _state: ClusterState
    _controller: AsyncController

    def __init__(self) -> None:
        self._replicas: dict[str, ReplicaHandle] = {}
        self._replies: dict[int, dict[str, Outcome]] = {}  # to the open broadcasts
        self._serial = -1
        self._open_controls = 0
        self._rejoined_at = 0.0  # when the replicas of an earlier coordinator will all be back
        self._changed = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()

    # For replicas. Serve's own broadcast would miss those that are starting or draining.

    async def join(
        self,
        name: str,
        actor: Any,
        settings: Settings,
        models: Mapping[str, Mapping[str, Any]],
        state: ClusterState,
    ) -> None:
        """Adds a replica. Its first broadcast is to adopt the state, and it misses none later."""
        await self._no_control_open()
        if self._serial < 0:
            loop, locate = asyncio.get_running_loop(), settings.controls.allowed_folder
            port = ControlClient(
                lambda call: asyncio.run_coroutine_threadsafe(self._control(call), loop)
            )
            self._controller = AsyncController(Controller(port, models, settings.engine, locate))
        if state.serial > self._serial:
            self._state, self._serial = state, state.serial
            self._rejoined_at = time.monotonic() + 3 * REJOIN_SECONDS if state.serial else 0
            self._controller._adopt_loras(state.loras)
        self._replicas[name] = ReplicaHandle(actor, asyncio.Queue())
        self._tasks.add(task := asyncio.ensure_future(self._broadcast(runtime.adopt, self._state)))
        task.add_done_callback(self._tasks.discard)

    async def next_broadcast(self, name: str) -> Broadcast | None:
        return await self._replicas[name].broadcasts.get()

    async def reply(self, name: str, serial: int, outcome: Outcome) -> None:
        if isinstance(outcome.value, runtime.ControlReply):
            self._state = dataclasses.replace(self._state, engine=outcome.value.state)
        self._replies.get(serial, {})[name] = outcome
        self._notify()

    # For routes.

    async def on_engines(self, call: Call[Any]) -> Outcome:
        await self._all_rejoined()
        return await Outcome.of(self._control(call))

    async def on_controller(self, call: Call[Any]) -> Outcome:
        await self._all_rejoined()
        outcome = await Outcome.of(self._controller._on_controller(call))
        if self._controller.loras != self._state.loras:
            await self._no_control_open()
            self._state = dataclasses.replace(self._state, loras=self._controller.loras)
            await self._broadcast(runtime.adopt, self._state)
        return outcome

    async def on_each_replica(
        self, work: Callable[..., Awaitable[Any]], arguments: Sequence[Any]
    ) -> Outcome:
        await self._all_rejoined()
        outcomes = await self._broadcast(work, *arguments, seconds=_REPORT_SECONDS)
        failed = next((outcome for outcome in outcomes if outcome.error), None)
        return failed or Outcome([outcome.value for outcome in outcomes])

    async def _control(self, call: Call[Any]) -> Any:
        weights = self._state.engine["weights"]
        self._open_controls += 1
        try:
            outcomes = await self._broadcast(runtime.control, call)
        finally:
            self._open_controls -= 1
            self._notify()
        if call.method is Controls.load_weights and any(outcome.error for outcome in outcomes):
            await self._no_control_open()  # all or nothing: the others go back
            engine = {**self._state.engine, "weights": weights}
            self._state = dataclasses.replace(self._state, engine=engine)
            await self._broadcast(runtime.adopt, self._state)
        if not outcomes:
            raise RequestError("No replica is running. Try again shortly.", status=503)
        return combine_replies(call, [outcome.result() for outcome in outcomes])

    def _broadcast(
        self, work: Callable[..., Awaitable[Any]], *arguments: Any, seconds: float | None = None
    ) -> Awaitable[list[Outcome]]:
        """Sends the work at once. Awaiting gives the replies of all replicas that stay alive."""
        self._serial += 1
        self._replies[self._serial] = {}
        for replica in self._replicas.values():
            replica.broadcasts.put_nowait(Broadcast(self._serial, work, arguments))
        return self._collect(self._serial, set(self._replicas), seconds)

    async def _collect(self, serial: int, asked: set[str], seconds: float | None) -> list[Outcome]:
        replies = self._replies[serial]

        def late() -> set[str]:
            return (asked & self._replicas.keys()) - replies.keys()

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not await self._wait_until(lambda: not late(), _PROBE_SECONDS):
                    await asyncio.gather(*map(self._probe, late()))
        return list(self._replies.pop(serial).values())

    async def _probe(self, name: str) -> None:
        try:
            if replica := self._replicas.get(name):
                await replica.actor.__ray_ready__.remote()
        except ActorDiedError:
            if replica := self._replicas.pop(name, None):
                replica.broadcasts.put_nowait(None)  # ends its last `next_broadcast`
        except RayError:  # out of reach for now; Serve will end it if that lasts
            pass

    async def _all_rejoined(self) -> None:
        await asyncio.sleep(self._rejoined_at - time.monotonic())

    async def _no_control_open(self) -> None:
        """Waits for open controls to end, since the state is known only between them."""
        await self._wait_until(lambda: not self._open_controls)

    async def _wait_until(self, done: Callable[[], bool], seconds: float | None = None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not done():
                    await self._changed.wait()
        return done()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def combine_replies(call: Call[Any], replies: Sequence[runtime.ControlReply]) -> Any:
    """Merges the replicas' replies to a control into the one that a single engine would give."""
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
