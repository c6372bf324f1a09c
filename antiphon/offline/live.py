"""A listener that one thread feeds while another reads it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self

from antiphon.asr.live.events import Failed, Final, Partial
from antiphon.asr.live.listener import Listener
from antiphon.audio.pcm import Samples
from antiphon.errors import EngineError


class LiveWords:
    """Yields a listener's partials and finals, until the last utterance has its final."""

    def __init__(self, listener: Listener) -> None:
        self.fed: Future[None] = Future()
        self.closed = False
        self._listener = listener
        self._fed = asyncio.wrap_future(self.fed)
        self._feeding: asyncio.Task[Any] | None = None
        self._shown: int | None = None  # the utterance of the last partial

    @classmethod
    async def start(cls, listener: Callable[[], Listener]) -> Self:
        return cls(listener())

    async def feed(self, samples: Samples | None) -> None:
        """Feed audio, or None at its end. On return, each ended utterance has its final ready."""
        if self.closed:
            raise EngineError("Nobody is listening.")
        self._feeding = asyncio.current_task()
        await (self._listener.commit() if samples is None else self._listener.feed(samples))

    async def next(self) -> Partial | Final | None:
        while True:
            coming = asyncio.ensure_future(anext(self._listener))
            try:
                # The task runs first, so an event that is ready is never mistaken for the end.
                await asyncio.sleep(0)
                either: list[asyncio.Future[Any]] = [coming, self._fed]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not coming.done():
                    return self._fed.result()
            finally:
                coming.cancel()
            match event := coming.result():
                case Failed():
                    raise EngineError(event.message)
                case Partial():
                    self._shown = event.utterance
                    return event
                case Final() if event.words or event.utterance == self._shown:
                    return event

    async def close(self) -> None:
        self.closed = True
        if self._feeding:
            self._feeding.cancel()
        self._listener.close()
