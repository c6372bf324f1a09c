import asyncio
import contextlib
import threading
import time

import pytest

from antiphon.config.engine import EngineArgs
from antiphon.engine.client import Engine, EngineEnded
from antiphon.engine.control.controls import Controls
from antiphon.engine.messages import Call
from antiphon.engine.scheduling.model_scheduler import Capacity
from tests.engine.toy import ToyRunner, ToyWorker, expected, generate


@pytest.fixture
def engine():
    capacity = Capacity(rows=2, blocks=99, block_size=16, max_length=999, max_step_tokens=9)
    with contextlib.closing(Engine(EngineArgs(), {"toy": lambda _: ToyWorker(capacity)})) as engine:
        yield engine


async def tokens_of(engine, id):
    outputs = engine.generate(generate(id, [1], 5))
    return [token async for output in outputs for token in output.tokens]


async def test_a_stuck_step_fails_every_caller_and_the_log_says_where(engine, monkeypatch, caplog):
    released = threading.Event()

    def never_returns(*_):
        released.wait()

    monkeypatch.setattr(ToyRunner, "run", never_returns)
    engine.watch(0.5)
    failures = await asyncio.gather(
        *(tokens_of(engine, id) for id in "abc"), return_exceptions=True
    )
    assert all(isinstance(error, EngineEnded) and "stuck" in str(error) for error in failures)
    assert not engine.alive and "never_returns" in caplog.text
    engine.close()  # does not wait for the step
    released.set()


async def test_a_pause_that_waits_for_a_stuck_step_does_not_excuse_it(engine, monkeypatch):
    released, run = threading.Event(), ToyRunner.run

    def sticks_once_awaited(runner, chunks):
        if engine._controls.waiting:
            released.wait()
        time.sleep(0.05)
        return run(runner, chunks)

    monkeypatch.setattr(ToyRunner, "run", sticks_once_awaited)
    engine.watch(0.5)
    running = asyncio.create_task(tokens_of(engine, "a"))
    await asyncio.sleep(0)  # so that it comes before the pause
    failures = await asyncio.gather(
        running,
        asyncio.wrap_future(engine.control(Call(Controls.pause, mode="wait"))),
        return_exceptions=True,
    )
    released.set()
    assert all("stuck" in str(error) for error in failures)


async def test_a_paused_engine_is_not_stuck(engine):
    await asyncio.wrap_future(engine.control(Call(Controls.pause, mode="keep")))
    held = asyncio.create_task(tokens_of(engine, "a"))
    engine.watch(1.0)
    await asyncio.sleep(1.5)
    assert engine.alive and not held.done()
    await asyncio.wrap_future(engine.control(Call(Controls.wake_up)))
    assert await held == expected([1], 5)
