"""Merges several asynchronous streams into one."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import TypeVar

T = TypeVar("T")


async def merge(streams: Sequence[AsyncGenerator[T, None]]) -> AsyncGenerator[tuple[int, T], None]:
    """Yield each item with the index of its stream. A failure, or leaving, closes them all.

    Items come in the order in which they were made, as a later one may outdate an earlier. A stream
    is read no further until its last item has been taken, so nothing queues up.
    """
    async with contextlib.AsyncExitStack() as stack:
        for stream in streams:
            stack.push_async_callback(stream.aclose)
        if len(streams) == 1:  # the usual case needs no task
            async for item in streams[0]:
                yield 0, item
            return

        done = asyncio.Queue[asyncio.Future[T]]()
        reads: dict[asyncio.Future[T], int] = {}

        def start_read(index: int) -> None:
            reads[read := asyncio.ensure_future(anext(streams[index]))] = index
            read.add_done_callback(done.put_nowait)

        try:
            for index in range(len(streams)):
                start_read(index)
            while reads:
                index = reads.pop(read := await done.get())
                if not isinstance(read.exception(), StopAsyncIteration):
                    yield index, read.result()
                    start_read(index)
        finally:
            for read in reads:
                read.cancel()
            await asyncio.gather(*reads, return_exceptions=True)
