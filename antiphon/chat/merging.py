"""Merges several asynchronous streams into one."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import TypeVar

T = TypeVar("T")


async def merge(streams: Sequence[AsyncGenerator[T, None]]) -> AsyncGenerator[tuple[int, T], None]:
    """Yield each item with the index of its stream. A failure, or leaving, closes them all.

    A stream is read no further until its last item has been taken, so nothing queues up.
    """
    async with contextlib.AsyncExitStack() as stack:
        for stream in streams:
            stack.push_async_callback(stream.aclose)
        if len(streams) == 1:  # the usual case needs no task
            async for item in streams[0]:
                yield 0, item
            return

        reads = {asyncio.ensure_future(anext(s)): index for index, s in enumerate(streams)}
        try:
            while reads:
                done, _ = await asyncio.wait(reads, return_when=asyncio.FIRST_COMPLETED)
                for read in sorted(done, key=reads.__getitem__):
                    index = reads.pop(read)
                    if not isinstance(read.exception(), StopAsyncIteration):
                        yield index, read.result()
                        reads[asyncio.ensure_future(anext(streams[index]))] = index
        finally:
            for read in reads:
                read.cancel()
            await asyncio.gather(*reads, return_exceptions=True)
