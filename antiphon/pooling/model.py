"""A pooling model on a running engine, as coroutines see it."""

from collections.abc import Sequence

from antiphon.caller import PerCaller
from antiphon.engine.client import Engine
from antiphon.engine.messages import Urgency
from antiphon.pooling.frontend import PoolingFrontend
from antiphon.pooling.tasks import Input, Vector


class PoolingModel(PerCaller):
    """Runs what its `frontend` reads."""

    def __init__(self, engine: Engine, key: str) -> None:
        self.frontend = PoolingFrontend(engine.models[key], key)
        self._engine = engine

    async def pool(
        self, inputs: Sequence[Input], urgency: Urgency, *, per_token: bool = False
    ) -> list[Vector]:
        """Queues one job at a time, so that a query never waits behind a whole library."""
        vectors: dict[int, Vector] = {}
        for indices, job in self.frontend.jobs(inputs, urgency, per_token=per_token):
            vectors.update(zip(indices, await self._engine.compute(job), strict=True))
            self.caller.usage.count_tokens(sum(len(inputs[index].tokens) for index in indices), 0)
        return [vectors[index] for index in range(len(inputs))]
