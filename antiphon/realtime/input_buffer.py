"""Decodes, resamples and echo-cancels a client's audio, and feeds it to a listener."""

import asyncio

from antiphon.asr.live.events import Failed, Final, NothingToCommit, StreamConfig
from antiphon.asr.live.listener import Listener
from antiphon.audio.echo import EchoCanceller
from antiphon.audio.pcm import PcmReader, Samples, decode
from antiphon.realtime.commands import Feed, PcmFormat

_Result = Final | Failed | NothingToCommit
_SLICE_BYTES = 2**15  # so that a large append does not hold up the event loop


class InputBuffer:
    def __init__(self, listener: Listener, config: StreamConfig) -> None:
        self.listener = listener
        self.config = config
        self._format: PcmFormat | None = None
        self._reader: PcmReader | None = None
        self._canceller: EchoCanceller | None = None

    async def feed(self, feed: Feed) -> None:
        if feed.format != self._format or not self._reader:
            await self._flush()
            self._format, self._reader = feed.format, PcmReader(*feed.format)
        if (feed.played is None) != (self._canceller is None):
            await self._flush()
            self._canceller = None if self._canceller else EchoCanceller()
        if self._canceller and feed.played:
            self._canceller.play(decode(feed.played))
        if feed.config != self.config:
            self.config = feed.config
            self.listener.configure(feed.config)
        for start in range(0, len(feed.audio), _SLICE_BYTES):
            if start:
                await asyncio.sleep(0)
            await self._push(self._reader.push(feed.audio[start : start + _SLICE_BYTES]))

    async def commit(self) -> None:
        await self._flush()
        await self.listener.commit()

    async def clear(self) -> None:
        await self._flush()  # the listener's clock must count what is thrown away
        self._reader = None
        await self.listener.clear()

    async def transcribe(self, clip: Feed) -> Final | Failed:
        """Take one whole clip as the only utterance, and return its result."""

        async def send() -> None:
            await self.feed(clip)
            await self.commit()

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(send())
            while not isinstance(event := await anext(self.listener), _Result):
                pass
        return Final(0, (), None) if isinstance(event, NothingToCommit) else event

    def close(self) -> None:
        self.listener.close()

    async def _flush(self) -> None:
        if self._reader:
            await self._push(self._reader.flush(), flush=True)

    async def _push(self, samples: Samples, *, flush: bool = False) -> None:
        if self._canceller:
            samples = self._canceller.process(samples, flush=flush)
        if len(samples):
            await self.listener.feed(samples)
