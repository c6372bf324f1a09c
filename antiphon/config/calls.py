"""Settings for WebRTC's packets and for Wyoming's port."""

import ipaddress
import re
from dataclasses import dataclass

from antiphon.config import flags
from antiphon.config.flags import option
from antiphon.errors import StartupError

_PUBLIC = "public"
_LAST_PORT = 2**16 - 1
_ICE_SERVER = re.compile(
    r"stun:[^?:@/]+(:\d{1,5})?|turn:[^?:@/]+(:\d{1,5})?(\?transport=(udp|tcp))?"
    r"|turns:[^?:@/]+(:\d{1,5})?(\?transport=tcp)?"
)


@dataclass(frozen=True, kw_only=True)
class CallArgs:
    """WebRTC and Wyoming."""

    webrtc_host: str | None = option(
        None, "address at which calls' packets are taken (default: where the offer arrived)"
    )
    webrtc_public_address: tuple[str, ...] = option(
        (), "addresses that callers are told in its place, as behind NAT or in a container"
    )
    webrtc_ports: str | None = option(
        None, "UDP ports for calls, one each, as FIRST-LAST (default: any that is free)"
    )
    webrtc_ice_servers: tuple[str, ...] = option(
        (), "a STUN server and a TURN server, as stun:HOST:PORT and turn:HOST:PORT"
    )
    webrtc_turn_username: str | None = option(None, "the server's name at the TURN server")
    webrtc_turn_password: str | None = option(None, "its password there")
    webrtc_allowed_networks: tuple[str, ...] = option(
        (), "where an offer may have the server send packets first: CIDR blocks, or public"
    )
    webrtc_timeout_seconds: float = option(
        30.0, "end a call from which no packet has come for this long", ge=0.1
    )

    wyoming_port: int | None = option(
        None, "serve Wyoming, which has no key, on this port; 0 picks a free one", ge=0
    )
    wyoming_host: str = option("127.0.0.1", "address of that port; whoever can reach it is let in")

    def __post_init__(self) -> None:
        flags.check(self)
        try:
            bound = self.webrtc_host and ipaddress.ip_address(self.webrtc_host)
            public = list(map(ipaddress.ip_address, self.webrtc_public_address))
            self.allows("::")
        except ValueError as error:
            raise StartupError(f"the --webrtc flags take numeric addresses: {error}") from None
        if bound and bound.is_unspecified and not public:
            raise StartupError(f"--webrtc-host {bound} needs --webrtc-public-address")
        if not self.ports:
            raise StartupError(f"--webrtc-ports takes FIRST-LAST, not {self.webrtc_ports!r}")
        kinds = [url[:4] for url in self.webrtc_ice_servers if _ICE_SERVER.fullmatch(url)]
        if len(set(kinds)) < len(self.webrtc_ice_servers):
            raise StartupError(
                "--webrtc-ice-servers takes at most one stun:HOST:PORT and one turn:HOST:PORT"
            )
        if "turn" in kinds and not self.webrtc_allowed_networks:
            raise StartupError(
                "a TURN relay takes packets only from where it has sent some, "
                "so it needs --webrtc-allowed-networks"
            )

    @property
    def ports(self) -> range:
        if self.webrtc_ports is None:
            return range(1)
        if not (found := re.fullmatch(r"([1-9]\d*)(?:-(\d+))?", str(self.webrtc_ports))):
            return range(0)
        first, last = int(found[1]), int(found[2] or found[1])
        return range(first, last + 1 if last <= _LAST_PORT else first)

    def allows(self, host: str) -> bool:
        """Returns whether `host` is allowed. A name never is, as a lookup sends packets too."""
        named = self.webrtc_allowed_networks
        networks = [ipaddress.ip_network(each) for each in named if each != _PUBLIC]
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return False
        address = getattr(address, "ipv4_mapped", None) or address
        is_public = address.is_global and not address.is_multicast
        return (_PUBLIC in named and is_public) or any(address in each for each in networks)
