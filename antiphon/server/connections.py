"""uvicorn's protocols, with the bounds that they lack on clients that stall."""

import asyncio
import contextlib
import fcntl
import logging
import termios
from collections.abc import Callable
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from uvicorn.server import ServerState

from antiphon.config.internals import require_internals
from antiphon.server.read_batching import ReadBatcher

logger = logging.getLogger(__name__)

# In a socket's scope: a future that is done once the connection has gone. ASGI's own way to tell
# comes behind all the frames that are yet to be read.
CONNECTION_LOST = "antiphon.connection_lost"
MAX_HEADER_BYTES = 2**16
_TRICKLE_BYTES = 2**15  # more at once is not live audio, and is read on without a rest


class Deadline:
    """Calls `expire` unless it is stopped in time."""

    def __init__(self, seconds: float, expire: Callable[[], None]) -> None:
        self._seconds, self._expire = seconds, expire
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self.stop()
        self._timer = asyncio.get_running_loop().call_later(self._seconds, self._expire)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()


def _unsent(transport: asyncio.Transport) -> bytes | int:
    """Returns the size of the kernel's send queue, or else of ours. It changes as a peer reads."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        return fcntl.ioctl(transport.get_extra_info("socket"), termios.TIOCOUTQ, bytes(4))
    return transport.get_write_buffer_size()


def uvicorn_options(stall_seconds: float, max_frame_bytes: int) -> dict[str, Any]:
    """Returns the part of uvicorn's configuration that bounds a connection."""
    http, ws = protocols(stall_seconds)
    return {
        "http": http,
        "h11_max_incomplete_event_size": MAX_HEADER_BYTES,
        "ws": ws,
        "ws_max_size": max_frame_bytes,
        "ws_per_message_deflate": False,  # audio does not compress, and trying costs time
        "ws_ping_interval": 5,  # a ping finds that a client has gone even while nothing is read
        "ws_ping_timeout": None,  # a pong may rightly wait behind minutes of a recording
    }


def _check_uvicorn() -> None:
    """Checks what the subclasses below override and read, none of which uvicorn documents."""
    config = uvicorn.Config(
        lambda scope, receive, send: None, http="h11", ws="none", log_config=None
    )
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        http = H11Protocol(config, ServerState(), {}, loop)
        ws = WebSocketsSansIOProtocol(config, ServerState(), {}, loop)
    require_internals("uvicorn", http, "on_response_complete", "send_400_response")
    require_internals("uvicorn", http, "config", "connections", "cycle", "transport")
    require_internals("uvicorn", ws, "run_asgi", "handle_ping", "conn.data_to_send", "writable")
    require_internals("uvicorn", ws, "queue", "read_paused", "handshake_complete", "transport")


def protocols(stall_seconds: float) -> tuple[type[asyncio.Protocol], type[asyncio.Protocol]]:
    """Returns the protocol classes for HTTP and for WebSockets."""
    _check_uvicorn()
    batcher = ReadBatcher()

    class WriteTimeout(asyncio.Protocol):
        """Drops a client that reads nothing for `stall_seconds`."""

        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            assert isinstance(transport, asyncio.Transport)
            self._transport, self._last_unsent = transport, _unsent(transport)
            self._write_deadline = Deadline(stall_seconds, self._drop_unless_reading)
            super().connection_made(transport)

        def pause_writing(self) -> None:
            self._last_unsent = _unsent(self._transport)
            self._write_deadline.start()
            super().pause_writing()

        def resume_writing(self) -> None:
            self._write_deadline.stop()
            super().resume_writing()

        def connection_lost(self, exc: Exception | None) -> None:
            self._write_deadline.stop()
            super().connection_lost(exc)

        def _drop_unless_reading(self) -> None:
            """Drop the client unless its queue has moved. A slow reader takes long to drain it."""
            if (unsent := _unsent(self._transport)) != self._last_unsent:
                self._last_unsent = unsent
                self._write_deadline.start()
                return
            client = (self._transport.get_extra_info("peername") or ["a client"])[0]
            logger.warning("Dropped %s, who read nothing for %g s", client, stall_seconds)
            self._transport.abort()

    class Http(WriteTimeout, H11Protocol):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            super().connection_made(transport)
            self._header_deadline = Deadline(stall_seconds, self._close_if_idle)
            self._header_deadline.start()

        def on_response_complete(self) -> None:
            self._header_deadline.start()
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._header_deadline.stop()
            super().connection_lost(exc)

        def send_400_response(self, msg: str) -> None:
            limit = self.config.h11_max_incomplete_event_size
            super().send_400_response(
                f"The request is not HTTP, or its head is over {limit} bytes."
            )

        def _close_if_idle(self) -> None:
            upgraded = self not in self.connections
            if not upgraded and (self.cycle is None or self.cycle.response_complete):
                self.transport.close()

    class WebSocket(WriteTimeout, WebSocketsSansIOProtocol):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            self._lost: asyncio.Future[None] = asyncio.Future()
            super().connection_made(transport)

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            self._lost.set_result(None)

        def data_received(self, data: bytes) -> None:
            if self.read_paused or not self.queue.empty() or not self.handshake_complete:
                super().data_received(data)
                return
            # uvicorn would stop reading after each message, which costs more than the message.
            self.read_paused = True
            super().data_received(data)
            self.read_paused = False
            trickles = len(data) < _TRICKLE_BYTES and not self.transport.is_closing()
            if trickles and batcher.should_pause(self._resume_reading):
                self.transport.pause_reading()

        def _resume_reading(self) -> None:
            if not (self.read_paused or self.transport.is_closing()):
                self.transport.resume_reading()

        async def run_asgi(self) -> None:
            self.scope["extensions"][CONNECTION_LOST] = self._lost  # type: ignore[assignment]
            await super().run_asgi()

        def handle_ping(self) -> None:
            if self.writable.is_set():
                super().handle_ping()
            else:  # pongs that nobody reads must not pile up
                self.conn.data_to_send()

    return Http, WebSocket
