"""Rank 0's side: its followers, and a runner that has them repeat what it does."""

import contextlib
import functools
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import Any, Concatenate, TypeVar

import torch
from torch import Tensor, distributed

from antiphon.config.engine import EngineArgs
from antiphon.engine.control.memory import ModelMemory
from antiphon.engine.execution.adapters import Adapters
from antiphon.engine.execution.rows import StepShape
from antiphon.engine.execution.runner import Runner
from antiphon.engine.parallel.group import Group, Seat
from antiphon.engine.parallel.launch import Launched, has_cluster, launch, own_host
from antiphon.engine.scheduling.model_scheduler import Capacity
from antiphon.engine.structured.grammar import Grammars
from antiphon.errors import EngineError, RequestError, StartupError
from antiphon.models.decoder import Decoder, InputEmbeds
from antiphon.models.layers import Adapted

T = TypeVar("T")

_JOIN_SECONDS = 600  # for every follower to start, perhaps on a node that Ray must first add


class Followers:
    """The other ranks. They end with `close`, or when this is collected."""

    def __init__(self, args: EngineArgs, device: torch.device) -> None:
        self.lost: Future[str] = Future()  # why the ranks cannot go on
        _check_devices(args, device)
        threads, launched = torch.get_num_threads(), list[Launched]()
        self.close = weakref.finalize(self, _dismiss, launched, self.lost, threads)
        size = args.world_size
        if device.type == "cpu" and not has_cluster(args):
            torch.set_num_threads(max(1, threads // size))
        host = own_host(args)

        listener = socket.create_server((host, 0))  # the store itself would listen everywhere
        seat = Seat(host, listener.getsockname()[1], 0, size, args.pipeline_parallel_size)
        store = distributed.TCPStore(
            host, seat.port, is_master=True, master_listen_fd=listener.detach()
        )
        for rank in range(1, size):
            launched.append(launch(args, seat._replace(rank=rank), device))
            watch = functools.partial(_watch, launched[-1], seat._replace(rank=rank), self.lost)
            threading.Thread(target=watch, name=f"rank {rank}", daemon=True).start()
        self._await_all(store, size)
        self._group = Group(store, seat, host, device)
        self.shard = self._group.shard

    def call(self, name: str, arguments: Sequence[Any], own: Callable[[], T]) -> list[T]:
        """Have each follower make a call while `own` runs here. Returns all the results."""
        with self.in_step() as group:
            group.share([name, arguments])
        try:
            results = [own()]
        finally:
            with self.in_step() as group:
                answers = group.gather()
        for rank, answer in enumerate(answers, 1):
            if answer.get("refused"):
                raise RequestError(answer["error"])
            if "error" in answer:
                raise EngineError(f"Rank {rank} failed: {answer['error']}")
        return results + [answer["value"] for answer in answers]

    @contextlib.contextmanager
    def in_step(self) -> Iterator[Group]:
        """For collectives. After a failure among them, no rank knows what the others await."""
        if not self.lost.done():
            try:
                yield self._group
                return
            except Exception as error:
                with contextlib.suppress(TimeoutError):
                    self.lost.result(1)  # a follower's end is the better explanation
                _settle(self.lost, f"The ranks are out of step: {error}")
                self.close()
        raise EngineError(self.lost.result())

    def _await_all(self, store: distributed.Store, size: int) -> None:
        """Connecting would wait for ever on a follower that has died."""
        deadline = time.monotonic() + _JOIN_SECONDS
        while not store.check([f"ready {rank}" for rank in range(1, size)]):
            if time.monotonic() > deadline:
                late = f"The other ranks did not start in {_JOIN_SECONDS} s: see `ray status`."
                _settle(self.lost, late)
            if self.lost.done():
                self.close()
                raise StartupError(self.lost.result())
            time.sleep(0.05)


class LeadRunner(Runner):
    def __init__(
        self,
        model: Decoder,
        capacity: Capacity,
        grammars: Grammars | None,
        adapters: Adapters | None,
        followers: Followers,
    ) -> None:
        super().__init__(model, capacity, grammars, adapters)
        self._followers = followers

    def on_each_rank(
        self, method: Callable[Concatenate[ModelMemory, ...], T], *args: Any
    ) -> list[T]:
        return self._followers.call(method.__name__, args, lambda: method(self.memory, *args))

    def capture_graphs(self, context: object = None) -> None:
        """A graph would replay this rank's kernels without the orders to the others."""

    def _forward(
        self,
        inputs: Tensor,
        shape: StepShape,
        adapted: Sequence[Adapted] = (),
        input_embeds: Sequence[InputEmbeds] = (),
    ) -> Tensor:
        tokens, positions, slots, spans, *_ = self._table.batch(inputs, shape)
        blocks = spans.blocks.index_select(0, spans.rows).flatten()
        parts = [tokens, positions, slots, spans.starts, spans.lengths, blocks]
        users = [(each.adapter, each.tokens.tolist()) for each in adapted]
        with self._followers.in_step() as group:
            group.share(["forward", [list(map(len, parts)), shape.longest, users]])
            group.broadcast(torch.cat(parts))
            return super()._forward(inputs, shape, adapted, input_embeds)


def _check_devices(args: EngineArgs, device: torch.device) -> None:
    needed = (device.index or 0) + args.world_size
    if device.type == "mps":
        raise StartupError("tensor and pipeline parallelism need the device cpu or cuda")
    if device.type == "cuda" and args.worker_use_ray and not has_cluster(args):
        raise StartupError("on GPUs, worker_use_ray needs ray_address; one machine needs neither")
    if device.type == "cuda" and not args.worker_use_ray and needed > torch.cuda.device_count():
        raise StartupError(
            f"the ranks need {needed} GPUs, and this machine has "
            f"{torch.cuda.device_count()}; worker_use_ray can find more on others"
        )


def _watch(launched: Launched, seat: Seat, lost: Future[str]) -> None:
    stage = f", in stage {seat.rank * seat.stages // seat.size}," if seat.stages > 1 else ""
    _settle(lost, f"Rank {seat.rank} of the chat model{stage} is lost: {launched.wait()}.")


def _dismiss(launched: Sequence[Launched], lost: Future[str], threads: int) -> None:
    _settle(lost, "The engine has stopped.")
    torch.set_num_threads(threads)
    for each in launched:
        each.stop()


def _settle(lost: Future[str], reason: str) -> None:
    with contextlib.suppress(InvalidStateError):  # the first reason stands
        lost.set_result(reason)
