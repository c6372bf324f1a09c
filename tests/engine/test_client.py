import asyncio
import contextlib
import threading

import pytest

from antiphon.config.engine import EngineArgs
from antiphon.engine.client import Engine
from antiphon.engine.core import EngineCore
from antiphon.engine.scheduling.model_scheduler import Capacity
from antiphon.errors import EngineError, RequestError
from tests.engine.toy import ToyWorker, expected, generate


@pytest.fixture
def engine():
    capacity = Capacity(rows=2, blocks=9999, block_size=16, max_length=99_999, max_step_tokens=9)
    with contextlib.closing(Engine(EngineArgs(), {"toy": lambda _: ToyWorker(capacity)})) as engine:
        yield engine


async def tokens_of(engine, command):
    return [token async for output in engine.generate(command) for token in output.tokens]


async def test_more_callers_than_rows_each_get_their_own_tokens(engine):
    prompts = [[1] * length for length in range(1, 8)]
    calls = [tokens_of(engine, generate(str(len(prompt)), prompt, 20)) for prompt in prompts]
    assert await asyncio.gather(*calls) == [expected(prompt, 20) for prompt in prompts]


async def test_a_caller_that_leaves_frees_its_work(engine):
    async with contextlib.aclosing(engine.generate(generate("a", [1], 90_000))) as outputs:
        await anext(outputs)
        assert not engine.load.idle
    await tokens_of(engine, generate("b", [1], 1))
    assert engine.load.idle


async def test_a_burst_is_taken_in_without_a_look_at_all_the_work_for_each(engine, monkeypatch):
    all_sent, looks = threading.Event(), []
    submit, busy = EngineCore.submit, EngineCore.busy.fget
    monkeypatch.setattr(EngineCore, "submit", lambda *given: all_sent.wait(20) and submit(*given))
    monkeypatch.setattr(EngineCore, "busy", property(lambda core: looks.append(1) or busy(core)))
    with contextlib.ExitStack() as stack:
        commands = [generate(str(id), [1], 90_000) for id in range(200)]
        first, *_ = [stack.enter_context(engine.open(command)) for command in commands]
        monkeypatch.setattr(EngineCore, "step", lambda *_, **__: 1 / 0)  # ends the count
        all_sent.set()
        with pytest.raises(EngineError):
            await first.get()
    assert len(looks) < 5


async def test_a_refusal_reaches_its_caller(engine):
    with pytest.raises(RequestError, match="empty"):
        await tokens_of(engine, generate("a", [], 1))


async def test_a_dead_engine_fails_its_callers_and_all_later_ones(engine, monkeypatch):
    monkeypatch.setattr(EngineCore, "step", lambda *_, **__: 1 / 0)
    for id in "ab":
        with pytest.raises(EngineError, match="died"):
            await tokens_of(engine, generate(id, [1], 5))
    assert not engine.alive
