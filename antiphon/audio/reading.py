"""Reads recordings off the event loop."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

# Few threads, so that however many files arrive, reading them leaves the cores to the engine.
_readers = ThreadPoolExecutor(2, thread_name_prefix="recording")


async def read_with(function: Callable[..., T], *arguments: Any) -> T:
    """Runs `function` on a reader thread. Even if cancelled it waits, as the file is in use."""
    reading = asyncio.get_running_loop().run_in_executor(_readers, function, *arguments)
    try:
        return await asyncio.shield(reading)
    except asyncio.CancelledError:
        with contextlib.suppress(Exception):
            await reading
        raise
