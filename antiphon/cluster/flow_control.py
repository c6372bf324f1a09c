"""Flow control between Serve's proxy and a replica, whose queues have no bound of their own.

Each end may have a window's worth of ASGI messages on the way. The other end acknowledges them, in
the same stream, as it takes them.
"""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.server.connections import CONNECTION_LOST

logger = logging.getLogger(__name__)

WINDOW_BYTES = 2**20
_MESSAGE_BYTES = 512  # what a message weighs beside its data
_FLOW_CONTROL = "antiphon.flow_control"  # in a scope: the proxy acknowledges
_ACK, _END = "antiphon.ack", "antiphon.end"


class _Endpoint:
    """One end of a request's stream. `transmit` sends to the other end, and never waits."""

    def __init__(self, transmit: Send) -> None:
        self._transmit = transmit
        self._inbox = asyncio.Queue[Message]()
        self._in_flight = self._taken = 0
        self._acknowledged = asyncio.Event()
        self._disconnected = False  # no more acknowledgements will come

    async def send(self, message: Message) -> None:
        while self._in_flight >= WINDOW_BYTES and not self._disconnected:
            self._acknowledged.clear()
            await self._acknowledged.wait()
        self._in_flight += _size(message)
        await self._transmit(message)

    async def receive(self) -> Message:
        message = await self._inbox.get()
        if _is_disconnect(message):  # ASGI repeats it to whoever asks again
            self._inbox.put_nowait(message)
            return message
        self._taken += _size(message)
        if self._taken >= WINDOW_BYTES // 2:
            taken, self._taken = self._taken, 0
            await self._transmit({"type": _ACK, "size": taken})
        return message

    async def deliver(self, message: Message) -> None:
        """Takes a message from the other end."""
        if message["type"] == _ACK:
            self._in_flight -= message["size"]
        else:
            self._inbox.put_nowait(message)
        self._disconnected |= _is_disconnect(message)
        self._acknowledged.set()


async def through_proxy(
    app: ASGIApp, scope: Scope, receive: Receive, send: Send, lost: asyncio.Future[None] | None
) -> None:
    """Runs the proxy's end. Its `app` carries messages to a replica that is `flow_controlled`."""
    to_replica = asyncio.Queue[Message]()
    end = _Endpoint(to_replica.put)
    if lost:  # a lost connection overtakes the frames that wait for the window
        lost.add_done_callback(lambda _: to_replica.put_nowait({"type": CONNECTION_LOST}))

    async def read() -> None:
        while not _is_disconnect(message := await receive()):
            await end.send(message)
        to_replica.put_nowait(message)

    async def write() -> None:
        while (message := await end.receive())["type"] != _END:
            with contextlib.suppress(OSError, RuntimeError):  # the caller has gone
                await send(message)

    async with _running(read()), _running(write()) as writing:
        await app({**scope, _FLOW_CONTROL: True}, to_replica.get, end.deliver)
        await end.deliver({"type": _END})
        await writing


def flow_controlled(app: ASGIApp) -> ASGIApp:
    """Wraps a replica's app in the other end of `through_proxy`."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        if not scope.get(_FLOW_CONTROL):
            if scope["type"] != "lifespan":
                _warn_once()
            await app(scope, receive, send)
            return
        end, lost = _Endpoint(send), asyncio.Future[None]()

        async def read() -> None:
            message: Message = {"type": ""}
            while not _is_disconnect(message):
                try:
                    message = await receive()
                except Exception:  # the proxy has died
                    message = {"type": f"{scope['type']}.disconnect", "code": 1006}
                if message["type"] != CONNECTION_LOST:
                    await end.deliver(message)
                elif not lost.done():
                    lost.set_result(None)

        extensions = {**scope.get("extensions", {}), CONNECTION_LOST: lost}
        async with _running(read()):
            await app({**scope, "extensions": extensions}, end.receive, end.send)

    return call


@contextlib.asynccontextmanager
async def _running(work: Coroutine[Any, Any, None]) -> AsyncIterator[asyncio.Task[None]]:
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()


@functools.cache
def _warn_once() -> None:
    logger.warning(
        "Serve's proxy was started without Antiphon's controller_options, so it buffers whatever "
        "a client sends or leaves unread. See docs/scaling.md."
    )


def _size(message: Message) -> int:
    return _MESSAGE_BYTES + sum(len(message.get(part) or "") for part in ("body", "bytes", "text"))


def _is_disconnect(message: Message) -> bool:
    return message["type"].endswith(".disconnect")
