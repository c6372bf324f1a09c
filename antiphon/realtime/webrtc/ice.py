"""Controls where a call's packets come from and may go.

aioice would listen on every interface, at any port, and probe each address in an offer. It would
also keep sending to a caller's first address. It has no options for these, so this module reaches
into it.
"""

import asyncio
import contextlib
import errno
import ipaddress
import random
import time

from aioice import Candidate, Connection, stun
from aioice.candidate import candidate_foundation, candidate_priority
from aioice.ice import CandidatePair, StunProtocol, server_reflexive_candidate

from antiphon.config.calls import CallArgs
from antiphon.errors import RequestError

_COMPONENT = 1  # RTP and RTCP share it
_MAX_CANDIDATES, _MAX_SOURCES = 16, 64  # in an offer; and with those that probes came from
_MAX_UNREAD = 256  # packets
_STUN_SECONDS = 3.0


class IceAgent:
    """The agent ignores an offer's addresses unless the operator allows them.

    A call connects all the same: the caller probes the server, with the answer's password, and the
    server replies to wherever that came from.
    """

    def __init__(self, connection: Connection, args: CallArgs) -> None:
        self._connection, self._args = connection, args
        self.received_at = time.monotonic()  # when the caller's last packet came
        add_candidate, receive = connection.add_remote_candidate, connection.data_received
        count_data = connection.pair_data_received

        async def add_if_allowed(remote_candidate: Candidate | None) -> None:
            room = len(connection.remote_candidates) < _MAX_CANDIDATES
            if remote_candidate and room and args.allows(remote_candidate.host):
                await add_candidate(remote_candidate)

        def note_and_receive(data: bytes, component: int) -> None:
            self.received_at = time.monotonic()
            if connection._queue.qsize() < _MAX_UNREAD:
                receive(data, component)

        def follow_and_count(protocol: StunProtocol, addr: tuple[str, int], size: int) -> None:
            self._follow(protocol, addr)
            count_data(protocol, addr, size)

        connection.pair_data_received = follow_and_count  # type: ignore[method-assign]
        connection.add_remote_candidate = add_if_allowed  # type: ignore[method-assign]
        connection.data_received = note_and_receive  # type: ignore[method-assign]
        connection._use_ipv4 = connection._use_ipv6 = False  # it then gathers only a TURN relay

    @property
    def is_overrun(self) -> bool:
        return len(self._connection.remote_candidates) > _MAX_SOURCES

    async def listen(self, reached: str) -> None:
        """Bind a port and gather candidates. `reached` is the address that the offer came to."""
        connection, host = self._connection, self._args.webrtc_host or reached
        try:
            ipaddress.ip_address(host)
        except ValueError:
            message = "The server cannot tell its own address. Start it with --webrtc-host."
            raise RequestError(message, status=500) from None
        protocol = await self._bind(host)
        connection._protocols.append(protocol)
        port = protocol.transport.get_extra_info("sockname")[1]
        candidates = [_host(each, port) for each in self._args.webrtc_public_address or [host]]
        protocol.local_candidate = candidates[0]
        if server := connection.stun_server:
            with contextlib.suppress(OSError, stun.TransactionError, KeyError):
                async with asyncio.timeout(_STUN_SECONDS):
                    candidates.append((await server_reflexive_candidate(protocol, server))[0])
        connection._local_candidates += candidates

    def _follow(self, protocol: StunProtocol, source: tuple[str, int]) -> None:
        """Sends to where the caller's data comes from, if that address has passed ICE's checks.

        A check alone moves nothing, because browsers also check paths that they do not use.
        """
        selected, path = self._connection._nominated.get(_COMPONENT), (protocol, source)
        if not selected or (selected.protocol, selected.remote_addr) == path:
            return
        for pair in self._connection._check_list:
            is_verified = pair.state == CandidatePair.State.SUCCEEDED
            if is_verified and (pair.protocol, pair.remote_addr) == path:
                self._connection._nominated[_COMPONENT] = pair

    async def _bind(self, host: str) -> StunProtocol:
        loop, ports = asyncio.get_running_loop(), self._args.ports
        start = random.randrange(len(ports))
        for offset in range(len(ports)):
            address = host, ports[(start + offset) % len(ports)]
            try:
                made = await loop.create_datagram_endpoint(
                    lambda: StunProtocol(self._connection), local_addr=address
                )
                return made[1]
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    message = f"The server cannot listen at --webrtc-host: {error.strerror}."
                    raise RequestError(message, status=500) from None
        message = "Every port of --webrtc-ports is in use. Try again shortly."
        raise RequestError(message, status=503, code="too_many_sessions")


def _host(address: str, port: int) -> Candidate:
    return Candidate(
        foundation=candidate_foundation("host", "udp", address),
        component=_COMPONENT,
        transport="udp",
        priority=candidate_priority(_COMPONENT, "host"),
        host=address,
        port=port,
        type="host",
    )
