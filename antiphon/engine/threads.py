"""Threads for the work around the engine that would hold up the event loop."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from antiphon.engine.messages import Urgency

T = TypeVar("T")

# Enough that a few slow grammars hold up nobody. A thread is started only when all are busy.
_urgent_pool = ThreadPoolExecutor(64, thread_name_prefix="urgent")


async def on_thread(urgency: Urgency, work: Callable[[], T]) -> T:
    """Runs `work` on a thread. Live work has its own pool, so it never queues behind the rest."""
    pool = _urgent_pool if urgency < Urgency.CHAT else None
    return await asyncio.get_running_loop().run_in_executor(
        pool, contextvars.copy_context().run, work
    )
