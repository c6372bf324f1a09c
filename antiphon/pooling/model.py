"""A pooling model on a running engine, as coroutines see it."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

from antiphon.engine.client import Engine
from antiphon.engine.messages import Urgency
from antiphon.pooling.frontend import PoolingFrontend
from antiphon.pooling.tasks import Input, Vector


class PoolingModel:
    """Runs what its `frontend` reads."""

    def __init__(self, engine: Engine, key: str) -> None:
        self.frontend = PoolingFrontend(engine.models[key], key)
        self._engine = engine
        self._count: Callable[[int, int], None] = lambda prompt, completion: None

    def counting(self, count: Callable[[int, int], None]) -> Self:
        """The same model, for a caller whose tokens are counted."""
        view = copy.copy(self)
        view._count = count
        return view

    async def pool(
        self, inputs: Sequence[Input], urgency: Urgency, *, per_token: bool = False
    ) -> list[Vector]:
        """Queues one job at a time, so that a query never waits behind a whole library."""
        vectors: dict[int, Vector] = {}
        for indices, job in self.frontend.jobs(inputs, urgency, per_token=per_token):
            vectors.update(zip(indices, await self._engine.compute(job), strict=True))
            self._count(sum(len(inputs[index].tokens) for index in indices), 0)
        return [vectors[index] for index in range(len(inputs))]
