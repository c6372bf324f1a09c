"""SIP's messages over UDP and TCP, from and to listed addresses only.

aiosipua's own transports answer anyone, at the address that a Via names, and it neither repeats a
lost message nor knows a repeated one (RFC 3261, section 17). This one takes their place.
"""

import asyncio
import contextlib
import logging
import math
import socket
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import aiosipua as sip
from aiosipua.transport import _read_sip_message, _stamp_via_received

from antiphon.config.calls import TelephoneArgs

logger = logging.getLogger(__name__)

TIMED_OUT = 408
_WAITS = (0.5, 1, 2, *[4] * 7)  # seconds between the repeats of a message
_KEPT_SECONDS = 64.0  # for which a request is known: its ringing, and the repeats of its answer
_MAX_KEPT, _MAX_CONNECTIONS = 2048, 256
_WARNING_SECONDS = 60.0

_Key = tuple[str | None, ...]
SipSockets = tuple[socket.socket, socket.socket]  # bound, for UDP and for TCP


class Flow(NamedTuple):
    """The way back to a peer. The host is always the one that its request came from."""

    host: str
    port: int
    writer: asyncio.StreamWriter | None

    @property
    def connection(self) -> asyncio.StreamWriter | None:
        return None if not self.writer or self.writer.is_closing() else self.writer


@dataclass(slots=True)
class _ServerTransaction:
    flow: Flow
    began: float
    headers: list[tuple[str, str]]  # for its responses
    response: bytes = b""  # the latest


