"""Reads recordings off the event loop."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from antiphon.threads import run_to_end

T = TypeVar("T")

# Few threads, so that however many files arrive, reading them leaves the cores to the engine.
_readers = ThreadPoolExecutor(2, thread_name_prefix="recording")


async def read_with(function: Callable[..., T], *arguments: Any) -> T:
    """Runs `function` on a reader thread. Even if cancelled it waits, as the file is in use."""
    return await run_to_end(_readers, function, *arguments)
