"""The ranks' connection, apart from torch's default group, which may be a trainer's."""

import datetime
import json
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed

from antiphon.models.weights.shard import Shard

_PATIENCE = datetime.timedelta(days=3650)  # a follower may wait that long for its next order


class Seat(NamedTuple):
    """Where a rank meets the others."""

    host: str  # of rank 0's store
    port: int
    rank: int
    size: int
    stages: int


class Group:
    """Every rank makes the same calls in the same order. If one has gone, they raise."""

    def __init__(
        self, store: distributed.Store, seat: Seat, own_host: str, device: torch.device
    ) -> None:
        self.rank, self.size = seat.rank, seat.size
        gloo: Any = distributed.ProcessGroupGloo
        options = gloo._Options()  # the only way to choose the address, short of the environment
        options._devices, options._timeout = [gloo.create_device(own_host)], _PATIENCE

        def connect(name: str, rank: int, size: int, *, on_host: bool = False) -> Any:
            place = distributed.PrefixStore(name, store), rank, size
            if on_host or device.type != "cuda":
                return gloo(*place, options)
            nccl: Any = distributed.ProcessGroupNCCL
            return nccl(*place, nccl.Options())

        self._orders = connect("orders", seat.rank, seat.size, on_host=True)
        self._tensors = connect("tensors", seat.rank, seat.size)
        self._width = width = seat.size // seat.stages  # the ranks of a stage are neighbours
        stage, rank = divmod(seat.rank, width)
        self._stage = connect(f"stage {stage}", rank, width) if width > 1 else None
        self.shard = Shard(rank, width, stage, seat.stages, self._sum, self._receive, self._pass_on)

    def share(self, value: Any = None, root: int = 0) -> Any:
        """The value that `root` gives. It travels as JSON, so nothing is unpickled."""
        data = bytearray(json.dumps(value).encode())
        length = torch.tensor([len(data)])
        self._orders.broadcast(length, root).wait()
        data = data if self.rank == root else bytearray(int(length))
        self._orders.broadcast(torch.frombuffer(data, dtype=torch.uint8), root).wait()
        return json.loads(data)

    def gather(self, value: Any = None) -> list[Any]:
        """What each follower gives."""
        return [self.share(value, root) for root in range(1, self.size)]

    def broadcast(self, tensor: Tensor) -> Tensor:
        self._tensors.broadcast(tensor, 0).wait()
        return tensor

    def _sum(self, tensor: Tensor) -> Tensor:
        if self._stage:
            self._stage.allreduce(tensor).wait()
        return tensor

    def _receive(self, tensor: Tensor) -> Tensor:
        self._tensors.recv([tensor], (self.rank - self._width) % self.size, 0).wait()
        return tensor

    def _pass_on(self, tensor: Tensor) -> Tensor:
        """The stages form a ring, which closes at rank 0 alone."""
        if self._width == self.size:
            return tensor
        if (following := self.rank + self._width) <= self.size:
            self._tensors.send([tensor], following % self.size, 0).wait()
        return tensor if self.rank else self._receive(tensor)
