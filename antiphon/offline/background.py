"""An event loop for code that blocks."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from antiphon.errors import EngineError

T = TypeVar("T")


class BackgroundLoop:
    """An event loop on a thread of its own, so that callers may have one running or not."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="transcriber", daemon=True)
        self._closing = asyncio.Event()
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine and wait for it. If the caller is interrupted, cancel it and wait."""
        if self._closing.is_set():
            work.close()
            raise EngineError("The transcriber is closed.")
        future = asyncio.run_coroutine_threadsafe(self._start(work), self._loop)
        task = future.result()
        try:
            return asyncio.run_coroutine_threadsafe(_result(task), self._loop).result()
        finally:
            if not task.done():
                self._loop.call_soon_threadsafe(task.cancel)
                asyncio.run_coroutine_threadsafe(asyncio.wait([task]), self._loop).result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return asyncio.create_task(work)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())


async def _result(task: asyncio.Task[T]) -> T:
    return await task
