"""A rank other than 0. It has no scheduler and no sampler: it holds a shard and takes orders."""

import json
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import distributed

from antiphon.config.engine import EngineArgs
from antiphon.engine import loading
from antiphon.engine.control.memory import ModelMemory
from antiphon.engine.execution.adapters import Adapters
from antiphon.engine.messages import Adapter
from antiphon.engine.parallel.group import Group, Seat
from antiphon.errors import RequestError
from antiphon.kernels.operands import Spans
from antiphon.models.decoder import Batch
from antiphon.models.device.platform import configure_process
from antiphon.models.llama import read_config


class Follower:
    def __init__(self, args: EngineArgs, store: distributed.Store, seat: Seat, host: str) -> None:
        self._args = args
        self._platform = loading.platform_for(args, chat=True)
        store.set(f"ready {seat.rank}", "")
        self._group = Group(store, seat, host, self._platform.device)

    def obey(self) -> NoReturn:
        """A failed forward pass leaves the ranks out of step, so it ends this one."""
        while True:
            name, arguments = self._group.share()
            if name == "forward":
                self._forward(*arguments)
                continue
            try:
                method: Callable[..., Any] = (
                    self._start if name == "start" else getattr(self._memory, name)
                )
                answer = {"value": method(*arguments)}
            except Exception as error:
                answer = {"error": str(error), "refused": isinstance(error, RequestError)}
            self._group.gather(answer)

    def _start(self, blocks: int) -> None:
        args, group = self._args, self._group
        folder, source = loading.fetch(args.model, args, args.revision)
        self._model = model = loading.chat_model(read_config(folder), self._platform, group.shard)
        model.weights.load(source)
        self._cache = model.cache_shape.allocate(self._platform, blocks, args.block_size)
        self._adapters = Adapters(model.weights, args) if args.enable_lora else None
        self._memory = ModelMemory(model.weights, self._cache, self._adapters)

    def _forward(self, sizes: list[int], longest: int, adapted: Sequence[Any]) -> None:
        packed = torch.empty(sum(sizes), dtype=torch.int32, device=self._platform.device)
        *own, starts, lengths, blocks = self._group.broadcast(packed).split(sizes)
        rows = torch.arange(len(lengths), dtype=torch.int32, device=packed.device)
        spans = Spans(starts, lengths, rows, blocks.view(len(rows), -1), longest, causal=True)
        tokens, positions, slots = own
        users = {Adapter(*adapter): places for adapter, places in adapted}
        adapters = self._adapters.place(users) if self._adapters else ()
        self._model.forward(Batch(tokens, positions, slots, spans, None, adapters), self._cache, ())


def follow(options: Mapping[str, Any], seat: Seat, host: str) -> None:
    """Serve until rank 0 has gone. `host` is this process's own address."""
    configure_process()
    store = distributed.TCPStore(seat.host, seat.port)
    with torch.inference_mode():
        Follower(EngineArgs(**options), store, seat, host).obey()


def _end_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    options, seat = json.loads(sys.stdin.readline())
    watcher = threading.Thread(target=_end_with_parent, daemon=True)
    watcher.start()
    try:
        follow(options, Seat(*seat), "127.0.0.1")
    except RuntimeError:
        watcher.join(1)  # if the parent has gone, that is why, and there is nothing to report
        raise
