"""A link carries a session's frames, over a WebSocket or a call."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Protocol

from starlette.websockets import WebSocket, WebSocketDisconnect

from antiphon.errors import RequestError

UNREAD = "The client does not read its events (--max-unsent-bytes)."


def no_transfer() -> RequestError:
    return RequestError("Only a telephone call can be transferred.", code="not_supported")


class Link(Protocol):
    def frames(self) -> AsyncGenerator[str | bytes, None]:
        """Yield frames until the caller leaves. A `RequestError` ends the session for its cause."""

    async def send(self, event: str) -> None: ...

    async def close(self, code: int, reason: str = "") -> None:
        """End the connection with a WebSocket close code."""

    async def transfer(self, uri: str) -> None:
        """Hand the caller over to a number or a URI. After a `RequestError` the call goes on."""
        raise no_transfer()


class SocketLink(Link):
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket

    async def frames(self) -> AsyncGenerator[str | bytes, None]:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            text = message.get("text")
            yield (message.get("bytes") or b"") if text is None else text

    async def send(self, event: str) -> None:
        await self._socket.send_text(event)

    async def close(self, code: int, reason: str = "") -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.close(code, reason or None)
