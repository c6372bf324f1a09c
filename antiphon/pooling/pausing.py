"""Lets a transformers model, whose forward pass is a single call, give way between its layers."""

import functools
import itertools
import time
from collections.abc import Callable, Generator
from typing import Any

from torch import nn


class _Pause(Exception):
    pass


class Pausable:
    """Runs a model, and pauses it before the next layer once it has run for `seconds`.

    To resume, the pass starts over, and each layer that has run answers with what it gave before.
    That repeats only the look-up of the embeddings, and needs no knowledge of the architecture.
    """

    def __init__(self, model: nn.Module, seconds: float) -> None:
        self._model = model
        self._seconds = seconds
        stacks = (module for module in model.modules() if isinstance(module, nn.ModuleList))
        for layer in max(stacks, key=len, default=nn.ModuleList()):
            layer.forward = functools.partial(self._layer, layer.forward)

    def __call__(self, **inputs: Any) -> Generator[None, None, Any]:
        outputs: list[Any] = []  # of this pass, as another may run while it is paused
        while True:
            self._outputs, self._resumed_at, self._calls = outputs, len(outputs), itertools.count()
            self._deadline = time.monotonic() + self._seconds
            try:
                return self._model(**inputs)
            except _Pause:
                pass
            finally:
                self._outputs = []
            yield

    def _layer(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        index = next(self._calls)
        if index > self._resumed_at and time.monotonic() >= self._deadline:
            raise _Pause
        if index >= self._resumed_at:
            self._outputs.append(forward(*args, **kwargs))
        return self._outputs[index]