class ListedTransport(sip.SipTransport, asyncio.DatagramProtocol):
    def __init__(self, args: TelephoneArgs, sockets: SipSockets) -> None:
        super().__init__((args.sip_address, sockets[0].getsockname()[1]))
        self._args, self._sockets = args, sockets
        self._transactions: dict[_Key, _ServerTransaction] = {}
        self._awaited: dict[_Key, asyncio.Future[int]] = {}
        self._writers: set[asyncio.StreamWriter] = set()
        self._warned_at = -math.inf

    async def start(self) -> None:
        loop = asyncio.get_running_loop()
        self._udp, _ = await loop.create_datagram_endpoint(lambda: self, sock=self._sockets[0])
        self._tcp = await asyncio.start_server(self._serve, sock=self._sockets[1])

    async def stop(self) -> None:
        if self._awaited:  # the last BYEs may need a repeat
            await asyncio.wait(self._awaited.values(), timeout=1)
        self._awaited.clear()
        self._udp.close()
        self._tcp.close()
        for writer in self._writers:
            writer.close()

    def add_header(self, request: sip.SipRequest, name: str, value: str) -> None:
        self._transactions[_transaction_key(request)].headers.append((name, value))

    def send_reply(self, response: sip.SipResponse) -> None:
        if not (transaction := self._transactions.get(_transaction_key(response))):
            return
        for name, value in transaction.headers if 100 < response.status_code < 300 else ():
            if value not in response.headers.get(name):
                response.add_header(name, value)
        transaction.response = data = _serialized(response, transaction.flow)
        if response.status_code >= 300 and response.cseq and response.cseq.method == "INVITE":
            self._send_until(_answer_key(response, "ACK"), data, transaction.flow)
        else:
            self._write(data, transaction.flow)

    def request(self, request: sip.SipRequest, flow: Flow) -> asyncio.Future[int]:
        """Send a request until it is answered. The result is the final status."""
        return self._send_until(_answer_key(request), _serialized(request, flow), flow)

    def _send_until(self, key: _Key, data: bytes, flow: Flow) -> asyncio.Future[int]:
        loop = asyncio.get_running_loop()
        answered: asyncio.Future[int] = loop.create_future()

        def repeat(count: int) -> None:
            if self._awaited.get(key) is not answered:
                return
            if count == len(_WAITS):
                self._settle(key, TIMED_OUT)
                return
            if not (count and flow.connection):
                self._write(data, flow)
            loop.call_later(_WAITS[count], repeat, count + 1)

        if len(self._awaited) >= _MAX_KEPT:
            self._settle(next(iter(self._awaited)), TIMED_OUT)
        self._awaited[key] = answered
        repeat(0)
        return answered

    def _settle(self, key: _Key, status: int) -> None:
        if (answered := self._awaited.pop(key, None)) and not answered.done():
            answered.set_result(status)

    def _write(self, data: bytes, flow: Flow) -> None:
        """A peer that has closed its connection is tried over UDP, which every SIP host serves."""
        if flow.connection:
            flow.connection.write(data)
        elif not self._udp.is_closing():
            self._udp.sendto(data, (flow.host, flow.port))

    def _admits(self, host: str) -> bool:
        is_listed = self._args.allows(host)
        if not is_listed and time.monotonic() - self._warned_at > _WARNING_SECONDS:
            self._warned_at = time.monotonic()
            logger.warning("SIP from %s is ignored: --sip-allowed-networks does not list it.", host)
        return is_listed

    def datagram_received(self, data: bytes, addr: tuple[Any, ...]) -> None:
        if self._admits(addr[0]):
            self._receive(data, Flow(addr[0], addr[1], None))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host, port, *_ = writer.get_extra_info("peername") or ("", 0)
        try:
            if self._admits(host) and len(self._writers) < _MAX_CONNECTIONS:
                self._writers.add(writer)
                while data := await _read_sip_message(reader):
                    if data.isspace():  # a keep-alive (RFC 5626)
                        writer.write(b"\r\n")
                    self._receive(data, Flow(host, port, writer))
                    await writer.drain()
                    await asyncio.sleep(0)  # so that a burst does not hold up other calls' sound
        except (OSError, EOFError, ValueError):
            pass
        finally:
            self._writers.discard(writer)
            writer.close()

    def _receive(self, data: bytes, flow: Flow) -> None:
        assert self.on_message
        with contextlib.suppress(ValueError, IndexError):  # it is not SIP, or has no Via
            message = sip.SipMessage.parse(data.lstrip())
            if isinstance(message, sip.SipResponse):
                if message.status_code >= 200:
                    self._settle(_answer_key(message), message.status_code)
            elif message.method == "ACK":
                self._settle(_answer_key(message), 200)
                self.on_message(message, flow)  # type: ignore[arg-type]
            elif known := self._transactions.get(_transaction_key(message)):
                self._write(known.response, known.flow)
            else:
                self.on_message(message, self._begin(message, flow))  # type: ignore[arg-type]

    def _begin(self, request: sip.SipRequest, flow: Flow) -> Flow:
        via, now, kept = request.via[0], time.monotonic(), self._transactions
        _stamp_via_received(request, flow[:2])
        port = 5060 if via.port is None else via.port
        if (flow.writer or "rport" not in via.params) and 0 < port < 2**16:
            flow = flow._replace(port=port)  # where the peer listens, which need not be its source
        while kept and (
            len(kept) >= _MAX_KEPT or now - kept[next(iter(kept))].began > _KEPT_SECONDS
        ):
            del kept[next(iter(kept))]
        routes = [("Record-Route", each) for each in request.headers.get("record-route")]
        kept[_transaction_key(request)] = _ServerTransaction(flow, now, routes)
        return flow


def _transaction_key(message: sip.SipMessage) -> _Key:
    return message.call_id, message.get_header("cseq"), message.via[0].branch


def _answer_key(message: sip.SipMessage, method: str = "") -> _Key:
    cseq = message.cseq or sip.CSeq()
    return message.call_id, str(cseq.seq), method or cseq.method


def _serialized(message: sip.SipMessage, flow: Flow) -> bytes:
    contact = message.get_header("contact")
    if contact and flow.connection and "transport" not in contact:
        message.set_header("Contact", contact.replace(">", ";transport=tcp>"))
    return bytes(message)
