"""CUDA graphs of the forward pass, which spare a step its hundreds of launches from Python.

A graph repeats the same kernels on the same addresses. So each has one shape, to which steps are
padded, and all that differs between steps reaches it through one tensor of inputs.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.engine.execution.rows import StepShape
from antiphon.engine.scheduling.model_scheduler import Capacity

# A step of more tokens keeps the GPU busy for longer than its launches take.
_BUCKETS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)


def shapes_for(capacity: Capacity) -> list[StepShape]:
    """Returns the shapes to capture, smallest first, for pure decoding and for mixed steps."""
    shapes = set()
    for smaller, tokens in zip((0, *_BUCKETS), _BUCKETS, strict=False):
        if smaller < capacity.max_step_tokens:
            sequences = min(tokens, capacity.rows)
            shapes.add(StepShape(tokens, sequences, tokens))
            if smaller < capacity.rows:
                shapes.add(StepShape(tokens, sequences, 1))
    return sorted(shapes)


class Recorder:
    """Captures graphs that share one pool, so an output lasts only until the next replay."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    def record(self, run: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Captures `run`, and returns a function that replays it and the tensor that it fills."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            run()  # compiling kernels and setting up cuBLAS cannot be recorded
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(
                graph, self._pool, self._stream, capture_error_mode="thread_local"
            ):
                output = run()
        torch.cuda.current_stream().wait_stream(self._stream)
        return graph.replay, output


class Graph(NamedTuple):
    inputs: Tensor
    replay: Callable[[], None]
    output: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        self.inputs.copy_(inputs)
        self.replay()
        return self.output
