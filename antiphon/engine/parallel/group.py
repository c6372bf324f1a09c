"""The ranks' connection, apart from torch's default group, which may be a trainer's."""

import datetime
import json
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed

_PATIENCE = datetime.timedelta(days=3650)  # a follower may wait that long for its next order


class Seat(NamedTuple):
    """Where a rank meets the others."""

    host: str  # of rank 0's store
    port: int
    rank: int
    size: int


class Group:
    """Every rank makes the same calls in the same order. If one has gone, they raise."""

    def __init__(
        self, store: distributed.Store, seat: Seat, own_host: str, device: torch.device
    ) -> None:
        self.rank, self.size = seat.rank, seat.size
        gloo: Any = distributed.ProcessGroupGloo
        options = gloo._Options()  # the only way to choose the address, short of the environment
        options._devices, options._timeout = [gloo.create_device(own_host)], _PATIENCE
        place = seat.rank, seat.size
        self._orders = self._tensors = gloo(distributed.PrefixStore("gloo", store), *place, options)
        if device.type == "cuda":
            nccl: Any = distributed.ProcessGroupNCCL
            self._tensors = nccl(distributed.PrefixStore("nccl", store), *place, nccl.Options())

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

    def sum(self, tensor: Tensor) -> Tensor:
        self._tensors.allreduce(tensor).wait()
        return tensor
