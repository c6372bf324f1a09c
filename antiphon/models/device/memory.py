"""Gives tensors' memory back to the system, and takes it again under the same tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from antiphon.kernels.memory import prefer_huge_pages


class Released:
    """Memory that has been given back. Its tensors must not be touched until `restore`."""

    def __init__(self, tensors: Sequence[Tensor], *, offload: bool = False) -> None:
        """Frees the tensors. With `offload`, those on an accelerator are copied to the host."""
        self._packed = [tensor for tensor in tensors if tensor.dtype is torch.uint8]
        for tensor in tensors:
            if not tensor.untyped_storage().resizable():  # it is a file's, which is let go
                tensor.data = torch.empty_like(tensor)
        storages = {tensor.untyped_storage() for tensor in tensors if tensor.numel()}
        self._sizes = {storage: storage.nbytes() for storage in storages}
        self._copies = {s: s.cpu() for s in storages if offload and s.device.type != "cpu"}
        for storage in storages:
            storage.resize_(0)

    def discard(self) -> None:
        """Drop what was offloaded, as it is out of date."""
        self._copies = {}

    def restore(self) -> bool:
        """Returns whether the contents came back too."""
        for storage, size in self._sizes.items():
            storage.resize_(size)
        for tensor in self._packed:
            prefer_huge_pages(tensor)
        for storage, copy in self._copies.items():
            storage.copy_(copy)
        return bool(self._copies)
