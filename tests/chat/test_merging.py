import asyncio
import contextlib

import pytest

from antiphon.chat.merging import merge


async def counting(count, closed, then=None):
    try:
        for number in range(count):
            yield number
        if then:
            await then()
    finally:
        closed.append(count)


async def test_every_item_comes_once_in_the_order_of_its_stream():
    items = [item async for item in merge([counting(3, []), counting(0, []), counting(2, [])])]
    assert sorted(items, key=lambda item: item[0]) == [(0, 0), (0, 1), (0, 2), (2, 0), (2, 1)]


async def test_items_that_are_made_in_one_moment_keep_their_order():
    events, waiting = [asyncio.Event(), asyncio.Event()], []

    async def once(event):
        waiting.append(event)
        if len(waiting) == 2:
            asyncio.get_running_loop().call_soon(lambda: [each.set() for each in reversed(events)])
        await event.wait()
        yield

    assert [index async for index, _ in merge(list(map(once, events)))] == [1, 0]


async def test_one_stream_s_failure_closes_the_others():
    async def fail():
        raise KeyError

    closed = []
    with pytest.raises(KeyError):
        async for _ in merge(
            [counting(1, closed, asyncio.Event().wait), counting(2, closed, fail)]
        ):
            pass
    assert sorted(closed) == [1, 2]


async def test_leaving_early_closes_every_stream():
    closed = []
    async with contextlib.aclosing(merge([counting(5, closed), counting(6, closed)])) as items:
        await anext(items)
    assert sorted(closed) == [5, 6]
