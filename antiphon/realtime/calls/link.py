"""A call as a session's link: the caller's line, and any sockets that watch it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator

from starlette.websockets import WebSocketDisconnect
from websockets.frames import CloseCode

from antiphon.config.server import SessionArgs
from antiphon.errors import RequestError
from antiphon.realtime.calls.line import CallLine, next_tick
from antiphon.realtime.commands import Outputs
from antiphon.realtime.frames import Frames
from antiphon.realtime.link import UNREAD, Link
from antiphon.runtime.wire import dumps

MAX_SIDEBANDS = 4
_FLUSH_SECONDS = 1.0


class CallLink(Link):
    def __init__(self, line: CallLine, args: SessionArgs) -> None:
        self.over: asyncio.Future[None] = asyncio.Future()
        self._line, self._args = line, args
        line.deliver = self._deliver
        self._inbox: Frames[str | bytes] = Frames()
        self._sidebands: set[Frames[str]] = set()  # what each has yet to be sent
        self._code: int = CloseCode.NORMAL_CLOSURE

    async def frames(self) -> AsyncGenerator[str | bytes, None]:
        while True:
            yield await self._inbox.get()

    async def send(self, event: str) -> None:
        if not self._line.send(event):
            out, message = Outputs(), f"An event of {len(event)} bytes does not fit the channel."
            out.emit_error(RequestError(message, code="event_too_large"))
            self._line.send(dumps(out.events[0]))
        for unsent in self._sidebands:
            if unsent.size <= self._args.max_unsent_bytes:
                unsent.put(event)

    async def close(self, code: int, reason: str = "") -> None:
        self._code = code
        await self._line.flush()

    async def transfer(self, uri: str) -> None:
        await self._line.transfer(uri)

    def hang_up(self) -> None:
        if not self.over.done():
            self.over.set_result(None)

    async def watch(self) -> None:
        line = self._line
        try:
            while not (line.is_gone or line.unsent > self._args.max_unsent_bytes):
                line.tick()
                await asyncio.sleep(next_tick(line.tick_seconds) - time.monotonic())
        finally:
            self.hang_up()

    def check_room(self) -> None:
        if len(self._sidebands) >= MAX_SIDEBANDS:
            message = f"A call takes at most {MAX_SIDEBANDS} sockets beside its caller."
            raise RequestError(message, status=429, code="too_many_sessions")

    async def serve_sideband(self, link: Link, greeting: str) -> None:
        """Send a socket all further events, and take its own. The call goes on if it leaves."""
        unsent: Frames[str] = Frames()
        unsent.put(greeting)

        async def read() -> None:
            async for frame in link.frames():
                await self._inbox.shrunk_to(0)
                self._inbox.put(frame if isinstance(frame, str) else frame.decode(errors="replace"))

        async def write() -> None:
            with contextlib.suppress(WebSocketDisconnect, RuntimeError):
                while unsent.size <= self._args.max_unsent_bytes:
                    await link.send(await unsent.get())
                await link.close(CloseCode.POLICY_VIOLATION, UNREAD)

        self._sidebands.add(unsent)
        tasks = [asyncio.create_task(read()), asyncio.create_task(write())]
        try:
            await asyncio.wait([*tasks, self.over], return_when=asyncio.FIRST_COMPLETED)
            if self.over.done():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(unsent.shrunk_to(0), _FLUSH_SECONDS)
                await link.close(self._code)
        finally:
            self._sidebands.discard(unsent)
            for task in tasks:
                task.cancel()

    def _deliver(self, frame: str | bytes) -> None:
        """Queue a frame. A full buffer ends the call, as nothing can slow a caller's packets."""
        if self._inbox.size > self._args.max_buffered_bytes:
            self.hang_up()
        else:
            self._inbox.put(frame)
