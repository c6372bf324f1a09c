"""The controls as coroutines, over an engine that has a thread of its own."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, TypeVar

from antiphon.chat.lora import Lora
from antiphon.control.controller import Controller
from antiphon.engine.control.controls import Controls
from antiphon.engine.messages import Call

P = ParamSpec("P")
T = TypeVar("T")

# Controls wait a lot, so they keep off the event loop's own few threads.
_THREADS = ThreadPoolExecutor(32, "control")


def _threaded(
    method: Callable[Concatenate[Controller, P], T],
) -> Callable[Concatenate["AsyncController", P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: "AsyncController", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._on_controller(Call(method, *args, **kwargs))

    return call


class AsyncController:
    """The controls as coroutines. One that has begun finishes even if its caller is cancelled."""

    def __init__(self, controller: Controller) -> None:
        self._blocking = controller

    async def _on_controller(self, call: Call[T]) -> T:
        return await asyncio.wrap_future(_THREADS.submit(call.on, self._blocking))

    async def _on_engine(self, call: Call[T]) -> T:
        """Sends a call without a thread, so that waiting pauses cannot keep a resume out."""
        return await asyncio.wrap_future(self._blocking._control.send(call))

    @property
    def loras(self) -> Mapping[str, Lora]:
        """Returns the loaded adapters, by name."""
        return self._blocking._loras.copy()

    def close_transfers(self) -> None:
        """End any weight transfer and delete the staged weights, as the engine is stopping."""
        self._blocking._updates.close()

    async def pause_generation(
        self,
        *,
        mode: str = "abort",
        wait_for_inflight_requests: bool = False,
        clear_cache: bool = True,
    ) -> None:
        """Hold new requests. Those under way are aborted, waited for, or kept as they are."""
        mode = "wait" if wait_for_inflight_requests and mode == "abort" else mode
        await self._on_engine(Call(Controls.pause, mode, clear_cache))

    async def resume_generation(self) -> list[str]:
        """Returns what still sleeps, and so keeps requests waiting."""
        return await self._on_engine(Call(Controls.wake_up, ["scheduling"]))

    async def abort_all(self) -> int:
        """End every request but those of live sessions. Returns how many sequences that was."""
        return await self._on_engine(Call(Controls.abort_all))

    def _adopt_loras(self, loras: Mapping[str, Lora]) -> None:
        self._blocking._loras = dict(loras)

    is_paused = is_sleeping = _threaded(Controller.is_sleeping)
    sleep = _threaded(Controller.sleep)
    release_kv_cache_memory = _threaded(Controller.release_kv_cache_memory)
    wake_up = _threaded(Controller.wake_up)
    reset_prefix_cache = _threaded(Controller.reset_prefix_cache)
    reset_encoder_cache = _threaded(Controller.reset_encoder_cache)
    get_world_size = _threaded(Controller.get_world_size)
    init_weight_transfer_engine = _threaded(Controller.init_weight_transfer_engine)
    shutdown_weight_transfer_engine = _threaded(Controller.shutdown_weight_transfer_engine)
    start_weight_update = _threaded(Controller.start_weight_update)
    update_weights = _threaded(Controller.update_weights)
    finish_weight_update = _threaded(Controller.finish_weight_update)
    update_weight_version = _threaded(Controller.update_weight_version)
    get_weight_version = _threaded(Controller.get_weight_version)
    check_weights = _threaded(Controller.check_weights)
    collective_rpc = _threaded(Controller.collective_rpc)
    server_info = _threaded(Controller.server_info)
    start_profile = _threaded(Controller.start_profile)
    stop_profile = _threaded(Controller.stop_profile)
    add_lora = _threaded(Controller.add_lora)
    remove_lora = _threaded(Controller.remove_lora)
    list_loras = _threaded(Controller.list_loras)
    _lora = _threaded(Controller._lora)
