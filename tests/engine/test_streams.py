"""A model without a decoder: results as it goes, state for each stream, sleep and new weights."""

import contextlib
import pickle
from types import SimpleNamespace

import pytest
import torch

from antiphon.config.engine import EngineArgs
from antiphon.engine.client import Engine
from antiphon.engine.control.controls import Controls
from antiphon.engine.control.memory import ModelMemory
from antiphon.engine.core import EngineCore
from antiphon.engine.messages import Abort, Call, Compute, Control, Failure, Result, Urgency
from antiphon.engine.scheduling.model_scheduler import Capacity
from antiphon.engine.worker import Interim, Worker
from antiphon.models.device.platform import choose_platform
from tests.engine.toy import run


class Adder(Worker):
    """Each stream's state is a sum. A task lists what to add, and each new sum is a result."""

    def __init__(self, _=None):
        self.capacity = Capacity(block_size=1, context_blocks=2, max_context_length=1)
        self.sums, self.weight = torch.zeros(2), torch.ones(2**16)
        weights = SimpleNamespace(tensors=[self.weight], source=1.0, zero=self.weight.zero_)
        weights.load, weights.platform = self.weight.fill_, choose_platform("cpu")
        self.memory = ModelMemory(weights, [], None)

    def compute(self, assignments):
        for index, (task, context) in enumerate(assignments):
            if not task:
                self.sums[context.blocks[0]] = 0
            for number in task:
                self.sums[context.blocks[0]] += number * self.weight[0]
                yield Interim(index, self.sums[context.blocks[0]].item())
        return [None] * len(assignments)


def opening(id):
    return Compute(id=id, model="sum", task=[], context_tokens=1, urgency=Urgency.FINAL)


def adding(id, stream, *numbers, **more):
    job = {"context": stream, "advances": True, "cost": 0.5, "urgency": Urgency.FINAL} | more
    return Compute(id=id, model="sum", task=list(numbers), **job)


@pytest.fixture
def core():
    return EngineCore(EngineArgs(disable_log_stats=True), {"sum": Adder, "other": Adder})


async def test_a_slow_reader_gets_every_result_in_order():
    with (
        contextlib.closing(Engine(EngineArgs(), {"sum": Adder})) as engine,
        engine.open(opening("s")),
    ):
        results = engine.results(adding("a", "s", 1, 2, 3))
        first = await anext(results)
        assert await engine.compute(adding("b", "s", 10, cost=1)) == 16
        assert [first] + [value async for value in results] == [1, 3, 6, None]


def test_a_result_leaves_before_its_job_ends(core):
    run(core, opening("s"))
    core.submit(adding("a", "s", 1, 2))
    assert core.step() == [Result("a", 1, last=False)]


def test_streams_are_bounded_and_a_place_that_is_freed_is_taken(core):
    assert run(core, *map(opening, "abc")).keys() == {"a", "b"}
    assert run(core, Abort("a")).keys() == {"c"}
    run(core, Abort("b"), Abort("c"))
    assert core.load().idle


def test_a_failed_batch_moves_no_stream_on_twice(core):
    run(core, opening("s"), opening("t"))
    results = run(core, adding("good", "s", 5), adding("bad", "t", None))
    assert isinstance(results["good"], Failure) and isinstance(results["bad"], Failure)
    assert core.workers["sum"].sums.sum() == 5


def test_one_model_s_long_batch_does_not_hold_up_another_s(core):
    other = Compute(id="other", model="other", task=[], context_tokens=1, urgency=Urgency.FINAL)
    run(core, opening("s"))
    core.submit(adding("long", "s", *range(50)))
    core.step()
    core.submit(other)
    assert "other" in [output.id for _ in range(10) for output in core.step()]


def test_it_sleeps_and_wakes_and_a_stream_learns_that_its_state_is_gone(core):
    run(core, opening("s"), adding("a", "s", 5))
    sleep = pickle.loads(pickle.dumps(Call(Controls.sleep, level=1)))
    run(core, Control("sleep", sleep))
    assert core.load().sleep_level == 1
    assert run(core, Control("wake", Call(Controls.wake_up)))["wake"].value == []
    assert "gone" in run(core, adding("b", "s", 1))["b"].message
    core.submit(Abort("s"))
    run(core, opening("t"))
    core.submit(adding("c", "t", 2))
    assert core.step() == [Result("c", 2, last=False)]
