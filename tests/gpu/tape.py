"""What a CUDA graph does, on a CPU."""

from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from antiphon.kernels.triton.backend import TritonKernels


class Tape(TorchDispatchMode):
    """Stands in for `Recorder`. It repeats operations on the very tensors and numbers that they
    first had, so whatever Python decided while recording is frozen, as it is in a graph."""

    def record(self, run):
        self._steps = steps = []

        def launch(_, kernel, grid, *operands, **constants):
            steps.append((kernel[grid], operands, constants, ()))

        def replay():
            for operation, args, kwargs, kept in steps:
                results = tree_leaves(operation(*args, **kwargs))
                for old, new in zip(kept, results, strict=False):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)

        with mock.patch.object(TritonKernels, "launch", launch), self:
            return replay, run()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        kept = tree_leaves(result)
        assert all(map(torch.is_tensor, kept)), f"{operation} reads a value on the host"
        self._steps.append((operation, args, kwargs or {}, kept))
        return result
