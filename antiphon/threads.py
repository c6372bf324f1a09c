"""Runs blocking work off the event loop."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, TypeVar

T = TypeVar("T")


async def run_to_end(executor: Executor | None, function: Callable[..., T], *arguments: Any) -> T:
    """Runs `function` on a thread. Even if cancelled it waits, so any clean-up comes after it."""
    running = asyncio.get_running_loop().run_in_executor(executor, function, *arguments)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        with contextlib.suppress(Exception):
            await running
        raise
