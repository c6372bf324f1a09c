"""Settings for WebRTC's packets, Wyoming's port and telephone lines."""

import base64
import ipaddress
import re
from dataclasses import dataclass

from antiphon.config import flags
from antiphon.config.flags import option
from antiphon.errors import StartupError

_PUBLIC = "public"
_LAST_PORT = 2**16 - 1
_HTTP_URL = re.compile(r"https?://[^\s/]+\S*")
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
        return range(1) if self.webrtc_ports is None else _port_range(self.webrtc_ports)

    def allows(self, host: str) -> bool:
        return _is_within(host, self.webrtc_allowed_networks)


@dataclass(frozen=True, kw_only=True)
class TelephoneArgs:
    """Telephone lines."""

    sip_port: int | None = option(
        None, "take SIP calls on this port, over UDP and TCP; 0 picks a free one", ge=0
    )
    sip_host: str = option("127.0.0.1", "address of that port, and of the ports for sound")
    sip_allowed_networks: tuple[str, ...] = option(
        (), "the only addresses or CIDR blocks that may call, and that are sent anything"
    )
    sip_public_address: str | None = option(
        None, "address that callers are told in the place of --sip-host, as behind NAT"
    )
    sip_rtp_ports: str = option("20000-20999", "UDP ports for sound; a call takes one even port")
    twilio_auth_token: str | None = option(None, "the token with which Twilio signs its webhooks")
    twilio_public_url: str | None = option(
        None, "this server's URL as Twilio reaches it (default: what the request says)"
    )
    call_webhook_url: str | None = option(
        None, "a program that is told of each telephone call, which rings until it is accepted"
    )
    call_webhook_secret: str | None = option(None, "the secret with which that is signed")
    telephone_timeout_seconds: float = option(
        30.0, "end a telephone call from which no sound has come for this long", ge=0.1
    )

    def __post_init__(self) -> None:
        flags.check(self)
        try:
            ipaddress.ip_address(self.sip_host)
            told = ipaddress.ip_address(self.sip_address)
            list(map(ipaddress.ip_network, self.sip_allowed_networks))
        except ValueError as error:
            raise StartupError(f"the --sip flags take numeric addresses: {error}") from None
        if told.is_unspecified:
            raise StartupError(f"--sip-host {told} needs --sip-public-address")
        if self.sip_port is not None and not self.sip_allowed_networks:
            raise StartupError("--sip-port needs --sip-allowed-networks, as SIP brings no key")
        if not self.rtp_ports:
            problem = f"takes FIRST-LAST with an even port in it, not {self.sip_rtp_ports!r}"
            raise StartupError(f"--sip-rtp-ports {problem}")
        for name in ("twilio_public_url", "call_webhook_url"):
            if (url := getattr(self, name)) and not _HTTP_URL.fullmatch(url):
                raise StartupError(f"{flags.flag_of(name)} takes an http:// or https:// URL")
        if self.call_webhook_url and not self.webhook_key:
            raise StartupError(
                "--call-webhook-url needs --call-webhook-secret: any text, or whsec_ and base64"
            )

    @property
    def sip_address(self) -> str:
        return self.sip_public_address or self.sip_host

    @property
    def rtp_ports(self) -> range:
        """The even ports, since a caller sends its RTCP to the port above its sound's."""
        ports = _port_range(self.sip_rtp_ports)
        return ports[ports.start % 2 :: 2]

    @property
    def webhook_key(self) -> bytes:
        secret = self.call_webhook_secret or ""
        try:
            return base64.b64decode(secret[6:]) if secret.startswith("whsec_") else secret.encode()
        except ValueError:
            return b""

    def allows(self, host: str) -> bool:
        return _is_within(host, self.sip_allowed_networks)


def _port_range(text: str) -> range:
    """Parses FIRST-LAST, or one port. Anything else gives an empty range."""
    if not (found := re.fullmatch(r"([1-9]\d*)(?:-(\d+))?", str(text))):
        return range(0)
    first, last = int(found[1]), int(found[2] or found[1])
    return range(first, last + 1 if last <= _LAST_PORT else first)


def _is_within(host: str, named: tuple[str, ...]) -> bool:
    """Returns whether `host` is in these networks. A name never is, as a lookup sends packets."""
    networks = [ipaddress.ip_network(each) for each in named if each != _PUBLIC]
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    is_public = address.is_global and not address.is_multicast
    return (_PUBLIC in named and is_public) or any(address in each for each in networks)
